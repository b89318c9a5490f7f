"""The second pass: `fast` learns from the run's own soft targets, on all its scenes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from cloudtag.engine.initialisation import (
    SAMPLED_CROPS,
    initialise_from_scratch,
    renormalise_coarse_layers,
)
from cloudtag.engine.model_file import ModelCard
from cloudtag.engine.settings import TrainingConfig
from cloudtag.engine.training import Fit, Part, TrainingJob, set_up_training, train
from cloudtag.fusion.settings import MethodSettings
from cloudtag.pixel_nets.answer_samples import AnswerBatch, AnsweredScene, AnswerSampler
from cloudtag.pixel_nets.losses import compute_soft_target_loss
from cloudtag.pixel_nets.patches import LabelledScene, gather_patches
from cloudtag.pixel_nets.registry import import_network_class
from cloudtag.pixel_nets.samples import TargetSampler
from cloudtag.pixel_nets.segmenter import Segmenter
from cloudtag.pixel_nets.storage import create_network, load_for_fine_tuning, save_network
from cloudtag.scene_nets.storage import read_bundle

# On a GPU too: the CPU paints the crops, and could not supply larger batches in time.
_BUDGET = import_network_class("fast").recipe.cpu


def train_refiner(
    scenes: Sequence[LabelledScene],
    points: Sequence[AnsweredScene],
    card: ModelCard,
    config: TrainingConfig,
    method: MethodSettings,
    path: Path,
    scene_net_file: Path,
) -> list[float]:
    """Train `fast` on the first pass's targets, and return the loss of each step.

    Args:
        scenes: The images and their soft targets.
        points: The scenes that have training points, with those points.
        card: The bands, classes and resolution of the new model.
        config: The steps, seed and device. `start` is the previous round's model, if any.
        method: The constants of the method.
        path: Where the model is written.
        scene_net_file: The model file whose scene net is bundled into the new one.
    """
    recipe = method.pixel_net.refiner
    card = replace(card, network="fast", backbone="", window=_BUDGET.window)
    pixel_count = method.pixel_net.get_pixel_budget(replace(_BUDGET, steps=config.steps).pixels)

    def draw_part(index: int, fit: Fit) -> Part:
        images, targets = sampler.draw(fit(_BUDGET.crops))
        weights = (~np.isnan(targets)).astype(np.float32)
        part = images, np.nan_to_num(targets), weights / _BUDGET.parts
        if not point_sampler:
            return part
        batch = point_sampler.draw(index * recipe.point_crops, recipe.point_crops)
        return [np.concatenate(x) for x in zip(part, _convert_points(batch, method), strict=True)]

    def draw_batch(step: int, fit: Fit) -> list[Part]:
        return [draw_part(step * _BUDGET.parts + index, fit) for index in range(_BUDGET.parts)]

    with set_up_training(config) as (device, rng, scratch):
        network = (
            load_for_fine_tuning(card, config.start) if config.start else create_network(card, None)
        )
        patches = gather_patches(scenes, pixel_count, rng, scratch)
        sampler = TargetSampler(patches, card, _BUDGET.side, rng, method, recipe)
        point_settings = replace(method.adaptation, crop_size=_BUDGET.side)
        point_sampler = AnswerSampler(points, card, point_settings, rng) if points else None
        network.to(device)
        with (
            renormalise_coarse_layers(network)
            if config.start
            else initialise_from_scratch(network, sampler.draw(SAMPLED_CROPS)[0])
        ):
            job = TrainingJob("Training the second pass", draw_batch, _compute_loss, rng)
            schedule = replace(recipe.schedule, steps=config.steps)
            losses = train(network, job, schedule, config.checkpoint).losses
    save_network(network, path, read_bundle(scene_net_file), config.start)
    return losses


def _convert_points(batch: AnswerBatch, method: MethodSettings) -> tuple[np.ndarray, ...]:
    """Return the images, soft targets and weights of crops around points."""
    weights = batch.points.sum(axis=1)
    smoothing = method.pixel_net.refiner.point_smoothing
    targets = np.where(batch.points[:, 1] > 0, 1 - smoothing, smoothing).astype(np.float32)
    scale = method.pixel_net.refiner.point_weight * _BUDGET.side**2 / _BUDGET.parts
    return batch.images, targets, scale * weights


def _compute_loss(
    network: Segmenter, images: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    return compute_soft_target_loss(
        network.compute_logits(images), network.card.classes, targets, weights
    )
