from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import uniform_filter

from cloudtag.data.grid.compute import compute_on_threads
from cloudtag.data.grid.windows import Box
from cloudtag.engine.inference import MAX_MIRRORED_SIZE, TiledInference

SIZES = st.integers(1, 250)
KINDS = st.sampled_from([(True, False), (False, False), (False, True)])


def predict_probabilities(inference, image, chunk_size=64):
    result = np.zeros_like(image)

    def accumulate(box, values):
        result[:, *box.slices] += values  # so that a pixel that comes twice shows

    tiling = inference.create_tiling(Box.from_shape(image.shape), chunk_size)
    with ThreadPoolExecutor(2) as pool:
        compute = partial(compute_on_threads, pool, lambda _: None)
        predict = partial(inference.predict_box, lambda box: image[:, *box.slices], tiling.bounds)
        inference.predict_tiling(predict, tiling, accumulate, compute)
    return result


@given(SIZES, SIZES, KINDS)
def test_every_pixel_gets_its_own_result_whatever_the_chunks(height, width, kind):
    rng = np.random.default_rng(height)
    image = rng.random((2, height, width), np.float32)
    image[:, rng.random((height, width)) < 0.1] = np.nan

    def run(window):
        assert np.isfinite(window).all()
        assert not kind[1] or window.shape[1:] == (64, 64)
        return window.copy()

    inference = TiledInference(run, 2, 64, *kind)
    np.testing.assert_allclose(predict_probabilities(inference, image), image, atol=1e-6)
    np.testing.assert_array_equal(
        predict_probabilities(inference, image), predict_probabilities(inference, image, 200)
    )


def test_windows_that_disagree_fade_into_each_other():
    image = np.tile(np.linspace(0, 1, 1000, dtype=np.float32), (1, 300, 1))
    inference = TiledInference(lambda window: np.full_like(window, window.mean()), 1, 256, False)
    between_windows = 192 / 1000
    assert np.abs(np.diff(predict_probabilities(inference, image))).max() < between_windows / 50


@given(st.integers(1, MAX_MIRRORED_SIZE), st.integers(1, MAX_MIRRORED_SIZE))
def test_no_pixel_of_a_small_image_is_near_the_zero_padding(height, width):
    def run(window):
        return uniform_filter(window, (1, 33, 33), mode="constant")

    inference = TiledInference(run, 1, 64, True)
    probabilities = predict_probabilities(inference, np.ones((1, height, width), np.float32))
    np.testing.assert_allclose(probabilities, 1, atol=1e-5)


def test_only_a_short_axis_is_mirrored():
    shapes = []

    def run(window):
        shapes.append(window.shape)
        return window

    predict_probabilities(TiledInference(run, 1, 256, True), np.ones((1, 64, 200), np.float32))
    assert shapes == [(1, 128, 200)]
