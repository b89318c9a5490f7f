"""Cut directories of scenes with truth masks or tags into tiles of one size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from cloudtag.data.errors import MaskError
from cloudtag.data.grid.nodata import fill_nodata
from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.codings import CODINGS, NODATA, SHADOW, THICK, THIN
from cloudtag.data.labels.masks import find_masks, read_classes
from cloudtag.data.labels.tags import read_tags
from cloudtag.data.labels.tiles import Tile, TileTag
from cloudtag.data.scenes.discovery import find_scenes
from cloudtag.data.scenes.names import normalize_scene_name
from cloudtag.data.scenes.readers import open_scene
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.values import RadiometryType
from cloudtag.pixel_nets.ready.recipe import BANDS, BLUE, TILE_SIZE, Dataset

SNOW_THRESHOLD = 0.3
"""Clear ground that is brighter than this in blue is snow, ice or salt."""


@dataclass(frozen=True)
class LabelledScene:
    scene: Scene
    truth: Path | None
    tags: Sequence[Tile]


@dataclass(frozen=True)
class TrainingTile:
    image: np.ndarray  # (BANDS, H, W) reflectance, free of NaN, and 0 in a band that it lacks
    target: np.ndarray  # (3, H, W): cloud, thin if cloud, and shadow if not; NaN where unknown
    is_valid: np.ndarray  # (H, W)
    has_band: tuple[bool, ...]
    is_picture: bool
    darkest_blue: float  # of its scene


def list_scenes(directory: Path, dataset: Dataset) -> list[LabelledScene]:
    """Return the scenes in `directory`/scenes. If it has a tags.csv, only those that it names.

    Args:
        directory: Holds scenes/, and truth/ or tags.csv.
        dataset: If it has a coding, the masks in truth/ are the labels, and else the tags.
    """
    found = find_scenes(directory / "scenes")
    scenes = {name: open_scene(paths[0]) for name, paths in sorted(found.items())}
    tags: dict[str, list[Tile]] = {name: [] for name in scenes}
    if not dataset.coding or (directory / "tags.csv").exists():
        tags = read_tags(directory / "tags.csv", {name: x.grid for name, x in scenes.items()})
    if not dataset.coding:
        return [LabelledScene(scenes[name], None, tiles) for name, tiles in tags.items()]
    masks = find_masks(directory / "truth", "the dataset", dataset.coding)
    if unmatched := [name for name in tags if normalize_scene_name(name) not in masks]:
        raise MaskError(
            f"{directory}/truth: no mask of {unmatched[0]}. Add it, or remove the scene."
        )
    return [
        LabelledScene(scenes[name], Path(str(masks[normalize_scene_name(name)])), ())
        for name in tags
    ]


def read_tiles(labelled: LabelledScene, dataset: Dataset) -> list[TrainingTile]:
    """Return overlapping tiles that cover a scene. A smaller scene is mirrored to a tile's size."""
    scene = labelled.scene
    bounds = scene.grid.bounds
    has_band = tuple(band in scene.bands for band in BANDS)
    values = scene.read_stack([band for band in BANDS if band in scene.bands], bounds)
    is_valid = ~np.isnan(values[0])
    image = np.zeros((len(BANDS), *bounds.shape), np.float32)
    image[list(has_band)] = fill_nodata(values)
    target = _read_target(labelled, dataset.coding)
    target[:, ~is_valid] = np.nan
    if dataset.is_coarse:  # white pixels that it calls clear are mostly clouds that were left out
        is_white = cv2.dilate((image[BLUE] > SNOW_THRESHOLD).view(np.uint8), np.ones((5, 5)))
        target[0, (is_white > 0) & (target[0] == 0)] = np.nan
    darkest_blue = float(np.percentile(image[BLUE, ::2, ::2], 1))
    is_picture = scene.values is RadiometryType.DISPLAY

    def cut(array: np.ndarray, box: Box) -> np.ndarray:
        padding = [(0, 0)] * (array.ndim - 2) + [(0, TILE_SIZE - x) for x in box.shape]
        return np.pad(array[..., *box.slices], padding, "reflect")

    return [
        TrainingTile(
            cut(image, box),
            cut(target, box),
            cut(is_valid, box),
            has_band,
            is_picture,
            darkest_blue,
        )
        for box in _cover_with_tiles(bounds)
    ]


def count_tiles(labelled: LabelledScene) -> int:
    return len(_cover_with_tiles(labelled.scene.grid.bounds))


def build_mosaic(tiles: Sequence[TrainingTile], factor: int) -> TrainingTile:
    """Return `factor` squared `tiles`, reduced by `factor` and laid out row by row as one tile."""
    size = math.ceil(TILE_SIZE / factor)

    def reduce(layer: np.ndarray) -> np.ndarray:
        """Average the known pixels, where they are the majority."""
        sums, known = (
            cv2.resize(x, (size, size), interpolation=cv2.INTER_AREA)
            for x in (np.nan_to_num(layer), np.isfinite(layer).astype(np.float32))
        )
        return sums / np.where(known > 0.5, known, np.nan)

    def combine(arrays: Iterator[np.ndarray]) -> np.ndarray:
        layers = [[reduce(layer) for layer in array] for array in arrays]
        grid = np.reshape(layers, (factor, factor, -1, size, size)).transpose(2, 0, 3, 1, 4)
        return grid.reshape(-1, factor * size, factor * size)[:, :TILE_SIZE, :TILE_SIZE]

    return replace(
        tiles[0],
        image=combine(tile.image for tile in tiles),
        target=combine(tile.target for tile in tiles),
        is_valid=combine(tile.is_valid[None].astype(np.float32) for tile in tiles)[0] > 0.99,
        has_band=tuple(map(all, zip(*(tile.has_band for tile in tiles), strict=True))),
        darkest_blue=min(tile.darkest_blue for tile in tiles),
    )


def _cover_with_tiles(bounds: Box) -> list[Box]:
    return [box.fit_window(bounds, TILE_SIZE) for box in bounds.split_into_tiles(TILE_SIZE)]


def _read_target(labelled: LabelledScene, coding: str) -> np.ndarray:
    grid = labelled.scene.grid
    cloud, thin, shadow = target = np.full((3, *grid.bounds.shape), np.nan, np.float32)
    for tile in labelled.tags:
        if tile.tag is TileTag.CLEAR:
            cloud[tile.box.slices] = shadow[tile.box.slices] = 0
        elif tile.tag is TileTag.OVERCAST:
            cloud[tile.box.slices] = 1
    if labelled.truth:
        classes = read_classes(labelled.truth, coding, grid, grid.bounds)
        cloud[:] = (classes == THICK) | (classes == THIN)
        if CODINGS[coding].has_thin:
            np.copyto(thin, classes == THIN, where=cloud == 1)
        if CODINGS[coding].has_shadow:
            np.copyto(shadow, classes == SHADOW, where=cloud == 0)
        target[:, classes == NODATA] = np.nan
    return target
