"""Each scene's cloud cover and doubt, for the viewer's list."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.codings import NODATA, THICK, THIN
from cloudtag.review.doubt import compute_doubt
from cloudtag.review.tagging.background import BackgroundCache
from cloudtag.review.tagging.masks import MaskStatistics, SceneMask
from cloudtag.review.tagging.pyramid import MAP_TILE_SIZE
from cloudtag.review.tagging.tiles import TileSource

_SAMPLES_PER_AXIS = 4


class StatisticsCollector:
    """Measures the ready model's masks in the background, while `is_busy()` is false."""

    def __init__(self, tiles: TileSource, is_busy: Callable[[], bool]) -> None:
        self._tiles = tiles
        self._is_busy = is_busy
        self._cache = BackgroundCache[str, MaskStatistics](MaskStatistics())

    def get_statistics(self) -> dict[str, MaskStatistics | None]:
        """Return every scene's statistics, with None for those that are not measured yet."""
        masks = {name: self._tiles.masks.get_mask(name) for name in self._tiles.scenes}
        measured = self._cache.get_results(
            {
                name: partial(self._measure_mask, name, mask)
                for name, mask in masks.items()
                if mask and not mask.statistics
            }
        )
        return {
            name: mask.statistics or measured.get(name) if mask else MaskStatistics()
            for name, mask in masks.items()
        }

    def _measure_mask(self, scene: str, mask: SceneMask) -> MaskStatistics:
        bounds = self._tiles.scenes[scene].grid.bounds
        rows, columns = map(_sample_indices, bounds.convert_to_cells(MAP_TILE_SIZE).shape)
        cells = (Box.create_square(row, column, 1) for row in rows for column in columns)
        boxes = [cell.convert_to_pixels(MAP_TILE_SIZE) & bounds for cell in cells]
        valid_count = cloud_count = doubt_sum = 0
        for box in boxes:
            while self._is_busy():
                time.sleep(0.1)
            classes, percent = mask.read(box, 1)
            valid_count += int(np.count_nonzero(classes != NODATA))
            cloud_count += int(np.count_nonzero((classes == THICK) | (classes == THIN)))
            doubt_sum += int(compute_doubt(percent).sum())
        if not valid_count:
            return MaskStatistics()
        is_estimate = sum(box.area for box in boxes) < bounds.area
        return MaskStatistics(cloud_count / valid_count, doubt_sum / valid_count / 100, is_estimate)


def _sample_indices(count: int) -> set[int]:
    """Return up to _SAMPLES_PER_AXIS evenly spaced indices below `count`."""
    return {int((index + 0.5) * count / _SAMPLES_PER_AXIS) for index in range(_SAMPLES_PER_AXIS)}
