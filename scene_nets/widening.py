"""Rewrite a RegNetY for ONNX Runtime, whose fast convolutions take channels in blocks of 16.

The small RegNetYs convolve in groups of 8, which use a slower kernel and reorder their features
before and after. Zero weights that pad the blocks change no result.
"""

import copy

import torch
from torch import nn
from torch.nn import functional

_BLOCK = 16
_INPUT_LAYERS = ("stem.conv", "from_colour.0")


def widen_channels(network: nn.Module) -> nn.Module:
    """Return a copy of `network` whose inner channels and groups are padded to whole blocks."""
    network = copy.deepcopy(network).cpu()
    convolutions = {name: x for name, x in network.named_modules() if isinstance(x, nn.Conv2d)}
    if any(x.groups > 1 and _BLOCK % x.weight.shape[1] for x in convolutions.values()):
        return network
    for name, layer in convolutions.items():
        weight = layer.weight.data
        outputs = _round_up_to_block(len(weight)) if len(weight) > 1 else 1
        if layer.groups > 1:
            layer.groups = outputs // _BLOCK
            weight = _regroup_to_blocks(weight)
        inputs = weight.shape[1] if name in _INPUT_LAYERS else _round_up_to_block(weight.shape[1])
        padding = 0, 0, 0, 0, 0, inputs - weight.shape[1], 0, outputs - len(weight)
        layer.weight.data = functional.pad(weight, padding)
        if layer.bias is not None:
            layer.bias.data = functional.pad(layer.bias.data, padding[-2:])
    for norm in (layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)):
        for values in norm.state_dict(keep_vars=True).values():
            if values.ndim:
                values.data = functional.pad(values.data, (0, -len(values) % _BLOCK))
    return network


def _round_up_to_block(channels: int) -> int:
    return channels + -channels % _BLOCK


def _regroup_to_blocks(weight: torch.Tensor) -> torch.Tensor:
    width = weight.shape[1]
    wide = weight.new_zeros(len(weight), _BLOCK, *weight.shape[2:])
    for start in range(0, len(weight), width):
        wide[start : start + width, start % _BLOCK :][:, :width] = weight[start : start + width]
    return wide
