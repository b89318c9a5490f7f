"""The tiles that can be tagged: their images, and the tags that a mask or rules propose."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from cloudtag.data.grid.resampling import create_resampling_reader
from cloudtag.data.grid.round_robin import interleave_groups
from cloudtag.data.grid.tiling import WINDOW
from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.tag_file import TileKey
from cloudtag.data.labels.tiles import TileTag
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.values import RadiometryType
from cloudtag.fusion.settings import MethodSettings
from cloudtag.fusion.tile_cover import TileCover
from cloudtag.review import pictures
from cloudtag.review.tagging.masks import MaskProducer, MaskProvider
from cloudtag.spectral.rules import Bands, TileFeatures

DISPLAY_BANDS = ("blue", "green", "red", "nir", "swir1")
_DISPLAY_SIZE = 256


def get_display_bands(scene: Scene) -> tuple[str, ...]:
    """Return those of DISPLAY_BANDS that `scene` has."""
    return tuple(band for band in DISPLAY_BANDS if band in scene.bands)


def find_infrared_band(scene: Scene) -> str:
    """Return the longest infrared band in the false colour of `scene`, or "" if it has none."""
    return next((band for band in pictures.INFRARED if band in scene.bands), "")


def render_view(scene: Scene, view: str, bands: Bands) -> np.ndarray:
    """Return `bands` of `scene` in `view`, as (H, W, RGB). An 8-bit RGB image keeps its colours."""
    if view == "true":
        return pictures.render_true_colour(bands, scene.values is RadiometryType.DISPLAY)
    return pictures.VIEWS[view](bands)


def is_on_grid(box: Box, bounds: Box, tile_size: int) -> bool:
    """Return whether `box` is a cell of the grid of `tile_size` px, clipped to `bounds`."""
    cell = Box.create_square(box.top, box.left, tile_size) & bounds
    return box.top % tile_size == box.left % tile_size == 0 and box.area > 0 and box == cell


@dataclass(frozen=True)
class Candidate:
    """A tile with its proposed tag."""

    key: TileKey
    proposal: TileTag
    uncertainty: float  # from 0 to 1
    features: tuple[float, ...]  # of colour and texture, to measure similarity
    producer: MaskProducer


@dataclass(frozen=True)
class TileSource:
    """The tiles of `tile_size` pixels in `scenes`. Their features use the common `bands`."""

    scenes: Mapping[str, Scene]
    bands: Sequence[str]
    tile_size: int
    masks: MaskProvider
    method: MethodSettings

    def iterate_keys(self) -> Iterator[TileKey]:
        """Yield every tile in a fixed, shuffled order, round robin over the scenes."""
        rng = np.random.default_rng(0)
        names = rng.permutation(list(self.scenes)).tolist()
        return interleave_groups(self._iterate_scene_keys(name, rng) for name in names)

    def build_candidate(self, key: TileKey) -> Candidate | None:
        """Return the tile `key` with its proposed tag, or None if it is mostly nodata."""
        is_surface = self.scenes[key.scene].values is RadiometryType.SURFACE
        bands = self._read_bands(key, self.bands, 1)
        if (features := TileFeatures.from_bands(bands, is_surface, self.method.rules)) is None:
            return None
        if mask := self.masks.get_mask(key.scene):
            blocks = (mask.estimate(block)[1] for block in key.box.split_into_tiles(WINDOW))
            if cover := TileCover.measure(blocks, self.method.tags):
                return Candidate(key, cover.tag, cover.doubt, features.appearance, mask.producer)
        return Candidate(key, features.likely_tag, 0.0, features.appearance, MaskProducer.RULES)

    def render_tile(self, key: TileKey, view: str, has_context: bool) -> bytes:
        """Return the tile `key` in `view` as JPEG, or if `has_context`, outlined in a wider PNG."""
        name, box = key
        render = partial(render_view, self.scenes[name], view)
        bands = get_display_bands(self.scenes[name])
        if not has_context:
            return pictures.encode_image(render(self._read_bands(key, bands, 1)), ".jpg")
        context = box.pad(max(box.shape)) & self.scenes[name].grid.bounds
        image = np.ascontiguousarray(render(self._read_bands(TileKey(name, context), bands, 3)))
        inner = box.make_relative_to(context)
        scale = len(image) / context.shape[0]
        top_left = round(inner.left * scale) - 2, round(inner.top * scale) - 2
        bottom_right = round(inner.right * scale) + 1, round(inner.bottom * scale) + 1
        for colour, width in (((0, 0, 0), 2), ((0, 255, 255), 1)):
            cv2.rectangle(image, top_left, bottom_right, colour, width)
        return pictures.encode_image(image, ".png")

    def _iterate_scene_keys(self, name: str, rng: np.random.Generator) -> Iterator[TileKey]:
        bounds = self.scenes[name].grid.bounds
        row_count, column_count = bounds.convert_to_cells(self.tile_size).shape
        for index in rng.permutation(row_count * column_count).tolist():
            row, column = divmod(index, column_count)
            box = Box.create_square(row, column, 1).convert_to_pixels(self.tile_size) & bounds
            # A tile that is clipped to less than half shows too little to be tagged.
            if (2 * np.array(box.shape) >= np.minimum(self.tile_size, bounds.shape)).all():
                yield TileKey(name, box)

    def _read_bands(self, key: TileKey, bands: Sequence[str], width_in_tiles: int) -> Bands:
        """Return a box's reflectance, downsampled if it is larger than the page displays."""
        scene = self.scenes[key.scene]
        step = -(-max(key.box.shape) // (2 * _DISPLAY_SIZE * width_in_tiles))
        bounds = scene.grid.bounds
        read = create_resampling_reader(
            partial(scene.read_stack, bands), bounds, bounds.convert_to_cells(step)
        )
        return dict(zip(bands, read(key.box.convert_to_cells(step)), strict=True))
