"""Scene maps: one dense pass of the net, pooled into the paper's three window sizes."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from scipy import special

from cloudtag.data.grid.cells import CELL, STRIDE, compute_cell_means
from cloudtag.data.grid.nodata import fill_nodata
from cloudtag.engine.graphs import load_runner
from cloudtag.engine.model_file import read_model
from cloudtag.engine.optional_bands import ABSENT, pad_missing_bands

SCALES = (64, 128, 256)
CONTEXT = 64
"""Pixels of context around a window. More distant pixels have a negligible effect."""


class SceneMapper:
    """A trained scene net. One instance may serve many threads."""

    def __init__(self, path: Path, device: str) -> None:
        card, arrays = read_model(path)

        def load_network() -> object:
            from cloudtag.scene_nets.storage import restore_scene_net

            return restore_scene_net(card, arrays)

        self._run = load_runner(arrays, device, load_network).run
        self._inputs = card.inputs

    def predict_cell_map(self, image: np.ndarray, bands: Sequence[str] = ()) -> np.ndarray:
        """Return each cell's cloud probability, or NaN for nodata.

        Args:
            image: (bands, H, W) reflectance.
            bands: The names of its layers. Empty means the model's first inputs.
        """
        valid = ~np.isnan(compute_cell_means(image[0]))
        if not valid.any():
            return np.full(valid.shape, np.nan, np.float32)
        padding = [(0, 0), *((0, -length % STRIDE) for length in image.shape[1:])]
        padded = fill_nodata(image)
        if np.any(padding):
            padded = np.pad(padded, padding, mode="symmetric")
        logits = self._run(pad_missing_bands(padded, bands or self._inputs, self._inputs, ABSENT))
        cloud = special.expit(logits[: valid.shape[0], : valid.shape[1]])
        return np.where(valid, cloud, np.float32(np.nan))


def pool_scene_maps(cells: np.ndarray) -> np.ndarray:
    """Stack the (h, w) map `cells` with its window mean at each of SCALES: (4, h, w)."""
    valid = ~np.isnan(cells)
    sums = np.dstack([np.nan_to_num(cells), valid.astype(np.float32)])
    maps = [cells]
    for scale in SCALES:
        # A window of an even number of cells, centred on a cell, ends in two half cells.
        taps = np.convolve(np.ones(scale // CELL), [0.5, 0.5])
        pooled = cv2.sepFilter2D(sums, -1, taps, taps, borderType=cv2.BORDER_CONSTANT)
        maps.append(pooled[..., 0] / np.where(valid, pooled[..., 1], np.nan))
    return np.stack(maps)
