"""The losses of the ready model's networks on a `Batch`."""

import torch
from torch.nn import functional

from cloudtag.data.grid.cells import CELL
from cloudtag.data.labels.codings import ALL_CLASSES
from cloudtag.engine.optional_bands import ABSENT_IN_RGB8
from cloudtag.pixel_nets.losses import compute_soft_target_loss, compute_target_logits
from cloudtag.pixel_nets.nets.fast import Network, expand_log_odds
from cloudtag.pixel_nets.ready.recipe import BANDS, ReadyRecipe
from cloudtag.pixel_nets.ready.samples import Batch
from cloudtag.pixel_nets.ready.teacher import Teacher
from cloudtag.scene_nets.network import SceneNet

_THIN_WEIGHT = 3.0  # times that of `compute_soft_target_loss`, which is for undrawn classes
_SHADOW_WEIGHT = 2.0
_CONTEXT_STRIDE = 8
_OPAQUE_BLUE = 0.35


def compute_teacher_loss(teacher: Teacher, batch: Batch, recipe: ReadyRecipe) -> torch.Tensor:
    """Return the loss against the drawn labels, with no weighting that would bias its outputs."""
    logits = teacher(batch.images, batch.is_coarse)
    return compute_soft_target_loss(logits, ALL_CLASSES, *_weigh_labels(batch, 2, 1))


def compute_pixel_loss(network: Network, batch: Batch, recipe: ReadyRecipe) -> torch.Tensor:
    """Return the loss of both outputs against the labels, and of the masks against a shift."""
    count = len(batch.images)
    channels = [BANDS.index(band) for band in network.card.inputs]
    images = torch.cat([batch.images, batch.shifted_images])[:, channels]
    context = network.compute_context(functional.avg_pool2d(images, 4)) if network.context else None
    logits = expand_log_odds(network.compute_log_odds(images, context), 2)
    targets, weights = _weigh_labels(batch, recipe.small_cloud_weight, recipe.shadow_weight)
    is_opaque = (batch.images[:, 0] > _OPAQUE_BLUE) & (batch.images[:, -1, :1, :1] > ABSENT_IN_RGB8)
    weights[:, 0] *= 1 + (recipe.opaque_cloud_weight - 1) * is_opaque * targets[:, 0]
    loss = compute_soft_target_loss(logits[:count], ALL_CLASSES, targets, weights)
    if network.context and context is not None:
        cell_weights = functional.avg_pool2d(weights, _CONTEXT_STRIDE)
        cell_sums = functional.avg_pool2d(targets * weights, _CONTEXT_STRIDE)
        cell_logits = expand_log_odds(network.context.head(context[:count]), 1)
        loss = loss + recipe.context_weight * compute_soft_target_loss(
            cell_logits, ALL_CLASSES, cell_sums / (cell_weights + 1e-6), cell_weights
        )

    down, right = batch.shift
    size = images.shape[-1]
    first, second = (
        compute_target_logits(overlap, ALL_CLASSES)[:, 0]
        for overlap in (
            logits[: len(batch.shifted_images), :, down:, right:],
            logits[count:, :, : size - down, : size - right],
        )
    )
    divergence = (first.sigmoid() - second.sigmoid()) * (first - second)  # symmetric KL
    return loss + recipe.shift_weight * divergence.mean()


def compute_cell_loss(network: SceneNet, batch: Batch, recipe: ReadyRecipe) -> torch.Tensor:
    """Return the scene net's loss against each cell's cloud cover."""
    cover = functional.avg_pool2d(batch.labels[:, 0], CELL)
    return functional.binary_cross_entropy_with_logits(
        network(batch.images), cover.nan_to_num(), (~cover.isnan()).float()
    )


def _weigh_labels(
    batch: Batch, small_cloud_weight: float, shadow_weight: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the (N, 3, H, W) targets and their weights, which are 0 where they are unknown."""
    weights = (~batch.labels[:, :3].isnan()).float()
    labels = batch.labels.nan_to_num()
    cloud, _, shadow, is_small = labels.unbind(1)
    weights[:, 0] *= 1 + (small_cloud_weight - 1) * is_small * ~batch.is_coarse[:, 0]
    weights[:, 1] *= _THIN_WEIGHT * cloud
    weights[:, 2] *= _SHADOW_WEIGHT * (1 - cloud) * (1 + (shadow_weight - 1) * shadow)
    return labels[:, :3], weights
