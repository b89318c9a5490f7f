"""ECD-Net (Gao and Du, 2025): a five-stage U-Net with dilated window attention.

Ours: 28.36 M parameters, and 57.05 G multiply-adds at 384 px. The paper's text gives no parameter
count, and 55.711 GFLOPs, which we read as multiply-adds.

Departures, besides those in `pixel_nets.nets`:
- The loss on each of the five outputs is softmax cross-entropy, not sigmoid BCE.
- A GPU trains 6,000 steps, not 150 epochs. Its batch of 24 is accumulated in six parts, so batch
  norm sees 4 crops.

Our choices where the paper is silent:
- Widths of 48 to 768, fitted to its GFLOPs, and MLPs of four times the width.
- DilateFormer's 3x3 window, dilations of 1, 2 and 3, and heads of 32 channels.
- Stages 3 to 5 downsample as stage 2 does. A decoder stage runs its blocks and then upsamples.
- Skip connections are added, with a ReLU in stages 1 and 2.
- The coarse outputs are upsampled bilinearly for the loss.
"""

from itertools import pairwise, product
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from cloudtag.engine.model_file import ModelCard
from cloudtag.engine.schedule import Schedule
from cloudtag.pixel_nets.layers import build_conv_block
from cloudtag.pixel_nets.losses import compute_cross_entropy
from cloudtag.pixel_nets.segmenter import Budget, Recipe, Segmenter

_WIDTHS = (48, 96, 192, 384, 768)
_HEAD_DIM = 32
_DILATIONS = (1, 2, 3)


def _get_shifted_views(padded: torch.Tensor, dilation: int) -> list[torch.Tensor]:
    """Return nine views of (N, H, W, ...) `padded`, one for each position in the window."""
    spans = slice(-2 * dilation), slice(dilation, -dilation), slice(2 * dilation, None)
    return [padded[:, rows, columns] for rows, columns in product(spans, repeat=2)]


def _pad_spatially(values: torch.Tensor, dilation: int) -> torch.Tensor:
    return functional.pad(values, (0, 0, 0, 0, *(dilation,) * 4))


def _compute_scores(queries: torch.Tensor, views: list[torch.Tensor]) -> torch.Tensor:
    return torch.stack([(queries * view).sum(-1, keepdim=True) for view in views])


def _sum_weighted(weights: torch.Tensor, views: list[torch.Tensor]) -> torch.Tensor:
    total = weights[0] * views[0]
    for position in range(1, 9):
        total.addcmul_(weights[position], views[position])
    return total


class WindowAttention(torch.autograd.Function):
    """Attention over a dilated 3x3 window, for (N, H, W, heads, channels) with zeros outside.

    Unfolding would copy keys and values nine times, and autograd would fill a whole map of zeros
    for each shifted view. So both passes work on the views in place.
    """

    @staticmethod
    def forward(
        ctx: Any, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, dilation: int
    ) -> torch.Tensor:
        queries = queries * queries.shape[-1] ** -0.5
        keys = _pad_spatially(keys, dilation)
        values = _pad_spatially(values, dilation)
        weights = (
            _compute_scores(queries, _get_shifted_views(keys, dilation)).softmax(0).to(values.dtype)
        )
        ctx.save_for_backward(queries, keys, values, weights)
        ctx.dilation = dilation
        return _sum_weighted(weights, _get_shifted_views(values, dilation))

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[torch.Tensor | None, ...]:
        (queries, keys, values, weights) = ctx.saved_tensors
        dilation = ctx.dilation
        grad_output = gradients[0].contiguous()
        grad_weights = _compute_scores(grad_output, _get_shifted_views(values, dilation))
        grad_scores = weights * (grad_weights - (weights * grad_weights).sum(0))

        def scatter(factors: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
            total = torch.zeros_like(keys)
            views = _get_shifted_views(total, dilation)
            for factor, view in zip(factors, views, strict=True):
                view.addcmul_(factor, source)
            return views[4]

        grad_queries = (
            _sum_weighted(grad_scores, _get_shifted_views(keys, dilation))
            * queries.shape[-1] ** -0.5
        )
        return grad_queries, scatter(grad_scores, queries), scatter(weights, grad_output), None


def _attend_by_unfolding(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, dilation: int
) -> torch.Tensor:
    """WindowAttention by `unfold`, for export: tracing the shifted views takes minutes."""
    _, height, width, heads, _ = queries.shape
    keys, values = (
        functional.unfold(part.flatten(3).permute(0, 3, 1, 2), 3, dilation, dilation)
        .unflatten(1, (heads, _HEAD_DIM, 9))
        .permute(0, 4, 1, 3, 2)
        for part in (keys, values)
    )
    scores = (queries.flatten(1, 2)[..., None, :] * keys).sum(-1, keepdim=True) * _HEAD_DIM**-0.5
    return (scores.softmax(3) * values).sum(3).unflatten(1, (height, width))


class _Block(nn.Module):
    """Position encoding, attention and an MLP. The attention is global, or dilated by head."""

    def __init__(self, width: int, is_global: bool) -> None:
        super().__init__()
        self._is_global = is_global
        self.position = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.to_heads = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.from_heads = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        tokens = (features + self.position(features)).permute(0, 2, 3, 1)
        heads = self.to_heads(tokens).unflatten(-1, (-1, _HEAD_DIM))
        if self._is_global:
            queries, keys, values = heads.flatten(1, 2).transpose(1, 2).chunk(3, 1)
            mixed = functional.scaled_dot_product_attention(queries, keys, values).transpose(1, 2)
        else:
            attend: Any = (
                _attend_by_unfolding if torch.compiler.is_exporting() else WindowAttention.apply
            )
            thirds = heads.chunk(3 * len(_DILATIONS), 3)
            by_dilation = [
                attend(*thirds[index :: len(_DILATIONS)], dilation)
                for index, dilation in enumerate(_DILATIONS)
            ]
            mixed = torch.cat(by_dilation, 3)
        tokens = tokens + self.from_heads(mixed.reshape(tokens.shape))
        return (tokens + self.mlp(tokens)).permute(0, 3, 1, 2)


def _build_stage(number: int) -> nn.Module:
    width = _WIDTHS[number - 1]
    if number <= 2:
        return build_conv_block(width, width) if number == 2 else nn.Identity()
    return nn.Sequential(*(_Block(width, number == 5) for _ in range(1 if number == 5 else 2)))


class Network(Segmenter):
    recipe = Recipe(
        cpu=Budget(steps=620, side=96, crops=8, window=256),
        gpu=Budget(steps=6000, side=384, crops=4, parts=6, window=384),
        schedule=Schedule(0, 4e-4, 1e-3),
    )
    stride = 16

    def __init__(self, card: ModelCard, backbone: Any) -> None:
        super().__init__(card, backbone)
        entries = [build_conv_block(len(card.bands), _WIDTHS[0])]
        entries += [build_conv_block(*widths, stride=2) for widths in pairwise(_WIDTHS)]
        self.encoder = nn.ModuleList(
            nn.Sequential(entry, _build_stage(number)) for number, entry in enumerate(entries, 1)
        )
        self.decoder = nn.ModuleList(_build_stage(number) for number in range(1, 6))
        self.enlargers = nn.ModuleList(
            nn.Sequential(nn.ConvTranspose2d(wide, thin, 2, 2, bias=False), nn.BatchNorm2d(thin))
            for thin, wide in pairwise(_WIDTHS)
        )
        self.heads = nn.ModuleList(nn.Conv2d(width, len(card.classes), 1) for width in _WIDTHS)

    def _decode(self, image: torch.Tensor) -> list[torch.Tensor]:
        """Return each stage's features, from the finest to the coarsest."""
        stages = [image]
        for stage in self.encoder:
            stages.append(stage(stages[-1]))
        stages = [*stages[1:-1], self.decoder[-1](stages[-1])]
        for index in reversed(range(len(self.enlargers))):
            joined = stages[index] + self.enlargers[index](stages[index + 1])
            stages[index] = self.decoder[index](joined.relu_() if index < 2 else joined)
        return stages

    def compute_logits(self, image: torch.Tensor) -> torch.Tensor:
        return self.heads[0](self._decode(image)[0])

    def compute_loss(
        self, image: torch.Tensor, labels: torch.Tensor, progress: float
    ) -> torch.Tensor:
        stages = zip(self.heads, self._decode(image), strict=True)
        return torch.stack(
            [compute_cross_entropy(head(stage), labels) for head, stage in stages]
        ).sum()
