"""Each special operator against a plain, slow statement of its paper's formula."""

import math
from itertools import product

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from cloudtag.pixel_nets.losses import IGNORED, compute_cross_entropy, compute_dice_loss
from cloudtag.pixel_nets.nets.dds_deeplabv3plus import Atrous, apply_simam, sum_deformable_samples
from cloudtag.pixel_nets.nets.dual_path import DynamicConvolution
from cloudtag.pixel_nets.nets.ecd_net import WindowAttention

TAPS = list(product((-1, 0, 1), repeat=2))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def get_pixel(values, row, column):
    """Return (H, W, ...) `values` at a pixel, with zeros outside."""
    is_inside = 0 <= row < values.shape[0] and 0 <= column < values.shape[1]
    return values[row, column] if is_inside else torch.zeros_like(values[0, 0])


def sample_bilinear(values, y, x):
    corners = product((math.floor(y), math.floor(y) + 1), (math.floor(x), math.floor(x) + 1))
    return sum((1 - abs(y - r)) * (1 - abs(x - c)) * get_pixel(values, r, c) for r, c in corners)


def test_dcnv4():
    values = torch.randn(2, 6, 4, 5)
    across, down, weights = 2 * torch.randn(3, 2, 2, 9, 4, 5)
    expected = torch.zeros_like(values)
    for n, group, row, column in product(range(2), range(2), range(4), range(5)):
        channels = slice(3 * group, 3 * group + 3)
        for tap, (dy, dx) in enumerate(TAPS):
            here = n, group, tap, row, column
            y, x = row + dy + down[here].item(), column + dx + across[here].item()
            sample = sample_bilinear(values[n, channels].permute(1, 2, 0), y, x)
            expected[n, channels, row, column] += weights[here] * sample
    assert_close(sum_deformable_samples(values, across, down, weights), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("dilation", [1, 2, 3])
def test_dilated_window_attention_and_its_gradients(dilation):
    inputs = torch.randn(3, 1, 5, 7, 2, 4, dtype=torch.double, requires_grad=True)
    queries, keys, values = inputs[:, 0]
    expected = torch.zeros_like(queries)
    for row, column, head in product(range(5), range(7), range(2)):
        positions = [(row + dy * dilation, column + dx * dilation) for dy, dx in TAPS]
        near_keys, near_values = (
            torch.stack([get_pixel(source, *position)[head] for position in positions])
            for source in (keys, values)
        )
        weights = (near_keys @ queries[row, column, head] / math.sqrt(4)).softmax(0)
        expected[row, column, head] = weights @ near_values
    actual = WindowAttention.apply(*inputs, dilation)[0]
    upstream = torch.randn_like(expected)
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(result, inputs, upstream) for result in (actual, expected)))


def test_dynamic_convolution():
    layer = DynamicConvolution(8)
    features = torch.randn(3, 8, 5, 6) + torch.randn(3, 8, 1, 1)
    expected = []
    for image in features:
        fractions = layer.shares(image.mean((1, 2), keepdim=True)).flatten().softmax(0)
        results = [
            functional.conv2d(image, k.permute(0, 3, 1, 2), padding=1) for k in layer.kernels
        ]
        expected.append(
            sum(fraction * result for fraction, result in zip(fractions, results, strict=True))
        )
    assert_close(layer(features), torch.stack(expected))


def test_simam():
    features = torch.randn(2, 3, 4, 5)
    expected = torch.zeros_like(features)
    for n, channel in product(range(2), range(3)):
        plane = features[n, channel]
        energy = (plane - plane.mean()) ** 2 / (4 * (plane.var() + 1e-4)) + 0.5
        expected[n, channel] = plane * energy.sigmoid()
    assert_close(apply_simam(features), expected)


@pytest.mark.parametrize("size", [5, 6, 7])
def test_the_atrous_shortcut_is_the_whole_convolution(size):
    layer = Atrous(4, rate=6)
    features = torch.randn(2, 4, size, size)
    layer.conv.weight.data.normal_()
    assert_close(layer(features), layer.norm(layer.conv(features)).relu(), atol=1e-4, rtol=0)


def test_with_two_classes_the_losses_are_the_binary_ones_over_known_pixels():
    logits = torch.randn(2, 2, 40, 40)
    labels = torch.randint(2, (2, 40, 40))
    labels[:, :10] = IGNORED
    cloud = (logits[:, 1] - logits[:, 0]).sigmoid()[:, 10:]
    truth = labels[:, 10:].float()
    assert_close(
        compute_cross_entropy(logits, labels), functional.binary_cross_entropy(cloud, truth)
    )
    expected = 1 - 2 * (cloud * truth).sum() / ((cloud**2).sum() + (truth**2).sum())
    assert_close(compute_dice_loss(logits, labels), expected, atol=1e-3, rtol=0)
