"""Multiple instance losses of (M, h, w) cell logits. `bags` marks the cells of M cloudy tiles."""

import torch
from torch.nn import functional

_MASKED_LOGIT = 1e4


def compute_bag_cloud_loss(
    logits: torch.Tensor, bags: torch.Tensor, sharpness: float
) -> torch.Tensor:
    """Return each bag's loss for containing no cloud, by log-sum-exp pooling.

    Args:
        logits: (M, h, w) cell logits.
        bags: (M, h, w) booleans, true in each bag.
        sharpness: The inverse temperature of the pooling.
    """
    inside = (sharpness * logits).masked_fill(~bags, -_MASKED_LOGIT).flatten(1)
    return functional.softplus(-((inside.logsumexp(1) - bags.sum((1, 2)).log()) / sharpness))


def compute_bag_clear_loss(
    logits: torch.Tensor, bags: torch.Tensor, fractions: torch.Tensor, default_fraction: float
) -> torch.Tensor:
    """Return each bag's loss for cloud in its cells with the lowest logits.

    Without it, ground that appears only in cloudy tiles would be learnt as cloud.

    Args:
        logits: (M, h, w) cell logits.
        bags: (M, h, w) booleans, true in each bag.
        fractions: (M,) fraction of each bag's cells that must be clear.
        default_fraction: The fraction by which the sum is normalised.
    """
    ranked = logits.masked_fill(~bags, _MASKED_LOGIT).flatten(1).sort(1).values
    sizes = bags.sum((1, 2))
    lowest = torch.arange(ranked.shape[1], device=ranked.device) < (fractions * sizes)[:, None]
    # Each cell weighs the same in every bag, so a smaller fraction gives a smaller gradient.
    return (functional.softplus(ranked) * lowest).sum(1) / (default_fraction * sizes).ceil().clamp(
        min=1
    )
