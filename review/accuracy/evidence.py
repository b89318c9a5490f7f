"""Compare a run with its starting model, and decide whether held-out labels show it to be worse."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cloudtag.data.grid.windows import Box, BoxReader
from cloudtag.data.labels.points import Point, ScenePoints
from cloudtag.data.labels.tiles import Tile, TileTag
from cloudtag.review.accuracy.changes import measure_changes
from cloudtag.review.accuracy.estimates import (
    MEASURE_TITLES,
    estimate_accuracy,
    format_interval,
    read_point_classes,
)

_SIGNIFICANCE = 0.05
# Overall accuracy decides where the points hold too little cloud for F1.
_DECIDING_MEASURES = ("f1", "overall_accuracy")
_AGREEING_COVER = {TileTag.CLEAR: (0, 0.01), TileTag.CLOUDY: (0.001, 1), TileTag.OVERCAST: (0.9, 1)}


@dataclass(frozen=True)
class PointOutcome:
    """A held-out point, with its class in the starting model's mask and in the run's."""

    point: Point
    start: int
    run: int


@dataclass(frozen=True)
class TagOutcome:
    """A held-out tag, with its tile's cloud cover in the starting model's mask and in the run's."""

    tag: TileTag
    start: float
    run: float


@dataclass(frozen=True)
class SceneComparison:
    """A scene's mask in a run, against the starting model's.

    Attributes:
        start_cover: The fraction of the valid pixels that is cloud for the starting model.
        added: The fraction that only the run masks as cloud.
        removed: The fraction that only the starting model masks as cloud.
        points: The outcome of each held-out point.
        change_map: A small PNG in CHANGE_COLOURS, which is empty if no pixel has changed.
    """

    start_cover: float
    added: float
    removed: float
    points: tuple[PointOutcome, ...] = ()
    change_map: bytes = field(default=b"", repr=False)

    @property
    def changed(self) -> float:
        return self.added + self.removed


@dataclass(frozen=True)
class RunEvidence:
    """What a labelling run knows of its accuracy.

    Attributes:
        points: All points, by scene.
        comparisons: Each scene's comparison. There are none without a starting model.
        tag_outcomes: The outcome of each held-out tag.
        kept_start: The result of `find_regression`, if the starting model's masks are published.
    """

    points: ScenePoints = field(default_factory=dict)
    comparisons: Mapping[str, SceneComparison] = field(default_factory=dict)
    tag_outcomes: Sequence[TagOutcome] = ()
    kept_start: str | None = None


def compare_scene(
    bounds: Box,
    read_start: BoxReader,
    read_run: BoxReader,
    points: Sequence[Point] = (),
) -> SceneComparison:
    """Compare two masks of a scene, over all its pixels and at its held-out points.

    Args:
        bounds: The bounds of the scene's native grid.
        read_start: Reads the starting model's (H, W) classes on that grid.
        read_run: Reads the run's.
        points: The points that the run has not trained on.
    """
    changes = measure_changes(bounds, read_start, read_run)
    classes = (read_point_classes(points, read) for read in (read_start, read_run))
    outcomes = tuple(map(PointOutcome, points, *classes))
    return SceneComparison(
        changes.start_cover, changes.added, changes.removed, outcomes, changes.encode_map()
    )


def measure_tags(
    tiles: Sequence[Tile], read_start: BoxReader, read_run: BoxReader
) -> list[TagOutcome]:
    """Return the outcome of each of a scene's `tiles` that has a valid pixel.

    Args:
        tiles: The tags that the run has not trained on.
        read_start: Reads the starting model's (H, W) classes on the grid of `tiles`.
        read_run: Reads the run's.
    """
    outcomes = []
    for tile in tiles:
        changes = measure_changes(tile.box, read_start, read_run)
        if changes.counts.any():
            outcomes.append(TagOutcome(tile.tag, changes.start_cover, changes.run_cover))
    return outcomes


def compute_tag_error(tag: TileTag, cloud_cover: float) -> float:
    """Return how far `cloud_cover` is from agreeing with `tag`, which is 0 if it agrees."""
    low, high = _AGREEING_COVER[tag]
    return max(low - cloud_cover, min(cloud_cover, 1) - high, 0)


def summarize_tags(outcomes: Sequence[TagOutcome]) -> dict[str, Any] | None:
    """Return the count of `outcomes`, and the fraction that each model agrees with."""
    if not outcomes:
        return None
    start, run = (_compute_tag_errors(outcomes) == 0).mean(axis=1).tolist()
    return {"count": len(outcomes), "start": start, "run": run}


def find_regression(
    comparisons: Mapping[str, SceneComparison], tag_outcomes: Sequence[TagOutcome] = ()
) -> str | None:
    """Return why the held-out labels show a run to be worse than its starting model, or None.

    Points decide if the 95 % interval of a paired difference excludes 0. Otherwise tags do.

    Args:
        comparisons: Each scene's comparison.
        tag_outcomes: The outcome of each held-out tag.
    """
    outcomes = [outcome for scene in comparisons.values() for outcome in scene.points]
    accuracy = estimate_accuracy(
        [x.point for x in outcomes], [x.run for x in outcomes], [x.start for x in outcomes]
    )
    for measure in _DECIDING_MEASURES:
        difference = accuracy["difference"][measure]
        if difference and difference["low"] > 0:
            return None
        if difference and difference["high"] < 0:
            start, run = (accuracy[name][measure]["estimate"] for name in ("start", "run"))
            return (
                f"{MEASURE_TITLES[measure]} on {accuracy['point_count']} held-out points fell from "
                f"{start:.3f} to {run:.3f} with the adapted model, a difference of "
                f"{format_interval(difference, is_signed=True)}."
            )
    return _find_tag_regression(tag_outcomes) if tag_outcomes else None


def _find_tag_regression(outcomes: Sequence[TagOutcome]) -> str | None:
    start, run = _compute_tag_errors(outcomes)
    lost = int(((start == 0) & (run > 0)).sum())
    gained = int(((start > 0) & (run == 0)).sum())
    # A sign test, unless many small losses are outweighed by large gains.
    from scipy.special import bdtr  # masking does without SciPy

    if bdtr(gained, gained + lost, 0.5) >= _SIGNIFICANCE or run.sum() <= start.sum():
        return None
    return (
        f"Of {len(outcomes)} held-out tags, the adapted model contradicts {lost} that the starting "
        f"model agrees with, and agrees with only {gained} that the starting model contradicts."
    )


def _compute_tag_errors(outcomes: Sequence[TagOutcome]) -> np.ndarray:
    """Return the (2, N) errors of the starting model and of the run."""
    return np.array([[compute_tag_error(x.tag, y) for y in (x.start, x.run)] for x in outcomes]).T
