"""Convert between pixels and cells, the squares of pixels in the scene net's output."""

import cv2
import numpy as np

from cloudtag.data.grid.nodata import fill_nodata, has_nodata

CELL = 8
STRIDE = 2 * CELL  # of the scene net's coarsest layer


def compute_cell_means(image: np.ndarray, cell: int = CELL) -> np.ndarray:
    """Return the mean of each cell's valid pixels in (H, W) `image`, or NaN where it has none."""
    padding = [(0, -length % cell) for length in image.shape]
    if not (np.any(padding) or has_nodata(image)):
        return average_cells(image, cell)
    is_valid = np.pad(~np.isnan(image), padding)
    values = np.where(is_valid, np.pad(image, padding), np.float32(0))
    with np.errstate(invalid="ignore"):
        return average_cells(values, cell) / average_cells(is_valid, cell)


def average_cells(layer: np.ndarray, cell: int = CELL) -> np.ndarray:
    """Return the plain mean of each cell of an (H, W) array whose dimensions are whole cells."""
    size = layer.shape[1] // cell, layer.shape[0] // cell
    return cv2.resize(layer.astype(np.float32, copy=False), size, interpolation=cv2.INTER_AREA)


def upsample_cells(cells: np.ndarray, cell: int = CELL) -> np.ndarray:
    """Upsample (layers, h, w) cells to pixels bilinearly, with nodata filled."""
    return np.stack([cv2.resize(layer, None, fx=cell, fy=cell) for layer in fill_nodata(cells)])
