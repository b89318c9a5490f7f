"""Automatic tags, for a run without `--tags`: the tiles that the strategy tags with confidence."""

import logging
from collections import Counter
from functools import partial

import numpy as np

from cloudtag.data.errors import SceneError, TagError
from cloudtag.data.grid.resampling import rescale_box
from cloudtag.data.grid.round_robin import interleave_groups
from cloudtag.data.grid.tiling import WINDOW
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.files import compute_fingerprint
from cloudtag.data.io.tables import format_csv
from cloudtag.data.labels.tags import AUTO, build_tag_row, read_tags
from cloudtag.data.labels.tiles import Tile
from cloudtag.data.scenes.pixel_size import validate_pixel_size
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.values import get_common_radiometry
from cloudtag.data.scenes.working_grid import get_working_bounds
from cloudtag.pipeline.config import LabellingConfig
from cloudtag.pipeline.execution.threads import map_parallel
from cloudtag.pipeline.state.layout import AUTO_TAGS
from cloudtag.pipeline.steps.labelling.strategies import Strategy, select_strategy
from cloudtag.pipeline.steps.planning import Planner
from cloudtag.pipeline.steps.scenes import SceneSet, select_common_bands

_log = logging.getLogger("cloudtag")
_Sample = tuple[Scene, Box, Box]  # a scene, its working bounds, and a window in those


def load_automatic_tags(config: LabellingConfig, planner: Planner) -> dict[str, list[Tile]]:
    """Return the tags in `auto-tags.csv`, after writing that file if it is missing or stale.

    The file is current while its scenes are unchanged, so an added scene causes no training.

    Args:
        config: The run's options.
        planner: Has the opened scenes. Those that cannot be read are skipped there.
    """
    outputs = planner.outputs
    scenes = planner.scenes
    outputs.require_free([AUTO_TAGS])
    path = outputs.root / AUTO_TAGS
    recorded_keys = outputs.read_metadata(AUTO_TAGS, dict[str, str]) or {}
    start = config.start_file and planner.digests.get_digest(config.start_file)
    sections = config.method.rules, config.method.tags
    key = compute_fingerprint(start, config.chosen_bands, config.resolution, sections)

    def compute_scene_key(name: str) -> str:
        scene = scenes.usable.get(name)
        return planner.digests.compute_scene_key(scene, list(scene.bands)) if scene else ""

    if outputs.is_changed(AUTO_TAGS):
        _log.info("Using your corrected %s. Delete it to have the tiles tagged anew.", path)
    elif (
        config.retrain
        or not outputs.is_current(AUTO_TAGS, key)
        or any(compute_scene_key(name) != recorded for name, recorded in recorded_keys.items())
    ):
        tags = _compute_tags(config, scenes)
        if not scenes.usable:
            return {}
        if not tags:
            raise TagError(
                f"{config.scene_root}: no tile there can be tagged automatically. Check the "
                "scaling with `cloudtag inspect`, or tag tiles with `cloudtag tag` and give --tags."
            )
        rows = [build_tag_row(name, tile) | {"source": AUTO} for name, tile in tags]
        scene_keys = {name: compute_scene_key(name) for name in dict(tags)}
        outputs.publish_text(AUTO_TAGS, key, format_csv(rows), scene_keys)
        _log.info("No --tags given: wrote %d automatic ones to %s.", len(rows), path)
    planner.digests.get_digest(path)  # so that an edit of the file invalidates the result
    return read_tags(path, scenes.grids)


def _compute_tags(config: LabellingConfig, scenes: SceneSet) -> list[tuple[str, Tile]]:
    category = Counter(scene.values.category for scene in scenes.usable.values()).most_common()[0][
        0
    ]
    compatible = {name: x for name, x in scenes.usable.items() if x.values.category == category}
    bands = select_common_bands(compatible.values(), config.chosen_bands)
    strategy = select_strategy(
        config, bands, get_common_radiometry(x.values for x in compatible.values())
    )
    card = strategy.card
    resolution = config.resolution or card.resolution
    working_bounds = {}

    def add_scene(scene: Scene) -> None:
        scene.require_bands(card.bands)
        if card.finest_resolution:
            validate_pixel_size(scene, resolution)
        working_bounds[scene.name] = get_working_bounds(scene, resolution, card.finest_resolution)

    scenes.apply_to_each(compatible, add_scene, "Planning")
    stretch = card.stretch or scenes.compute_stretch(working_bounds, card.bands)
    candidates = [
        (scenes.usable[name].apply_stretch(stretch), bounds)
        for name, bounds in working_bounds.items()
        if name in scenes.usable
    ]
    samples = _sample_windows(candidates, config.method.tags.max_automatic_pixels)
    results = map_parallel("Tagging tiles", partial(_tag_window, strategy), samples, config.cluster)
    tags = []
    for (scene, _, _), result in zip(samples, results, strict=True):
        if isinstance(result, SceneError):
            scenes.skip(scene.name, result)
        else:
            tags += [(scene.name, tile) for tile in result]
    return sorted(tag for tag in tags if tag[0] in scenes.usable)


def _sample_windows(scenes: list[tuple[Scene, Box]], max_pixels: int) -> list[_Sample]:
    """Return random windows of up to `max_pixels` in total, taken from each scene in turn."""
    rng = np.random.default_rng(0)
    by_scene = []
    for scene, bounds in (scenes[index] for index in rng.permutation(len(scenes))):
        windows = list(bounds.split_into_tiles(WINDOW))
        by_scene.append([(scene, bounds, windows[x]) for x in rng.permutation(len(windows))])
    samples = list(interleave_groups(by_scene))
    total_pixels = np.cumsum([window.area for _, _, window in samples])
    return samples[: np.count_nonzero(total_pixels <= max_pixels)]


def _tag_window(strategy: Strategy, sample: _Sample) -> list[Tile] | SceneError:
    scene, working_bounds, window = sample
    boxes = list(window.split_into_tiles(strategy.config.method.tags.automatic_size))
    try:
        measures = strategy.measure_tiles(
            scene, window, [x.make_relative_to(window) for x in boxes]
        )
    except SceneError as error:
        return error
    return [
        Tile(rescale_box(box, working_bounds, scene.grid.bounds), tag)
        for box, measure in zip(boxes, measures, strict=True)
        if measure and (tag := measure.confident_tag)
    ]
