"""The soft targets that the second pass learns from the first, and how both passes are joined.

Arrays are (H, W) probabilities from 0 to 1. NaN is nodata or, in a target, unknown. `cast` comes
from `shadows.cast_shadows`, in pixels, and `has_shift` says whether a shift was found.
"""

import cv2
import numpy as np

from cloudtag.data.labels.codings import convert_to_fractions
from cloudtag.fusion.layers import encode
from cloudtag.fusion.settings import MethodSettings, TargetSettings
from cloudtag.fusion.shadows import compute_matched_shadow
from cloudtag.spectral.filters import apply_sigmoid, blur, compute_logit
from cloudtag.spectral.rules import Bands, compute_log_infrared, score_bright_ground


def compute_soft_targets(
    encoded: np.ndarray,
    bands: Bands,
    cast: np.ndarray,
    has_shift: bool,
    is_first_round: bool,
    method: MethodSettings,
) -> np.ndarray:
    """Return the (3, H, W) targets of cloud, thin and shadow.

    Args:
        encoded: The encoded probabilities of the first pass, or of the previous round.
        bands: The reflectance.
        cast: The cast shadows.
        has_shift: Whether a shift from clouds to shadows was found.
        is_first_round: True if `encoded` is the first pass's, which is then sharpened.
        method: The constants of the method.
    """
    cloud, thin, _ = convert_to_fractions(encoded)
    thin[~(cloud >= 0.5)] = np.nan
    light = compute_log_infrared(bands, method.rules)
    shadow = compute_shadow_target(cloud, cast, light, has_shift, method.targets)
    return np.stack(
        [compute_cloud_target(cloud, bands, method) if is_first_round else cloud, thin, shadow]
    )


def compute_cloud_target(cloud: np.ndarray, bands: Bands, method: MethodSettings) -> np.ndarray:
    """Return the first pass's probability `cloud`, sharpened by the detail in `bands`."""
    settings = method.targets
    ground = score_bright_ground(bands, method.rules)
    target = apply_sigmoid(
        settings.target_gain * _compute_first_pass_logits(cloud, bands, ground, method)
    )
    # The first pass misses the smallest clouds, so bright specks near cloud stay unknown.
    blue = np.nan_to_num(bands["blue"])
    kernel = np.ones((settings.speck_size,) * 2, np.uint8)
    specks = cv2.morphologyEx(blue, cv2.MORPH_TOPHAT, kernel) > settings.speck_contrast
    is_speck = cv2.dilate(specks.view(np.uint8), np.ones((3, 3), np.uint8)) > 0
    nearby = cv2.blur((target > 0.5).astype(np.float32), (settings.speck_reach,) * 2)
    is_speck &= (nearby > settings.speck_cloud_fraction) & (ground < 0.5)
    target[is_speck & (target < settings.speck_below)] = np.nan
    return target


def compute_shadow_target(
    cloud: np.ndarray,
    cast: np.ndarray,
    light: np.ndarray,
    has_shift: bool,
    settings: TargetSettings,
) -> np.ndarray:
    """Return 1 where `light` is low under `cast`, and 0 on lit ground or far from `cloud`."""
    near, line, level = cast
    target = np.where(level - light < settings.lit_below, 0, np.float32(np.nan))
    if has_shift:
        target[line < settings.off_line_below] = 0
        target[(level - light > settings.shaded_above) & (near > settings.cast_above)] = 1
    elif (cloud > 0.5).mean() < settings.cloudless_fraction:
        target[:] = 0
    target[cloud > 0.5] = np.nan
    return target


def join_passes(
    network: np.ndarray,
    first: np.ndarray,
    bands: Bands,
    cast: np.ndarray | None,
    method: MethodSettings,
) -> np.ndarray:
    """Return the final encoded probabilities.

    `network` holds the pixel net's probabilities of clear, thick, thin and shadow, `first` holds
    the first pass's encoded ones, and `cast` is None where no shift was found.
    """
    clear, thick, thin, shadow = network
    settings = method.targets
    ground = score_bright_ground(bands, method.rules)
    earlier = _compute_first_pass_logits(convert_to_fractions(first[0]), bands, ground, method)
    logits = settings.net_weight * compute_logit(thick + thin, settings.net_clip)
    logits += (1 - settings.net_weight) * earlier
    cloud = apply_sigmoid(logits - settings.final_bright_ground_weight * ground)
    shaded = shadow / (shadow + clear + 1e-9)
    if cast is not None:
        light = compute_log_infrared(bands, method.rules)
        shaded = (shaded + compute_matched_shadow(cast, light, method.shadows)) / 2
    shaded = np.interp(shaded, (0, settings.shadow_from, 1), (0, 0.5, 1))
    return encode(cloud, first[1] >= 50, shaded)


def _compute_first_pass_logits(
    cloud: np.ndarray, bands: Bands, ground: np.ndarray, method: MethodSettings
) -> np.ndarray:
    """The first pass sees 8 px cells, so a pixel brighter than its neighbours is likelier cloud."""
    settings = method.targets
    valid = ~np.isnan(cloud)
    light = np.log(np.maximum(bands["blue"], 0) + method.rules.log_floor)
    around = blur(np.where(valid, light, 0), settings.detail_sigma)
    if not valid.all():
        around /= blur(valid.astype(np.float32), settings.detail_sigma) + 1e-9
    detail = settings.detail_weight * (light - around) - settings.bright_ground_weight * ground
    return compute_logit(cloud, settings.first_pass_clip) + detail
