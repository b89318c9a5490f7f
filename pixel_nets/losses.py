"""Losses of (N, classes, h, w) logits against (N, H, W) class indices, some of them IGNORED.

Coarser logits are upsampled bilinearly. With two classes, the losses equal their binary forms.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from cloudtag.data.labels.codings import NODATA

IGNORED = NODATA
_THIN_WEIGHT, _SHADOW_WEIGHT = 0.1, 0.5  # against cloud
_ABSENT_CLASS_LOGIT = 15  # the log odds against a class that a network lacks


def compute_cross_entropy(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return the mean cross-entropy of `logits` over the pixels with `labels`; 0 if none."""
    total = functional.cross_entropy(
        _resize_like(logits, labels).float(), labels, ignore_index=IGNORED, reduction="sum"
    )
    return total / (labels != IGNORED).sum().clamp(min=1)


def compute_dice_loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return the squared Dice loss of `logits` and `labels`, averaged over non-clear classes."""
    labelled = (labels != IGNORED)[:, None]
    probabilities = _resize_like(logits, labels).float().softmax(1)[:, 1:] * labelled
    truth = encode_one_hot(labels, logits.shape[1])[:, 1:]
    overlap = (probabilities * truth).sum((0, 2, 3))
    total = (probabilities.square() + truth).sum((0, 2, 3))
    return 1 - ((2 * overlap + 1) / (total + 1)).mean()


def compute_target_logits(logits: torch.Tensor, classes: Sequence[str]) -> torch.Tensor:
    """Convert `logits` of `classes` to those of cloud, thin given cloud, and shadow given none."""
    by_class = dict(zip(classes, logits.float().unbind(1), strict=True))
    clear = by_class["clear"]
    thick = by_class["thick" if "thick" in classes else "cloud"]
    thin = by_class.get("thin", thick - _ABSENT_CLASS_LOGIT)
    shadow = by_class.get("shadow", clear - _ABSENT_CLASS_LOGIT)
    thin = thin - thick
    shadow = shadow - clear
    return torch.stack([thick + _softplus(thin) - clear - _softplus(shadow), thin, shadow], 1)


def compute_soft_target_loss(
    logits: torch.Tensor, classes: Sequence[str], targets: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    """Sum three binary losses, so that a pixel's target may be partly unknown.

    Args:
        logits: (N, classes, H, W).
        classes: The name of each channel of `logits`.
        targets: (N, 3, H, W) probabilities of cloud, thin given cloud, and shadow given no cloud.
        weights: (N, 3, H, W), with 0 where the target is unknown.
    """
    odds = compute_target_logits(logits, classes)
    cloud, thin, shadow = (weights * (_softplus(odds) - targets * odds)).mean((0, 2, 3))
    return cloud + _THIN_WEIGHT * thin + _SHADOW_WEIGHT * shadow


def encode_one_hot(labels: torch.Tensor, classes: int) -> torch.Tensor:
    """Encode `labels` as (N, `classes`, H, W), with all zeros at an ignored pixel."""
    return (labels[:, None] == torch.arange(classes, device=labels.device)[:, None, None]).float()


class _Softplus(torch.autograd.Function):
    """log(1 + exp(x)). On a CPU, torch's own takes longer than the convolutions of `fast`."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(x)
        return x.abs().clamp_(max=30).neg_().exp_().add_(1).log_().add_(x.relu())

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        return gradients[0] * context.saved_tensors[0].sigmoid()


_softplus = _Softplus.apply


def _resize_like(features: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    if features.shape[-1] == like.shape[-1]:
        return features
    return functional.interpolate(features, like.shape[-2:], mode="bilinear")
