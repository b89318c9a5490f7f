"""Train the scene net progressively: on 256 px samples, then with 128 px, then with 64 px."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

from cloudtag.engine.model_file import GRAPH, ModelCard
from cloudtag.engine.settings import TrainingConfig
from cloudtag.engine.training import Fit, Part, TrainingJob, set_up_training, train
from cloudtag.engine.weights import load_pretrained_backbone
from cloudtag.fusion.settings import MethodSettings
from cloudtag.scene_nets.losses import compute_bag_clear_loss, compute_bag_cloud_loss
from cloudtag.scene_nets.network import SceneNet
from cloudtag.scene_nets.patches import TaggedScene, gather_patches
from cloudtag.scene_nets.samples import Sampler
from cloudtag.scene_nets.storage import read_bundle, restore_scene_net, save_scene_net


def train_scene_net(
    scenes: Sequence[TaggedScene],
    card: ModelCard,
    config: TrainingConfig,
    method: MethodSettings,
    path: Path,
) -> list[float]:
    """Train and write a scene net, and return the loss at each step.

    Args:
        scenes: The tagged scenes.
        card: The model's card.
        config: With `config.start`, training continues from the scene net in that file, and
            `config.steps` may be 0.
        method: The method parameters.
        path: The file to write.
    """
    settings = method.scene_net
    losses = []
    start = read_bundle(config.start).unprefixed_arrays if config.start else {}

    def draw_batch(step: int, fit_count: Fit) -> list[Part]:
        _, sizes = max(phase for phase in settings.phases if phase[0] <= step / config.steps)
        batch = [sampler.draw(size, fit_count(count)) for size, count in sizes]
        # These weights make the loss a mean over the cells, and over the bags, of all sizes.
        cells = max(sum(int(samples.known.sum()) for samples in batch), 1)
        bags = max(sum(len(samples.bags) for samples in batch), 1)
        return [(*samples, 1 / cells, settings.bag_weight / bags) for samples in batch]

    def compute_loss(network: SceneNet, *part: Any) -> torch.Tensor:
        images, cover, known, bags, owners, gaps, per_cell, per_bag = part
        logits = network(images)
        by_cell = functional.binary_cross_entropy_with_logits(logits, cover, reduction="none")
        in_bags = logits[owners]
        cloud = compute_bag_cloud_loss(in_bags, bags, settings.bag_sharpness)
        by_bag = cloud + compute_bag_clear_loss(in_bags, bags, gaps, settings.gap_fraction)
        return per_cell * (by_cell * known).sum() + per_bag * by_bag.sum()

    with set_up_training(config) as (device, rng, _):
        if start:
            network = restore_scene_net(card, start)
            schedule = settings.adaptation_schedule
        else:
            regnet = load_pretrained_backbone(card.backbone, config.weights)
            schedule = settings.schedule
            network = SceneNet(regnet, card.inputs, card.normalisation)
        if config.steps:
            sampler = Sampler(gather_patches(scenes, card, rng, method), card, rng, settings)
            job = TrainingJob("Training the scene net", draw_batch, compute_loss, rng)
            schedule = replace(schedule, steps=config.steps)
            losses = train(network.to(device), job, schedule, config.checkpoint).losses
    save_scene_net(network, card, path, start.get(GRAPH))
    return losses
