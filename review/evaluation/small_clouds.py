"""Count the small clouds that a mask detects. Pixel scores are dominated by large clouds."""

import cv2
import numpy as np

from cloudtag.data.grid.windows import Box

MIN_AREA = 4
MAX_AREA = 99
"""The range of the area of a small cloud, in 8-connected pixels."""
MARGIN = MAX_AREA
"""A cloud that reaches from a block to the end of this margin is too large to be small."""


def count_small_clouds(mask: np.ndarray, truth: np.ndarray, block: Box) -> np.ndarray:
    """Return [[detected, in the truth], [confirmed, in the mask]] for one block of a scene.

    A true cloud is detected if the mask covers half of it. A cloud of the mask is confirmed if it
    overlaps true cloud. The counts of a scene's blocks sum to those of the scene.

    Args:
        mask: (H, W) predicted cloud, for `block` padded by MARGIN.
        truth: (H, W) true cloud, for the same window.
        block: The block, relative to those arrays.
    """
    overlap = mask & truth
    true_sizes, covered = _measure_small_clouds(truth, overlap, block)
    sizes, confirmed = _measure_small_clouds(mask, overlap, block)
    detected_count = np.count_nonzero(2 * covered >= true_sizes)
    confirmed_count = np.count_nonzero(confirmed)
    return np.array([[detected_count, len(true_sizes)], [confirmed_count, len(sizes)]])


def _measure_small_clouds(
    cloud: np.ndarray, overlap: np.ndarray, block: Box
) -> tuple[np.ndarray, np.ndarray]:
    """Return area and `overlap` area of each small cloud whose top left corner is in `block`."""
    count, labels, stats, _ = cv2.connectedComponentsWithStats(cloud.view(np.uint8), connectivity=8)
    left, top, _, _, size = stats[1:].T
    is_in_block = (
        (block.top <= top) & (top < block.bottom) & (block.left <= left) & (left < block.right)
    )
    is_counted = is_in_block & (size >= MIN_AREA) & (size <= MAX_AREA)
    return size[is_counted], np.bincount(labels[overlap], minlength=count)[1:][is_counted]
