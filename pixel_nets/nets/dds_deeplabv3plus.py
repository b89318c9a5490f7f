"""DDS-DeeplabV3+: Light-DCN-Xception, DCM-ASPP and a SimAM decoder, with BCE + 1.2 Dice.

Ours: 38.30 M parameters, and 62.80 G multiply-adds at 512 px. Paper: 39.27 M, and 20.09 GFLOPs.
At stride 16 that figure cannot be met: over 35 M weights at 32 x 32 positions already make 36 G.

Departures, besides those in `pixel_nets.nets`:
- A DCNv4 is a residual before a separable convolution, where the paper replaces the convolution.
  It starts at zero, so that enabling it undoes no training.
- Block 12 has no stride, which keeps the output stride at DeepLab's 16.
- The ASPP's branches are 768 and 512 wide, so a 1x1 convolution precedes each sum between them.
- The atrous kernels' outer taps start at zero, and each block's last batch norm at 0.1.
- The Dice loss is smoothed by 1.
- A GPU trains 20,000 steps, not 150 epochs. The DCNs are enabled at the same fractions of the run.

Our choices where the paper is silent:
- DeepLab's rates of 6, 12 and 18, widths of 256 and 48, and SGD with momentum and poly decay.
  A CPU takes AdamW, since its steps are too few for SGD from scratch.
- DCNv4 groups of 26 and 32 channels.
"""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from cloudtag.engine.model_file import ModelCard
from cloudtag.engine.schedule import Schedule
from cloudtag.pixel_nets.layers import (
    ChannelAttention,
    SpatialAttention,
    build_conv_block,
    pool_globally,
    upsample,
)
from cloudtag.pixel_nets.losses import compute_cross_entropy, compute_dice_loss
from cloudtag.pixel_nets.segmenter import Budget, Recipe, Segmenter

_DICE_WEIGHT = 1.2
_EPOCHS = 150
_FIRST_EPOCHS = {"block 10": 81, "block 11": 41, "exit": 61}


class DCNv4(nn.Module):
    """Sums nine samples around each point, at learned offsets and with unbounded weights."""

    def __init__(self, width: int, groups: int) -> None:
        super().__init__()
        self.groups = groups
        self.values = nn.Conv2d(width, width, 1)
        self.context = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.offsets_and_weights = nn.Conv2d(width, groups * 9 * 3, 1)
        self.output = nn.Conv2d(width, width, 1, bias=False)
        for weight in self.offsets_and_weights.parameters():
            nn.init.zeros_(weight)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        sampling = self.offsets_and_weights(self.context(features)).unflatten(
            1, (self.groups, 3, 9)
        )
        return self.output(sum_deformable_samples(self.values(features), *sampling.unbind(2)))


def sum_deformable_samples(
    values: torch.Tensor, dx: torch.Tensor, dy: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    """Return the weighted sum of nine bilinear samples around each pixel.

    Args:
        values: (N, C, H, W) features.
        dx: (N, groups, 9, H, W) column offsets in pixels.
        dy: Row offsets, of the same shape.
        weights: Sample weights, of the same shape.
    """
    count, width, rows, columns = values.shape
    taps = torch.arange(9, device=values.device)[:, None, None]
    x = torch.arange(columns, device=values.device) + taps % 3 - 1 + dx.float()
    y = torch.arange(rows, device=values.device)[:, None] + taps // 3 - 1 + dy.float()
    grid = torch.stack([(2 * x + 1) / columns - 1, (2 * y + 1) / rows - 1], -1)
    # One call for all groups and taps: groups join the batch, and taps join the rows.
    samples = functional.grid_sample(
        values.float().reshape(-1, width // weights.shape[1], rows, columns),
        grid.reshape(-1, 9 * rows, columns, 2),
        align_corners=False,
    )
    summed = (samples.unflatten(2, (9, rows)) * weights.flatten(0, 1)[:, None]).sum(2)
    return summed.reshape(count, width, rows, columns).contiguous(memory_format=torch.channels_last)


def apply_simam(features: torch.Tensor) -> torch.Tensor:
    """Weight each value of `features` by its squared distance from its channel's mean."""
    squares = (features.float() - pool_globally(features)).square()
    variance = squares.sum((2, 3), keepdim=True) / (features.shape[2] * features.shape[3] - 1)
    return features * torch.sigmoid(squares * (0.25 / (variance + 1e-4)) + 0.5)


class _Separable(nn.Module):
    """A depthwise separable convolution, after a DCNv4 if `dcn` is a key of _FIRST_EPOCHS."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dcn: str = ""
    ) -> None:
        super().__init__()
        self.depthwise = build_conv_block(inputs, inputs, kernel, stride, groups=inputs, relu=False)
        self.pointwise = build_conv_block(inputs, outputs, 1, relu=False)
        self.deformable = DCNv4(inputs, 36 if inputs % 32 == 0 else 21) if dcn else None
        self._starts_at = (_FIRST_EPOCHS.get(dcn, 1) - 1) / _EPOCHS

    def forward(self, features: torch.Tensor, progress: float) -> torch.Tensor:
        features = features.relu()
        if self.deformable is not None and progress >= self._starts_at:
            features = features + self.deformable(features)
        return self.pointwise(self.depthwise(features))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1, dcn: str = "") -> None:
        super().__init__()
        self.first = _Separable(inputs, outputs)
        self.second = _Separable(outputs, outputs)
        self.last = _Separable(outputs, outputs, stride=stride, dcn=dcn)
        self.shortcut: nn.Module = nn.Identity()
        if inputs != outputs:
            self.shortcut = build_conv_block(inputs, outputs, 1, stride, relu=False)
        # Blocks start close to their shortcuts, which a short run from scratch needs.
        nn.init.constant_(self.last.pointwise.get_parameter("1.weight"), 0.1)

    def forward(self, features: torch.Tensor, progress: float) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the block's output, and its features from before the stride."""
        inner = self.second(self.first(features, progress), progress)
        return self.last(inner, progress) + self.shortcut(features), inner


class _LightXception(nn.Module):
    def __init__(self, bands: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(build_conv_block(bands, 24, stride=2), build_conv_block(24, 48))
        self.blocks = nn.ModuleList(
            [
                *(_Block(*widths, stride=2) for widths in ((48, 96), (96, 192), (192, 546))),
                *(_Block(546, 546) for _ in range(6)),
                *(_Block(546, 546, dcn=dcn) for dcn in ("block 10", "block 11")),
                _Block(546, 768),
            ]
        )
        self.exit = nn.ModuleList(
            [
                _Separable(768, 1152, 5),
                _Separable(1152, 1152, 5),
                _Separable(1152, 1536, 5, dcn="exit"),
            ]
        )

    def forward(self, image: torch.Tensor, progress: float) -> tuple[torch.Tensor, torch.Tensor]:
        features = self.stem(image)
        inners = []
        for block in self.blocks:
            features, inner = block(features, progress)
            inners.append(inner)
        for layer in self.exit:
            features = layer(features, progress)
        return inners[1], features.relu()


class Atrous(nn.Module):
    """A dilated 3x3 layer. Its outer taps start at zero, since small crops never train them."""

    def __init__(self, inputs: int, rate: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, 256, 3, padding=rate, dilation=rate, bias=False)
        self.norm = nn.BatchNorm2d(256)
        self.conv.weight.data *= functional.pad(torch.full((1, 1), 3.0), (1, 1, 1, 1))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        # On a map no wider than the rate, the outer taps would only multiply the padding.
        if self.training and max(features.shape[2:]) <= self.conv.dilation[0]:
            return self.norm(functional.conv2d(features, self.conv.weight[..., 1:2, 1:2])).relu()
        return self.norm(self.conv(features)).relu()


class _CollaborativePyramid(nn.Module):
    """DCM-ASPP: a global (`wide`) and a local (`near`) branch that gate each other."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.pointwise = build_conv_block(inputs, 256, 1)
        self.pooled = nn.Conv2d(inputs, 256, 1)
        self.rates = nn.ModuleList(Atrous(inputs, rate) for rate in (6, 12, 18))
        self.gate_from_wide = nn.Conv2d(768, 512, 1)
        self.gate_from_near = nn.Conv2d(512, 768, 1)
        self.to_wide = nn.Conv2d(512, 768, 1)
        self.to_near = nn.Conv2d(768, 512, 1)
        self.wide_attention = ChannelAttention(768)
        self.near_attention = ChannelAttention(512)
        self.spatial_attention = SpatialAttention()
        self.main = nn.Sequential(
            build_conv_block(1280, 256), build_conv_block(256, 256, relu=False)
        )
        self.shortcut = build_conv_block(1280, 256, 1, relu=False)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        *medium, widest = (layer(features) for layer in self.rates)
        pooled = self.pooled(pool_globally(features)).relu().expand_as(widest)
        wide = torch.cat([self.pointwise(features), widest, pooled], 1)
        near = torch.cat(medium, 1)
        wide, near = (
            wide + self.to_wide(self.gate_from_wide(wide).sigmoid() * near),
            near + self.to_near(self.gate_from_near(near).sigmoid() * wide),
        )
        both = torch.cat([self.wide_attention(wide), self.near_attention(near)], 1)
        both = self.spatial_attention(both.contiguous(memory_format=torch.channels_last))
        return torch.relu(self.main(both) + self.shortcut(both))


class Network(Segmenter):
    recipe = Recipe(
        cpu=Budget(steps=1080, side=96, crops=10, window=256),
        gpu=Budget(steps=20_000, side=512, crops=8, window=512),
        schedule=Schedule(0, 0.05, 5e-4, optimiser="sgd", decay="poly"),
        cpu_schedule=Schedule(0, 1e-3),
    )
    stride = 16

    def __init__(self, card: ModelCard, backbone: Any) -> None:
        super().__init__(card, backbone)
        self.encoder = _LightXception(len(card.bands))
        self.pyramid = _CollaborativePyramid(1536)
        self.detail = build_conv_block(192, 48, 1)
        self.decoder = nn.Sequential(build_conv_block(304, 256), build_conv_block(256, 256))
        self.head = nn.Conv2d(256, len(card.classes), 1)

    def compute_logits(self, image: torch.Tensor, progress: float = 1.0) -> torch.Tensor:
        fine, coarse = self.encoder(image, progress)
        both = apply_simam(upsample(self.pyramid(coarse), 4)), apply_simam(self.detail(fine))
        return upsample(self.head(apply_simam(self.decoder(torch.cat(both, 1)))), 4)

    def compute_loss(
        self, image: torch.Tensor, labels: torch.Tensor, progress: float
    ) -> torch.Tensor:
        logits = self.compute_logits(image, progress)
        return compute_cross_entropy(logits, labels) + _DICE_WEIGHT * compute_dice_loss(
            logits, labels
        )
