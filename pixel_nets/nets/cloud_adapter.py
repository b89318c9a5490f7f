"""Cloud-Adapter (Zou et al.): a frozen foundation model, small adapters and a Mask2Former head.

On DINOv2 small, ours takes 94.05 G multiply-adds at 512 px; the paper counts none. Trainable
parameters without the head, which adds 20 to 21 M:

    backbone   ours     paper      backbone    ours     paper
    small      0.73 M   0.77 M     sam-base    0.88 M   0.92 M
    base       0.88 M   0.92 M     sam-large   1.79 M   1.83 M
    large      1.79 M   1.82 M     sam-huge    2.59 M   2.63 M

Departures, besides those in `pixel_nets.nets`:
- The default backbone is DINOv2 small, not large.
- A trained 1x1 convolution, which starts as true colour, maps any bands to the backbone's three.
- The spatial module has 0.17 M parameters, not 0.20 M, and its stem 896, not 300.
- The context sums the stem's output too, not only the four blocks'.
- Weights have torch's and transformers' initialisation, not Kaiming normal, and each adapter's
  output starts at zero. The warm-up starts from 1e-7, not 1e-6.
- The head's loss takes soft targets at stride 4, not masks at full resolution.

Our choices where the paper is silent:
- A spatial block is a strided 3x3 convolution, layer norm, GELU and a 1x1 convolution.
- An adapter has 8 heads of 64, and all four of its projections are low-rank, to fit the counts.
- The image is resized so that a patch covers 16 px, whatever the backbone's own patch.
- The head reads the block that ends each quarter of the backbone, with no final norm or neck,
  resized to strides 4 to 32.
"""

from typing import Any

import torch
from timm.layers import LayerNorm2d, resample_abs_pos_embed, resample_abs_pos_embed_nhwc
from torch import nn
from torch.nn import functional

from cloudtag.engine.model_file import ModelCard
from cloudtag.engine.schedule import Schedule
from cloudtag.pixel_nets.layers import upsample
from cloudtag.pixel_nets.mask2former import Mask2FormerHead
from cloudtag.pixel_nets.segmenter import Budget, Recipe, Segmenter

_CONTEXT = 64
_RANK = 16
_HEADS = 8
_HEAD_DIM = 64
_PATCH = 16


class SpatialPerception(nn.Module):
    """Sums the stem's and four blocks' features at stride 16, as (N, tokens, channels)."""

    def __init__(self, bands: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(bands, _CONTEXT, 1),
            nn.Conv2d(_CONTEXT, _CONTEXT, 3, padding=1, groups=_CONTEXT),
        )
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(_CONTEXT, _CONTEXT, 3, 2, 1),
                LayerNorm2d(_CONTEXT),
                nn.GELU(),
                nn.Conv2d(_CONTEXT, _CONTEXT, 1),
            )
            for _ in range(4)
        )

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        total = features = self.stem(image)
        for block in self.blocks:
            features = block(features)
            total = functional.avg_pool2d(total, 2) + features
        return total.flatten(2).transpose(1, 2)


class Adapter(nn.Module):
    """Cross-attention from the backbone's tokens to the context, through low-rank projections."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.queries = _build_low_rank(width, _HEADS * _HEAD_DIM)
        self.keys, self.values = (_build_low_rank(_CONTEXT, _HEADS * _HEAD_DIM) for _ in range(2))
        self.output = _build_low_rank(_HEADS * _HEAD_DIM, width)
        nn.init.zeros_(self.output.get_parameter("1.weight"))  # it starts as the identity

    def forward(self, tokens: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        flat = tokens.flatten(1, -2)  # SAM keeps its tokens as a grid
        heads = (
            part.unflatten(2, (_HEADS, _HEAD_DIM)).transpose(1, 2)
            for part in (self.queries(flat), self.keys(context), self.values(context))
        )
        mixed = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        return tokens + self.output(mixed).reshape(tokens.shape)


def _build_low_rank(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, _RANK, False), nn.Linear(_RANK, outputs, False))


class Network(Segmenter):
    recipe = Recipe(
        cpu=Budget(steps=660, side=192, crops=2, window=192),
        gpu=Budget(steps=40_000, side=512, crops=4, window=512),
        schedule=Schedule(0, 1e-4, 0.05, decay="poly", warm_up=0.025),
    )
    has_fixed_size = True
    has_frozen_backbone = True

    def __init__(self, card: ModelCard, backbone: Any) -> None:
        super().__init__(card, backbone)
        self.backbone = backbone.requires_grad_(False)
        self._grid = card.window // _PATCH
        self._has_class_token = getattr(backbone, "cls_token", None) is not None
        resample = resample_abs_pos_embed if self._has_class_token else resample_abs_pos_embed_nhwc
        positions = resample(backbone.pos_embed, [self._grid] * 2).detach()
        self.register_buffer("positions", positions, persistent=False)
        self.colours = nn.Conv2d(len(card.bands), 3, 1, bias=False)
        rgb = [band if band in card.bands else "green" for band in ("red", "green", "blue")]
        selection = torch.eye(len(card.bands))[[card.bands.index(band) for band in rgb]]
        self.colours.weight.data.copy_(selection[..., None, None])
        self.perception = SpatialPerception(len(card.bands))
        self.adapters = nn.ModuleList(Adapter(backbone.embed_dim) for _ in backbone.blocks)
        self.head = Mask2FormerHead(backbone.embed_dim, len(card.classes), card.window)

    def _compute_pyramid(self, image: torch.Tensor) -> list[torch.Tensor]:
        patches = self.backbone.patch_embed.proj
        size = self._grid * patches.stride[0]
        colours = functional.interpolate(self.colours(image), (size, size), mode="bilinear")
        tokens = patches(colours).permute(0, 2, 3, 1)
        if self._has_class_token:
            class_token = self.backbone.cls_token.expand(len(image), -1, -1)
            tokens = torch.cat([class_token, tokens.flatten(1, 2)], 1)
        tokens = tokens + self.positions
        context = self.perception(image)
        maps = []
        for index, adapter in enumerate(self.adapters):
            tokens = adapter(self.backbone.blocks[index](tokens), context)
            if (index + 1) % (len(self.adapters) // 4) == 0:
                grid = tokens.flatten(1, -2)[:, -(self._grid**2) :]
                maps.append(grid.unflatten(1, (self._grid, self._grid)).permute(0, 3, 1, 2))
        return [upsample(layer, zoom) for layer, zoom in zip(maps, (4, 2, 1, 0.5), strict=True)]

    def compute_logits(self, image: torch.Tensor) -> torch.Tensor:
        return self.head(self._compute_pyramid(image)).clamp(min=1e-12).log()

    def compute_loss(
        self, image: torch.Tensor, labels: torch.Tensor, progress: float
    ) -> torch.Tensor:
        return self.head.compute_loss(self._compute_pyramid(image), labels)
