"""The command that builds the ready model, and its samples."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from helpers import compute_f1, write
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file
from traces import export_once

import cloudtag
from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.codings import NODATA
from cloudtag.data.synthetic import demo
from cloudtag.engine.inference import TiledInference
from cloudtag.engine.model_file import SCENE_NET_PREFIX, read_model
from cloudtag.engine.optional_bands import ABSENT, ABSENT_IN_RGB8
from cloudtag.pixel_nets.ready import __main__ as command
from cloudtag.pixel_nets.ready import averaging, band_synthesis, teacher, training
from cloudtag.pixel_nets.ready.pool import load_pool
from cloudtag.pixel_nets.ready.recipe import (
    BANDS,
    DATASETS,
    NIR,
    SWIR1,
    ReadyRecipe,
    SensorSettings,
)
from cloudtag.pixel_nets.ready.samples import ReadySampler
from cloudtag.pixel_nets.registry import READY_MODEL
from cloudtag.pixel_nets.storage import create_network, restore_network

CPU = torch.device("cpu")
RECIPE = replace(ReadyRecipe(), crop_sizes=(64,), batch_pixels=8 * 64**2, painted_tile_count=2)


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    """A dataset of each kind: exact truth that tags restrict, coarse truth, and tags alone."""
    root = tmp_path_factory.mktemp("datasets")
    image, cloud = demo.generate_cloudy_scene(0, 256)
    for name in ("tagged", "other"):
        write(root / f"sparcs/scenes/{name}.tif", image, ("blue", "green", "red", "swir1"))
        write(root / f"sparcs/truth/{name}.tif", np.where(cloud, 5, 4).astype(np.uint8))
    (root / "sparcs/tags.csv").write_text("scene,x,y,size,tag\ntagged,0,0,256,cloudy\n")
    write(root / "mine/scenes/coarse.tif", image, BANDS[:4])
    write(root / "mine/truth/coarse.tif", cloud.astype(np.uint8))
    ground = demo.generate_landscape(np.random.default_rng(1), 100).astype(np.float32)
    write(root / "oscd/scenes/town.tif", ground[[0, 1, 2, 3, 3]], BANDS[:5])
    (root / "oscd/tags.csv").write_text("scene,x,y,size,tag\ntown,,,,clear\n")
    return [str(root / "sparcs"), f"oncloudn={root / 'mine'}", str(root / "oscd")]


@pytest.fixture(scope="module")
def pool(directories, tmp_path_factory):
    directory = tmp_path_factory.mktemp("pool")
    scenes = command.collect_scenes(directories, 10, 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(band_synthesis, "_STEP_COUNT", 150)
        training.ReadyBuild(scenes, RECIPE, 0, CPU, directory).create_sampler()
    return load_pool(directory)


def test_each_dataset_gives_only_the_labels_that_it_has(pool):
    assert pool.metadata["dataset"].tolist()[:3] == ["oncloudn", "oscd", "sparcs"]
    has_label = (pool.labels[:3, :3] != NODATA).any((2, 3))
    assert has_label.tolist() == [[True, False, False], [True, False, True], [True, False, True]]
    coarse, tagged = pool.compute_weights(RECIPE)[:2]
    assert coarse / tagged == pytest.approx(DATASETS["oncloudn"].weight / DATASETS["oscd"].weight)


def test_a_missing_band_is_synthesised_from_the_others(pool):
    assert np.argwhere(pool.metadata["is_synthetic"][:3]).tolist() == [[0, SWIR1], [2, NIR]]
    is_clear = pool.labels[0, 0] == 0
    error = pool.images[0, SWIR1] - pool.images[0, NIR]  # they are equal in `town`
    assert np.median(abs(error[is_clear])) < 0.03


@settings(max_examples=6)
@given(st.integers(0, 10**6))
def test_a_batch_is_valid_and_depends_only_on_the_seed_and_the_step(pool, step):
    first, second = (ReadySampler(pool, RECIPE, 0, CPU) for _ in range(2))
    first.draw_batch(step + 1)
    batch = first.draw_batch(step)
    torch.testing.assert_close(batch, second.draw_batch(step), rtol=0, atol=0, equal_nan=True)
    assert batch.images.isfinite().all()
    assert 0 <= np.nanmin(batch.labels) <= np.nanmax(batch.labels) <= 1.0001
    down, right = batch.shift
    overlap = batch.images[: len(batch.shifted_images), :, down:, right:]
    assert torch.equal(overlap, batch.shifted_images[..., : 64 - down, : 64 - right])


def test_pictures_stay_in_the_range_that_their_reader_gives(pool):
    recipe = replace(RECIPE, batch_pixels=24 * 64**2, sensors=SensorSettings(picture=0.6))
    images = ReadySampler(pool, recipe, 0, CPU).draw_batch(0).images
    assert set(images[:, -1, 0, 0].tolist()) == {ABSENT, ABSENT_IN_RGB8}
    pictures = images[images[:, -1, 0, 0] == ABSENT_IN_RGB8][:, :, 1:, 1:]  # inside any frame
    assert 0.0299 < pictures[:, :NIR].min() <= pictures[:, :NIR].max() < 0.5801
    assert (pictures[:, NIR:] == ABSENT_IN_RGB8).all()


def test_the_teacher_fills_in_unknown_labels_and_changes_only_coarse_ones(pool):
    def predict_one_half(images):
        return torch.full((len(images), 3, *images.shape[2:]), 0.5)

    sampler = ReadySampler(replace(pool, labels=pool.labels.copy()), RECIPE, 0, CPU)
    teacher.complete_labels(sampler, predict_one_half, 0.4)
    labels = sampler.labels.numpy()
    assert set(np.unique(labels[0, 0][pool.labels[0, 0] != NODATA])) == {20, 80}
    assert (labels[0, 1:3] == 50).all()
    np.testing.assert_array_equal(labels[1:3, 0], pool.labels[1:3, 0])


def test_a_cpu_build_takes_missing_shadows_from_the_ready_model(pool, monkeypatch, tmp_path):
    recipe = RECIPE.adapt_to_cpu()
    sampler = ReadySampler(replace(pool, labels=pool.labels.copy()), recipe, 0, CPU)
    monkeypatch.setattr(training.ReadyBuild, "create_sampler", lambda _: sampler)
    cloud, thin, shadow, _ = training.ReadyBuild({}, recipe, 0, CPU, tmp_path).sampler.labels[0]
    assert (shadow != NODATA).all()
    assert (thin == NODATA).all()
    np.testing.assert_array_equal(cloud, pool.labels[0, 0])
    assert not list(tmp_path.iterdir())


def test_an_unknown_dataset_is_refused_with_the_names(tmp_path):
    with pytest.raises(cloudtag.CloudtagError, match=r"unknown dataset.*cloudsen12"):
        command.collect_scenes([str(tmp_path)], 10, 0)


def test_an_interrupted_build_resumes_and_learns_only_the_listed_scenes(
    directories, weights, tmp_path, monkeypatch
):
    (tmp_path / "regnety_002.safetensors").symlink_to(weights)
    save_file(timm.create_model("resnet18").state_dict(), tmp_path / "resnet18.safetensors")
    recipe = replace(RECIPE, painted_tile_count=0)
    options = "--out", tmp_path / "model", "--work", tmp_path, "--backbones", tmp_path
    arguments = [*directories, *map(str, options), "--fraction", "2e-4", "--device", "cpu"]
    monkeypatch.setattr(ReadyRecipe, "adapt_to_cpu", lambda _: recipe)
    monkeypatch.setattr(band_synthesis, "_STEP_COUNT", 2)
    monkeypatch.setattr(torch.onnx, "export", export_once)
    monkeypatch.setattr(sys, "argv", ["build", *arguments])
    with monkeypatch.context() as patch:
        patch.setattr(training, "compute_cell_loss", lambda *_: sys.exit("killed"))
        with pytest.raises(SystemExit, match="killed"):
            command.main()
    for finished in ("compute_teacher_loss", "compute_pixel_loss"):
        monkeypatch.setattr(training, finished, None)
    command.main()

    built = cloudtag.load_model(tmp_path / "model")
    is_learnt = [built.card.has_learnt(x) for x in ("tagged", "coarse", "town", "other")]
    assert is_learnt == [True, True, True, False]
    assert built.predict(demo.generate_cloudy_scene(0, 64)[0], BANDS[:4]).mask.shape == (64, 64)
    assert built.card.optional_bands == BANDS[NIR:]
    network = restore_network(tmp_path / "model", *read_model(tmp_path / "model"), None)
    image = np.random.default_rng(0).uniform(0.05, 0.6, (len(BANDS), 1184, 160)).astype(np.float32)
    with torch.no_grad():
        expected = network(torch.tensor(image[None]))[0, 1:3].sum(0)
    # Two windows, each through both graphs
    np.testing.assert_allclose(built.predict(image, BANDS).probability, expected, atol=1e-4)
    assert not list(tmp_path.glob("ready-*"))


def test_a_build_can_be_fine_tuned_and_keeps_its_scene_net_and_bands(
    directories, tmp_path, monkeypatch
):
    options = "--out", tmp_path / "model", "--work", tmp_path, "--start", READY_MODEL
    arguments = [*directories, *map(str, options), "--fraction", "6e-4"]
    monkeypatch.setattr(ReadyRecipe, "adapt_to_cpu", lambda _: RECIPE)
    monkeypatch.setattr(band_synthesis, "_STEP_COUNT", 2)
    monkeypatch.setattr(sys, "argv", ["build", *arguments, "--device", "cpu"])
    command.main()

    before, after = read_model(READY_MODEL)[1], read_model(tmp_path / "model")[1]
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert "head.weight" in changed
    assert not any(name.startswith(SCENE_NET_PREFIX) for name in changed)
    built = cloudtag.load_model(tmp_path / "model")
    assert built.card.optional_bands == ("swir1",)
    image, cloud = demo.generate_cloudy_scene(0, 256)
    assert compute_f1(built.predict(image, demo.BANDS).mask == 1, cloud) > 0.8


def test_averaging_gives_each_model_its_fraction():
    card, arrays = read_model(READY_MODEL)
    network = create_network(card, None)
    own = network.head.weight.detach().numpy().copy()
    averaging.average_weights(network, averaging.parse_fractions([f"{READY_MODEL}=0.25"]))
    expected = 0.75 * own + 0.25 * arrays["head.weight"]
    np.testing.assert_allclose(network.head.weight.detach(), expected, atol=1e-6)


@pytest.mark.parametrize("arguments", [["a"], ["a=0"], ["a=nan"], ["a=0.5", "b=0.5"]])
def test_invalid_fractions_are_refused(arguments):
    with pytest.raises(cloudtag.CloudtagError, match="--average"):
        averaging.parse_fractions(arguments)


def test_a_model_of_another_architecture_is_not_averaged():
    with pytest.raises(cloudtag.CloudtagError, match="not those of --start"):
        averaging.validate_compatible([READY_MODEL], training.build_card([]))


def test_the_two_scale_network_sees_far_but_no_further_than_its_margin():
    card = training.build_card([])
    network = create_network(card, None).eval()
    image = torch.rand(1, len(BANDS), 32, 544, requires_grad=True)
    window = Box(0, 256, 32, 288)
    network.compute_logits(image)[:, 1:, *window.slices].sum().backward()
    (columns,) = np.nonzero(image.grad.abs().sum((0, 1, 2)).numpy())
    inference = TiledInference(np.asarray, 4, card.window, is_local=True, margin=card.margin)
    context = inference.get_context(window, Box.from_shape(image.shape))
    assert context.left <= columns.min() < window.left - 192
    assert columns.max() < context.right
