"""Gather the tagged parts of the scenes into patches that fit in memory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cloudtag.data.errors import TagError
from cloudtag.data.grid.nodata import fill_nodata
from cloudtag.data.grid.windows import Box, BoxReader
from cloudtag.data.labels.tiles import Tile, TileTag
from cloudtag.data.scenes.values import RadiometryType
from cloudtag.engine.model_file import ModelCard
from cloudtag.fusion.cloudy_tiles import find_cloudiest_windows, find_likely_gaps
from cloudtag.fusion.settings import MethodSettings
from cloudtag.spectral.rules import Bands, TileFeatures

PATCH = 256


@dataclass(frozen=True)
class TaggedScene:
    bounds: Box
    tiles: Sequence[Tile]
    read: BoxReader  # gives (bands, H, W) reflectance, with NaN for nodata
    bands: Sequence[str] = ()  # names those layers; empty means the model's first inputs


@dataclass(frozen=True)
class Patch:
    """A PATCH x PATCH square of filled reflectance, with its tags in its own coordinates."""

    image: np.ndarray
    valid: np.ndarray
    tiles: list[Tile]
    scene: int
    gaps: dict[Box, float]  # the clear fraction of each cloudy tile
    bands: tuple[str, ...]


def gather_patches(
    scenes: Sequence[TaggedScene], card: ModelCard, rng: np.random.Generator, method: MethodSettings
) -> list[Patch]:
    """Return patches that cover every tag or, above `patch_bytes`, a sample of each kind of tag.

    Args:
        scenes: The tagged scenes.
        card: The model's card.
        rng: The random generator.
        method: The method parameters.
    """
    settings = method.scene_net
    scenes = [replace(scene, bands=scene.bands or card.inputs) for scene in scenes]
    by_tag: dict[TileTag, list[tuple[int, Box, list[Tile]]]] = defaultdict(list)
    for scene_index, scene in enumerate(scenes):
        for box, inside in _cover_tiles(list(_split_tiles(scene, method)), scene.bounds):
            by_tag[min(tile.tag for tile in inside)].append((scene_index, box, inside))
    max_patches = settings.patch_bytes // (PATCH**2 * (2 * len(card.inputs) + 1))
    patches: list[Patch] = []
    for tag_index, candidates in enumerate(sorted(by_tag.values(), key=len)):
        quota = (max_patches - len(patches)) // (len(by_tag) - tag_index)
        for index in sorted(rng.permutation(len(candidates))[:quota]):
            scene_index, box, inside = candidates[index]
            patch = _build_patch(scenes[scene_index], scene_index, box, inside, card, method)
            if patch.tiles:
                patches.append(patch)
    if not _has_clear(patches):
        for patch in patches:
            gaps = find_likely_gaps(
                _name_bands(patch.image, patch.bands), patch.valid, list(patch.gaps), settings
            )
            patch.tiles.extend(Tile(box, TileTag.CLEAR) for box in gaps)
    if not _has_clear(patches):
        raise TagError("All 'clear' and 'cloudy' tiles are nodata. Tag some tiles that hold data.")
    return patches


def _has_clear(patches: Sequence[Patch]) -> bool:
    return any(tile.tag is TileTag.CLEAR for patch in patches for tile in patch.tiles)


def _name_bands(image: np.ndarray, bands: Sequence[str]) -> Bands:
    return dict(zip(bands, image, strict=False))


def _split_tiles(scene: TaggedScene, method: MethodSettings) -> Iterator[Tile]:
    """Cut the tiles down to patches, keeping only the parts to which their tags still apply."""
    for tile in scene.tiles:
        boxes = list(tile.box.split_into_tiles(PATCH))
        if tile.tag is TileTag.CLOUDY:
            boxes = find_cloudiest_windows(
                tile.box,
                PATCH,
                lambda box: _name_bands(scene.read(box), scene.bands),
                method.scene_net,
            )
        yield from (Tile(box, tile.tag) for box in boxes)


def _cover_tiles(tiles: Sequence[Tile], bounds: Box) -> Iterator[tuple[Box, list[Tile]]]:
    """Yield boxes that together hold every tile whole, each with the tags that are true in it."""
    nearby: dict[Box, list[Tile]] = defaultdict(list)
    for tile in tiles:
        for square in tile.box.convert_to_cells(PATCH).split_into_tiles(1):
            nearby[square].append(tile)
    covered: set[Tile] = set()
    for first in sorted(tiles):
        if first not in covered:
            box = first.box.fit_window(bounds, PATCH)
            near = sorted(
                {
                    t
                    for square in box.convert_to_cells(PATCH).split_into_tiles(1)
                    for t in nearby[square]
                }
            )
            covered |= (contained := {tile for tile in near if box.contains(tile.box)})
            applicable = [
                t
                for t in near
                if t in contained or (t.tag != TileTag.CLOUDY and (t.box & box).area)
            ]
            yield (
                box,
                [Tile((tile.box & box).make_relative_to(box), tile.tag) for tile in applicable],
            )


def _build_patch(
    scene: TaggedScene,
    scene_index: int,
    window: Box,
    tiles: Sequence[Tile],
    card: ModelCard,
    method: MethodSettings,
) -> Patch:
    image = scene.read(window)
    bands = tuple(scene.bands[: len(image)])
    padding = [(0, PATCH - length) for length in image.shape[1:]]
    valid = np.pad(~np.isnan(image).any(axis=0), padding)
    filled = np.pad(fill_nodata(image), [(0, 0), *padding], mode="symmetric").astype(np.float16)
    valid_tiles = [tile for tile in tiles if valid[tile.box.slices].any()]
    gaps = {}
    settings = method.scene_net
    is_surface = card.values is RadiometryType.SURFACE
    for box in (tile.box for tile in valid_tiles if tile.tag is TileTag.CLOUDY):
        features = TileFeatures.from_bands(
            _name_bands(image[:, *box.slices], bands), is_surface, method.rules
        )
        has_gaps = features and features.is_mostly_ground
        gaps[box] = settings.gap_fraction if has_gaps else settings.hazy_gap_fraction
    return Patch(filled, valid, valid_tiles, scene_index, gaps, bands)
