from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import cloudtag
from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.codings import NODATA
from cloudtag.data.labels.tiles import TileTag
from cloudtag.data.synthetic import demo
from cloudtag.engine.model_file import GRAPH, ModelCard, read_model
from cloudtag.engine.normalisation import Normalisation
from cloudtag.engine.settings import AdaptationSettings, TrainingConfig
from cloudtag.fusion.answers import CLOUD_LAYER, Answer
from cloudtag.pixel_nets.adaptation import (
    adapt_network,
    compute_answer_losses,
    compute_tag_log_probabilities,
)
from cloudtag.pixel_nets.answer_samples import AnsweredScene, AnswerSampler

BANDS = ("blue", "green", "red")
CARD = ModelCard("fast", "", BANDS, Normalisation())
SETTINGS = AdaptationSettings(gains=(0, 0), crop_size=64, painted_crops=4)


def create_scene(image, answers, **readers):
    def read_image(box):
        return image[:, *box.slices].copy()

    return AnsweredScene(Box.from_shape(image.shape), BANDS, read_image, answers, **readers)


def draw_batch(scene, count, predict_cloud=None):
    rng = np.random.default_rng(0)
    return AnswerSampler([scene], CARD, SETTINGS, rng, predict_cloud).draw(0, count)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 150), st.integers(1, 150), st.floats(0, 0.999), st.floats(0, 0.999))
def test_the_weight_of_a_point_lies_on_its_pixel_in_every_crop(height, width, row, column):
    pixel = Box.create_square(int(row * height), int(column * width), 1)
    image = np.zeros((3, height, width), np.float32)
    image[:, *pixel.slices] = 1
    batch = draw_batch(create_scene(image, [Answer(pixel, {CLOUD_LAYER: True})]), 4)
    assert batch.points.sum() == (batch.points[:, 1, 0] * batch.images[:, 0]).sum() == 4
    assert not batch.tags.any()


def test_an_epoch_draws_every_answer_and_nodata_has_no_weight():
    image = np.repeat(np.arange(1, 11, dtype=np.float32), 64) * np.ones((3, 64, 1), np.float32)
    image[:, :8] = np.nan
    boxes = Box.from_shape(image.shape).split_into_tiles(64)
    answers = [Answer(box, {CLOUD_LAYER: False}, [TileTag.CLEAR]) for box in boxes]
    batch = draw_batch(create_scene(image, answers), 10)
    assert sorted(batch.images.mean(axis=(1, 2, 3))) == list(range(1, 11))
    assert batch.tags.sum() == pytest.approx(10 * 56 / 64)
    assert batch.tiles.sum() == 10 * 56 * 64
    assert not batch.points.any()


def test_a_correction_replaces_a_tag_and_the_start_and_is_certain():
    image = np.zeros((3, 64, 64), np.float32)
    correction = np.full((3, 64, 64), NODATA, np.uint8)
    image[:, :4, :4] = 1
    correction[0, :4, :4] = 100
    scene = create_scene(
        image,
        [Answer(Box(0, 0, 64, 64), {CLOUD_LAYER: False}, [TileTag.CLEAR])],
        read_start=lambda box: np.zeros((3, *box.shape), np.uint8),
        read_correction=lambda _: correction,
    )
    batch = draw_batch(scene, 1)
    is_corrected = batch.images[0, 0] == 1
    assert batch.certain[0, :, 0][:, is_corrected].sum(axis=1).tolist() == [0, 1]
    assert not batch.tags[0][..., is_corrected].any()
    assert not batch.tiles[0][is_corrected].any()


def test_the_start_labels_painted_cloud():
    answers = [Answer(Box(0, 0, 64, 64), {CLOUD_LAYER: False}, [TileTag.CLEAR])]
    scene = create_scene(np.full((3, 64, 64), 0.05, np.float32), answers)
    batch = draw_batch(scene, 1, lambda image: np.full(image.shape[1:], 0.4, np.float32))
    clear, cloud = batch.certain[1:, :, 0].swapaxes(0, 1)
    assert cloud.sum() / (clear + cloud).sum() == pytest.approx(0.4)
    assert not batch.tags[1:].any(axis=(1, 2))[cloud > 0].any()
    assert not batch.tiles[1:].any()


def test_a_confidently_contradicted_answer_has_little_gradient_unless_it_is_certain():
    def compute_gradient(log_odds, mistake_rate):
        odds = torch.tensor([log_odds], requires_grad=True)
        compute_answer_losses(odds, mistake_rate)[0, 1].backward()
        return -odds.grad.item()

    assert compute_gradient(-7.0, 0.05) < 0.05 * compute_gradient(0.0, 0.05)
    assert compute_gradient(-7.0, 0) > compute_gradient(0.0, 0)


@pytest.mark.parametrize("cloud_count", [0, 30, 900, 1000])
def test_the_likeliest_tag_is_that_of_the_cloud_fraction(cloud_count):
    log_odds = torch.where(torch.arange(1000) < cloud_count, 4.0, -4.0)
    probabilities = compute_tag_log_probabilities(log_odds, SETTINGS).exp()
    assert probabilities.sum().item() == pytest.approx(1)
    assert list(TileTag)[probabilities.argmax()] is TileTag.from_cloud_fraction(cloud_count / 1000)


def adapt_on_mistake(start, directory, steps):
    """Adapt the model `start` to a single wrong point, and return the new model's file."""
    image = np.full((3, 64, 64), 0.1, np.float32)
    scene = create_scene(image, [Answer(Box.create_square(30, 30, 1), {CLOUD_LAYER: True})])
    config = TrainingConfig(steps, 0, "cpu", directory / "checkpoint", start=start)
    path = directory / "model.safetensors"
    quick = replace(SETTINGS, part_size=2)
    losses = adapt_network([scene], read_model(start)[0], config, quick, None, start, path)
    assert len(losses) == steps
    return path


def test_with_no_answers_nothing_is_trained(stored_model, tmp_path):
    start = read_model(stored_model)[1]
    adapted = read_model(adapt_on_mistake(stored_model, tmp_path, SETTINGS.count_steps(0)))[1]
    assert all((adapted[name] == start[name]).all() for name in start if GRAPH not in name)


def test_a_single_answer_hardly_changes_other_scenes(stored_model, tmp_path):
    path = adapt_on_mistake(stored_model, tmp_path, SETTINGS.count_steps(1))
    image = demo.generate_cloudy_scene(1, 384)[0]
    masks = (cloudtag.load_model(x).predict(image, demo.BANDS).mask for x in (stored_model, path))
    assert np.not_equal(*masks).mean() < 0.05
