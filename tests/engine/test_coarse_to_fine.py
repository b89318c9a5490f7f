"""The two passes, with a network whose behaviour at each scale is known."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cloudtag.data.grid.windows import Box
from cloudtag.engine.coarse_to_fine import CoarseToFine, cover_with_boxes
from cloudtag.engine.inference import TiledInference

CLASSES = ("clear", "cloud", "shadow")
BOUNDS = Box(0, 0, 701, 1023)


def run_network(image):
    """Bright pixels are cloud. Dark ones are shadow, if there is brighter ground within 30 px."""
    cloud = np.clip(10 * (image[0] - 0.25), 0, 1)
    is_near_ground = cv2.dilate(image[0], np.ones((61, 61))) > 0.05
    shadow = ((image[0] < 0.05) & is_near_ground).astype(np.float32)
    return np.stack([1 - cloud - shadow, cloud, shadow])


def predict_image(image, window_size=256, run=run_network):
    inference = TiledInference(run, len(CLASSES), window_size, is_local=True)
    passes = CoarseToFine(inference, CLASSES, BOUNDS)
    result = np.empty((len(CLASSES), *BOUNDS.shape), np.float32)
    for window in BOUNDS.split_into_tiles(window_size):
        result[:, *window.slices] = passes.predict_window(
            lambda box: image[:, *box.slices], None, window
        )
    return result


@pytest.fixture
def image():
    return np.full((1, *BOUNDS.shape), 0.1, np.float32)


@pytest.mark.parametrize("corner", [(0, 0), (255, 511), (300, 301), (699, 1021)])
@pytest.mark.parametrize(("background", "value"), [(0.1, 0.4), (0.8, 0.1)], ids=["cloud", "gap"])
def test_a_feature_smaller_than_a_cell_is_kept(image, corner, background, value):
    image[:] = background
    image[:, *Box.create_square(*corner, 2).slices] = value
    np.testing.assert_array_equal(predict_image(image)[1] > 0.5, image[0] > 0.3)


def test_only_the_doubtful_part_is_run_at_full_resolution(image):
    image[:, 300:320, 300:320] = 0.5
    areas = []
    predict_image(image, 1024, lambda x: areas.append(x[0].size) or run_network(x))
    assert len(areas) == 2
    assert sum(areas) < 0.25 * BOUNDS.area


def test_a_shadow_wider_than_the_fine_context_is_found(image):
    image[:, 200:400, 400:600] = 0.02
    assert run_network(image)[2, 300, 500] == 0
    probabilities = predict_image(image)
    np.testing.assert_array_equal(probabilities[2] > 0.5, image[0] < 0.05)
    np.testing.assert_allclose(probabilities.sum(axis=0), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("blue", "coarse_cloud", "expected"),
    [(0.7, 0.6, "cloud"), (0.7, 0, "shadow"), (0.2, 0.6, "shadow")],
    ids=["a cloud top", "snow", "a gap in the cloud"],
)
def test_bright_shadow_within_cloud_is_cloud(image, blue, coarse_cloud, expected):
    def run_by_scale(pixels):
        is_coarse = pixels.shape[1] < 200
        cloud = coarse_cloud * is_coarse
        values = np.float32([0.45 * (1 - cloud), cloud, 0.55 * (1 - cloud)])
        return values[:, None, None] * np.ones_like(pixels)

    image[:] = blue
    probabilities = predict_image(image, 1024, run_by_scale)
    assert (probabilities.argmax(axis=0) == CLASSES.index(expected)).all()
    np.testing.assert_allclose(probabilities.sum(axis=0), 1, atol=1e-5)


@pytest.mark.parametrize("seed", range(2))
def test_no_window_leaves_a_seam(seed):
    noise = np.random.default_rng(seed).uniform(-0.05, 0.55, (7, 10)).astype(np.float32)
    image = cv2.resize(noise, BOUNDS.shape[::-1], interpolation=cv2.INTER_CUBIC)[None]
    np.testing.assert_allclose(predict_image(image), predict_image(image, 1024), atol=1e-5)


def test_nodata_is_kept_and_a_pixel_amid_it_is_run(image):
    image[:, :, 503:] = image[:, 77] = np.nan
    image[:, 300, 900] = 0.6
    probabilities = predict_image(image)
    np.testing.assert_array_equal(np.isnan(probabilities[1]), np.isnan(image[0]))
    np.testing.assert_array_equal(probabilities[1] > 0.5, image[0] > 0.3)


def test_the_coarse_context_holds_the_fine_one():
    inference = TiledInference(run_network, len(CLASSES), 1024, is_local=True)
    bounds = Box(0, 0, 3001, 3333)
    for margin in (128, 224):
        passes = CoarseToFine(replace(inference, margin=margin), CLASSES, bounds)
        for window in bounds.split_into_tiles(1024):
            fine = passes.inference.get_context(window, bounds)
            assert passes.get_coarse_context(window).contains(fine)


@settings(max_examples=50)
@given(arrays(bool, (6, 7)), st.integers(0, 2))
def test_boxes_cover_each_used_block_once_at_no_higher_cost(is_used, margin):
    def get_cost(box):
        return box.pad(margin).area

    boxes = cover_with_boxes(is_used, get_cost)
    counts = np.zeros(is_used.shape, int)
    for box in boxes:
        counts[box.slices] += 1
    assert (is_used <= counts).all()
    assert counts.max() <= 1
    assert sum(map(get_cost, boxes)) <= get_cost(Box.from_shape(is_used.shape))
