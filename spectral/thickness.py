"""The cloud thickness map (CTM) of SpecMCD, and its refinements.

Changes from the paper:
- The map is an excess over the local clear-sky level, in reflectance. Rescaling it to a scene's
  own range would produce false cloud in a clear scene and holes in an overcast one.
- That level also replaces the scene's median in the suppression of bright ground.
- Thick cloud is capped before the SVD, so that the 70 components go to the thin cloud.
"""

import cv2
import numpy as np
from scipy import linalg

from cloudtag.data.grid.nodata import fill_nodata
from cloudtag.spectral.filters import apply_ramp, blur_with_weights
from cloudtag.spectral.settings import ThicknessSettings


def compute_thickness(blue: np.ndarray, green: np.ndarray) -> np.ndarray:
    """Return the raw thickness from `blue` and `green` reflectance. It increases with haze.

    >>> compute_thickness(np.array([0.6, np.nan]), np.array([0.4, 0.1])).round(2)
    array([0.82,  nan])
    """
    return 2.0 * blue - 0.95 * green


def estimate_clear_levels(
    thickness: np.ndarray, cloud: np.ndarray, settings: ThicknessSettings
) -> np.ndarray:
    """Return the cloud-free thickness at the near and the wide scale: (2, H, W).

    With no clear cell within the blur radius it is `default_clear_level`, so an overcast scene has
    a positive excess everywhere.

    Args:
        thickness: Raw thickness per cell, with NaN for nodata.
        cloud: Cloud probability per cell.
        settings: The thickness parameters.
    """
    clear = np.nan_to_num((1 - cloud) ** settings.clear_exponent * np.isfinite(thickness))
    thickness = np.nan_to_num(thickness)
    levels = []
    for sigmas in (settings.near_sigmas, settings.wide_sigmas):
        level = np.full_like(thickness, settings.default_clear_level)
        for sigma in sigmas:
            level = blur_with_weights(thickness, clear, sigma, level, settings.prior_weight)
        levels.append(level)
    return np.stack(levels)


def suppress_bright_ground(
    excess: np.ndarray, cloud: np.ndarray, settings: ThicknessSettings
) -> np.ndarray:
    """Attenuate positive `excess` where the cloud probability is low.

    Args:
        excess: Thickness above the clear-sky level.
        cloud: The scene maps' cloud probability.
        settings: Gives the ramp `no_cloud`.
    """
    suppressed = excess * apply_ramp(cloud, *settings.no_cloud)
    return np.minimum(excess, suppressed, out=suppressed)


def compute_refined_thickness(
    excess: np.ndarray, maps: np.ndarray, settings: ThicknessSettings
) -> np.ndarray:
    """Return the thickness of dense cloud and that of large-area cloud: (2, H, W).

    A mean filter keeps the edges of dense cloud. A low-rank approximation keeps wide cirrus and
    removes ground texture.

    Args:
        excess: (2, H, W) thickness above the near and the wide clear-sky level.
        maps: (2, H, W), the two finest scene maps.
        settings: The thickness parameters.
    """
    near, wide = fill_nodata(suppress_bright_ground(excess, maps.max(axis=0), settings))
    dense = cv2.blur(near, (settings.mean_filter_size,) * 2, borderType=cv2.BORDER_REFLECT)
    capped = np.clip(wide, -settings.svd_cap, settings.svd_cap)
    return np.stack([dense, approximate_low_rank(capped, settings.svd_rank)])


def approximate_low_rank(image: np.ndarray, rank: int) -> np.ndarray:
    """Approximate `image` by a randomised SVD (Halko, Martinsson and Tropp, 2011).

    Args:
        image: (H, W) float32.
        rank: The number of singular values to keep.
    """
    if min(image.shape) <= rank:
        return image
    # A fixed seed: the draw only affects the error, and must not make runs differ.
    basis = np.random.default_rng(0).standard_normal((image.shape[1], rank + 10), np.float32)
    for matrix in (image, image.T, image, image.T):  # LU normalises faster than QR
        basis = linalg.lu(matrix @ basis, permute_l=True, check_finite=False)[0]
    basis = linalg.qr(image @ basis, mode="economic", check_finite=False)[0]
    left, values, right = np.linalg.svd(basis.T @ image, full_matrices=False)
    return (basis @ (left[:, :rank] * values[:rank])) @ right[:rank]


def compute_gradient_magnitude(thickness: np.ndarray) -> np.ndarray:
    """Return the Sobel gradient magnitude of (H, W) `thickness`, per pixel."""
    gradient_x, gradient_y = (
        cv2.Sobel(thickness, -1, dx, dy, scale=1 / 8, borderType=cv2.BORDER_REFLECT)
        for dx, dy in ((1, 0), (0, 1))
    )
    return cv2.magnitude(gradient_x, gradient_y)
