"""Set a network up for a training with frozen batch norms, and keep its features in range.

The statistics of a small batch vary with its cloud cover by more than the signal of thin cloud.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrize
from torch.optim.swa_utils import update_bn

from cloudtag.engine.backpropagation import move_to_device

SAMPLED_CROPS = 96
_MOMENTUM = 0.02
_NOISE_VARIANCE = 4e-5  # fainter patterns are not amplified further


def calibrate_norms(network: nn.Module, images: np.ndarray) -> None:
    """Set the running statistics of all batch norms.

    Args:
        network: Changed in place.
        images: (N, bands, H, W) sample of training images.
    """
    update_bn([move_to_device(network, [images])], network)


def _renormalise(norm: Any, inputs: tuple[torch.Tensor]) -> torch.Tensor | None:
    """Batch renormalisation (Ioffe 2017), as a hook before a frozen norm.

    The features keep their values, but get a batch norm's gradient, and the statistics follow them.
    """
    if not torch.is_grad_enabled():
        return None
    (features,) = inputs
    with torch.no_grad():
        float_features = features.float()
        mean = float_features.mean((0, 2, 3))
        variance = (float_features - mean[:, None, None]).square_().mean((0, 2, 3))
        total_variance = (
            variance + (mean - norm.running_mean).square()
        )  # within batches, and between them
        norm.running_var.lerp_(total_variance, _MOMENTUM)
        norm.running_mean.lerp_(mean, _MOMENTUM)
    scale = (variance + norm.eps).sqrt()
    return functional.batch_norm(features, None, None, scale, mean, True, eps=norm.eps)


@contextmanager
def renormalise_coarse_layers(network: Any) -> Iterator[None]:
    """Apply batch renormalisation to the frozen norms of the coarse layers, within the context.

    At a high learning rate their features would otherwise grow until the ReLUs die, which removes
    the network's spatial context.

    Args:
        network: A network with the method `coarse_layers`.
    """
    with ExitStack() as hooks:
        for layer in network.get_coarse_layers().modules():
            if isinstance(layer, nn.BatchNorm2d):
                hooks.enter_context(layer.register_forward_pre_hook(_renormalise))
        yield


class _Whitening(nn.Module):
    def __init__(self, matrix: torch.Tensor) -> None:
        super().__init__()
        self._matrix = matrix

    def forward(self, filters: torch.Tensor) -> torch.Tensor:
        return (filters.flatten(1) @ self._matrix).view(filters.shape)


@contextmanager
def initialise_from_scratch(network: Any, images: np.ndarray) -> Iterator[None]:
    """Train the first convolution on whitened patches, within the context.

    Texture and colour have a hundredth of the variance of brightness, and would be learnt last. The
    filters start near the patches' principal components; the parametrisation is removed on exit.
    The network is also `renormalise_coarse_layers`.

    Args:
        network: A network whose first convolution is `stem`.
        images: (N, bands, H, W) sample of training images.
    """
    stem = network.stem
    stem_inputs: list[torch.Tensor] = []
    with torch.no_grad():
        with stem.register_forward_pre_hook(lambda _, inputs: stem_inputs.append(inputs[0])):
            network.eval()(*move_to_device(network, [images]))
        patches = (
            functional.unfold(stem_inputs[0], stem.kernel_size, stride=4)
            .transpose(1, 2)
            .flatten(0, 1)
        )
        variances, axes = torch.linalg.eigh(patches.T @ patches / len(patches))
        principal = axes[:, -stem.out_channels :].T.reshape(stem.weight.shape)
        stem.weight.mul_(0.5).add_(principal, alpha=0.6)
        matrix = axes * (variances + _NOISE_VARIANCE).rsqrt() @ axes.T
    parametrize.register_parametrization(stem, "weight", _Whitening(matrix))
    calibrate_norms(network, images)
    with renormalise_coarse_layers(network):
        yield
    parametrize.remove_parametrizations(stem, "weight")
