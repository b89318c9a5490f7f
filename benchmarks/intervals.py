"""Pooled scores with 95 % intervals, by a bootstrap over locations."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

_RESAMPLE_COUNT = 2000


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.2f} to {self.high:.2f})"


def estimate_score(
    counts: Mapping[str, np.ndarray],
    locations: Mapping[str, str],
    compute_score: Callable[[np.ndarray], float | None],
) -> Estimate | None:
    """Return the score of the summed `counts`, or None if it is undefined.

    Scenes of one location are correlated, so whole locations are resampled.

    Args:
        counts: An array of counts, such as a confusion matrix, for each scene.
        locations: The location of each scene. A scene that it lacks is a location of its own.
        compute_score: Maps summed counts to a score, or to None if that is undefined.
    """
    by_location: dict[str, np.ndarray] = {}
    for scene, values in counts.items():
        location = locations.get(scene, scene)
        by_location[location] = by_location.get(location, 0) + values
    sums = np.stack(list(by_location.values()))
    if (value := compute_score(sums.sum(0))) is None:
        return None
    draws = np.random.default_rng(0).integers(len(sums), size=(_RESAMPLE_COUNT, len(sums)))
    scores = [compute_score(sums[draw].sum(0)) for draw in draws]
    return Estimate(value, *np.percentile([x for x in scores if x is not None], (2.5, 97.5)))
