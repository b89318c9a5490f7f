"""The soft target of painted cloud: cloud, thin if it is cloud, and shadow if it is not."""

from collections.abc import Callable, Sequence

import numpy as np

# Shares of the light that a painted shadow leaves. Between them the target is unknown.
_LIT_FROM = 0.95
_SHADED_BELOW = 0.75


def paint_target(
    image: np.ndarray,
    target: np.ndarray,
    bands: Sequence[str],
    paint: Callable[[np.ndarray], np.ndarray],
    thick_from: float,
) -> None:
    """Call `paint`, which returns where it painted cloud on `image`, and update the soft target."""
    (cloud, thin, shadow) = target
    blue = image[bands.index("blue")]
    reddest = image[max(index for index, band in enumerate(bands) if band != "cirrus")]
    ground = blue.copy()
    light = reddest.copy()
    painted = paint(image)
    shadow[reddest < _LIT_FROM * light] = np.nan
    shadow[reddest < _SHADED_BELOW * light] = 1
    np.copyto(thin, blue - ground < thick_from, where=painted & ~(cloud > 0.5))
    cloud[painted] = 1
    shadow[painted] = np.nan
