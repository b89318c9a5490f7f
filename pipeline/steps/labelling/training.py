"""The two training stages of a labelling run, which publish what the strategy trains."""

import logging
import shutil
from collections.abc import Sequence

from cloudtag.data.io.files import compute_fingerprint
from cloudtag.engine.model_file import read_model, write_model
from cloudtag.pipeline.state.layout import REFINER, REJECTED_REFINER, SCENE_NET
from cloudtag.pipeline.state.records import ModelMetadata
from cloudtag.pipeline.steps.checkpoints import (
    hash_scene_contents,
    publish_trained_model,
)
from cloudtag.pipeline.steps.labelling.evidence import check_candidate
from cloudtag.pipeline.steps.labelling.run import LabellingRun, RefinerMetadata
from cloudtag.pipeline.steps.labelling.strategies import load_strategy
from cloudtag.pipeline.steps.labelling.training_data import (
    RefinerResult,
    find_rejected_tags,
    fit_scene_net,
)

_log = logging.getLogger("cloudtag")


def publish_scene_net(run: LabellingRun, _scenes: Sequence[str]) -> None:
    """Train and publish the scene net of `run`. Its receipt lists the rejected tags."""
    plan = run.plan
    metadata = ModelMetadata(
        plan.attempt,
        steps=plan.steps,
        bands=plan.bands,
        bands_chosen=bool(run.config.chosen_bands),
        stretch=plan.stretch,
        scenes_key=_hash_scenes(run),
    )
    strategy = load_strategy(run)
    start_file = strategy.start_file if strategy.card.scene_backbone else None
    rejected = find_rejected_tags(run)
    metadata.rejected_tags = {name: list(x.items()) for name, x in rejected.items() if x}
    with publish_trained_model(run.outputs, [SCENE_NET], plan.model_key, metadata) as (
        path,
        directory,
    ):
        file = directory / "scene-net.safetensors"
        metadata.losses = fit_scene_net(run, strategy.card, start_file, rejected, file)
        shutil.copyfile(file, path)
    if count := sum(map(len, metadata.rejected_tags.values())):
        _log.info("Tags set aside, which train neither network: %d.", count)


def publish_refiner(run: LabellingRun, _scenes: Sequence[str]) -> None:
    """Publish the second pass's model of `run`, or its starting model if that proves better.

    A model that is not published as the refiner is kept as REJECTED_REFINER.
    """
    plan = run.plan
    strategy = load_strategy(run)
    card = plan.apply_to_card(strategy.card)
    metadata = RefinerMetadata(
        plan.attempt, scenes_key=_hash_scenes(run), training_key=run.training_key
    )
    # A checkpoint also depends on the untagged scenes, although a published model does not.
    variant = compute_fingerprint([record.key for record in plan.scenes.values()])
    run.outputs.require_free([REJECTED_REFINER])
    with publish_trained_model(run.outputs, [REFINER], run.refiner_key, metadata, variant) as (
        path,
        directory,
    ):
        result = _find_trained_refiner(run) or strategy.train_refiner(
            run, card.add_training_scenes(plan.scenes), directory
        )
        metadata.losses = result.losses
        metadata.tag_outcomes = list(result.tag_outcomes)
        if strategy.start_file and result.losses:
            metadata.kept_start = check_candidate(run, result.file, result.tag_outcomes)
        if strategy.start_file and metadata.kept_start:
            write_model(path, card, read_model(strategy.start_file)[1])
            run.outputs.publish_bytes(REJECTED_REFINER, run.training_key, result.file.read_bytes())
        else:
            metadata.steps = len(result.losses) // run.config.refine
            shutil.copyfile(result.file, path)
    if not metadata.kept_start:
        run.outputs.discard(REJECTED_REFINER)


def _find_trained_refiner(run: LabellingRun) -> RefinerResult | None:
    """Return the model of an earlier run that differs from `run` only in its test points."""
    earlier = run.outputs.read_metadata(REFINER, RefinerMetadata)
    if run.config.retrain or not earlier or earlier.training_key != run.training_key:
        return None
    if earlier.kept_start and not run.outputs.is_current(REJECTED_REFINER, run.training_key):
        return None
    file = run.outputs.root / (REJECTED_REFINER if earlier.kept_start else REFINER)
    return RefinerResult(file, earlier.losses, earlier.tag_outcomes)


def _hash_scenes(run: LabellingRun) -> str:
    records = run.plan.scenes.values()
    return hash_scene_contents([digest for _, digest in x.files.values()] for x in records)
