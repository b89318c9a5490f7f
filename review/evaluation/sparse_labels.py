"""Score masks against points or tile tags."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cloudtag.data.grid.windows import BoxReader
from cloudtag.data.labels.codings import NODATA, THICK, THIN
from cloudtag.data.labels.points import Point, PointLabel, Split
from cloudtag.data.labels.tiles import Tile, TileTag
from cloudtag.review.accuracy.estimates import estimate_accuracy
from cloudtag.review.accuracy.evidence import compute_tag_error
from cloudtag.review.accuracy.summary import format_accuracy

_BLOCK_SIZE = 2048


@dataclass(frozen=True)
class LabelOutcome:
    """A point or a tag, against a mask.

    Attributes:
        label: The point or the tagged tile.
        cloud_cover: The mask's cloud cover there, or None if it has no valid pixel.
        has_nodata: Whether the mask has any nodata there.
    """

    label: Point | Tile
    cloud_cover: float | None
    has_nodata: bool

    @property
    def is_agreement(self) -> bool | None:
        """Whether the mask agrees with the label. None if the label is not scored."""
        label = self.label
        if self.cloud_cover is None:
            return None
        if isinstance(label, Tile):
            return not compute_tag_error(label.tag, self.cloud_cover)
        return (
            None if label.label == PointLabel.UNSURE else self.cloud_cover == label.label.is_cloud
        )


def compare_labels(labels: Sequence[Point | Tile], read_classes: BoxReader) -> list[LabelOutcome]:
    """Return the outcome of each of a scene's `labels` in the mask that `read_classes` reads."""
    outcomes = []
    for label in labels:
        blocks = map(read_classes, label.box.split_into_tiles(_BLOCK_SIZE))
        counts = np.sum([np.bincount(x.ravel(), minlength=NODATA + 1) for x in blocks], axis=0)
        valid = counts[:NODATA].sum()
        cover = float(counts[[THICK, THIN]].sum() / valid) if valid else None
        outcomes.append(LabelOutcome(label, cover, bool(counts[NODATA])))
    return outcomes


def compute_label_metrics(outcomes: Mapping[str, Sequence[LabelOutcome]]) -> dict[str, Any]:
    """Return the scores of each scene's `outcomes`, as `metrics.json` holds them."""
    pooled = [outcome for scene in outcomes.values() for outcome in scene]
    metrics: dict[str, Any] = {
        "pooled": _count_agreements(pooled),
        "scenes": {name: _count_agreements(scene) for name, scene in outcomes.items()},
    }
    if points := [x.label for x in pooled if isinstance(x.label, Point)]:
        classes = [NODATA if x.cloud_cover is None else int(x.cloud_cover) for x in pooled]
        accuracy = estimate_accuracy(points, classes)
        if points[0].split != Split.TEST:
            accuracy["basis"] = "training points"
        metrics["pooled"] |= {key: x and x["estimate"] for key, x in accuracy["run"].items()}
        return metrics | {"accuracy": accuracy}
    by_tag = {
        tag: [x for x in pooled if isinstance(x.label, Tile) and x.label.tag == tag]
        for tag in TileTag
    }
    return metrics | {"tags": {tag: _count_agreements(x) for tag, x in by_tag.items() if x}}


def format_label_metrics(metrics: Mapping[str, Any]) -> str:
    """Return `metrics`, from `compute_label_metrics`, as text for a terminal."""
    if "accuracy" in metrics:
        return format_accuracy(metrics["accuracy"])
    lines = ["Agreement with tags, which is not an accuracy (give --points for that):"]
    for name, row in (metrics["tags"] | {"all": metrics["pooled"]}).items():
        agreement = "-" if row["agreement"] is None else f"{row['agreement']:.3f}"
        lines.append(f"{name:<10}{agreement}  ({row['agreeing']:,} of {row['labels']:,})")
    return "\n".join(lines)


def _count_agreements(outcomes: Sequence[LabelOutcome]) -> dict[str, Any]:
    scored = [is_agreement for x in outcomes if (is_agreement := x.is_agreement) is not None]
    agreement = sum(scored) / len(scored) if scored else None
    return {"labels": len(scored), "agreeing": sum(scored), "agreement": agreement}
