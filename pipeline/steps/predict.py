"""The work of PredictMasks: from scene files to published layers."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from cloudtag.data.errors import CloudtagError
from cloudtag.data.grid.compute import Compute
from cloudtag.data.grid.previews import Preview
from cloudtag.data.grid.resampling import create_resampling_reader, rescale_box
from cloudtag.data.grid.scratch import ScratchRaster
from cloudtag.data.grid.tiling import Tiling
from cloudtag.data.grid.windows import Box, BoxReader
from cloudtag.data.io.files import create_temporary_sibling
from cloudtag.data.io.locations import Location
from cloudtag.data.scenes.names import normalize_scene_name
from cloudtag.data.scenes.values import RadiometryType
from cloudtag.fusion.settings import MaskSettings
from cloudtag.pipeline.config import PredictionConfig
from cloudtag.pipeline.execution.model_cache import get_cached_model
from cloudtag.pipeline.execution.threads import run_scene_jobs
from cloudtag.pipeline.state.earlier_masks import lock_masks
from cloudtag.pipeline.state.layout import AREA_TABLE
from cloudtag.pipeline.state.plan import Run
from cloudtag.pipeline.state.records import RunRecord, SceneRecord
from cloudtag.pipeline.state.skipped_scenes import record_skipped_scenes
from cloudtag.pipeline.steps.layers import SceneLayers, create_scratch_memory
from cloudtag.pipeline.steps.planning import Planner
from cloudtag.pipeline.steps.report import finish_run
from cloudtag.pixel_nets.model import Model
from cloudtag.pixel_nets.prediction import Predictor

if TYPE_CHECKING:
    from cloudtag.data.labels.areas import Area
    from cloudtag.pipeline.steps.areas import SceneSubset

_TASK = "PredictMasks"
_OTHER_ORIGIN = "an earlier run masked it, with the model"


def predict_all(config: PredictionConfig, key: str) -> None:
    """Mask the scenes whose layers are out of date.

    Args:
        config: The scenes, the model and the options.
        key: The hash of all inputs, under which the result is recorded.
    """
    start_time = time.perf_counter()
    model = get_cached_model(config.model_file, config.device, config.weights_file)
    card = model.card
    reading = config.load_read_options()
    if card.values is RadiometryType.UNCALIBRATED:
        reading = replace(reading, uncalibrated=not reading.scale)
    area = None
    if config.aoi_file:
        from cloudtag.pipeline.steps import areas  # shapely and pyogrio are slow to import

        area = areas.Area.read(config.aoi_file)
    with lock_masks(config.output_directory):
        planner = Planner(config, _TASK, reading, key)
        plan = planner.plan
        try:
            _mask_scenes(config, planner, model, area)
        except CloudtagError:
            if plan.model_file and plan.skipped and not plan.scenes:
                _record_failed_run(config, planner, card.classes)
            raise
        plan.seconds[_TASK] = round(time.perf_counter() - start_time, 2)
        run = Run(config.output_directory, plan, config.method)
        retained = _find_retained_scenes(planner, run, planner.scenes.paths)
        if area:
            areas.publish_area_table(run, area, retained)
        else:
            run.outputs.discard(AREA_TABLE)
        skipped = record_skipped_scenes(config.output_directory, plan, planner.scenes.paths)
        finish_run(run, config.settings, card.classes, retained, skipped)


def _mask_scenes(
    config: PredictionConfig, planner: Planner, model: Model, area: "Area | None"
) -> None:
    """Complete the plan, and publish the layers that are out of date."""
    card = model.card
    plan = planner.plan
    scenes = planner.scenes.usable
    parts = {}
    if area:
        from cloudtag.pipeline.steps.areas import find_subsets

        parts = find_subsets(area, planner.scenes, config.mask_settings.margin)
        planner.outputs.require_free([AREA_TABLE])
        planner.digests.use_signatures_for(scenes.values())
    planner.hash_inputs([config.model_file])
    plan.model_file = str(config.model_file)
    plan.model_key = planner.digests.get_digest(config.model_file)
    plan.set_model_inputs(card)
    if card.values is RadiometryType.ANY:
        plan.stretch = planner.scenes.compute_stretch(scenes, card.bands)
    plan.resolution = config.resolution or card.resolution
    planner.add_scenes()
    for name in parts.keys() & plan.scenes.keys():
        plan.scenes[name] = parts[name].update_record(plan.scenes[name], scenes[name].grid)
    plan.skip_scenes(_find_name_collisions(planner))
    run = Run(config.output_directory, plan, config.method)

    def mask_scene(name: str, compute: Compute) -> None:
        predictor = Predictor.create(
            model, scenes[name].apply_stretch(plan.stretch), plan.resolution
        )
        _mask_scene(run, predictor, config, parts.get(name), compute)

    with model.shared_threads():
        pixels = {name: scenes[name].grid.bounds.area for name in run.list_stale_scenes()}
        errors = run_scene_jobs(
            "Masking", pixels, mask_scene, config.cluster, may_use_processes=planner.scenes.is_local
        )
        plan.skip_scenes(errors)


def _record_failed_run(config: PredictionConfig, planner: Planner, classes: Sequence[str]) -> None:
    """List the scenes of a run that could use none, beside the masks of earlier runs."""
    plan = planner.plan
    settings = config.settings
    if record := RunRecord.read(config.output_directory):
        # This run made no mask, so the report and `run.json` keep the last run's settings.
        settings = record.settings
        plan = replace(
            plan,
            mask=record.origin.settings,
            model_file=record.model.file,
            model_key=record.model.sha256,
            bands=record.bands,
            optional_bands=[],
            values=record.values,
            stretch=record.stretch,
        )
    run = Run(config.output_directory, plan, config.method)
    retained = _find_retained_scenes(planner, run, {})
    # A scene whose mask is still valid has failed because of this run's options.
    failed = {
        name: paths
        for name, paths in planner.scenes.paths.items()
        if not (name in retained and any(map(retained[name].is_at, paths)))
    }
    skipped = record_skipped_scenes(config.output_directory, plan, failed)
    if retained and failed:
        if retained.keys() != planner.earlier.keys():
            run.outputs.move_to_backup(AREA_TABLE, "a scene has changed")
        finish_run(run, settings, classes, retained, skipped)


def _mask_scene(
    run: Run,
    predictor: Predictor,
    config: PredictionConfig,
    part: "SceneSubset | None",
    compute: Compute,
) -> None:
    scene = predictor.scene
    bounds = scene.grid.bounds
    inference = predictor.model.inference
    tiling = inference.create_tiling(predictor.working_bounds, config.chunk_size)
    tiling = part.restrict_tiling(tiling) if part else tiling
    read_scene = _create_display_reader(predictor)
    memory = create_scratch_memory(max(bounds, tiling.bounds), config.cluster)
    with create_temporary_sibling(run.get_store_path("labels", scene.name)) as directory:
        if inference.is_local and not config.cluster:
            predictor = predictor.share_reads(tiling)
        elif (
            scene.is_slow_to_read and len(tiling.list_windows()) > 1 and not predictor.uses_overview
        ):
            # Workers share no memory, and margins would have each block decoded several times.
            blocks = part.find_scene_blocks(tiling, inference.margin) if part else Tiling(bounds)
            copy = ScratchRaster(directory / "copy", blocks, len(predictor.bands), np.float32)
            compute(*blocks.create_tasks(read_scene, copy.write), progress_fraction=0)
            read_scene = partial(copy.read_with_fallback, read_scene)
            predictor = replace(
                predictor,
                read_working=create_resampling_reader(read_scene, bounds, tiling.bounds),
                read_nodata=lambda box: np.isnan(read_scene(box)[0]),
            )
        extent = rescale_box(part.box, bounds, tiling.bounds) if part else None
        preview = Preview(directory, tiling, len(predictor.bands), extent=extent, memory=memory)
        predictor = replace(predictor, read_working=preview.wrap_reader(predictor.read_working))
        # Unless the layers' windows are the network's, its output is needed more than once.
        if part or run.plan.mask.margin or not (inference.is_local and tiling == Tiling(bounds)):
            predictor = predictor.precompute(
                directory / "encoded",
                tiling,
                lambda *work, progress_fraction=1.0: compute(
                    *work, progress_fraction=0.8 * progress_fraction
                ),
            )

        def predict(window: Box) -> np.ndarray:
            return predictor.predict_window(window).encoded

        if part:
            scene = scene.crop(part.box)
            layers = SceneLayers(
                directory, scene, predictor.bands, part.wrap_reader(read_scene), preview, memory
            )
            read_encoded = partial(part.read_near_area, predict)
            metadata = layers.apply_threshold(
                read_encoded, run.plan.mask, None, compute, part.rasterize
            )
        else:
            layers = SceneLayers(directory, scene, predictor.bands, read_scene, preview, memory)
            fraction = 0.1 if predictor.stored else 0.9
            metadata = layers.apply_threshold(predict, run.plan.mask, None, compute, None, fraction)
        if "shadow" not in predictor.model.card.classes:  # 0 would claim that there is none
            metadata = replace(metadata, shadow_cover=None)
        run.plan.scenes[scene.name].require_unchanged()
        layers.publish(run, metadata, None, compute)


def _create_display_reader(predictor: Predictor) -> BoxReader:
    """Return a reader on the scene's own grid, which decodes no more than the network's does."""
    bounds = predictor.scene.grid.bounds
    if predictor.uses_overview or predictor.working_bounds == bounds:
        return create_resampling_reader(predictor.read_working, predictor.working_bounds, bounds)
    return partial(predictor.scene.read_stack, predictor.bands)


def _find_name_collisions(planner: Planner) -> dict[str, str]:
    """Return a refusal for each scene that would replace the mask of another of its name."""
    earlier = {normalize_scene_name(name): mask.scene for name, mask in planner.earlier.items()}
    return {
        name: f"{scene.path}: {planner.outputs.root} holds the mask of another scene of that name, "
        f"from {other.path}. Rename this one, choose another --out, or delete that mask."
        for name, scene in planner.plan.scenes.items()
        if (other := earlier.get(normalize_scene_name(name))) and not other.is_same_scene(scene)
    }


def _find_retained_scenes(
    planner: Planner, run: Run, paths: Mapping[str, Sequence[Location]]
) -> dict[str, SceneRecord]:
    """Return the unchanged scenes of earlier runs, other than those of `run` and at `paths`.

    Each that was masked with another model, threshold or buffer gets a note that names them.
    """
    retained = {}
    for name, mask in planner.earlier.items():
        scene = mask.scene
        if name in run.plan.scenes or any(map(scene.is_at, paths.get(name, ()))) or mask.is_stale:
            continue
        if mask.origin != run.origin and not any(x.startswith(_OTHER_ORIGIN) for x in scene.notes):
            settings = mask.origin.settings
            note = (
                f"{_OTHER_ORIGIN} {mask.origin.model[:12]}, a threshold of {settings.threshold:g} "
                f"and a buffer of {settings.buffer}"
            )
            if replace(settings, threshold=0.5, buffer=0) != MaskSettings():
                note += f" (for shadow, {settings.shadow_threshold:g} and {settings.shadow_buffer})"
            scene = replace(scene, notes=(*scene.notes, note))
        retained[name] = scene
    return retained
