"""The ready model, as it ships."""

import numpy as np
import pytest
import torch
from helpers import compute_f1
from hypothesis import given, settings
from hypothesis import strategies as st

import cloudtag
from cloudtag.data.grid.windows import Box
from cloudtag.data.synthetic import demo
from cloudtag.data.synthetic.painting import Painter
from cloudtag.engine.model_file import read_model
from cloudtag.engine.optional_bands import ABSENT, pad_missing_bands
from cloudtag.pixel_nets.registry import READY_MODEL
from cloudtag.pixel_nets.storage import restore_network

BANDS = ("blue", "green", "red", "swir1")


@pytest.fixture(scope="module")
def model():
    return cloudtag.load_model()


@pytest.fixture
def network():
    return restore_network(READY_MODEL, *read_model(READY_MODEL), None)


def paint_cumulus(seed, size):
    """Return four bands of painted cumulus, and its mask."""
    rng = np.random.default_rng(seed)
    image = demo.generate_landscape(rng, size).astype(np.float32)
    painter = Painter(BANDS, rng, field_count=2)
    while True:
        painted = image.copy()
        cloud = painter.paint_cumulus(painted)
        if 0.15 < cloud.mean() < 0.6 and painted[0].max() > 0.6:
            return painted, cloud


def convert_to_input(network, image):
    return torch.tensor(pad_missing_bands(image, BANDS, network.card.inputs, ABSENT)[None])


def test_it_is_small_and_needs_only_the_visible_bands(model):
    assert READY_MODEL.stat().st_size < 5e6
    assert model.bands == ("blue", "green", "red")
    assert model.card.optional_bands == ("swir1",)


def test_it_masks_reflectance_with_and_without_swir1_and_pictures(model):
    image, cloud = paint_cumulus(0, 384)
    picture = (np.clip(image[:3] / 0.5, 0, 1) ** 0.8 * 255).astype(np.uint8)
    results = [model.predict(x, BANDS[: len(x)]) for x in (image, image[:3], picture)]
    assert min(compute_f1(result.mask == 1, cloud) for result in results) > 0.8
    assert (results[0].probability != results[1].probability).any()
    assert set(np.unique(results[0].classes)) == {0, 1, 2, 3}


def test_counts_are_not_taken_for_a_picture(model):
    with pytest.raises(cloudtag.CloudtagError, match="uint8 values"):
        model.predict(np.full((4, 32, 32), 90, np.uint8), BANDS)


def test_saturated_cores_stay_cloud(model):
    image, _ = paint_cumulus(1, 384)
    clipped = np.minimum(image, np.float32([0.33, 0.36, 0.34, 0.5])[:, None, None])
    assert model.predict(clipped, BANDS).mask[image[0] > 0.4].mean() > 0.98


@pytest.mark.parametrize("blue", [0.7, 0.95])
@pytest.mark.parametrize(("swir_ratio", "is_cloud"), [(0.05, False), (0.17, True), (0.4, True)])
def test_swir1_tells_flat_overcast_from_snow(model, blue, swir_ratio, is_cloud):
    image = np.float32([1, 0.94, 0.96, swir_ratio])[:, None, None] * np.full((192, 192), blue, "f4")
    assert (model.predict(image, BANDS).mask == is_cloud).mean() > 0.95


@pytest.mark.parametrize("blue", [0.45, 0.7, 1.1])
def test_flat_opaque_cloud_is_cloud_without_swir1(model, blue):
    image = np.float32([1, 0.96, 0.95, 0.97])[:, None, None] * np.full((192, 192), blue, "f4")
    assert model.predict(image, ("blue", "green", "red", "nir")).mask.all()


@pytest.mark.parametrize("seed", [0, 1])
def test_a_shift_of_one_pixel_changes_its_mask_less_than_that_of_0_3_0(model, stored_model, seed):
    image, _ = paint_cumulus(seed, 384)

    def count_changes(model):
        shifted = model.predict(image[:, 1:, 1:], BANDS).mask
        return (model.predict(image, BANDS).mask[1:, 1:] != shifted).sum()

    assert count_changes(model) < count_changes(cloudtag.load_model(stored_model))


@settings(max_examples=4)
@given(st.integers(0, 2**32 - 1), st.integers(1, 12), st.integers(1, 12))
def test_no_pixel_depends_on_where_the_windows_fall(model, seed, down, across):
    image = np.random.default_rng(seed).uniform(0.05, 0.6, (3, 1200, 600)).astype(np.float32)
    top, left = 32 * down, 32 * across
    margin = model.card.margin
    whole = model.inference.predict(image)[1:3].sum(0)
    cut = model.predict(image[:, top:, left:], BANDS[:3]).probability[margin:, margin:]
    np.testing.assert_allclose(cut, whole[top + margin :, left + margin :], atol=1e-5)
    np.testing.assert_allclose(model.predict(image, BANDS[:3]).probability, whole, atol=1e-5)


def test_the_network_sees_no_further_than_the_margin(model, network):
    image = torch.rand(1, len(network.card.inputs), 544, 544, requires_grad=True)
    window = Box.create_square(256, 256, 32)
    network.compute_logits(image)[:, 1:, *window.slices].sum().backward()
    rows, columns = np.nonzero(image.grad.abs().sum((0, 1)).numpy())
    context = model.inference.get_context(window, Box.from_shape(image.shape))
    assert context.contains(Box(rows.min(), columns.min(), rows.max() + 1, columns.max() + 1))


def test_every_layer_is_alive_and_far_pixels_count(network):
    is_alive = []
    for layer in network.modules():
        if isinstance(layer, torch.nn.ReLU):
            layer.register_forward_hook(lambda _, __, x: is_alive.append(x.amax((0, 2, 3)) > 0))
    image = convert_to_input(network, paint_cumulus(0, 384)[0]).requires_grad_()
    network.compute_logits(image)[:, 1:, 176:208, 176:208].sum().backward()
    assert min(units.float().mean() for units in is_alive) > 0.7
    influence = image.grad.abs()
    assert influence[..., 128:256, 128:256].sum() < 0.98 * influence.sum()


def test_plain_ground_has_no_lattice_and_no_strip_at_its_border(model):
    image, _ = paint_cumulus(2, 256)
    percent = 100 * model.predict(image, BANDS).probability
    a, b, c, d = (
        percent.reshape(8, 16, 2, 8, 16, 2).mean((1, 4)).transpose(1, 3, 0, 2).reshape(4, -1)
    )
    assert np.abs(a - b - c + d).max() < 3
    ground = demo.generate_landscape(np.random.default_rng(3), 250).astype(np.float32)
    mask = model.predict(ground, BANDS).mask
    assert max(mask[[0, -1]].mean(), mask[:, [0, -1]].mean()) < 0.02
