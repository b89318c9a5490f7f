"""The working grid: a scene's extent at the pixel size at which a network processes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from cloudtag.data.errors import SceneError
from cloudtag.data.grid.nodata import fill_nodata, has_nodata
from cloudtag.data.grid.resampling import create_resampling_reader, downsample_image
from cloudtag.data.grid.tiling import WINDOW
from cloudtag.data.grid.window_cache import WindowCache
from cloudtag.data.grid.windows import Box, BoxReader, read_from_tiles
from cloudtag.data.scenes.pixel_size import Gridded
from cloudtag.data.scenes.scene import Scene

_TOLERANCE = 1.25  # within this ratio, resampling would lose more than it gains
_MAX_UPSAMPLING = 8
_MAX_NODATA_TILE_COUNT = 256
_BLEND_KERNEL = np.ones((5, 5), np.uint8)  # the reach of an overview's filter, in its pixels


def get_working_bounds(
    scene: Gridded, resolution: float | None, finest: float | None = None
) -> Box:
    """Return the bounds of the working grid, which are the scene's if its pixel size is unknown.

    Args:
        scene: The scene.
        resolution: The working pixel size in metres. None or 0 keeps the scene's.
        finest: Without `resolution`, pixels under this many metres are downsampled to it.
    """
    pixel_size = scene.grid.pixel_size
    bounds = scene.grid.bounds
    resolution = resolution or (pixel_size and finest and max(pixel_size, finest))
    if not (pixel_size and resolution) or 1 / _TOLERANCE <= pixel_size / resolution <= _TOLERANCE:
        return bounds
    if pixel_size / resolution > _MAX_UPSAMPLING:
        raise SceneError(
            f"{scene.path}: its pixels of {pixel_size:.3g} m are over {_MAX_UPSAMPLING} times the "
            f"working {resolution:.3g} m. Check its coordinates, or train a model on such scenes."
        )
    return Box(0, 0, *(max(round(length * pixel_size / resolution), 1) for length in bounds.shape))


def create_working_reader(scene: Scene, bands: Sequence[str], working_bounds: Box) -> BoxReader:
    """Return a reader of the reflectance of `scene` in `bands`, resampled to `working_bounds`."""
    return SceneReader.create(scene, bands, working_bounds).read_working


@dataclass(frozen=True)
class SceneReader:
    """Reads `bands` of `scene` on a working grid: from `overview`, unless that is the scene."""

    scene: Scene
    bands: Sequence[str]
    working_bounds: Box
    overview: Scene
    _nodata_bits: WindowCache = field(default_factory=WindowCache, compare=False)

    @classmethod
    def create(cls, scene: Scene, bands: Sequence[str], working_bounds: Box) -> "SceneReader":
        """Select the overview of `scene` for `bands` and `working_bounds`. No pixel is kept."""
        return cls(scene, bands, working_bounds, scene.select_overview(bands, working_bounds))

    @property
    def uses_overview(self) -> bool:
        return self.overview is not self.scene

    def read_working(self, box: Box) -> np.ndarray:
        """Return the reflectance in `box` of the working grid."""
        read = self._read_overview if self.uses_overview else self.read_scene
        return create_resampling_reader(read, self.overview.grid.bounds, self.working_bounds)(box)

    def read_scene(self, box: Box) -> np.ndarray:
        """Return the reflectance in `box` of the scene's own grid."""
        return self.scene.read_stack(self.bands, box)

    def read_nodata(self, box: Box) -> np.ndarray:
        """Return which pixels in `box` of the scene's own grid are nodata."""
        if not self.uses_overview:
            return np.isnan(self.read_scene(box)[0])

        def read_tile(tile: Box) -> np.ndarray:
            bits = self._nodata_bits.get(
                tile, lambda x: _pack_nodata(self.read_scene(x)), _MAX_NODATA_TILE_COUNT
            )
            return np.unpackbits(bits, count=tile.area).reshape(tile.shape).view(bool)

        return read_from_tiles(
            read_tile, self.scene.grid.bounds, self._factor * self._tile_size, box
        )

    @property
    def _factor(self) -> int:
        return round(self.scene.grid.width / self.overview.grid.width)

    @property
    def _tile_size(self) -> int:
        return max(WINDOW // self._factor, 1)  # in pixels of the overview

    def _read_overview(self, box: Box) -> np.ndarray:
        return read_from_tiles(
            self._read_overview_tile, self.overview.grid.bounds, self._tile_size, box
        )

    def _read_overview_tile(self, cells: Box) -> np.ndarray:
        """Return a tile of the overview, repaired from the full size where it blends in fill."""
        image = self.overview.read_stack(self.bands, cells)
        if not has_nodata(image[0]) or (is_nodata := np.isnan(image[0])).all():
            return image
        if not cv2.erode(is_nodata.view(np.uint8), np.ones((3, 3))).any():
            return fill_nodata(image)  # ringing beside bright cloud leaves isolated zeros
        tile = cells.convert_to_pixels(self._factor) & self.scene.grid.bounds
        if self._has_one_footprint(cells):
            return self._extend_to_footprint(image, tile)
        exact = self.read_scene(tile)
        self._nodata_bits.get(tile, lambda _: _pack_nodata(exact), _MAX_NODATA_TILE_COUNT)
        target = Box.from_shape(cells.shape)
        return create_resampling_reader(
            lambda box: exact[:, *box.slices], Box.from_shape(tile.shape), target
        )(target)

    def _has_one_footprint(self, cells: Box) -> bool:
        """Whether blue declares its nodata, and in the overview that stands for every band's."""
        blue = self.scene.bands["blue"]
        if "blue" not in self.bands or blue.nodata is None or not blue.is_counts:
            return False
        is_nodata = np.isnan(self.overview.read_box(self.bands, cells)).view(np.uint8)
        near_blue = cv2.dilate(is_nodata[self.bands.index("blue")], _BLEND_KERNEL)
        return not cv2.erode(
            (is_nodata.max(axis=0) > near_blue).view(np.uint8), np.ones((2, 2))
        ).any()

    def _extend_to_footprint(self, image: np.ndarray, tile: Box) -> np.ndarray:
        """Return the overview `image` of `tile`, with what fill has blended into mirrored over."""
        is_nodata = self.scene.source.read_raw(["blue"], tile, self.scene.grid.bounds)[1]["blue"]
        self._nodata_bits.get(tile, lambda _: np.packbits(is_nodata), _MAX_NODATA_TILE_COUNT)
        (fractions,) = downsample_image(is_nodata[None].astype(np.float32), self._factor)
        is_blended = cv2.dilate(
            ((fractions > 0) | np.isnan(image[0])).view(np.uint8), _BLEND_KERNEL
        )
        if not is_blended.all():
            image[:, is_blended > 0] = np.nan
        return np.where(fractions > 0.999, np.float32(np.nan), fill_nodata(image))


def _pack_nodata(image: np.ndarray) -> np.ndarray:
    return np.packbits(np.isnan(image[0]))
