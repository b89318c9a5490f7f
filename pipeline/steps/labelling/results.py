"""The last stages of a labelling run: the final probabilities, the layers and the report."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from cloudtag.data.grid.compute import Compute
from cloudtag.data.io.files import create_temporary_sibling
from cloudtag.engine.model_file import read_model
from cloudtag.fusion.overrides import apply_confirmed_tags
from cloudtag.pipeline.execution.model_cache import get_cached_model
from cloudtag.pipeline.state.earlier_masks import find_earlier_masks, move_scene_to_backup
from cloudtag.pipeline.state.layout import REFINER
from cloudtag.pipeline.steps.labelling.adapt_model import store_prediction
from cloudtag.pipeline.steps.labelling.evidence import collect_evidence
from cloudtag.pipeline.steps.labelling.run import LabellingRun
from cloudtag.pipeline.steps.labelling.strategies import load_strategy
from cloudtag.pipeline.steps.layers import SceneLayers, create_scratch_memory
from cloudtag.pipeline.steps.report import finish_run
from cloudtag.pixel_nets.prediction import resample_prediction


def predict_start(run: LabellingRun, scenes: Sequence[str]) -> None:
    """Store the starting model's encoded probabilities of `scenes`, on the working grid."""
    model = run.load_start_model()
    with model.shared_threads():
        run.process_scenes(
            scenes, "Running the starting model", partial(store_prediction, "start", model)
        )


def redraw_masks(run: LabellingRun, scenes: Sequence[str]) -> None:
    """Store the final encoded probabilities of `scenes`, on the working grid."""
    model = get_cached_model(run.outputs.root / REFINER, run.config.device)
    with model.shared_threads():
        step = partial(load_strategy(run).redraw_scene, model)
        run.process_scenes(scenes, "Redrawing masks", step)


def write_layers(run: LabellingRun, scenes: Sequence[str]) -> None:
    """Publish the layers and the report image of each of `scenes`."""
    for name, mask in find_earlier_masks(run.outputs).items():
        if name in run.plan.scenes and not mask.scene.is_same_scene(run.plan.scenes[name]):
            move_scene_to_backup(run.outputs, name, "another scene has the same name")
    run.process_scenes(scenes, "Writing masks", _write_scene_layers)


def _write_scene_layers(run: LabellingRun, name: str, compute: Compute) -> None:
    stores = run.get_stores(name)
    scene = run.open_scene(name)
    bands = stores.bands
    encoded = stores.open_raster("second" if run.refiner else "first")
    confirmed = run.plan.confirmed_tags.get(name, [])
    read = partial(scene.read_stack, bands)
    memory = create_scratch_memory(scene.grid.bounds, run.config.cluster)
    with create_temporary_sibling(run.get_store_path("labels", name)) as directory:
        layers = SceneLayers(
            directory, scene, bands, read, stores.open_preview("ingest", len(bands)), memory
        )
        metadata = layers.apply_threshold(
            lambda box: apply_confirmed_tags(
                resample_prediction(encoded, scene, bands, box).encoded, box, confirmed
            ),
            run.plan.mask,
            run.get_correction(name),
            compute,
        )
        tags = run.plan.tags.get(name, [])
        list_tags = partial(
            layers.find_contradicted_tags, tags, run.method.tags, run.get_rejected_tags(name)
        )
        metadata = replace(
            metadata,
            shadow_cover=metadata.shadow_cover if run.refiner else None,
            threshold=stores.read_metadata("first").threshold,
            shadow_shift=stores.read_metadata("shadows").shadow_shift if run.refiner else None,
            contradicted=compute(list_tags, progress_fraction=0)[0],
        )
        layers.publish(run, metadata, stores, compute)


def write_report(run: LabellingRun, _scenes: Sequence[str]) -> None:
    """Publish the summary, the report and `run.json` of `run`."""
    refiner = run.outputs.root / REFINER
    classes = read_model(refiner)[0].classes if run.refiner else ("clear", "thick", "thin")
    finish_run(run, run.config.settings, classes, {}, evidence=collect_evidence(run))
    run.plan.is_reported = True
