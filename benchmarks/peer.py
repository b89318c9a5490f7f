"""ukis-csmask, which comes with the extra `benchmarks`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ukis_csmask.mask import CSmask

from cloudtag.data.io.geotiff import write_layer
from cloudtag.data.labels.codings import CLEAR, SHADOW, THICK
from cloudtag.data.scenes.scene import Scene

WINDOW = 2745  # a quarter of a Sentinel-2 tile's side; whole, that would take it 21 GiB
_THEIR_NAMES = {"swir1": "swir16", "swir2": "swir22"}
FOUR_BANDS = ("blue", "green", "red", "nir")
SIX_BANDS = (*FOUR_BANDS, "swir1", "swir2")


def predict_classes(image: np.ndarray, bands: Sequence[str], level: str) -> np.ndarray:
    order = [_THEIR_NAMES.get(band, band) for band in bands]
    classes = CSmask(image.transpose(1, 2, 0), band_order=order, product_level=level).csm
    return np.array([CLEAR, THICK, SHADOW], np.uint8).take(classes[..., 0])


def mask_scene(scene: Scene, out: Path, bands: Sequence[str], level: str) -> None:
    """Mask in windows. A scene's swir1 stands in for a missing nir, which is fair only for time."""
    stored = [band if band in scene.bands else {"nir": "swir1"}[band] for band in bands]
    mask = np.empty(scene.grid.bounds.shape, np.uint8)
    for box in scene.grid.bounds.split_into_tiles(WINDOW):
        image = np.nan_to_num(scene.read_stack(stored, box), copy=False)
        mask[box.slices] = predict_classes(image, bands, level)
    write_layer(out, lambda box: mask[box.slices], scene.grid, "cloud mask", None)
