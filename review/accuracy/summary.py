"""The content of `accuracy.json`, and its wording for the report and the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from cloudtag.data.io.tables import format_text_table
from cloudtag.data.labels.points import ScenePoints
from cloudtag.review.accuracy.estimates import (
    MEASURE_TITLES,
    POINT_BASIS,
    TEST_POINT_TARGET,
    estimate_accuracy,
    format_interval,
)
from cloudtag.review.accuracy.evidence import RunEvidence, summarize_tags

FORMAT_VERSION = 1
TAG_BASIS = "held-out tags"
_COLUMN_TITLES = {"start": "Starting model", "run": "These masks", "difference": "Difference"}


def summarize_run(
    evidence: RunEvidence, test_points: ScenePoints, classes: Mapping[str, Sequence[int]]
) -> dict[str, Any]:
    """Return the content of `accuracy.json`.

    Args:
        evidence: The run's comparison with its starting model.
        test_points: The test points of the scenes that have masks.
        classes: The class of each of those points in the published masks.
    """
    start_classes = {
        (name, outcome.point): outcome.start
        for name, comparison in evidence.comparisons.items()
        for outcome in comparison.points
    }
    keys = [(name, point) for name, points in test_points.items() for point in points]
    accuracy = estimate_accuracy(
        [point for _, point in keys],
        [code for name in test_points for code in classes[name]],
        [start_classes[key] for key in keys] if evidence.comparisons else None,
    )
    tags = summarize_tags(evidence.tag_outcomes)
    if not accuracy["point_count"]:
        accuracy |= dict.fromkeys(_COLUMN_TITLES) | {"basis": TAG_BASIS if tags else None}
    changes = {
        name: {"start_cloud_cover": x.start_cover, "added": x.added, "removed": x.removed}
        for name, x in sorted(evidence.comparisons.items())
    }
    return {
        "format_version": FORMAT_VERSION,
        **accuracy,
        "sampled_scene_count": len(test_points),
        "held_out_tags": tags,
        "kept_start": evidence.kept_start,
        "changes": changes,
    }


def describe_basis(accuracy: Mapping[str, Any]) -> str:
    """Return a heading that says what `accuracy`, from `estimate_accuracy`, was measured on."""
    if not accuracy["run"]:
        return "Agreement with held-out tags" if accuracy["basis"] else "Accuracy was not measured"
    count = accuracy["point_count"]
    points = accuracy["basis"].removesuffix("s" if count == 1 else "")
    subject = "Accuracy from" if accuracy["basis"] == POINT_BASIS else "Agreement with"
    return f"{subject} {count:,} {points}, with 95 % intervals"


def tabulate_accuracy(accuracy: Mapping[str, Any]) -> list[dict[str, str]]:
    """Return a row of text for each measure in `accuracy`, or none if it has no estimates."""
    columns = {key: title for key, title in _COLUMN_TITLES.items() if accuracy[key]}
    return [
        {"": title}
        | {columns[x]: format_interval(accuracy[x][measure], x == "difference") for x in columns}
        for measure, title in (MEASURE_TITLES.items() if columns else ())
    ]


def list_remarks(accuracy: Mapping[str, Any]) -> list[str]:
    """Return the sentences that follow the table of `accuracy`, or replace it."""
    remarks = []
    if reference := accuracy["reference_cloud_cover"]:
        remarks.append(f"The points put the true cloud cover at {format_interval(reference)}.")
    difference = (accuracy["difference"] or {}).get("f1")
    if difference and not accuracy.get("kept_start"):
        remarks.append(_describe_difference(difference))
    if count := accuracy.get("sampled_scene_count"):
        remarks.append(f"Scenes with test points: {count:,}.")
    if count := accuracy["unsure_count"]:
        remarks.append(f'Points that were answered "cannot tell" are left out: {count:,}.')
    if count := accuracy["nodata_count"]:
        remarks.append(f"Points on nodata are left out: {count:,}.")
    if accuracy["basis"] == TAG_BASIS:
        tags = accuracy["held_out_tags"]
        remarks.append(
            f"Of {tags['count']:,} tags that were held out from training, the adapted model agrees "
            f"with {100 * tags['run']:.0f} %, and the starting model with "
            f"{100 * tags['start']:.0f} %. This is not an accuracy: a tag says little about pixels."
        )
    if not accuracy["run"]:
        remarks.append(
            f"To measure accuracy, answer {TEST_POINT_TARGET} test points in the page of "
            "`cloudtag tag`, and run again with their file as --points."
        )
    elif accuracy["basis"] != POINT_BASIS:
        remarks.append(
            "No point has the split 'test', so all were scored. That is an accuracy only if they "
            "are a random sample, and the masks' model was not trained on them."
        )
    elif accuracy["point_count"] + accuracy["unsure_count"] < TEST_POINT_TARGET:
        remarks.append(f"More test points narrow the intervals. Aim for {TEST_POINT_TARGET}.")
    return remarks


def format_accuracy(accuracy: Mapping[str, Any]) -> str:
    """Return `accuracy` as text for a terminal."""
    rows = tabulate_accuracy(accuracy)
    lines = [f"{describe_basis(accuracy)}{':' if rows else '.'}"]
    lines += [format_text_table(rows)] if rows else []
    return "\n".join([*lines, *list_remarks(accuracy)])


def _describe_difference(difference: Mapping[str, float]) -> str:
    if difference["low"] > 0:
        return "These masks are better than the starting model's."
    if difference["high"] < 0:
        return "These masks are worse than the starting model's."
    return "The difference in F1 is within the sampling error: its interval includes 0."
