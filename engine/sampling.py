"""Weighted random choice, augmentation and the search for small clouds, for all samplers."""

from collections.abc import Sequence
from typing import Generic, TypeVar

import cv2
import numpy as np

_SMALL_CLOUD_AREA = 100  # px

Item = TypeVar("Item")


class WeightedChoice(Generic[Item]):
    """Draws items in proportion to their weights. Unlike `rng.choice`, it sums them only once."""

    def __init__(self, items: Sequence[Item], weights: Sequence[float]) -> None:
        self.items = items
        self._cumulative_weights = np.cumsum(weights)

    def draw(self, rng: np.random.Generator) -> Item:
        """Return one item, drawn with `rng`."""
        return self.items[
            self._cumulative_weights.searchsorted(rng.uniform(0, self._cumulative_weights[-1]))
        ]


def jitter_gain(
    image: np.ndarray, rng: np.random.Generator, common_range: float, band_range: float
) -> None:
    """Apply random gains in place, to simulate another sun elevation and calibration.

    Args:
        image: (bands, H, W) reflectance.
        rng: The random generator.
        common_range: The largest absolute log gain common to all bands.
        band_range: The largest absolute log gain added to each band.
    """
    exponent = rng.uniform(-common_range, common_range) + rng.uniform(
        -band_range, band_range, (len(image), 1, 1)
    )
    image *= np.exp(exponent).astype(np.float32)


def apply_random_symmetry(rng: np.random.Generator, *arrays: np.ndarray) -> list[np.ndarray]:
    """Return views of `arrays` under one random symmetry of the square.

    Args:
        rng: The random generator.
        arrays: Arrays whose last two axes are transformed alike.
    """
    symmetry = rng.integers(8)
    flipped = [x[..., :: -1 if symmetry & 1 else 1, :: -1 if symmetry & 2 else 1] for x in arrays]
    return [x.swapaxes(-1, -2) for x in flipped] if symmetry & 4 else flipped


def find_small_clouds(cloud: np.ndarray) -> np.ndarray:
    """Return the pixels of the boolean (H, W) `cloud` that belong to small clouds."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(cloud.view(np.uint8))
    return np.asarray(
        (stats[:, cv2.CC_STAT_AREA] < _SMALL_CLOUD_AREA)[np.asarray(labels, int)] & cloud
    )
