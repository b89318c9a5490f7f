"""Convert a run's tags, points and corrections to the answers that a pixel net learns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import cv2
import numpy as np

from cloudtag.data.grid.resampling import rescale_box
from cloudtag.data.grid.tiling import WINDOW
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.files import compute_fingerprint
from cloudtag.data.labels.codings import NODATA
from cloudtag.data.labels.tiles import Tile
from cloudtag.fusion.answers import Answer, convert_point, convert_tag
from cloudtag.pipeline.execution.threads import map_parallel
from cloudtag.pipeline.steps.labelling.run import LabellingRun
from cloudtag.pipeline.steps.labelling.training_data import create_correction_reader
from cloudtag.pixel_nets.answer_samples import AnsweredScene

SceneTags = Mapping[str, Sequence[Tile]]
"""Tags by scene, on the working grid."""


def load_point_scenes(run: LabellingRun) -> dict[str, AnsweredScene]:
    """Return the scenes of `run` that have training points, with those points as answers."""
    points = run.plan.training_points
    labels = {point.label for scene_points in points.values() for point in scene_points}
    return {
        name: replace(
            _open_scene(run, name),
            answers=[
                convert_point(run.locate_point(name, x), x.label, labels) for x in points[name]
            ],
        )
        for name in points
    }


def load_corrected_scenes(run: LabellingRun) -> dict[str, AnsweredScene]:
    """Return `load_point_scenes(run)`, with the corrections and the regions that they cover."""
    scenes = load_point_scenes(run)
    for name in run.plan.corrections:
        scene = scenes.get(name) or _open_scene(run, name)
        scenes[name] = replace(scene, read_correction=create_correction_reader(run, name))
    names = sorted(run.plan.corrections)
    found = map_parallel("Reading corrections", lambda x: _find_regions(run, x, scenes[x]), names)
    regions = [(*x, name) for name, items in zip(names, found, strict=True) for x in items]
    # Regions that contradict the starting model come first, and each group is shuffled.
    regions.sort(key=lambda region: (not region[0], compute_fingerprint(region)))
    selected = regions[: run.method.adaptation.max_corrected_regions]
    for name in names:
        answers = [Answer(box, {}) for _, box, scene in selected if scene == name]
        scenes[name] = replace(scenes[name], answers=[*scenes[name].answers, *answers])
    return scenes


def add_tags(
    run: LabellingRun, scenes: Mapping[str, AnsweredScene], tags: SceneTags
) -> list[AnsweredScene]:
    """Return `scenes` of `run` with the answers of `tags` and the starting model's prediction."""
    crop_size = run.method.adaptation.crop_size

    def extend_scene(name: str) -> AnsweredScene:
        scene = scenes.get(name) or _open_scene(run, name)
        start = run.get_stores(name).open_raster("start")
        confirmed = run.get_confirmed_tiles(name)

        def read_percent(box: Box) -> np.ndarray:
            return np.asarray(start.read(box, slice(1))[0])

        answers = [
            answer
            for tile in tags.get(name, ())
            for answer in convert_tag(tile, tile in confirmed, read_percent, crop_size)
        ]
        return replace(scene, answers=[*scene.answers, *answers], read_start=start.read)

    return [scene for scene in map(extend_scene, sorted({*scenes, *tags})) if scene.answers]


def split_tags(run: LabellingRun, tags: SceneTags) -> tuple[SceneTags, SceneTags]:
    """Split `tags` of `run` into those that train first, and those that are held out.

    The choice is a hash of each tile, so that it changes little when tags are added.
    """
    settings = run.method.adaptation
    candidates = sorted(
        (compute_fingerprint(run.config.seed, name, tile.box), name, tile)
        for name in tags
        for tile in set(tags[name]) - run.get_confirmed_tiles(name)
    )
    min_count, max_count = settings.held_out_counts
    count = min(len(candidates) // settings.held_out_period, max_count)
    held_out = {(name, tile) for _, name, tile in candidates[:count] if count >= min_count}
    training, testing = (
        {name: [x for x in tags[name] if ((name, x) in held_out) == is_held] for name in tags}
        for is_held in (False, True)
    )
    return training, {name: tiles for name, tiles in testing.items() if tiles}


def _open_scene(run: LabellingRun, name: str) -> AnsweredScene:
    stores = run.get_stores(name)
    image = stores.open_raster("ingest")
    return AnsweredScene(image.bounds, stores.bands, image.read, ())


def _find_regions(run: LabellingRun, name: str, scene: AnsweredScene) -> list[tuple[bool, Box]]:
    """Return the corrected extent of each crop-sized cell, and whether it changes the mask."""
    correction = run.get_correction(name)
    assert correction and scene.read_correction
    start = run.get_stores(name).open_raster("start")
    native_bounds = run.plan.scenes[name].bounds
    windows: Iterable[Box] = scene.bounds.split_into_tiles(WINDOW)
    regions = []
    for window in windows:
        if not correction.touches(rescale_box(window, scene.bounds, native_bounds)):
            continue
        corrected = scene.read_correction(window)[0]
        predicted = start.read(window, slice(1))[0]
        is_corrected = (corrected != NODATA) & (predicted != NODATA)
        is_changed = is_corrected & ((corrected >= 50) != (predicted >= 50))
        for cell in Box.from_shape(window.shape).split_into_tiles(run.method.adaptation.crop_size):
            left, top, width, height = cv2.boundingRect(is_corrected[cell.slices].astype(np.uint8))
            if width:
                box = Box(top, left, top + height, left + width).offset_by(cell).offset_by(window)
                regions.append((bool(is_changed[cell.slices].any()), box))
    return regions
