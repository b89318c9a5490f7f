"""Layers that several networks use."""

import torch
from torch import nn
from torch.nn import functional


def build_conv_block(
    inputs: int,
    outputs: int,
    kernel: int = 3,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
    relu: bool = True,
) -> nn.Sequential:
    """Return convolution, batch norm and ReLU, padded so that only `stride` changes the size.

    Args:
        inputs: Input channel count.
        outputs: Output channel count.
        kernel: Kernel size.
        stride: The convolution's stride.
        dilation: The convolution's dilation.
        groups: The convolution's group count.
        relu: False omits the ReLU.
    """
    padding = kernel // 2 * dilation
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, groups, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True) if relu else nn.Identity(),
    )


def upsample(features: torch.Tensor, factor: float) -> torch.Tensor:
    """Resize (N, C, H, W) `features` bilinearly by `factor`."""
    return functional.interpolate(features, scale_factor=factor, mode="bilinear")


def build_bottleneck(width: int, reduction: int, outputs: int | None = None) -> nn.Sequential:
    """Return the two 1x1 convolutions of a squeeze-and-excitation block.

    Args:
        width: Input channel count.
        reduction: The ratio of `width` to the inner channel count.
        outputs: Output channel count. None means `width`.
    """
    inner = width // reduction
    return nn.Sequential(
        nn.Conv2d(width, inner, 1), nn.ReLU(), nn.Conv2d(inner, outputs or width, 1)
    )


def pool_globally(features: torch.Tensor) -> torch.Tensor:
    """Return the (N, C, 1, 1) spatial mean of `features`."""
    return features.mean((2, 3), keepdim=True)


class ChannelAttention(nn.Module):
    """CBAM's channel attention."""

    def __init__(self, width: int, reduction: int = 16) -> None:
        super().__init__()
        self.score = build_bottleneck(width, reduction)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        maxima = features.amax((2, 3), keepdim=True)
        scores = self.score(pool_globally(features)) + self.score(maxima)
        return features * torch.sigmoid(scores)


class SpatialAttention(nn.Module):
    """CBAM's spatial attention."""

    def __init__(self) -> None:
        super().__init__()
        self.score = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        pooled = features.mean(1, keepdim=True), features.amax(1, keepdim=True)
        return features * torch.sigmoid(self.score(torch.cat(pooled, 1)))
