"""Compare two class rasters pixel by pixel."""

import numpy as np

from cloudtag.data.labels.codings import NODATA, THICK, THIN


def compute_error_codes(mask: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return 0 (clear), 1 (false positive), 2 (false negative), 3 (cloud) or NODATA per pixel.

    Args:
        mask: Predicted class codes.
        truth: True class codes.
    """
    predicted, reference = (((x == THICK) | (x == THIN)).view(np.uint8) for x in (mask, truth))
    return np.where(
        (mask == NODATA) | (truth == NODATA), np.uint8(NODATA), predicted + 2 * reference
    )
