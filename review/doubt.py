"""Find the regions of a scene where its mask is least certain. A region is 3 by 3 cells."""

from collections.abc import Iterable

import cv2
import numpy as np

from cloudtag.data.grid.windows import Box

_CELLS = 3
_DOUBT = np.pad(50 - abs(np.arange(101) - 50), (0, 155)).astype(np.uint8)


def compute_doubt(percent: np.ndarray) -> np.ndarray:
    """Return each uint8 pixel's distance from 0 or 100 %. Nodata gives 0."""
    return cv2.LUT(percent, _DOUBT)


def sum_doubt_in_cells(percent: np.ndarray, size: int) -> np.ndarray:
    """Sum the doubt of (H, W) `percent` in the cells of regions of `size` px."""
    rows, columns = ([*range(0, length, size // _CELLS), length] for length in percent.shape)
    sums = cv2.integral(compute_doubt(percent))[np.ix_(rows, columns)]
    return np.diff(np.diff(sums, axis=0), axis=1)


def find_doubtful_regions(percent: np.ndarray, size: int, count: int) -> list[Box]:
    """Return up to `count` squares of (H, W) cloud probability, the most doubtful first."""
    bounds = Box.from_shape(percent.shape)
    return select_doubtful_regions(
        [(bounds, sum_doubt_in_cells(percent, size))], bounds, size, count
    )


def select_doubtful_regions(
    windows: Iterable[tuple[Box, np.ndarray]], bounds: Box, size: int, count: int
) -> list[Box]:
    """Return the most doubtful regions of a scene, given `sum_doubt_in_cells` of its windows.

    A window must start on a cell. Regions overlap only at the scene's edge, and by less than half.
    """
    cell = size // _CELLS
    cells = np.zeros(bounds.convert_to_cells(cell).shape)
    regions = list[Box]()
    for window, doubt in windows:
        cells[window.convert_to_cells(cell).slices] = doubt
    # Each cell stands for the square around it. Of equal squares, that centred on doubt wins.
    sums = cv2.boxFilter(cells, -1, (_CELLS,) * 2, normalize=False, borderType=cv2.BORDER_CONSTANT)
    sums = sums + cells / 100
    while len(regions) < count and sums.any():
        row, column = map(int, np.unravel_index(sums.argmax(), sums.shape))
        centre = Box.create_square(row, column, 1)
        region = centre.pad(1).convert_to_pixels(cell).fit_window(bounds, size)
        sums[(centre.pad(2) & Box.from_shape(sums.shape)).slices] = 0
        if all(2 * (region & other).area < region.area for other in regions):
            regions.append(region)
    return regions
