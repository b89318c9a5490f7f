"""Convert to and from float16 with OpenCV 5, which is eight times as fast at it as NumPy."""

import cv2
import numpy as np

_DEPTHS = {("e", "f"): cv2.CV_16F, ("f", "e"): cv2.CV_32F}
_HAS_FLOAT16 = cv2.getVersionMajor() >= 5


def copy_into(target: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Copy (layers, H, W) `values` into `target`, converting the type, and return it."""
    depth = _DEPTHS.get((target.dtype.char, values.dtype.char))
    # OpenCV takes an array under 5 px for a scalar.
    if depth is None or not _HAS_FLOAT16 or min(values.shape[1:]) < 5:
        target[:] = values
    else:
        for layer, source in zip(target, values, strict=True):
            cv2.add(source, np.zeros(4), layer, dtype=depth)
    return target
