import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from cloudtag.data.errors import ModelError
from cloudtag.engine.model_file import ModelCard, read_model
from cloudtag.engine.normalisation import Normalisation
from cloudtag.pixel_nets.model import load_model
from cloudtag.pixel_nets.registry import NETS
from cloudtag.pixel_nets.storage import create_network, save_network

BANDS = ("blue", "green", "nir")


def write_random_weights(backbone, path):
    if backbone:
        save_file(timm.create_model(backbone).state_dict(), path)
    return path if backbone else None


@pytest.mark.parametrize("name", [name for name in NETS if name != "fast"])
def test_a_stored_network_predicts_as_before_at_any_size(name, tmp_path):
    torch.manual_seed(0)
    backbone = NETS[name].backbone
    path = tmp_path / "model"
    weights = write_random_weights(backbone, tmp_path / "weights.safetensors")
    network = create_network(ModelCard(name, backbone, BANDS, Normalisation(), window=64), weights)
    save_network(network.eval(), path)
    model = load_model(path, "cpu", weights)
    image = torch.rand(3, 64, 64)
    expected = network(image[None])[0, 1].detach()
    np.testing.assert_allclose(model.predict(image.numpy(), BANDS).probability, expected, atol=1e-4)
    for size in ((1, 1), (3, 100)):
        assert model.predict(np.full((3, *size), 0.2), BANDS).mask.shape == size
    if network.has_frozen_backbone:
        assert not any(key.startswith("backbone") for key in read_model(path)[1])
        with pytest.raises(ModelError, match="trained on other weights"):
            load_model(path, "cpu", write_random_weights(backbone, tmp_path / "other.safetensors"))
