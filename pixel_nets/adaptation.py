"""Fine-tune a trained `fast` model directly on the user's tags, points and corrections."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from cloudtag.engine.model_file import ModelCard
from cloudtag.engine.settings import AdaptationSettings, TrainingConfig
from cloudtag.engine.training import Fit, Part, TrainingJob, set_up_training, train
from cloudtag.pixel_nets.answer_samples import AnsweredScene, AnswerSampler, count_crops
from cloudtag.pixel_nets.losses import compute_target_logits
from cloudtag.pixel_nets.storage import load_for_fine_tuning, save_network
from cloudtag.scene_nets.storage import read_bundle


def adapt_network(
    scenes: Sequence[AnsweredScene],
    card: ModelCard,
    config: TrainingConfig,
    settings: AdaptationSettings,
    predict_cloud: Callable[[np.ndarray], np.ndarray],
    scene_net_file: Path,
    path: Path,
) -> list[float]:
    """Fine-tune a model with frozen batch norms, and return the loss of each step.

    Args:
        scenes: The scenes that have answers.
        card: The card of the new model.
        config: The model to start from, the seed, the device and the steps, which may be 0.
        settings: The constants of the adaptation.
        predict_cloud: Returns the starting model's cloud probability of a crop.
        scene_net_file: The model file whose scene net is bundled into the new one.
        path: Where the model is written.
    """
    assert config.start is not None
    losses = []

    def draw_batch(step: int, fit_count: Fit) -> list[Part]:
        size = fit_count(settings.part_size)
        indexes = range(step * settings.part_count, (step + 1) * settings.part_count)
        return [sampler.draw(index * size, size) for index in indexes]

    with set_up_training(config) as (device, rng, _):
        network = load_for_fine_tuning(card, config.start).to(device)
        if config.steps:
            sampler = AnswerSampler(scenes, card, settings, rng, predict_cloud)
            loss = partial(_compute_loss, settings)
            job = TrainingJob("Training the second pass", draw_batch, loss, rng)
            point_count = sum(x.box.area == 1 for scene in scenes for x in scene.answers)
            crop_count = count_crops(scenes, settings)
            schedule = settings.get_schedule(config.steps, crop_count, point_count)
            losses = train(network, job, schedule, config.checkpoint).losses
    save_network(network, path, read_bundle(scene_net_file), config.start)
    return losses


def compute_answer_losses(log_odds: torch.Tensor, mistake_rate: float) -> torch.Tensor:
    """Return the negative log likelihood of the answers 0 and 1, stacked on the second axis.

    With a positive `mistake_rate` the loss is bounded, so an answer that the network confidently
    contradicts has little gradient, unless similar answers move the network towards it.

    Args:
        log_odds: The network's (N, ...) log odds of the value 1.
        mistake_rate: The probability that an answer is the opposite of the truth.
    """
    signed = torch.stack([-log_odds, log_odds], 1)
    if not mistake_rate:
        return -functional.logsigmoid(signed)
    return -(mistake_rate + (1 - 2 * mistake_rate) * signed.sigmoid()).log()


def compute_tag_log_probabilities(
    log_odds: torch.Tensor, settings: AdaptationSettings
) -> torch.Tensor:
    """Return the log probability of each `TileTag`, from the cloud `log_odds` of a tile's pixels.

    The highest few decide whether it has cloud, and the lowest few whether it has clear ground.
    They lie at the threshold in borderline tiles, so tags also constrain the clouds' outlines.
    """
    high_count, low_count = (max(round(x * len(log_odds)), 1) for x in settings.extreme_fractions)
    highest = log_odds.topk(high_count).values.mean()
    lowest = log_odds.topk(low_count, largest=False).values.mean()
    extremes = torch.stack([-highest, highest, -lowest, lowest])
    no_cloud, cloud, ground, no_ground = functional.logsigmoid(extremes)
    return torch.stack([no_cloud, cloud + ground, cloud + no_ground])


def _compute_loss(
    settings: AdaptationSettings,
    network: Any,
    images: torch.Tensor,
    certain: torch.Tensor,
    tags: torch.Tensor,
    points: torch.Tensor,
    tiles: torch.Tensor,
    tag_likelihoods: torch.Tensor,
) -> torch.Tensor:
    """Return the loss of an `AnswerBatch`, at the stride of the network's log odds."""
    logits = functional.pad(network.compute_log_odds(images), (0, 0, 0, 0, 1, 0))
    log_odds = compute_target_logits(logits, network.card.classes)
    losses = sum(
        compute_answer_losses(log_odds, mistake_rate) * _sum_cells(weights)
        for weights, mistake_rate in (
            (certain, 0),
            (tags, settings.tag_mistake_rate),
            (points, settings.point_mistake_rate),
        )
        if weights is certain or weights.any()
    )
    cloud, thin, shadow = torch.as_tensor(losses).sum((0, 1, 3, 4))
    total: torch.Tensor = cloud + settings.thin_weight * thin + shadow
    cells = _sum_cells(tiles.float()) > 0
    for odds, tile, likelihoods in zip(log_odds[:, 0], cells, tag_likelihoods, strict=True):
        if tile.any():
            tag_log_probabilities = compute_tag_log_probabilities(odds[tile], settings)
            total = total - (tag_log_probabilities + likelihoods.log()).logsumexp(0)
    return total / (len(images) * settings.part_count)


def _sum_cells(weights: torch.Tensor) -> torch.Tensor:
    """Return the sums of the 2x2 cells of the last two axes."""
    rows = weights[..., ::2, :] + weights[..., 1::2, :]
    return rows[..., ::2] + rows[..., 1::2]
