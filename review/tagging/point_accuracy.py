"""The accuracy of the masks that the pages show, estimated from the test points so far."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from cloudtag.data.labels.codings import NODATA
from cloudtag.data.labels.points import Point, PointKey, Split
from cloudtag.review.accuracy.estimates import estimate_accuracy
from cloudtag.review.tagging.background import BackgroundCache
from cloudtag.review.tagging.masks import MaskProducer, MaskProvider, SceneMask

_TIMEOUT = 0.2  # seconds


class AccuracyTracker:
    """Reads the masks at the test points in the background. Thread-safe."""

    def __init__(self, masks: MaskProvider) -> None:
        self._masks = masks
        self._classes = BackgroundCache[tuple[str, PointKey], int](NODATA)

    def estimate(self, points: Mapping[PointKey, Point]) -> tuple[dict[str, Any] | None, bool]:
        """Return the estimates for the test points in `points`, and whether they are pending.

        The estimates are those of `estimate_accuracy`, or None if there are none yet.
        """
        tests = {key: points[key] for key in sorted(points) if points[key].split is Split.TEST}
        names = {key.scene for key in tests}
        current = {name: x for name in names if (x := self._masks.get_mask(name))}
        layers = {
            "start": {name: x for name in names if (x := self._masks.get_starting_mask(name))}
        }
        if any(mask.producer is MaskProducer.RUN for mask in current.values()):
            layers["run"] = current
        jobs = {
            (masks[key.scene].key, key): partial(_read_class, masks[key.scene], point)
            for masks in layers.values()
            for key, point in tests.items()
            if key.scene in masks
        }
        if len(results := self._classes.get_results(jobs, _TIMEOUT)) < len(jobs):
            return None, True
        classes = {
            name: [results[masks[x.scene].key, x] if x.scene in masks else NODATA for x in tests]
            for name, masks in layers.items()
            if masks
        }
        if not classes:
            return None, False
        return estimate_accuracy([*tests.values()], classes.get("run"), classes.get("start")), False


def _read_class(mask: SceneMask, point: Point) -> int:
    return int(mask.read(point.box, 1)[0, 0, 0])
