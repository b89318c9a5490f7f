import cv2
import numpy as np
import pytest

from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.codings import NODATA
from cloudtag.data.labels.points import PointLabel, Split
from cloudtag.review.accuracy.estimates import estimate_accuracy
from cloudtag.review.accuracy.sampler import PointSampler


def create_scenes():
    """Return the truth, and the cloud percent of two imperfect models, for three scenes."""
    rng = np.random.default_rng(0)
    truth, first, second = {}, {}, {}
    for name, shape, offset in ("a", (40, 600), 0), ("b", (90, 70), -1.5), ("c", (30, 30), 1):
        field, *errors = (cv2.resize(rng.normal(size=(9, 9)), shape[::-1]) for _ in range(3))
        truth[name] = field + offset > 0
        for percent, error, bias in zip((first, second), errors, (0, -0.4), strict=True):
            logits = 5 * (field + offset + 0.4 * error + bias)
            percent[name] = np.uint8(100 / (1 + np.exp(-logits)))
            percent[name][:, :20] = NODATA
    return truth, first, second


TRUTH, FIRST, SECOND = create_scenes()


def create_sampler(percent, seed=0, is_surveyed=True):
    bounds = {name: Box.from_shape(values.shape) for name, values in percent.items()}
    sampler = PointSampler(bounds, lambda name, box: percent[name][box.slices], seed)
    assert not is_surveyed or sampler.survey()
    return sampler


def answer_points(candidates):
    labels = PointLabel.CLEAR, PointLabel.CLOUD
    return {x.key: x.create_point(labels[int(TRUTH[x.scene][x.y, x.x])]) for x in candidates}


def select_valid(arrays):
    return np.concatenate([arrays[name][FIRST[name] != NODATA] for name in FIRST])


def test_a_sample_that_spans_several_masks_is_unbiased_and_its_intervals_cover():
    truth = select_valid(TRUTH)
    mask = select_valid(SECOND) >= 50
    expected = np.array([2 * (mask & truth).sum() / (mask.sum() + truth.sum()), truth.mean()])
    intervals = []
    for seed in range(60):
        points = {}
        for percent, count, is_surveyed in (FIRST, 9, False), (FIRST, 37, True), (SECOND, 17, True):
            sampler = create_sampler(percent, seed, is_surveyed)
            points |= answer_points(sampler.draw(Split.TEST, count, points))
        assert len(points) == 63
        classes = [int(SECOND[key.scene][key.y, key.x] >= 50) for key in points]
        accuracy = estimate_accuracy(list(points.values()), classes)
        intervals.append(
            [[*x.values()] for x in (accuracy["run"]["f1"], accuracy["reference_cloud_cover"])]
        )
    estimates, lows, highs = np.moveaxis(intervals, 2, 0)
    assert estimates.mean(axis=0) == pytest.approx(expected, abs=0.02)
    assert (((lows <= expected) & (expected <= highs)).mean(axis=0) >= 0.9).all()


@pytest.mark.parametrize(
    ("split", "is_surveyed"), [(Split.TEST, False), (Split.TEST, True), (Split.TRAIN, False)]
)
def test_weights_undo_the_preference_for_uncertain_pixels(split, is_surveyed):
    candidates = create_sampler(FIRST, 1, is_surveyed).draw(split, 800, {})
    percent = np.array([FIRST[x.scene][x.y, x.x] for x in candidates])
    assert percent.max() != NODATA
    is_uncertain = abs(percent - 50.0) < 30
    expected = (abs(select_valid(FIRST) - 50.0) < 30).mean()
    weighted = np.average(is_uncertain, weights=[x.weight for x in candidates])
    assert weighted == pytest.approx(expected, abs=0.035)
    assert is_uncertain.mean() > expected + 0.1


@pytest.mark.parametrize("split", Split)
def test_a_resumed_sequence_continues_where_it_stopped(split):
    expected = create_sampler(FIRST).draw(split, 12, {})
    assert create_sampler(FIRST).draw(split, 7, answer_points(expected[:5])) == expected[5:]
    assert create_sampler(FIRST).draw(split, 2, answer_points(expected[:5]), 5) == expected[10:]


@pytest.mark.parametrize("split", Split)
def test_no_pixel_is_drawn_twice_or_on_nodata(split):
    sampler = create_sampler({"a": np.uint8([[0, 60, NODATA], [99, NODATA, NODATA]])})
    existing = answer_points(sampler.draw(Split.TEST, 1, {}))
    keys = [*existing, *(x.key for x in sampler.draw(split, 5, existing))]
    assert sorted(keys) == [("a", 0, 0), ("a", 0, 1), ("a", 1, 0)]
    assert create_sampler({"a": np.uint8([[NODATA]])}).draw(split, 1, {}) == []


def test_the_pixels_read_do_not_grow_with_the_archive():
    boxes = []

    def read_percent(_scene, box):
        boxes.append(box)
        return np.zeros(box.shape, np.uint8)

    sampler = PointSampler({str(x): Box(0, 0, 10980, 10980) for x in range(2000)}, read_percent)
    assert sampler.survey(0)
    assert len(sampler.draw(Split.TEST, 10, {})) == 10
    assert sum(box.area for box in boxes) <= 10 * 4 * 128**2


def test_a_survey_resumes_after_its_timeout():
    sampler = create_sampler(FIRST, is_surveyed=False)
    assert [sampler.survey(-1) for _ in range(4)] == [False, False, False, True]
    assert sampler.draw(Split.TEST, 5, {}) == create_sampler(FIRST).draw(Split.TEST, 5, {})
