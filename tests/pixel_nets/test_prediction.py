"""`Predictor`: windows, context and optional bands."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from affine import Affine
from helpers import UTM, write
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import uniform_filter

import cloudtag
from cloudtag.data.grid.compute import compute_on_threads
from cloudtag.data.grid.windows import Box
from cloudtag.engine.inference import TiledInference
from cloudtag.engine.model_file import ModelCard
from cloudtag.engine.normalisation import Normalisation
from cloudtag.engine.optional_bands import ABSENT
from cloudtag.pipeline.steps.tag_masks import CurrentMasks
from cloudtag.pixel_nets.prediction import Predictor
from cloudtag.pixel_nets.runtime import LoadedModel

VISIBLE = ("blue", "green", "red")
CARD = ModelCard("fast", "", VISIBLE, Normalisation(), optional_bands=("nir", "swir1", "cirrus"))


def run_filter(image):
    """A network whose output depends on its whole input, so that any other window would show."""
    cloud = np.clip(uniform_filter(image[0], 9) + 5 * (image[0].mean() - 0.5), 0, 1)
    return np.stack([1 - cloud, cloud])


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    image = np.random.default_rng(0).uniform(0.01, 1, (3, 150, 230)).astype(np.float32)
    image[:, 40:70, 50:120] = image[:, :, 200:202] = np.nan
    path = tmp_path_factory.mktemp("scene") / "a.tif"
    return cloudtag.open_scene(write(path, image, VISIBLE, **UTM))


@settings(max_examples=12)
@given(st.sampled_from([7, 10, 23]), st.booleans(), st.integers(60, 200))
def test_no_pixel_depends_on_the_requested_window(
    scene, tmp_path_factory, resolution, is_local, window_size
):
    model = LoadedModel(CARD, TiledInference(run_filter, 2, 64, is_local, margin=32))
    predictor = Predictor.create(model, scene, resolution)
    path = tmp_path_factory.mktemp("stored") / "encoded"
    tiling = model.inference.create_tiling(predictor.working_bounds)
    with ThreadPoolExecutor(2) as pool:
        stored = predictor.precompute(
            path, tiling, partial(compute_on_threads, pool, lambda _: None)
        )
    predictor = replace(predictor, cache_capacity=20)
    expected = stored.predict_window(scene.grid.bounds).encoded
    np.testing.assert_array_equal(expected[0] == 255, np.isnan(scene.read("blue")))
    for window in scene.grid.bounds.split_into_tiles(window_size):
        prediction = predictor.predict_window(window)
        np.testing.assert_array_equal(prediction.encoded[0], expected[0][window.slices])
        percent = np.nan_to_num(prediction.cloud.astype(float) * 100, nan=255).astype(int)
        np.testing.assert_array_equal(percent, prediction.encoded[0])


def test_adjacent_requests_share_a_network_call(scene):
    calls = []
    inference = TiledInference(lambda x: calls.append(1) or run_filter(x), 2, 128, True)
    predictor = Predictor.create(LoadedModel(CARD, inference), scene)
    for window in scene.grid.bounds.split_into_tiles(32):
        predictor.predict_window(window)
    assert len(calls) == 4


def test_a_used_predictor_can_be_pickled(scene):
    predictor = Predictor.create(LoadedModel(CARD, TiledInference(run_filter, 2, 64, True)), scene)
    expected = predictor.predict_window(Box(5, 5, 90, 90)).encoded
    actual = pickle.loads(pickle.dumps(predictor)).predict_window(Box(5, 5, 90, 90)).encoded
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("optional", "expected"),
    [
        ({}, [ABSENT, ABSENT, ABSENT]),
        ({"swir1": 0.25}, [ABSENT, 0.25, ABSENT]),
        ({"cirrus": 0.125, "nir": 0.5}, [0.5, ABSENT, 0.125]),
    ],
)
def test_each_optional_band_has_its_own_channel(tmp_path, optional, expected):
    values = dict.fromkeys(VISIBLE, 0.0625) | optional
    image = np.float32(list(values.values()))[:, None, None] * np.ones((20, 20), np.float32)
    scene = cloudtag.open_scene(write(tmp_path / "a.tif", image, list(values)))
    inputs = []
    inference = TiledInference(lambda x: inputs.append(x) or run_filter(x), 2, 64, True)
    Predictor.create(LoadedModel(CARD, inference), scene).predict_window(scene.grid.bounds)
    assert inputs[0][:, 0, 0].tolist() == [0.0625] * 3 + expected


@pytest.mark.parametrize(
    ("margin", "expected"), [(128, Box(896, 896, 2144, 2144)), (256, Box(768, 768, 2272, 2272))]
)
def test_the_context_follows_the_margin(margin, expected):
    inference = replace(TiledInference(run_filter, 2, 1024, True), margin=margin)
    assert (
        inference.get_context(Box.create_square(1024, 1024, 1024), Box(0, 0, 4000, 4000))
        == expected
    )


def test_very_coarse_pixels_are_refused_unless_a_resolution_is_given(tmp_path):
    image = np.full((3, 40, 40), 0.1, np.float32)
    grid = UTM | {"transform": UTM["transform"] @ Affine.scale(500)}
    scene = cloudtag.open_scene(write(tmp_path / "a.tif", image, VISIBLE, **grid))
    assert CurrentMasks(lambda: None, {"a": scene}, 0).get_mask("a") is None
    assert CurrentMasks(lambda: None, {"a": scene}, 5000).get_mask("a") is not None
    with pytest.warns(UserWarning, match="applied to 5000 m"):
        cloudtag.load_model().predict(image, VISIBLE, resolution=5000)


def test_a_model_whose_file_has_changed_is_not_reloaded(tmp_path):
    model = cloudtag.load_model(shutil.copy(cloudtag.load_model().path, tmp_path / "model"))
    assert model.get_verified_path() == tmp_path / "model"
    model.path.write_bytes(b"another model")
    with pytest.raises(cloudtag.CloudtagError, match="changed or deleted"):
        model.get_verified_path()
