"""From probabilities to the three layers of a result, which always agree with each other.

Between stages, probabilities are *encoded* as (3, H, W) uint8 percent: of cloud, of thin if it is
cloud, and of shadow if it is not. NODATA in the first layer marks nodata.
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from cloudtag.data.labels.codings import CLEAR, CLOUD_CLASSES, NODATA, SHADOW
from cloudtag.fusion.settings import MaskSettings, TagSettings
from cloudtag.fusion.threshold import compute_distance_to

_EPSILON = np.float32(1e-30)


def quantize_probability(probability: np.ndarray) -> np.ndarray:
    """Return the percent as bytes, rounded down, with NODATA for NaN."""
    # In float64, the product cannot be rounded across a threshold.
    percent = np.multiply(probability, 100, dtype=np.float64)
    if not percent.max(initial=0) <= 100:
        percent = np.nan_to_num(np.minimum(percent, 100), nan=NODATA)
    return percent.astype(np.uint8)


def round_to_percent(fractions: np.ndarray) -> np.ndarray:
    """Return the percent as bytes, rounded to the nearest, with NODATA for NaN."""
    return np.nan_to_num((100 * fractions).round(), nan=NODATA).astype(np.uint8)


def encode(
    cloud: np.ndarray, is_thin: np.ndarray | None, shadow: np.ndarray | None = None
) -> np.ndarray:
    """Return encoded probabilities.

    Args:
        cloud: The probability of cloud, with NaN for nodata.
        is_thin: A boolean mask of where a cloud would be thin.
        shadow: The probability of shadow, given that there is no cloud.
    """
    encoded = np.zeros((3, *cloud.shape), np.uint8)
    encoded[0] = quantize_probability(cloud)
    if is_thin is not None:
        encoded[1] = 100 * is_thin.view(np.uint8)
    if shadow is not None:
        encoded[2] = np.fmax(shadow * np.float32(100), 0)  # rounded down, and 0 for NaN
    return encoded


def encode_classes(class_probabilities: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the cloud probability and the encoded probabilities of a network's classes."""
    cloud = reduce(
        np.add, (class_probabilities[name] for name in CLOUD_CLASSES if name in class_probabilities)
    )
    thin, shadow = map(class_probabilities.get, ("thin", "shadow"))
    is_thin = None if thin is None else thin > class_probabilities["thick"]
    if shadow is not None:
        shadow = shadow / (shadow + class_probabilities["clear"] + _EPSILON)
    return cloud, encode(cloud, is_thin, shadow)


def compute_conditional_probabilities(
    classes: Sequence[str], probabilities: np.ndarray
) -> np.ndarray:
    """Return (3, H, W) probabilities of cloud, of thin if it is cloud, and of shadow if not."""
    class_probabilities = dict(zip(classes, probabilities, strict=True))
    cloud = reduce(
        np.add, (class_probabilities[name] for name in CLOUD_CLASSES if name in class_probabilities)
    )
    thin, shadow = (class_probabilities.get(name, np.float32(0)) for name in ("thin", "shadow"))
    return np.stack(
        [
            cloud,
            thin / (cloud + _EPSILON),
            shadow / (shadow + class_probabilities["clear"] + _EPSILON),
        ]
    )


def create_mask_layers(encoded: np.ndarray, settings: MaskSettings) -> np.ndarray:
    """Return the mask (1 cloud), the classes (1 thick, 2 thin, 3 shadow) and the percent."""
    percent = encoded[0]
    has_nodata = encoded[0].max() == NODATA
    cloud = percent >= _convert_to_percent(settings.threshold)
    shadow = (encoded[2] >= _convert_to_percent(settings.shadow_threshold)) & ~cloud
    if has_nodata:
        cloud &= percent != NODATA  # NODATA exceeds every threshold, so it is no shadow either
    thick = cloud & (encoded[1] < 50)
    if settings.buffer:
        cloud = compute_distance_to(cloud) <= settings.buffer
    if settings.shadow_buffer:
        shadow = compute_distance_to(shadow) <= settings.shadow_buffer
    classes = 2 * cloud.view(np.uint8) - thick.view(np.uint8)
    classes += SHADOW * (shadow & ~cloud).view(np.uint8)
    layers = np.stack([cloud.view(np.uint8), classes, percent])
    if has_nodata:
        np.copyto(layers, NODATA, where=percent == NODATA)
    return layers


def _convert_to_percent(threshold: float) -> int:
    return math.ceil(round(threshold * 100, 6))


def select_confident_labels(
    classes: np.ndarray, percent: np.ndarray, threshold: float, settings: TagSettings
) -> np.ndarray:
    """Return `classes` with NODATA near the threshold, and on ground that a buffer covers."""
    threshold_percent = 100 * threshold
    margin = settings.uncertain_percent
    low, high = (
        max(threshold_percent - margin, threshold_percent / 2),
        min(threshold_percent + margin, (threshold_percent + 100) / 2),
    )
    is_ground = (percent < low) & ((classes == CLEAR) | (classes == SHADOW))
    return np.where(is_ground | (percent >= high), classes, NODATA).astype(np.uint8)
