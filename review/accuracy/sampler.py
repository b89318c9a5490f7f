"""Draw the pixels that the user labels.

Both splits favour pixels where the model is uncertain. Each test point is by itself a draw from a
known distribution, and its weight is the ratio of the uniform distribution to that one. So any
prefix of the sequence is a valid sample, and so is a mixture of points from different masks.
"""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice

import cv2
import numpy as np

from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.points import Point, PointKey, PointLabel, Split

PercentReader = Callable[[str, Box], np.ndarray]
"""Returns the (H, W) uint8 cloud percent of a box of a scene, with NODATA."""

# A stratum is a range of the cloud percent. Its rate is roughly the standard deviation of its
# pixels' effect on F1 (Neyman allocation), raised at both ends, where other masks may be wrong.
_STRATUM_EDGES = np.array([0, 3, 10, 25, 50, 75, 90, 97, 101])
_RATES = np.array([0.3, 0.6, 0.9, 1, 1, 1, 0.8, 0.35])
_RATE_BY_PERCENT = np.pad(np.repeat(_RATES, np.diff(_STRATUM_EDGES)), (0, 155))
_TRAINING_RATES = np.pad([0.15 + 4 * p * (1 - p) for p in np.linspace(0, 1, 101)], (0, 155))
_AREA_EXPONENT = 0.75  # below 1, so that rare cloud, or rare clear ground, gets enough points
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_BLOCK_SIZE = 512
_WINDOW_SIZE = 128
_WINDOW_COUNT = 4
_MAX_SURVEY_PIXELS = 2**31
_MAX_ATTEMPTS = 1000


@dataclass(frozen=True)
class Candidate:
    """A pixel to label, with the `split` and `weight` of the point that it becomes."""

    scene: str
    x: int
    y: int
    split: Split
    weight: float

    @property
    def key(self) -> PointKey:
        return PointKey(self.scene, self.x, self.y)

    def create_point(self, label: PointLabel) -> Point:
        """Return the point that has the answer `label`."""
        return Point(self.x, self.y, label, self.split, self.weight)


class PointSampler:
    """Draws points from one version of the masks. It is thread-safe.

    Args:
        bounds: Each scene's bounds.
        read_percent: Reads the masks. It must give the same values for the same box.
        seed: Selects the sequence of points.
    """

    def __init__(self, bounds: Mapping[str, Box], read_percent: PercentReader, seed: int = 0):
        self._bounds = dict(sorted(bounds.items()))
        self._names = list(self._bounds)
        self._areas = np.array([box.area for box in self._bounds.values()])
        self._read_percent = read_percent
        self.seed = seed
        self._survey_lock = threading.Lock()
        self._blocks: list[tuple[str, Box]] = []
        self._block_counts: list[np.ndarray] = []
        self._stratum_counts: np.ndarray | None = None  # (strata, blocks), once all are surveyed
        if self._areas.sum() <= _MAX_SURVEY_PIXELS:
            self._blocks = [
                (name, block)
                for name, box in self._bounds.items()
                for block in box.split_into_tiles(_BLOCK_SIZE)
            ]

    def survey(self, timeout: float = np.inf) -> bool:
        """Count the pixels of each stratum for `timeout` seconds. Return whether none are left.

        Test points are stratified once that is complete, and are drawn by importance until then.
        """
        deadline = time.monotonic() + timeout
        with self._survey_lock:
            for name, block in self._blocks[len(self._block_counts) :]:
                histogram = cv2.calcHist(
                    [self._read_percent(name, block)], [0], None, [101], [0, 101]
                )
                counts = np.add.reduceat(histogram.ravel().astype(int), _STRATUM_EDGES[:-1])
                self._block_counts.append(counts)
                if time.monotonic() > deadline and len(self._block_counts) < len(self._blocks):
                    return False
            if np.any(self._block_counts):
                self._stratum_counts = np.stack(self._block_counts, axis=1)
            return True

    def draw(
        self, split: Split, count: int, existing: Mapping[PointKey, Point], skip: int = 0
    ) -> list[Candidate]:
        """Return the next points, which must be answered in order.

        Args:
            split: The split to draw for.
            count: How many points to return. There are fewer if valid pixels run out.
            existing: The points that have been answered, of either split.
            skip: How many points have been drawn, but are not yet in `existing`.
        """
        first_index = skip + sum(point.split == split for point in existing.values())
        used = set(existing)
        candidates = []
        for index in range(first_index, first_index + count):
            attempts = islice(self._iterate_attempts(split, index), _MAX_ATTEMPTS)
            if not (candidate := next((x for x in attempts if x and x.key not in used), None)):
                break
            used.add(candidate.key)
            candidates.append(candidate)
        return candidates

    def _iterate_attempts(self, split: Split, index: int) -> Iterator[Candidate | None]:
        """Yield draws for the point number `index`, with None for one that is rejected."""
        seed = self.seed, int(split == Split.TEST)
        rng = np.random.default_rng([*seed, index + 1])
        # With a random offset, each position is uniform, and any run of them is evenly spread.
        first = (np.random.default_rng([*seed, 0]).random() + index * _GOLDEN_RATIO) % 1
        for position in chain([first], iter(rng.random, None)):
            if split == Split.TRAIN:
                yield self._draw_by_rejection(position, rng)
            elif self._stratum_counts is None:
                yield self._draw_by_importance(rng)
            else:
                yield self._draw_stratified(self._stratum_counts, position, rng)

    def _select_pixel(self, position: float, rng: np.random.Generator) -> tuple[str, Box]:
        name = self._names[_locate_position(self._areas, position)[0]]
        y, x = rng.integers(self._bounds[name].shape).tolist()
        return name, Box.create_square(y, x, 1)

    def _draw_by_rejection(self, position: float, rng: np.random.Generator) -> Candidate | None:
        name, pixel = self._select_pixel(position, rng)
        rate = _TRAINING_RATES[self._read_percent(name, pixel).item()]
        if rng.random() * _TRAINING_RATES.max() >= rate:
            return None
        return Candidate(name, pixel.left, pixel.top, Split.TRAIN, round(1 / float(rate), 4))

    def _draw_by_importance(self, rng: np.random.Generator) -> Candidate | None:
        """Draw a pixel of a few uniform windows, in proportion to its rate."""
        pixels = [self._select_pixel(rng.random(), rng) for _ in range(_WINDOW_COUNT)]
        windows = [(n, next(self._bounds[n].find_tiles(x, _WINDOW_SIZE))) for n, x in pixels]
        rates = [_RATE_BY_PERCENT[self._read_percent(*window)] for window in windows]
        means = np.array([rate.mean() for rate in rates])
        if not means.any():
            return None
        index, position = _locate_position(means, rng.random())
        offset, _ = _locate_position(rates[index].ravel(), position)
        # Equal weights would mark a stratum, so each differs slightly.
        weight = means.mean() / rates[index].flat[offset] * rng.uniform(0.999, 1.001)
        return _create_test_candidate(*windows[index], offset, weight)

    def _draw_stratified(
        self, counts: np.ndarray, position: float, rng: np.random.Generator
    ) -> Candidate | None:
        fractions = counts.sum(axis=1) / counts.sum()
        allocation = _RATES * fractions**_AREA_EXPONENT
        stratum, position = _locate_position(allocation, position)
        name, block = self._blocks[_locate_position(counts[stratum], position)[0]]
        low, high = _STRATUM_EDGES[stratum : stratum + 2].tolist()
        percent = self._read_percent(name, block)
        offsets = np.flatnonzero((percent >= low) & (percent < high))
        if not offsets.size:  # the masks have been replaced since the survey
            return None
        weight = fractions[stratum] * allocation.sum() / allocation[stratum]
        return _create_test_candidate(name, block, offsets[rng.integers(offsets.size)], weight)


def _locate_position(sizes: np.ndarray, position: float) -> tuple[int, float]:
    """Split [0, 1) in proportion to `sizes`. Return the part at `position`, and where in it."""
    ends = np.cumsum(sizes)
    target = min(position, 1 - 1e-12) * ends[-1]
    index = int(np.searchsorted(ends, target, side="right"))
    return index, max(1 - (ends[index] - target) / sizes[index], 0)


def _create_test_candidate(scene: str, box: Box, offset: int, weight: float) -> Candidate:
    row, column = divmod(int(offset), box.shape[1])
    return Candidate(scene, box.left + column, box.top + row, Split.TEST, float(f"{weight:.7g}"))
