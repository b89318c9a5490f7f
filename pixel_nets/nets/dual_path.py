"""The dual-path net of Mo, Chen, Bai and Xiao (Sensors, 2026), with bidirectional gated fusion.

Ours: 15.61 M parameters, and 11.40 G multiply-adds at 256 px. The paper's text, which we read in
translation, gives no parameter count, and 12.04 GFLOPs, which we read as multiply-adds.

Departures, besides those in `pixel_nets.nets`:
- Its random resized crops keep 15 to 75 % of the area. Ours are square, with a uniform zoom.
- A GPU trains 20,000 steps, not 100 epochs. The auxiliary weight falls by step, not by epoch.
- ResNet-34 may stand in for ResNet-18.

Our choices where the paper is silent:
- The enhancer replaces ResNet's stem, at stride 2. Its base path is that pretrained stem, and its
  detail path has three dilations side by side. Its attention and gate start in the stem's favour.
- Widths of 64 for the enhancer and 128 for the decoder and the fusion, fitted to its GFLOPs.
- The decoder aligns and fuses by 3x3 convolutions, and blends each skip by a sigmoid gate.
- The dynamic convolution mixes four kernels, CBAM follows it, and dropout drops whole channels.
- The head is a 3x3 and a 1x1 convolution at stride 4. The auxiliary head reads the decoder.
"""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from cloudtag.engine.model_file import ModelCard
from cloudtag.engine.schedule import Schedule
from cloudtag.engine.weights import build_stem
from cloudtag.pixel_nets.layers import (
    ChannelAttention,
    SpatialAttention,
    build_bottleneck,
    build_conv_block,
    pool_globally,
    upsample,
)
from cloudtag.pixel_nets.losses import compute_cross_entropy
from cloudtag.pixel_nets.segmenter import Budget, Recipe, Segmenter

_PATH = 64
_DECODER = 128
_FUSION = 128
_AUXILIARY_WEIGHTS = (0.5, 0.4)


class DynamicConvolution(nn.Module):
    """A 3x3 convolution whose kernel is, for each image, a mix of several."""

    def __init__(self, width: int, kernels: int = 4) -> None:
        super().__init__()
        # The attribute's name is a key in model files.
        self.shares = build_bottleneck(width, 4, kernels)
        initial = [nn.Conv2d(width, width, 3).weight.detach() for _ in range(kernels)]
        self.kernels = nn.Parameter(torch.stack(initial).permute(0, 1, 3, 4, 2).contiguous())

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        attention = self.shares(pool_globally(features)).flatten(1).softmax(1)
        # Mixing the kernels first costs one convolution, where mixing results would cost four.
        mixed = (attention @ self.kernels.flatten(1)).unflatten(1, self.kernels.shape[1:])
        images = zip(features.split(1), mixed.permute(0, 1, 4, 2, 3).unbind(), strict=True)
        return torch.cat([functional.conv2d(image, kernel, padding=1) for image, kernel in images])


class _Enhancer(nn.Module):
    def __init__(self, resnet: Any, bands: tuple[str, ...]) -> None:
        super().__init__()
        self.base = nn.Sequential(build_stem(resnet.conv1, bands), resnet.bn1, resnet.act1)
        self.entry = build_conv_block(len(bands), _PATH, stride=2)
        self.scales = nn.ModuleList(
            build_conv_block(_PATH, 32, dilation=rate) for rate in (1, 2, 4)
        )
        self.detail = build_conv_block(3 * 32, _PATH, 1)
        self.before_attention, self.before_gate = (
            build_conv_block(2 * _PATH, _PATH, 1) for _ in range(2)
        )
        self.attention = build_bottleneck(_PATH, 4, 2 * _PATH)
        self.gate = build_bottleneck(_PATH, 2, 2)
        # At first the pretrained stem passes nearly unchanged, as the trunk behind it expects.
        nn.init.constant_(self.attention.get_parameter("2.bias"), 2.0)
        self.gate.get_parameter("2.bias").data.copy_(torch.tensor([1.0, -1.0]))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        entry = self.entry(image)
        detail = self.detail(torch.cat([scale(entry) for scale in self.scales], 1))
        paths = torch.cat([self.base(image), detail], 1)
        paths = paths * self.attention(pool_globally(self.before_attention(paths))).sigmoid()
        scores = self.gate(self.before_gate(paths))
        base, detail = paths.chunk(2, 1)
        return detail + (base - detail) * (scores[:, :1] - scores[:, 1:]).sigmoid()  # a softmax


class _DecoderLevel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.align = build_conv_block(_DECODER, _DECODER)
        self.gate = nn.Conv2d(2 * _DECODER, _DECODER, 1)
        self.fuse = build_conv_block(_DECODER, _DECODER)

    def forward(self, deeper: torch.Tensor, lateral: torch.Tensor) -> torch.Tensor:
        deeper = upsample(deeper, 2)
        lateral = self.align(lateral)
        gate = self.gate(torch.cat([deeper, lateral], 1)).sigmoid()
        return self.fuse(deeper + gate * (lateral - deeper))


class _GatedFusion(nn.Module):
    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Conv2d(width, _FUSION, 1) for width in widths)
        self.gates = nn.ModuleList(build_bottleneck(_FUSION, 8) for _ in widths)
        self.mix = nn.Sequential(
            DynamicConvolution(2 * _FUSION),
            nn.BatchNorm2d(2 * _FUSION),
            nn.ReLU(inplace=True),
            ChannelAttention(2 * _FUSION),
            SpatialAttention(),
            build_conv_block(2 * _FUSION, 256),
            nn.Dropout2d(0.1),
        )

    def forward(self, *streams: torch.Tensor) -> torch.Tensor:
        gated = []
        for stream, projection, gate in zip(streams, self.projections, self.gates, strict=True):
            projected = projection(stream)
            gated.append(projected * gate(pool_globally(projected)).sigmoid())
        return self.mix(torch.cat(gated, 1))


class Network(Segmenter):
    recipe = Recipe(
        cpu=Budget(steps=500, side=128, crops=6, window=256),
        gpu=Budget(steps=20_000, side=256, crops=16, window=256),
        schedule=Schedule(0, 2e-4, 0.01),
        rescale=(0.75**-0.5, 0.15**-0.5),
    )

    def __init__(self, card: ModelCard, backbone: Any) -> None:
        super().__init__(card, backbone)
        self.enhancer = _Enhancer(backbone, card.bands)
        self.pool = backbone.maxpool
        self.trunk = nn.ModuleList(backbone.get_submodule(f"layer{n}") for n in (1, 2, 3, 4))
        self.laterals = nn.ModuleList(
            build_conv_block(64 << level, _DECODER, 1) for level in range(4)
        )
        self.levels = nn.ModuleList(_DecoderLevel() for _ in range(3))
        self.output = nn.Sequential(
            build_conv_block(_DECODER, _DECODER // 2),
            build_conv_block(_DECODER // 2, _DECODER // 4),
        )
        self.fusion = _GatedFusion(_PATH, _DECODER // 4)
        self.head = nn.Sequential(build_conv_block(256, 64), nn.Conv2d(64, len(card.classes), 1))
        self.auxiliary_head = nn.Conv2d(_DECODER // 4, len(card.classes), 1)

    def _compute_streams(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the enhancer's and the decoder's features, both at stride 4."""
        enhanced = self.enhancer(image)
        features = self.pool(enhanced)
        laterals = []
        for layer, lateral in zip(self.trunk, self.laterals, strict=True):
            features = layer(features)
            laterals.append(lateral(features))
        features = laterals.pop()
        for level in self.levels:
            features = level(features, laterals.pop())
        # Bilinear halving is this mean, and it commutes with the projection that follows.
        return functional.avg_pool2d(enhanced, 2), self.output(features)

    def compute_logits(self, image: torch.Tensor) -> torch.Tensor:
        return upsample(self.head(self.fusion(*self._compute_streams(image))), 4)

    def compute_loss(
        self, image: torch.Tensor, labels: torch.Tensor, progress: float
    ) -> torch.Tensor:
        enhanced, decoded = self._compute_streams(image)
        first, last = _AUXILIARY_WEIGHTS
        main = compute_cross_entropy(self.head(self.fusion(enhanced, decoded)), labels)
        auxiliary = compute_cross_entropy(self.auxiliary_head(decoded), labels)
        return main + (first + (last - first) * progress) * auxiliary
