import cv2
import msgspec
import numpy as np
import pytest

from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.codings import CLEAR, NODATA, SHADOW, THICK, THIN
from cloudtag.data.labels.points import Point, PointLabel, Split
from cloudtag.data.labels.tiles import Tile, TileTag
from cloudtag.review.accuracy.evidence import (
    PointOutcome,
    RunEvidence,
    SceneComparison,
    TagOutcome,
    compare_scene,
    find_regression,
    measure_tags,
    summarize_tags,
)
from cloudtag.review.accuracy.summary import format_accuracy, summarize_run

LOST = TagOutcome(TileTag.CLEAR, 0, 0.3)
GAINED = TagOutcome(TileTag.OVERCAST, 0.1, 1)


def create_comparisons(*groups):
    """Each group is a count, a label, and the classes of the starting model and of the run."""
    outcomes = tuple(
        PointOutcome(Point(0, 0, PointLabel(label), Split.TEST), start, run)
        for count, label, start, run in groups
        for _ in range(count)
    )
    return {"a": SceneComparison(0, 0, 0, outcomes)}


def test_changes_are_counted_and_mapped_over_valid_pixels():
    start = np.uint8([[THICK, THIN, THIN, CLEAR, NODATA]]).repeat(300, 1)
    run = np.uint8([[THIN, CLEAR, SHADOW, THICK, NODATA]]).repeat(300, 1)
    readers = [lambda box, classes=classes: classes[box.slices] for classes in (start, run)]
    point = Point(900, 0, PointLabel.CLOUD)
    comparison = compare_scene(Box.from_shape(run.shape), *readers, [point])
    assert (comparison.start_cover, comparison.added, comparison.removed) == (0.75, 0.25, 0.5)
    assert comparison.points == (PointOutcome(point, CLEAR, THICK),)
    image = cv2.imdecode(np.frombuffer(comparison.change_map, np.uint8), cv2.IMREAD_UNCHANGED)
    assert image[0, ::50, 3].tolist() == [0, 255, 255, 255, 0]
    assert msgspec.convert(msgspec.to_builtins(comparison), SceneComparison) == comparison
    tiles = [Tile(Box(0, left, 1, left + 300), TileTag.CLEAR) for left in (750, 1200)]
    assert measure_tags(tiles, *readers) == [TagOutcome(TileTag.CLEAR, 0.5, 0.5)]


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ([(50, "cloud", 1, 1), (12, "cloud", 1, 0), (1, "cloud", 0, 1)], "F1 on 63 held-out"),
        ([(50, "cloud", 1, 1), (3, "cloud", 1, 0), (1, "cloud", 0, 1)], None),
        ([(50, "clear", 0, 0), (12, "clear", 0, 1)], "Overall accuracy on 62 held-out"),
        ([(1, "cloud", 1, 0)], None),
        ([], None),
    ],
)
def test_points_show_a_regression_only_beyond_noise(groups, expected):
    reason = find_regression(create_comparisons(*groups))
    assert reason is None if expected is None else reason.startswith(expected)


def test_tags_decide_only_where_points_do_not():
    assert "contradicts 7 that" in find_regression({}, [LOST] * 7 + [GAINED])
    assert find_regression({}, [LOST] * 4) is None
    assert find_regression({}, [TagOutcome(TileTag.CLEAR, 0, 0.02)] * 7 + [GAINED]) is None
    better = create_comparisons((50, "cloud", 1, 1), (12, "cloud", 0, 1))
    assert find_regression(better, [LOST] * 7) is None


def test_agreement_with_tags_is_not_called_accuracy():
    outcomes = [LOST, GAINED, GAINED, TagOutcome(TileTag.CLOUDY, 0.2, 0.3)]
    assert summarize_tags(outcomes) == {"count": 4, "start": 0.5, "run": 0.75}
    accuracy = summarize_run(RunEvidence(tag_outcomes=outcomes), {}, {})
    assert (accuracy["basis"], accuracy["run"]) == ("held-out tags", None)
    text = format_accuracy(accuracy)
    for expected in "Agreement with held-out tags", "75 %", "not an accuracy", "200 test points":
        assert expected in text
