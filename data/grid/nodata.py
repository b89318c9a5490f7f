"""Keep nodata out of filters and networks."""

import cv2
import numpy as np

NODATA = 255
"""Marks nodata in a uint8 layer. In floats, NaN does."""


def has_nodata(image: np.ndarray) -> bool:
    return bool(np.isnan(image.min(initial=0)))  # quicker than testing each value


def fill_nodata(image: np.ndarray) -> np.ndarray:
    """Return (layers, H, W) `image` with the valid pixels mirrored into the NaN ones.

    A constant would make an edge that filters and networks take for a cloud's, and repeating the
    last pixel would make streaks like cirrus. An image with no valid pixel becomes zeros.
    """
    if not has_nodata(image):
        return image
    missing = np.isnan(image).any(axis=0)
    if missing.all():
        return np.zeros_like(image)
    # Each valid pixel's label is its rank, from 1, and each other pixel gets the nearest one's.
    _, labels = cv2.distanceTransformWithLabels(
        missing.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5, labelType=cv2.DIST_LABEL_PIXEL
    )
    height, width = missing.shape
    is_missing = missing.ravel()
    missing_indexes, valid_indexes = (
        np.flatnonzero(x).astype(np.int32) for x in (is_missing, ~is_missing)
    )
    nearest = valid_indexes.take(np.asarray(labels[missing], int) - 1)
    rows = (2 * (nearest // width) - missing_indexes // width).clip(0, height - 1)
    mirrored = rows * width + (2 * (nearest % width) - missing_indexes % width).clip(0, width - 1)
    sources = np.where(is_missing.take(mirrored), nearest, mirrored)
    filled = image.copy()
    for layer in filled.reshape(len(filled), -1):
        layer[is_missing] = layer.take(sources)
    return filled
