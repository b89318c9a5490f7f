import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloudtag.data.labels.codings import CLEAR, NODATA, SHADOW, THICK, THIN
from cloudtag.data.labels.points import Point, PointLabel, Split
from cloudtag.review.accuracy.estimates import estimate_accuracy
from cloudtag.review.accuracy.summary import format_accuracy


def create_points(label, count, weight=1.0):
    return [Point(0, 0, PointLabel(label), Split.TEST, weight)] * count


def get_radius(interval):
    return (interval["high"] - interval["low"]) / 2


def test_estimates_equal_the_stratified_estimator_of_olofsson():
    areas = np.array([2e5, 1.5e5, 3.2e6, 6.45e6])  # the first stratum is the mask's cloud
    sizes = np.array([750, 750, 1650, 3250])
    cloud_counts = np.array([660, 0, 10, 20])
    points = []
    for area, size, count in zip(areas, sizes, cloud_counts, strict=True):
        points += create_points("cloud", count, area / size)
        points += create_points("clear", size - count, area / size)
    accuracy = estimate_accuracy(points, np.repeat([THICK, CLEAR, CLEAR, SHADOW], sizes))
    rates = cloud_counts / sizes
    variances = rates * (1 - rates) / (sizes - 1)
    cloud_area = areas @ rates
    recall = areas[0] * rates[0] / cloud_area
    recall_variance = (
        (np.array([1 - recall, *[recall] * 3]) * areas) ** 2 @ variances
    ) / cloud_area**2
    for interval, value, variance in (
        (accuracy["run"]["precision"], 0.88, variances[0]),
        (accuracy["run"]["recall"], recall, recall_variance),
        (accuracy["reference_cloud_cover"], cloud_area / 1e7, areas**2 @ variances / 1e14),
    ):
        assert interval["estimate"] == pytest.approx(value)
        assert get_radius(interval) == pytest.approx(1.96 * variance**0.5, rel=0.04)
    assert accuracy["run"]["f1"]["estimate"] == pytest.approx(2 / (1 / 0.88 + 1 / recall))


def test_a_sample_without_errors_does_not_claim_certainty():
    classes = [THIN] * 20 + [SHADOW] * 20
    points = create_points("cloud", 20) + create_points("clear", 20)
    accuracy = estimate_accuracy(points, classes, classes)
    wilson_limit = 20 / (20 + 1.96**2)
    assert accuracy["run"]["recall"] == pytest.approx(
        {"estimate": 1, "low": wilson_limit, "high": 1}, abs=0.002
    )
    assert accuracy["difference"]["f1"]["low"] < -0.02


def test_pairing_resolves_a_difference_that_the_separate_intervals_do_not():
    start = [THICK] * 50 + [CLEAR] * 150
    run = [THICK] * 60 + [CLEAR] * 140
    accuracy = estimate_accuracy(
        create_points("thin", 100) + create_points("clear", 100), run, start
    )
    assert accuracy["run"]["recall"]["low"] < accuracy["start"]["recall"]["estimate"] + 0.01
    assert accuracy["difference"]["recall"]["estimate"] == pytest.approx(0.1)
    assert accuracy["difference"]["recall"]["low"] > 0.03


def test_answered_points_stand_in_for_the_unsure_ones_of_their_stratum():
    points = create_points("cloud", 10, 2) + create_points("clear", 5) + create_points("unsure", 5)
    accuracy = estimate_accuracy([*points, *create_points("clear", 1, 9)], [THICK] * 20 + [NODATA])
    assert accuracy["run"]["precision"]["estimate"] == pytest.approx(20 / 30)
    assert [accuracy[f"{x}_count"] for x in ("point", "unsure", "nodata")] == [15, 5, 1]


_CLASSES = st.sampled_from([CLEAR, THICK, THIN, SHADOW, NODATA])
_WEIGHTS = st.sampled_from([1e-9, 0.5, 1, 1e15])


@given(st.lists(st.tuples(st.sampled_from(PointLabel), _WEIGHTS, _CLASSES, _CLASSES), max_size=9))
def test_any_sample_gives_ordered_intervals_and_valid_json(rows):
    points = [Point(0, 0, label, Split.TEST, weight) for label, weight, *_ in rows]
    accuracy = estimate_accuracy(points, [row[2] for row in rows], [row[3] for row in rows])
    json.dumps(accuracy, allow_nan=False)
    for name, minimum in ("start", 0), ("run", 0), ("difference", -1):
        for interval in filter(None, accuracy[name].values()):
            assert minimum <= interval["low"] <= interval["estimate"] <= interval["high"] <= 1
    assert "nan" not in format_accuracy(accuracy)


def test_it_gives_the_figures_of_the_example_in_olofsson_2014():
    """With its class "stable forest" as cloud. The paper rounds accuracies to 0.01."""
    strata = [(200_000, 75, 5), (150_000, 75, 8), (3_200_000, 165, 153), (6_450_000, 325, 9)]
    points = [
        Point(0, 0, PointLabel.CLOUD if index < hits else PointLabel.CLEAR, weight=area / count)
        for area, count, hits in strata
        for index in range(count)
    ]
    classes = np.repeat([0, 0, 1, 0], [count for _, count, _ in strata])
    accuracy = estimate_accuracy(points, classes)
    for interval, expected, radius, tolerance in (
        (accuracy["run"]["precision"], 0.93, 0.04, 0.005),
        (accuracy["run"]["recall"], 0.93, 0.03, 0.007),
        (accuracy["reference_cloud_cover"], 285_770 / 900_000, 15_510 / 900_000, 0.001),
    ):
        assert interval["estimate"] == pytest.approx(expected, abs=tolerance)
        assert (interval["high"] - interval["low"]) / 2 == pytest.approx(radius, abs=tolerance)
