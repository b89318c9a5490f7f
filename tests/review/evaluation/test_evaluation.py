import os

import numpy as np
import pytest
import rasterio
from affine import Affine
from helpers import UTM, write
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from cloudtag.data.errors import CodingError, MaskError
from cloudtag.data.labels.codings import CODINGS, decode
from cloudtag.review.evaluation.comparison import (
    compare_mask,
    compute_metrics,
    flatten_metrics,
    format_metrics,
    pair_files,
)
from cloudtag.review.evaluation.scores import compute_class_scores, compute_cloud_scores
from cloudtag.review.report.pages import render_evaluation


def score_arrays(
    tmp_path, mask, truth, coding, directory="masks", mask_profile=None, **truth_profile
):
    write(tmp_path / directory / "a.tif", np.uint8(mask), **(mask_profile or {}))
    write(tmp_path / "truth/A.tiff", np.uint8(truth), **truth_profile)
    pairs = pair_files(tmp_path / directory, tmp_path / "truth")[0]
    return compute_metrics(
        {name: compare_mask(pair, coding) for name, pair in pairs.items()}, coding
    )["pooled"]


@pytest.mark.parametrize("times", [1, 10**11])
def test_scores_of_a_worked_example(times):
    matrix = np.array([[45, 6, 4, 0], [5, 20, 0, 0], [0, 0, 15, 0], [5, 0, 0, 0]]) * times
    assert compute_cloud_scores(matrix) == pytest.approx(
        {
            "overall_accuracy": 0.85,
            "balanced_accuracy": (35 / 40 + 50 / 60) / 2,
            "precision": 35 / 45,
            "recall": 35 / 40,
            "f1": 70 / 85,
            "f2": 175 / 205,
            "iou": 0.7,
            "miou": (0.7 + 50 / 65) / 2,
            "kappa": (0.85 - 0.51) / (1 - 0.51),
        }
    )
    by_class = compute_class_scores(matrix, CODINGS["biome"])
    assert by_class["thin"] == pytest.approx({"iou": 15 / 19, "accuracy": 1, "dice": 30 / 34})
    assert by_class["mean"]["accuracy"] == pytest.approx((45 / 55 + 20 / 25 + 1 + 0) / 4)
    assert list(compute_class_scores(matrix, CODINGS["sparcs"])) == [
        "clear",
        "cloud",
        "shadow",
        "mean",
    ]


def measure_small_cloud_coverage(cloud, other):
    """Return the fraction of each small cloud that `other` covers, without any blocks."""
    labels, count = ndimage.label(cloud, np.ones((3, 3)))
    index = np.arange(count) + 1
    sizes, covered = (ndimage.sum_labels(x, labels, index) for x in (cloud, other))
    return (covered / sizes)[(sizes >= 4) & (sizes <= 99)]


@given(st.integers(0, 2**32), st.integers(40, 300), st.floats(0.02, 0.45))
def test_small_clouds_do_not_depend_on_the_blocks(tmp_path, seed, block, cover):
    random = np.random.default_rng(seed)
    mask, truth = np.uint8(random.random((2, 210, 260)) < cover)
    for layer in mask, truth, mask.T, truth.T:  # lines, which reach as far as a small cloud can
        for length in 99, 100, 101:
            row = random.integers(1, 200)
            start = max(block - random.integers(1, 3), 1) % 105
            layer[row - 1 : row + 2] = 0
            layer[row, start : start + length] = 1
    mask[random.random(mask.shape) < 0.001] = 255
    pair = write(tmp_path / "mask.tif", mask), write(tmp_path / "truth.tif", truth)
    mask_cloud = mask == 1
    truth_cloud = (truth == 1) & (mask != 255)
    true, predicted = (
        measure_small_cloud_coverage(truth_cloud, mask_cloud),
        measure_small_cloud_coverage(mask_cloud, truth_cloud),
    )
    assert compare_mask(pair, "binary", block).small_clouds.tolist() == [
        [(true >= 0.5).sum(), len(true)],
        [(predicted > 0).sum(), len(predicted)],
    ]


def test_scene_f1_and_small_clouds_of_a_worked_example(tmp_path):
    masks, truths = np.zeros((2, 3, 20, 20), np.uint8)
    truths[0, :2, :2] = truths[0, 5:7, :2] = masks[0, :2, 1:3] = 1  # half found, and missed
    truths[1, :10] = masks[1, :10] = 1  # too large to be small
    truths[2, :2, :2] = masks[2, 9:11, 9:11] = 1  # 1 % cloud, so no part of the scene F1
    comparisons = {
        name: compare_mask((write(tmp_path / "m.tif", m), write(tmp_path / "t.tif", t)), "binary")
        for name, m, t in zip("abc", masks, truths, strict=True)
    }
    metrics = compute_metrics(comparisons, "binary")
    assert [row["small_clouds_found"] for row in flatten_metrics(metrics)] == [0.5, None, 0, 1 / 3]
    assert flatten_metrics(metrics)[-1]["scene_f1"] == pytest.approx((1 / 3 + 1) / 2)
    output = "scene F1 0.6667, small clouds found 0.3333, small clouds real 0.5000"
    assert output in format_metrics(metrics)


def test_a_cloudless_scene_has_no_f1(tmp_path):
    scores = score_arrays(tmp_path, [[0, 0]], [[0, 0]], "binary")
    assert (scores["overall_accuracy"], scores["f1"], scores["kappa"]) == (1, None, None)
    assert "classes" not in scores


@pytest.mark.parametrize(
    ("coding", "nodata", "values", "classes"),
    [
        ("binary", None, [0, 1, 255], [0, 1, 1]),
        ("binary", 255, [0, 1, 255], [0, 1, 255]),
        ("binary", 0, [0, 1], [0, 1]),
        ("binary", -9, [-9, np.nan, 1], [255, 255, 1]),
        ("cloudtag", None, [0, 1, 2, 3, 255], [0, 1, 2, 3, 255]),
        ("sparcs", 0, [0, 1, 2, 3, 4, 5, 6], [3, 3, 0, 0, 0, 1, 0]),
        ("biome", None, [0, 64, 128, 192, 255], [255, 3, 0, 2, 1]),
        ("gf1-whu", None, [0, 1, 128, 255], [255, 0, 3, 1]),
        ("cloudsen12", None, [0, 1, 2, 3], [0, 1, 2, 3]),
        ("scl", None, list(range(12)), [255, 255, 0, 3, 0, 0, 0, 0, 1, 1, 2, 0]),
        ("qa-pixel", None, [1, 21824, 22280, 23888, 54596, 21762], [255, 0, 1, 3, 1, 1]),
    ],
)
def test_codings(coding, nodata, values, classes):
    assert list(decode(np.array(values), coding, nodata)) == classes


def test_nodata_in_either_raster_is_left_out(tmp_path):
    scores = score_arrays(tmp_path, [[1, 255, 0, 0]], [[255, 255, 0, 128]], "biome", "classes")
    assert (scores["pixels"], scores["f1"], scores["classes"]["thick"]["iou"]) == (2, 1, 1)


@pytest.mark.parametrize(
    ("mask", "truth", "kind", "message"),
    [
        ([0, 1], [0, 5], CodingError, r"A\.tiff: holds 5.*'binary'.* 0, 5, .*sparcs or scl\."),
        ([0, 1], [1, 128], CodingError, r"--coding gf1-whu\."),
        ([0] * 2100, [128] * 2099 + [64], CodingError, r"64, 128, which fit --coding biome\."),
        ([0, 1], [0, 77], MaskError, r"A\.tiff: holds 77.*no --coding"),
        ([0, 5], [0, 1], MaskError, r"a\.tif: holds 5"),
    ],
)
def test_a_value_outside_the_coding_is_refused(tmp_path, mask, truth, kind, message):
    with pytest.raises(MaskError, match=message) as caught:
        score_arrays(tmp_path, [mask], [truth], "binary")
    assert caught.type is kind


def test_a_refused_pair_does_not_disturb_the_next(tmp_path):
    mask, wrong = (write(tmp_path / f"{n}.tif", np.uint8([[0, n]])) for n in (1, 5))
    with pytest.raises(CodingError) as caught:
        compare_mask((mask, wrong), "binary")
    assert not rasterio.env.hasenv(), caught  # which keeps the failed call's frames alive
    assert compare_mask((mask, mask), "binary").matrix.trace() == 2


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize("damaged", [0, 1])
def test_a_damaged_file_is_the_one_that_is_named(tmp_path, damaged, shift):
    values = np.ones((300, 300), "u1")
    moved = UTM["transform"] @ Affine.translation(shift, 0)
    pair = (
        write(tmp_path / "mask.tif", values, **UTM),
        write(tmp_path / "truth.tif", values, **UTM | {"transform": moved}),
    )
    os.truncate(pair[damaged], 50_000)
    with pytest.raises(MaskError, match=f"^{pair[damaged]}: cannot be read") as caught:
        compare_mask(pair, "binary")
    assert caught.type is MaskError


def test_the_page_lists_skipped_scenes_whatever_their_names(tmp_path):
    mask = write(tmp_path / "a.tif", np.uint8([[0, 1]]))
    metrics = compute_metrics({"a": compare_mask((mask, mask), "binary")}, "binary")
    assert "Not scored" not in render_evaluation(metrics, {"a": "a.png"}, {}, {})
    page = render_evaluation(
        metrics | {"skipped": {"caf\udce9": "<cut>"}}, {"a": "a.png"}, {}, {}
    ).encode()
    assert page.startswith(b"<!doctype html>")
    assert rb"caf\udce9</b>: &lt;cut&gt;" in page


def test_no_pair_at_all_is_refused():
    with pytest.raises(MaskError, match="no valid pixel"):
        compute_metrics({}, "binary")


def test_truth_on_another_grid_is_aligned_by_its_coordinates(tmp_path):
    coarser = UTM["transform"] @ Affine.translation(2, 0) @ Affine.scale(2)
    mask = [[1, 1, 0, 0, 1, 1]] * 2
    scores = score_arrays(
        tmp_path, mask, [[0, 5]], "sparcs", mask_profile=UTM, **UTM | {"transform": coarser}
    )
    assert (scores["pixels"], scores["overall_accuracy"]) == (8, 1)


def test_truth_of_another_size_without_coordinates_is_refused(tmp_path):
    with pytest.raises(MaskError, match=r"3 x 1 px.*2 x 1 px"):
        score_arrays(tmp_path, [[0, 1]], [[0, 1, 1]], "binary")
