"""Measure the accuracy of a run's published masks."""

from typing import Any

from cloudtag.data.labels.masks import open_mask
from cloudtag.data.labels.points import select_test_points
from cloudtag.pipeline.state.layout import get_layer_names
from cloudtag.pipeline.state.plan import Run
from cloudtag.review.accuracy.estimates import read_point_classes
from cloudtag.review.accuracy.evidence import RunEvidence
from cloudtag.review.accuracy.summary import format_accuracy, summarize_run


def measure_accuracy(run: Run, evidence: RunEvidence) -> dict[str, Any]:
    """Return the content of `accuracy.json` for the published masks of `run`, given `evidence`."""
    all_points = select_test_points(evidence.points)
    points = {name: all_points[name] for name in sorted(all_points) if name in run.plan.scenes}
    classes = {}
    for name, scene_points in points.items():
        path = run.outputs.root / get_layer_names(name)[1]
        with open_mask(path) as (_, read_classes):
            classes[name] = read_point_classes(scene_points, read_classes)
    accuracy = summarize_run(evidence, points, classes)
    return accuracy | {"summary": format_accuracy(accuracy)}
