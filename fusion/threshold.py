"""From the fused probability to a mask: the adaptive threshold, then distance weighting."""

import cv2
import numpy as np

from cloudtag.fusion.settings import ThresholdSettings
from cloudtag.spectral.filters import apply_ramp


def compute_adaptive_threshold(boundary: int, inside: int, settings: ThresholdSettings) -> float:
    """Return a scene's threshold from the fraction `boundary / inside` of its cloud pixels.

    It stays between two fixed values, so a cloudless or an overcast scene is never split in two.
    """
    fraction = boundary / inside if inside else 1.0
    span = settings.all_boundaries - settings.without_boundaries
    return settings.without_boundaries + fraction * span


def compute_first_pass_probability(
    fused: np.ndarray, denseness: np.ndarray, threshold: float, settings: ThresholdSettings
) -> np.ndarray:
    """Return `fused` after distance weighting by `denseness`, with `threshold` mapped to 0.5."""
    weighted = weight_by_distance(np.nan_to_num(fused), denseness, threshold, settings)
    return np.where(np.isnan(fused), fused, centre_on_threshold(weighted, threshold))


def compute_distance_to(mask: np.ndarray, is_exact: bool = True) -> np.ndarray:
    """Return each pixel's distance to the nearest true pixel of `mask`, or infinity if none is."""
    if not mask.any():
        return np.full(mask.shape, np.inf, np.float32)
    method = cv2.DIST_MASK_PRECISE if is_exact else cv2.DIST_MASK_5  # within 2 %
    return cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, method)


def weight_by_distance(
    fused: np.ndarray, denseness: np.ndarray, threshold: float, settings: ThresholdSettings
) -> np.ndarray:
    """Raise `fused` near cloud of low `denseness`, whose faint edge is below `threshold`."""
    proximity = 1 - apply_ramp(
        compute_distance_to(fused >= threshold, is_exact=False), 0, settings.reach
    )
    gain = settings.boost * proximity * (1 - denseness)
    return fused * (1 + gain) / (1 + gain * fused)  # raises the odds, so stays below 1


def centre_on_threshold(probability: np.ndarray, threshold: float) -> np.ndarray:
    """Shift the odds of `probability` so that `threshold` maps to 0.5."""
    odds_for = probability * (1 - threshold)
    odds_against = (1 - probability) * threshold
    return odds_for / (odds_for + odds_against)
