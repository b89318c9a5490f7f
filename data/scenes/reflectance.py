"""Convert raw values to reflectance, and check that it is in a plausible range."""

import warnings
from collections.abc import Sequence
from functools import reduce

import numpy as np

MIN_REFLECTANCE = -0.5
"""Reflectance below this is a fill value that the file does not declare, such as -9999."""
MAX_REFLECTANCE = 2.5
"""Only glint, fire and saturation are brighter."""
MIN_SCENE_PEAK = 0.002
"""A scene that is darker all over has been scaled twice."""
_STRIP_PIXEL_COUNT = 2**15


def scale_into(reflectance: np.ndarray, values: np.ndarray, scale: float, offset: float) -> None:
    """Write `values * scale + offset` into the (H, W) array `reflectance`."""
    # In float64, counts and floats made from them round alike. Strips fit in the CPU's cache.
    height = _STRIP_PIXEL_COUNT // max(values.shape[-1], 1) + 1
    with np.errstate(over="ignore", invalid="ignore"):
        for top in range(0, len(values), height):
            rows = slice(top, top + height)
            exact = values[rows].astype(np.float64)
            exact *= scale
            exact += offset
            reflectance[rows] = exact


def erase_invalid(image: np.ndarray, raw: Sequence[np.ndarray]) -> None:
    """Set (bands, H, W) `image` to NaN where it is no reflectance, or all `raw` bands are 0."""
    for layer in image:
        if not MIN_REFLECTANCE <= layer.min(initial=0) <= layer.max(initial=0) < np.inf:
            layer[(layer < MIN_REFLECTANCE) | (layer == np.inf)] = np.nan
    if not raw[0].all():
        np.copyto(image, np.nan, where=reduce(np.logical_and, (values == 0 for values in raw)))


def is_unscaled(too_bright: np.ndarray, reflectance: np.ndarray) -> bool:
    """Whether so many pixels of `reflectance` are `too_bright` that the scale must be wrong."""
    # A sliver at a scene's edge may be all glint, hence the minimum count.
    return bool(too_bright.sum() > max(0.2 * np.isfinite(reflectance).sum(), 256))


def is_scaled_twice(image: np.ndarray) -> bool:
    """Whether `image` has valid pixels, and all are darker than any real scene."""
    return bool((image < MIN_SCENE_PEAK).any() and not (image >= MIN_SCENE_PEAK).any())


def warn_if_too_bright(image: np.ndarray, description: str) -> None:
    """Warn if `image`, which `description` names, exceeds `MAX_REFLECTANCE` anywhere."""
    if count := np.count_nonzero(image > MAX_REFLECTANCE):
        message = (
            f"{description} has {count} values over {MAX_REFLECTANCE}, the highest reflectance."
        )
        warnings.warn(message, stacklevel=3)


def clip_and_propagate_nodata(image: np.ndarray) -> np.ndarray:
    """Clip (bands, H, W) `image` in place, and make each pixel NaN in all bands or in none."""
    if image.max(initial=0) <= MAX_REFLECTANCE:  # false if there is any NaN
        return image
    np.copyto(image, np.nan, where=np.isnan(image).any(axis=0))
    return np.minimum(image, MAX_REFLECTANCE, out=image)
