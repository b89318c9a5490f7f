"""Estimates of the accuracy of masks from test points, with 95 % confidence intervals.

Every measure is a ratio of two weighted sums, whose variance comes from its linearised residuals
within strata (Olofsson et al. 2014, in the form of Stehman 2014, which holds for a map other than
the one that gave the strata). Points of equal weight are a stratum.

Two things differ from those papers, for samples with few errors, in which their intervals are too
short. The variance includes a fraction of a pseudo-observation of an error. A proportion's interval
is Wilson's, with the effective sample size that this variance implies.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from cloudtag.data.grid.windows import BoxReader
from cloudtag.data.labels.codings import NODATA, THICK, THIN
from cloudtag.data.labels.points import Point, PointLabel

TEST_POINT_TARGET = 200
"""The number of test points that gives an interval of about 0.05 on either side of F1."""
POINT_BASIS = "test points"
MEASURE_TITLES = {
    "f1": "F1",
    "precision": "Precision",
    "recall": "Recall",
    "overall_accuracy": "Overall accuracy",
    "cloud_cover": "Cloud cover",
}

_Z = 1.959964
_PSEUDO_ERROR_COUNT = 0.5

_Terms = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Maps whether points are cloud in a mask and in truth to their numerators and denominators."""

_MEASURES: dict[str, _Terms] = {
    "precision": lambda mask, truth: (mask * truth, mask),
    "recall": lambda mask, truth: (mask * truth, truth),
    "f1": lambda mask, truth: (mask * truth, (mask + truth) / 2),
    "overall_accuracy": lambda mask, truth: (1 - abs(mask - truth), np.ones_like(mask)),
    "cloud_cover": lambda mask, _truth: (mask, np.ones_like(mask)),
}


class Interval(TypedDict):
    """An estimate, and the ends of its 95 % confidence interval."""

    estimate: float
    low: float
    high: float


@dataclass(frozen=True)
class _Ratio:
    value: float
    residuals: np.ndarray  # each point's linearised effect on the value
    total: float  # the denominator


class _Sample:
    """The answered ones of `points`, of which those that are not `is_valid` have no weight."""

    def __init__(self, points: Sequence[Point], is_valid: np.ndarray) -> None:
        weights = np.array([point.weight for point in points], float)
        strata = np.unique(weights, return_inverse=True)[1]
        self.is_answered = np.array([x.label != PointLabel.UNSURE for x in points], bool)
        self.strata = strata[self.is_answered]
        self.sizes = np.bincount(self.strata)
        # The answered points of a stratum stand in for its unsure ones.
        inflation = np.bincount(strata)[self.strata] / self.sizes[self.strata]
        self.weights = (weights * is_valid)[self.is_answered] * inflation
        self.count = int(np.count_nonzero(self.weights))
        self.truth = np.array([x.label.is_cloud for x in points], float)[self.is_answered]

    def find_cloud(self, classes: Sequence[int]) -> np.ndarray:
        return np.isin(classes, (THICK, THIN))[self.is_answered].astype(float)

    def estimate_proportion(self, terms: _Terms, mask: np.ndarray) -> Interval | None:
        if not (ratio := self._compute_ratio(terms, mask)):
            return None
        value = ratio.value
        # Each point is mislabelled by the mask with a small probability.
        rate = _PSEUDO_ERROR_COUNT / self.count
        support = self.weights * terms(mask, self.truth)[1]
        kish_size = support.sum() ** 2 / (support**2).sum()
        smoothed = value + (1 - 2 * value) * min(rate, 0.5)
        variance = self._compute_variance(ratio.residuals) + rate * (1 - min(rate, 0.5)) / kish_size
        shrinkage = _Z**2 * variance / (smoothed * (1 - smoothed))
        centre = (value + shrinkage / 2) / (1 + shrinkage)
        radius = np.sqrt(shrinkage * (value * (1 - value) + shrinkage / 4)) / (1 + shrinkage)
        return _create_interval(value, max(centre - radius, 0), min(centre + radius, 1))

    def estimate_difference(
        self, terms: _Terms, run: np.ndarray, start: np.ndarray
    ) -> Interval | None:
        first = self._compute_ratio(terms, start)
        second = self._compute_ratio(terms, run)
        if not (first and second):
            return None
        value = second.value - first.value
        # One pseudo-observation on which the masks disagree, as the sample may have none.
        numerators, denominators = np.subtract(terms(1 - run, self.truth), terms(run, self.truth))
        effects = self.weights * (numerators - second.value * denominators) / second.total
        variance = self._compute_variance(second.residuals - first.residuals)
        radius = _Z * np.sqrt(variance + (effects**2).sum() / self.count)
        return _create_interval(value, max(value - radius, -1), min(value + radius, 1))

    def _compute_ratio(self, terms: _Terms, mask: np.ndarray) -> _Ratio | None:
        numerators, denominators = terms(mask, self.truth)
        if not (total := (self.weights * denominators).sum()):
            return None
        value = (self.weights * numerators).sum() / total
        return _Ratio(value, self.weights * (numerators - value * denominators) / total, total)

    def _compute_variance(self, residuals: np.ndarray) -> float:
        means = np.bincount(self.strata, residuals) / np.maximum(self.sizes, 1)
        sizes = self.sizes[self.strata]
        within = (residuals - means[self.strata]) ** 2 * sizes / np.maximum(sizes - 1, 1)
        # A stratum's size is within about one point of its expected value. For a stratum of one
        # point, this term is the whole variance of an independent draw.
        return float(within.sum() + (means**2).sum())


def read_point_classes(points: Sequence[Point], read_classes: BoxReader) -> list[int]:
    """Return the class of each of a scene's `points` in the mask that `read_classes` reads."""
    return [int(read_classes(point.box).item()) for point in points]


def estimate_accuracy(
    points: Sequence[Point], run: Sequence[int] | None, start: Sequence[int] | None = None
) -> dict[str, Any]:
    """Return the estimates as `accuracy.json` holds them. An undefined one is None.

    Cloud is thick or thin. Points on nodata of either mask are left out.

    Args:
        points: The test points of all scenes, including the UNSURE ones.
        run: The class of each point in the run's masks, or None if there is no run.
        start: Its class in the starting model's masks, or None if there is no such model.
    """
    classes = {name: x for name, x in (("start", start), ("run", run)) if x is not None}
    is_valid = np.all([np.not_equal(x, NODATA) for x in classes.values()], axis=0)
    sample = _Sample(points, is_valid)
    masks = {name: sample.find_cloud(x) for name, x in classes.items()}
    estimates: dict[str, Any] = dict.fromkeys(("start", "run", "difference"))
    for name, mask in masks.items():
        estimates[name] = {k: sample.estimate_proportion(x, mask) for k, x in _MEASURES.items()}
    if len(masks) == 2:
        estimates["difference"] = {
            key: sample.estimate_difference(terms, masks["run"], masks["start"])
            for key, terms in _MEASURES.items()
        }
    return {
        "basis": POINT_BASIS,
        "confidence": 0.95,
        "point_count": sample.count,
        "unsure_count": len(points) - len(sample.truth),
        "nodata_count": len(sample.truth) - sample.count,
        **estimates,
        "reference_cloud_cover": sample.estimate_proportion(_MEASURES["cloud_cover"], sample.truth),
    }


def format_interval(interval: Interval | None, is_signed: bool = False) -> str:
    """Return `interval` as `0.912 (0.874 to 0.941)`, with plus signs if it `is_signed`."""
    if interval is None:
        return "undefined"
    style = "+z.3f" if is_signed else ".3f"
    return (
        f"{interval['estimate']:{style}} ({interval['low']:{style}} to {interval['high']:{style}})"
    )


def _create_interval(value: float, low: float, high: float) -> Interval:
    return {
        "estimate": float(value),
        "low": float(min(low, value)),
        "high": float(max(high, value)),
    }
