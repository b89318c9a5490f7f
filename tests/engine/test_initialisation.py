from contextlib import nullcontext

import pytest
import torch
from torch import nn

from cloudtag.engine.initialisation import renormalise_coarse_layers


class Layer(nn.Sequential):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(nn.Conv2d(4, 6, 3, bias=False), nn.BatchNorm2d(6))
        self.eval()

    def get_coarse_layers(self):
        return self


@pytest.mark.parametrize("is_half", [False, True])
def test_a_renormalised_result_is_that_of_the_frozen_norm(is_half):
    layer = Layer()
    images = torch.rand(3, 4, 8, 8) + 2
    with renormalise_coarse_layers(layer), torch.autocast("cpu", torch.bfloat16, enabled=is_half):
        (result := layer(images)).float().square().sum().backward()
        with torch.no_grad():
            torch.testing.assert_close(
                result, layer(images), atol=1e-2 if is_half else 1e-5, rtol=0
            )
    assert layer[0].weight.grad.isfinite().all()


def test_features_stay_in_range_under_a_loss_that_inflates_them():
    def measure_spread(context):
        layer = Layer()
        optimiser = torch.optim.Adam(layer[0].parameters(), 0.05)
        with context(layer):
            for _ in range(300):
                optimiser.zero_grad()
                (-layer(torch.rand(3, 4, 8, 8)).square().mean()).backward()
                optimiser.step()
        return layer(torch.rand(3, 4, 8, 8)).square().mean().sqrt()

    assert measure_spread(renormalise_coarse_layers) < 2 < 50 < measure_spread(nullcontext)
