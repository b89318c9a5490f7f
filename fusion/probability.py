"""The dense and the large-area probability maps of SpecMCD, and their fusion.

`maps` is always (4, H, W): the scene net's cell map, then its 64, 128 and 256 px maps. The cell
map is our addition. The paper's text leaves the weights and ramps open; they were set by
measurement (docs/method.md).
"""

import numpy as np

from cloudtag.fusion.settings import FusionSettings
from cloudtag.spectral.filters import apply_ramp, blur_with_weights


def fuse_maps(
    maps: np.ndarray,
    thickness: np.ndarray,
    gradient: np.ndarray,
    valid: np.ndarray,
    settings: FusionSettings,
) -> np.ndarray:
    """Blend the two probability maps by the gradient of the (2, H, W) refined `thickness`.

    Args:
        maps: The scene maps.
        thickness: The thickness of dense cloud, and that of large-area cloud.
        gradient: The gradient magnitude of the first.
        valid: False for nodata.
        settings: The weights and ramps.

    Returns:
        (4, H, W): the fused probability, with NaN where not `valid`; the dense map's
        weight; 1 on steep boundaries inside the cell map's mask; and that mask.
    """
    cloud = maps[0] * valid
    weight = compute_denseness(gradient, thickness[0], cloud, settings)
    dense = compute_dense_probability(maps, thickness[0], settings)
    large_area = compute_large_area_probability(maps, thickness[1], settings)
    fused = large_area + weight * (dense - large_area)
    fused[~valid] = np.nan
    inside = cloud > 0.5
    return np.stack([fused, weight, inside & (gradient > settings.boundary_gradient), inside])


def compute_dense_probability(
    maps: np.ndarray, thickness: np.ndarray, settings: FusionSettings
) -> np.ndarray:
    """Return `maps` weighted to the small scales, times a ramp of the smoothed `thickness`."""
    return _sum_weighted(maps, settings.dense_weights) * apply_ramp(thickness, *settings.dense_ramp)


def compute_large_area_probability(
    maps: np.ndarray, thickness: np.ndarray, settings: FusionSettings
) -> np.ndarray:
    """Return `maps` weighted to the large scales, times a low ramp of low-rank `thickness`."""
    return _sum_weighted(maps, settings.large_area_weights) * apply_ramp(
        thickness, *settings.large_area_ramp
    )


def compute_denseness(
    gradient: np.ndarray, thickness: np.ndarray, cloud: np.ndarray, settings: FusionSettings
) -> np.ndarray:
    """Return 1 around `cloud` with a steep `gradient`, and 0 around cloud that fades out.

    The flat top of an opaque cloud has no gradient, so a high `thickness` also gives 1.
    """
    steepness = blur_with_weights(
        gradient, cloud, settings.gradient_sigma, 0.0, settings.gradient_prior_weight
    )
    return np.maximum(
        apply_ramp(steepness, *settings.gradient_ramp), apply_ramp(thickness, *settings.opaque_ramp)
    )


def _sum_weighted(maps: np.ndarray, weights: tuple[float, ...]) -> np.ndarray:
    return np.asarray(sum(weight * layer for weight, layer in zip(weights, maps, strict=True)))
