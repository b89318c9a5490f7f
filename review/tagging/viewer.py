"""What the viewer shows of a scene: map tiles of its image and mask, and uncertain regions."""

import threading
import time
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from cloudtag.data.grid.float16 import copy_into
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.rasters import Grid
from cloudtag.data.labels.codings import NODATA
from cloudtag.review.doubt import compute_doubt, find_doubtful_regions
from cloudtag.review.tagging.jobs import JobQueue
from cloudtag.review.tagging.masks import SceneMask
from cloudtag.review.tagging.pyramid import MAP_TILE_SIZE, Pyramid, PyramidSource, get_max_step
from cloudtag.review.tagging.tiles import TileSource, get_display_bands, render_view

PENDING = NODATA - 1
"""The class and the percent of a pixel that is not masked yet."""

_TIMEOUT = 0.25  # seconds; a browser opens only six connections, so none may block for long
_IDLE_SECONDS = 1.0
_CACHED_SCENE_COUNT = 2
_CACHED_MASK_COUNT = 4  # the layers of one scene
_MAX_STEP_WITHOUT_OVERVIEWS = 4  # since each step then decodes the whole scene
_BLOCK_SIZE = 1024
_REGION_SIZE = 96
_MAX_REGION_COUNT = 20
_SEARCH_SIZE = 2048
_MIN_MEAN_DOUBT = 2  # percent


class Viewer:
    """Thread-safe. Each result comes with the fraction that is ready; request it again for more."""

    def __init__(self, tiles: TileSource) -> None:
        self.tiles = tiles
        self._lock = threading.Lock()
        self._read_queue = JobQueue()
        self._inference_queue = JobQueue(self._read_queue)  # the network must not delay an image
        self._last_request_time = -_IDLE_SECONDS
        self._get_image_pyramid = lru_cache(_CACHED_SCENE_COUNT)(self._create_image_pyramid)
        self._get_mask_pyramid = lru_cache(_CACHED_MASK_COUNT)(self._create_mask_pyramid)

    def is_in_use(self) -> bool:
        """Return whether a map tile was requested recently, so that other work should wait."""
        return time.monotonic() - self._last_request_time < _IDLE_SECONDS

    def render_image(self, name: str, box: Box, step: int, view: str) -> tuple[np.ndarray, float]:
        """Return `box` of the scene `name` in `view`, as (H, W, RGB) cells of `step` pixels."""
        self._last_request_time = time.monotonic()
        with self._lock:
            pyramid = self._get_image_pyramid(name)
        image, ready_fraction = pyramid.read(box, step, _TIMEOUT)
        scene = self.tiles.scenes[name]
        floats = copy_into(np.empty(image.shape, np.float32), image)
        bands = dict(zip(get_display_bands(scene), floats, strict=True))
        return render_view(scene, view, bands), ready_fraction

    def read_mask(
        self, name: str, mask: SceneMask, box: Box, step: int
    ) -> tuple[np.ndarray, float]:
        """Return the classes and percent of a full map tile, with a border of 1 for outlines.

        Args:
            name: The scene's name.
            mask: Its mask.
            box: The map tile, in cells of `step` pixels.
            step: The pyramid level.
        """
        self._last_request_time = time.monotonic()
        with self._lock:
            pyramid = self._get_mask_pyramid(name, mask)
        full_tile = Box.create_square(box.top, box.left, MAP_TILE_SIZE)
        layers, ready_fraction = pyramid.read(full_tile, step, _TIMEOUT, border=1)
        height, width = self.tiles.scenes[name].grid.bounds.convert_to_cells(step).shape
        layers[:, height - box.top + 1 :] = layers[:, :, width - box.left + 1 :] = NODATA
        return layers, ready_fraction

    def find_uncertain_regions(self, name: str, mask: SceneMask) -> tuple[list[Box], float]:
        """Return where the computed part of `mask`, of the scene `name`, is least certain."""
        bounds = self.tiles.scenes[name].grid.bounds
        step = max(get_max_step(bounds) * (MAP_TILE_SIZE // 2) // _SEARCH_SIZE, 1)
        with self._lock:
            pyramid = self._get_mask_pyramid(name, mask)
        (_, percent), ready_fraction = pyramid.read(
            bounds.convert_to_cells(step), step, 8 * _TIMEOUT
        )
        boxes = find_doubtful_regions(percent, max(_REGION_SIZE // step, 24), _MAX_REGION_COUNT)
        boxes = [
            box for box in boxes if compute_doubt(percent[box.slices]).mean() >= _MIN_MEAN_DOUBT
        ]
        return [box.convert_to_pixels(step) & bounds for box in boxes], ready_fraction

    def _create_image_pyramid(self, name: str) -> Pyramid:
        scene = self.tiles.scenes[name]
        bands = get_display_bands(scene)
        has_overviews = scene.has_overviews

        def read_box(box: Box, step: int) -> np.ndarray:
            reduced = replace(scene, grid=Grid(*scene.grid.bounds.convert_to_cells(step).shape))
            image = np.empty((len(bands), *box.shape), np.float32)
            # A larger block would not fit in GDAL's cache, and be decoded again for each band.
            for block in box.split_into_tiles(
                MAP_TILE_SIZE if has_overviews else _BLOCK_SIZE // step
            ):
                image[:, *block.make_relative_to(box).slices] = reduced.read_stack(bands, block)
            return image

        max_step = MAP_TILE_SIZE if has_overviews else _MAX_STEP_WITHOUT_OVERVIEWS
        fill_value = np.full((len(bands), 1, 1), np.nan, np.float16)
        source = PyramidSource(read_box, max_step, _downsample_image, fill_value)
        return Pyramid(scene.grid.bounds, source, self._read_queue)

    def _create_mask_pyramid(self, name: str, mask: SceneMask) -> Pyramid:
        source = PyramidSource(
            read=mask.read,
            max_read_step=MAP_TILE_SIZE if mask.is_stored else 1,
            downsample=lambda layers: layers[:, ::2, ::2],
            fill_value=np.full((2, 1, 1), PENDING, np.uint8),
        )
        queue = self._read_queue if mask.is_stored else self._inference_queue
        return Pyramid(self.tiles.scenes[name].grid.bounds, source, queue)


def _downsample_image(image: np.ndarray) -> np.ndarray:
    """Halve (bands, H, W) reflectance by averaging, without propagating NaN."""
    subsampled = image[:, ::2, ::2]
    size = subsampled.shape[:0:-1]
    means = np.stack([cv2.resize(band, size, interpolation=cv2.INTER_AREA) for band in image])
    return np.where(np.isnan(means), subsampled, means)
