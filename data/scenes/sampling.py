"""Statistics of a sample of pixels, by which a scale and an offset are checked."""

from collections.abc import Mapping

import cv2
import numpy as np

SAMPLE_SIZE = 256
"""The height and the width of a raster that is decimated for a sample."""
MIN_ANY_BAND = -0.05
"""Atmospheric correction leaves water and shadow slightly under 0, but not under this."""
MIN_GREEN_AND_RED = -0.015

_HIGH_FILL = np.array([32767, 65535, 3.2767, 6.5535, np.inf], np.float32)


def mask_possible_fill(raw: np.ndarray, is_low_fill: np.ndarray) -> np.ndarray:
    """Return the values with NaN for all that may be fill.

    Args:
        raw: (bands, H, W) raw values.
        is_low_fill: Which of them are zero or negative fill.
    """
    image = np.where(np.isin(raw, _HIGH_FILL) | is_low_fill, np.nan, raw)
    # Resampling and lossy compression blend fill into the adjacent pixels.
    outside = np.asarray(np.isnan(image).all(axis=0), np.uint8)
    image[:, cv2.dilate(outside, np.ones((5, 5), np.uint8)) > 0] = np.nan
    return image


def drop_nan(values: np.ndarray) -> np.ndarray:
    """Return the elements of `values` that are not NaN."""
    return np.asarray(values[~np.isnan(values)])


def compute_lows(image: Mapping[str, np.ndarray], percentile: float = 1) -> dict[str, float]:
    """Return the `percentile` of each band of the sample `image` that has valid pixels."""
    valid = {band: drop_nan(values) for band, values in image.items()}
    return {band: float(np.percentile(x, percentile)) for band, x in valid.items() if x.size}


def find_darkest_bands(image: Mapping[str, np.ndarray]) -> list[float]:
    """Return the two lowest 5th percentiles of `image`, without the often overcorrected blues."""
    lows = [low for band, low in compute_lows(image, 5).items() if band not in ("coastal", "blue")]
    return sorted(lows)[:2] or [0]


def is_too_dark(image: Mapping[str, np.ndarray], offset: float) -> bool:
    """Whether adding `offset` makes the sample `image` more negative than reflectance can be."""
    lows = compute_lows(image)
    visible = max((lows[band] for band in ("green", "red") if band in lows), default=1)
    darkest = min(lows.values(), default=1)
    return darkest + offset < MIN_ANY_BAND or visible + offset < MIN_GREEN_AND_RED
