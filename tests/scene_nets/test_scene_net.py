from functools import partial

import numpy as np
import pytest
import torch
from helpers import BANDS

from cloudtag.data.errors import ModelError
from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.tiles import Tile, TileTag
from cloudtag.data.synthetic.painting import Painter
from cloudtag.engine.backpropagation import move_to_device
from cloudtag.engine.model_file import ModelCard, read_model
from cloudtag.engine.normalisation import Normalisation
from cloudtag.engine.settings import SceneNetSettings, TrainingConfig
from cloudtag.engine.training import History
from cloudtag.engine.weights import create_random_backbone, load_pretrained_backbone
from cloudtag.fusion.settings import MethodSettings
from cloudtag.scene_nets import samples, training
from cloudtag.scene_nets.losses import compute_bag_clear_loss, compute_bag_cloud_loss
from cloudtag.scene_nets.maps import SCALES, SceneMapper, pool_scene_maps
from cloudtag.scene_nets.network import SceneNet
from cloudtag.scene_nets.patches import TaggedScene
from cloudtag.scene_nets.samples import Samples
from cloudtag.scene_nets.storage import restore_scene_net, save_scene_net

CARD = ModelCard("scene-net", "regnety_002", BANDS, Normalisation())


def build_random_net(backbone="regnety_002", bands=BANDS):
    """timm starts each residual branch at zero, which would hide it from these tests."""
    torch.manual_seed(0)
    network = SceneNet(create_random_backbone(backbone), bands, Normalisation())
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.5, 1)
    network(torch.rand(2, len(bands), 64, 64))
    return network.eval()


@pytest.mark.parametrize("backbone", ["regnety_002", "regnety_008", "regnety_040"])
@pytest.mark.parametrize("bands", [BANDS[:2], BANDS])
def test_any_regnety_scores_cells(backbone, bands):
    assert build_random_net(backbone, bands)(torch.rand(1, len(bands), 64, 96)).shape == (1, 8, 12)


def test_a_cell_does_not_depend_on_far_pixels():
    network = build_random_net()
    image = torch.rand(1, 4, 32, 512)
    changed = image.clone()
    changed[..., 256:] = 0
    difference = (network(image) - network(changed)).abs()
    assert difference[..., :4].max() == 0 < difference[..., 32:].min()


def test_pretrained_filters_follow_their_bands(weights):
    rgb = load_pretrained_backbone("regnety_002", weights).stem.conv.weight
    stem = SceneNet(load_pretrained_backbone("regnety_002", weights), BANDS, Normalisation()).stem
    assert torch.equal(stem.conv.weight[:, :3], rgb.flip(1))


def test_wrong_weights_and_names_are_refused(weights):
    with pytest.raises(ModelError, match="does not hold weights for regnety_004"):
        load_pretrained_backbone("regnety_004", weights)
    with pytest.raises(ModelError, match="regnety_003: not in timm"):
        load_pretrained_backbone("regnety_003", None)


def test_the_loaded_net_equals_the_trained_one(tmp_path, cached_tracing):
    network = build_random_net()
    image = torch.rand(4, 64, 80)
    save_scene_net(network, CARD, tmp_path / "m")
    restored = restore_scene_net(*read_model(tmp_path / "m"))
    assert torch.equal(restored(image[None]), network(image[None]))
    expected = network(image[None])[0].sigmoid().detach()
    mapper = SceneMapper(tmp_path / "m", "cpu")
    np.testing.assert_allclose(mapper.predict_cell_map(image.numpy()), expected, atol=1e-5)
    assert mapper.predict_cell_map(image[:, :1, :1].numpy()).shape == (1, 1)
    without_red = image.numpy().copy()
    without_red[2] = -1
    by_name = mapper.predict_cell_map(without_red[[0, 1, 3]], ("blue", "green", "nir"))
    np.testing.assert_array_equal(by_name, mapper.predict_cell_map(without_red))


def test_scene_maps_are_window_means_over_valid_cells():
    cells = np.random.default_rng(0).random((50, 40), np.float32)
    cells[:, 30:] = np.nan
    for scale, layer in zip(SCALES, pool_scene_maps(cells)[1:], strict=True):
        np.testing.assert_array_equal(np.isnan(layer), np.isnan(cells))
        fine = cells.repeat(8, 0).repeat(8, 1)
        top, left = 20 * 8 + 4 - scale // 2, 28 * 8 + 4 - scale // 2
        window = fine[top : top + scale, left : left + scale]
        assert layer[20, 28] == pytest.approx(np.nanmean(window), abs=1e-5)


def test_a_bag_requires_some_cloud_and_some_clear_inside_it():
    bag = torch.zeros(1, 8, 8, dtype=torch.bool)
    bag[:, :4] = True
    mixed = torch.full((1, 8, 8), -9.0)
    mixed[0, 0, 0] = 9

    def compute_clear_loss(logits, fraction=0.15, default=0.15):
        return compute_bag_clear_loss(logits, bag, torch.tensor([fraction]), default)

    assert compute_bag_cloud_loss(mixed, bag, 2) + compute_clear_loss(mixed) < 0.01
    assert compute_bag_cloud_loss(mixed, ~bag, 2) > 5
    assert compute_clear_loss(torch.where(bag, 9.0, -9.0)) > 5
    nearly_covered = -mixed
    assert compute_clear_loss(nearly_covered) > 5
    assert compute_clear_loss(nearly_covered, 0.01) < 0.01


@pytest.fixture
def create_job(weights, tmp_path, monkeypatch):
    """Return a function from settings to the untrained network and its training job."""
    calls = []
    monkeypatch.setattr(training, "train", lambda *args: calls.append(args) or History())
    monkeypatch.setattr(training, "save_scene_net", lambda *_: None)
    monkeypatch.setattr(samples, "Painter", partial(Painter, field_count=1))
    image = np.full((4, 256, 256), 0.05, np.float32)
    tiles = [
        Tile(Box.create_square(0, 0, 64), TileTag.CLEAR),
        Tile(Box.create_square(64, 64, 64), TileTag.CLOUDY),
    ]
    scene = TaggedScene(Box.from_shape(image.shape), tiles, lambda box: image[:, *box.slices])

    def build_job(**changes):
        method = MethodSettings(scene_net=SceneNetSettings(**changes))
        config = TrainingConfig(10, 0, "cpu", tmp_path / "checkpoint", weights)
        training.train_scene_net([scene], CARD, config, method, tmp_path / "m")
        return calls.pop()[:2]

    return build_job


def test_smaller_samples_join_in_turn(create_job):
    _, job = create_job()
    sizes = [{part[0].shape[-1] for part in job.draw_batch(step, int)} for step in (0, 4, 9)]
    assert sizes == [{256}, {256, 128}, {256, 128, 64}]


def test_the_gap_fraction_reaches_the_samples_and_the_loss(create_job):
    (network, default), (_, changed) = create_job(), create_job(gap_fraction=0.3)
    part = move_to_device(network, changed.draw_batch(9, int)[-1])
    np.testing.assert_allclose(Samples(*part[:-2]).gaps, 0.3)
    assert changed.compute_loss(network, *part) < default.compute_loss(network, *part)
