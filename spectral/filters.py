"""Small image operations that the thickness map and the fusion share."""

import cv2
import numpy as np

_MIN_DECIMATION = 4


def apply_ramp(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map `values` linearly from [`low`, `high`] to [0, 1], clipping outside that range.

    Args:
        values: Any array.
        low: The value that maps to 0.
        high: The value that maps to 1.
    """
    result = np.asarray(values - low)
    result /= high - low
    return np.clip(result, 0, 1, out=result)


def compute_logit(probability: np.ndarray, clip: float) -> np.ndarray:
    """Return the log odds of `probability`.

    Args:
        probability: Values in [0, 1].
        clip: `probability` is first clipped to [`clip`, 1 - `clip`].
    """
    clipped = np.clip(probability, clip, 1 - clip)
    return np.log(clipped / (1 - clipped))


def apply_sigmoid(logits: np.ndarray) -> np.ndarray:
    """Return the logistic function of the array `logits`."""
    return 1 / (1 + np.exp(-logits))


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    """Return a Gaussian blur, truncated at 3 `sigma`.

    Args:
        image: (H, W) floats.
        sigma: Standard deviation in pixels. From 8 up, the blur runs on a decimated image.
    """
    step = int(sigma // 2)
    if step >= _MIN_DECIMATION and min(image.shape) >= 8 * step:
        padding = [(0, -length % step) for length in image.shape]
        padded = np.pad(image, padding, mode="symmetric") if np.any(padding) else image
        coarse = cv2.resize(padded, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA)
        smooth = cv2.resize(blur(coarse, sigma / step), padded.shape[::-1])
        return smooth[: image.shape[0], : image.shape[1]]
    kernel_size = 2 * round(3 * sigma) + 1
    return cv2.GaussianBlur(image, (kernel_size, kernel_size), sigma, borderType=cv2.BORDER_REFLECT)


def blur_with_weights(
    image: np.ndarray, weight: np.ndarray, sigma: float, prior: np.ndarray | float, floor: float
) -> np.ndarray:
    """Return the Gaussian-weighted local mean of `image`, regularised towards `prior`.

    Args:
        image: (H, W) floats.
        weight: (H, W) weight of each pixel.
        sigma: Standard deviation in pixels.
        prior: The result where the local weight is 0.
        floor: The weight of `prior`.
    """
    return (blur(image * weight, sigma) + floor * prior) / (blur(weight, sigma) + floor)
