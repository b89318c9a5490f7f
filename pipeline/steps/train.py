"""The work of TrainSegmenter: train unless nothing has changed, and publish the model's records."""

import json
import logging
import shutil
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from cloudtag.data.io.files import compute_fingerprint
from cloudtag.data.scenes.bands import REQUIRED, sort_bands
from cloudtag.data.scenes.values import get_common_radiometry
from cloudtag.engine.device import pick_device
from cloudtag.engine.model_file import ModelCard, read_model
from cloudtag.engine.normalisation import Normalisation
from cloudtag.engine.settings import TrainingConfig
from cloudtag.engine.training import History
from cloudtag.pipeline.config import SegmenterConfig
from cloudtag.pipeline.state.completion import Completion
from cloudtag.pipeline.state.hashes import RELEASE, Digests
from cloudtag.pipeline.state.layout import FORMAT_VERSION, REFINER, get_segmenter_files
from cloudtag.pipeline.state.lock import lock_directory
from cloudtag.pipeline.state.outputs import Outputs
from cloudtag.pipeline.state.records import ModelMetadata
from cloudtag.pipeline.steps.checkpoints import hash_scene_contents, publish_trained_model
from cloudtag.pipeline.steps.report import get_library_versions
from cloudtag.pipeline.steps.training_labels import TrainingSet, load_masks, load_pseudo_labels
from cloudtag.pixel_nets.registry import import_network_class
from cloudtag.pixel_nets.storage import create_network
from cloudtag.pixel_nets.training import Outcome, train_segmenter
from cloudtag.review.report.curves import format_loss_table, plot_losses

_log = logging.getLogger("cloudtag")


@dataclass
class _SegmenterMetadata:
    """Stored in a segmenter's receipt, so that its other files can be written again."""

    losses: list[float] = field(default_factory=list)
    validation: list[tuple[int, float]] = field(default_factory=list)
    record: dict[str, object] = field(default_factory=dict)  # for `NET.json`
    scenes_key: str = ""

    def set_outcome(self, outcome: Outcome, seconds: float) -> None:
        self.losses = outcome.history.losses
        self.validation = list(outcome.history.validation.items())
        self.record = {
            "model": asdict(outcome.card),
            "budget": asdict(outcome.budget),
            "held_out": outcome.held_out,
            "held_out_f1": outcome.held_out_f1,
            "seconds": round(seconds, 1),
        }


def validate_network(config: SegmenterConfig) -> None:
    """Raise if the device or the backbone's weights that `config` names are unavailable."""
    pick_device(config.device)
    create_network(replace(_create_card(config), window=256), config.net_weights)


def publish_segmenter(config: SegmenterConfig, input_key: str) -> None:
    """Train a segmenter unless it is up to date, and publish it with its records.

    Args:
        config: The task's options.
        input_key: The hash of the options and input files, under which the result is recorded.
    """
    outputs = Outputs(config.output_directory)
    files = get_segmenter_files(config.net)
    with lock_directory(outputs.root):
        training_set = load_masks(config) if config.mask_root else load_pseudo_labels(config)
        digests = Digests(outputs.root, "training-digests")
        key = _compute_model_key(config, training_set, digests)
        metadata = outputs.read_metadata(files.model, _SegmenterMetadata)
        if config.retrain or not (metadata and outputs.is_current(files.model, key)):
            contents = (
                map(digests.get_digest, scene.files) for scene in training_set.scenes.values()
            )
            metadata = _SegmenterMetadata(scenes_key=hash_scene_contents(contents))
            with publish_trained_model(outputs, files, key, metadata) as (path, directory):
                start_time = time.perf_counter()
                outcome = _write_model(config, training_set, path, directory / "checkpoint")
                metadata.set_outcome(outcome, time.perf_counter() - start_time)
        curves = metadata.losses, dict(metadata.validation)
        outputs.publish_text(files.loss_table, key, format_loss_table(*curves))
        outputs.publish_bytes(files.loss_plot, key, plot_losses(config.net, *curves))
        record = {
            "format_version": FORMAT_VERSION,
            "labels": "the user's masks" if config.mask_root else "model-labelled",
            "settings": config.settings,
            "scenes": list(training_set.scenes),
            **metadata.record,
            "versions": get_library_versions(),
        }
        names = files.model, files.loss_table, files.loss_plot
        completion = Completion.create(
            outputs, names, digests.signatures, training_set.skipped, config.attempt
        )
        outputs.publish_text(files.record, input_key, json.dumps(record, indent=2), completion)


def _compute_model_key(config: SegmenterConfig, training_set: TrainingSet, digests: Digests) -> str:
    scenes = training_set.scenes.values()
    start_file = training_set.start.file if training_set.start else None
    files = [*training_set.label_files, config.net_weights, start_file]
    digests.hash_all(scenes, *files)
    device = pick_device(config.device)
    return compute_fingerprint(
        (RELEASE, config.net, config.net_backbone, device.type, config.steps, config.seed),
        (import_network_class(config.net).recipe.get_budget(device, config.steps), config.method),
        (config.coding or config.mask_settings.threshold, config.chosen_bands),
        (training_set.bands, training_set.resolution),
        [digests.compute_scene_key(scene, training_set.get_bands(scene)) for scene in scenes],
        [digests.get_digest(file) for file in files if file],
    )


def _create_card(config: SegmenterConfig) -> ModelCard:
    return ModelCard(config.net, config.net_backbone, REQUIRED, Normalisation())


def _write_model(
    config: SegmenterConfig, training_set: TrainingSet, path: Path, checkpoint: Path
) -> Outcome:
    if config.net == "fast" and config.refine and not (config.mask_root or config.steps):
        return _copy_refiner(Outputs(config.output_directory), path)
    scenes = training_set.scenes.values()
    start = training_set.start
    bands = sort_bands(band for scene in scenes for band in training_set.get_bands(scene))
    _log.info("Scenes with labels: %d. Bands: %s.", len(scenes), ", ".join(bands))
    card = replace(
        start.card if start else replace(_create_card(config), bands=bands),
        resolution=training_set.resolution,
        values=get_common_radiometry(scene.values for scene in scenes),
        stretch=training_set.stretch,
    )
    files = checkpoint, config.net_weights, start.file if start else None
    training = TrainingConfig(config.steps, config.seed, config.device, *files)
    outcome = train_segmenter(training_set.resample_scenes(), card, training, config.method, path)
    if clipped := training_set.clipped_scenes:
        _log.warning("Reflectance too high to be real was clipped, as in %s.", min(clipped))
    return outcome


def _copy_refiner(outputs: Outputs, path: Path) -> Outcome:
    """Copy the refiner to `path`, since further training on its own labels would not improve it."""
    shutil.copyfile(outputs.root / REFINER, path)
    _log.info(
        "Nothing more was trained: the model is a copy of %s, which made the pseudo-labels. Give "
        "--steps to train on them, or --net for another network.",
        outputs.root / REFINER,
    )
    metadata = outputs.read_metadata(REFINER, ModelMetadata)
    budget = replace(import_network_class("fast").recipe.cpu, steps=0)
    history = History(metadata.losses if metadata else [])
    return Outcome(read_model(path)[0], budget, history, [], None)
