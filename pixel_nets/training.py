"""Train a segmenter on labelled scenes, some of which are held out for validation."""

import copy
import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from cloudtag.data.errors import MaskError
from cloudtag.data.labels.codings import CLEAR, CLOUD_CLASSES, NODATA, SHADOW, THICK, THIN
from cloudtag.engine.backpropagation import Loss, move_to_device
from cloudtag.engine.initialisation import SAMPLED_CROPS, initialise_from_scratch
from cloudtag.engine.model_file import ModelCard
from cloudtag.engine.settings import PixelNetSettings, TrainingConfig
from cloudtag.engine.training import Fit, History, Part, TrainingJob, set_up_training, train
from cloudtag.fusion.settings import MethodSettings
from cloudtag.pixel_nets.losses import compute_soft_target_loss, compute_target_logits
from cloudtag.pixel_nets.patches import LabelledScene, Patch, gather_patches
from cloudtag.pixel_nets.registry import import_network_class
from cloudtag.pixel_nets.samples import LabelSampler
from cloudtag.pixel_nets.segmenter import Budget, Segmenter
from cloudtag.pixel_nets.storage import create_network, load_for_fine_tuning, save_network
from cloudtag.scene_nets.storage import Bundle, read_bundle

_log = logging.getLogger("cloudtag")


@dataclass(frozen=True)
class Outcome:
    card: ModelCard
    budget: Budget
    history: History
    held_out: list[str]
    held_out_f1: float | None  # against the given labels, which may be pseudo-labels


def train_segmenter(
    scenes: Sequence[LabelledScene],
    card: ModelCard,
    config: TrainingConfig,
    method: MethodSettings,
    path: Path,
) -> Outcome:
    """Train and write a segmenter. The labels decide its classes.

    Args:
        scenes: The labelled scenes.
        card: The model's card.
        config: With `config.start`, that `fast` model is fine-tuned and keeps its classes. It is
            written unchanged if training lowers its cloud F1 against the labels.
        method: The method parameters.
        path: The file to write.
    """
    settings = method.pixel_net
    recipe = import_network_class(card.network).recipe
    start = config.start
    step_fraction, rate_fraction = settings.fine_tuning if start else (1, 1)

    def draw_batch(step: int, fit_count: Fit) -> list[Part]:
        draws = [sampler.draw(fit_count(budget.crops)) for _ in range(budget.parts)]
        return [(*draw, step / budget.steps, 1 / budget.parts) for draw in draws]

    def draw_validation_batches(patches: Sequence[Patch]) -> list[Part]:
        validation_sampler = LabelSampler(
            patches, card, budget.side, rng, method, is_validation=True
        )
        count = int(settings.validation_fraction * budget.steps * budget.parts) + 1
        count = (
            settings.max_validation_batches
            if start
            else min(count, settings.max_validation_batches)
        )
        return [(*validation_sampler.draw(budget.crops), 1.0, 1.0) for _ in range(count)]

    with set_up_training(config) as (device, rng, scratch):
        steps = config.steps or round(step_fraction * recipe.get_budget(device, 0).steps)
        budget = recipe.get_budget(device, steps)
        schedule = recipe.get_schedule(device, steps)
        rate = rate_fraction * schedule.learning_rate
        schedule = replace(schedule, learning_rate=rate)
        training, held_out, names = _split_scenes(
            scenes, card, budget.pixels, rng, scratch, settings
        )
        labelled = _infer_classes(_count_classes(training))
        card = replace(card, classes=card.classes if start else labelled, window=budget.window)
        card = card.add_training_scenes(patch.scene for patch in training)
        network = (
            load_for_fine_tuning(card, start) if start else create_network(card, config.weights)
        )
        network = network.to(device)
        start_network = copy.deepcopy(network) if start else None
        validation = draw_validation_batches(held_out) if held_out else []
        comparison_batches = validation or (
            draw_validation_batches(training) if start_network else []
        )
        sampler = LabelSampler(
            training,
            card,
            budget.side,
            rng,
            method,
            recipe.rescale,
            is_fine_tuning=bool(start),
        )
        loss: Loss = (
            partial(_compute_fine_tuning_loss, start_network, labelled)
            if start_network
            else _compute_loss
        )
        job = TrainingJob(f"Training {card.network}", draw_batch, loss, rng, validation)
        is_new = schedule.frozen_norms and not start
        with (
            initialise_from_scratch(network, sampler.draw(SAMPLED_CROPS)[0])
            if is_new
            else nullcontext()
        ):
            history = train(network, job, schedule, config.checkpoint)
        if start_network and (_compute_cloud_f1(start_network, comparison_batches) or 0) > (
            _compute_cloud_f1(network, comparison_batches) or 0
        ):
            _log.info("Training did not improve on the model that it started from, which is kept.")
            network = start_network
        score = _compute_cloud_f1(network, validation)
    save_network(network, path, read_bundle(start) if start else Bundle(), start)
    return Outcome(network.card, budget, history, names, score)


def _split_scenes(
    scenes: Sequence[LabelledScene],
    card: ModelCard,
    drawn_pixels: int,
    rng: np.random.Generator,
    directory: Path,
    settings: PixelNetSettings,
) -> tuple[list[Patch], list[Patch], list[str]]:
    """Return the patches for training, those for validation, and the latter's scenes."""
    fraction = settings.held_out_fraction
    pixels = settings.get_pixel_budget(drawn_pixels)
    count = (
        max(round(fraction * len(scenes)), 1) if len(scenes) >= settings.min_scenes_to_split else 0
    )
    shuffled = [scenes[index] for index in rng.permutation(len(scenes))]
    shuffled.sort(key=lambda scene: card.has_learnt(scene.name))
    count = min(count, sum(not card.has_learnt(scene.name) for scene in scenes))
    training = gather_patches(shuffled[count:], pixels, rng, directory / "training")
    held_out = gather_patches(
        shuffled[:count], int(fraction * pixels), rng, directory / "validation"
    )
    if not held_out or ((_count_classes(training) == 0) & (_count_classes(held_out) > 0)).any():
        _log.info("Too few new scenes to hold any out, so all are trained on and none validates.")
        training = training + held_out
        held_out = []
        count = 0
    for kind, codes in (("cloud", [THICK, THIN]), ("clear sky", [CLEAR, SHADOW])):
        if not _count_classes(training)[codes].any():
            raise MaskError(
                f"The labels hold no {kind} on valid pixels, so nothing was trained. Add scenes "
                "that have some, and check any --coding."
            )
    return training, held_out, sorted(scene.name for scene in shuffled[:count])


def _count_classes(patches: Sequence[Patch]) -> np.ndarray:
    return sum((patch.counts[: SHADOW + 1] for patch in patches), np.zeros(SHADOW + 1, np.int64))


def _infer_classes(counts: np.ndarray) -> tuple[str, ...]:
    """Return the classes that the labels distinguish. `counts` holds the pixels of each code."""
    clouds = ("thick", "thin") if counts[THICK] and counts[THIN] else ("cloud",)
    return ("clear", *clouds, "shadow") if counts[SHADOW] else ("clear", *clouds)


def _compute_loss(
    network: Segmenter, images: torch.Tensor, labels: torch.Tensor, progress: float, weight: float
) -> torch.Tensor:
    return weight * network.compute_loss(network.normalise(images), labels, progress)


def _compute_fine_tuning_loss(
    start: Segmenter,
    labelled: Sequence[str],
    network: Segmenter,
    images: torch.Tensor,
    labels: torch.Tensor,
    _progress: float,
    weight: float,
) -> torch.Tensor:
    """Classes that are not among the `labelled` ones are learnt from `start`, and so kept."""
    classes = network.card.classes
    is_known = labels != NODATA
    masks = {name: labels == index for index, name in enumerate(classes)}
    is_cloud = is_known & ~masks["clear"] & ~masks.get("shadow", masks["clear"])
    with torch.no_grad():
        targets = compute_target_logits(start.compute_logits(images), classes).sigmoid()
    targets[:, 0] = is_cloud
    for layer, name in ((1, "thin"), (2, "shadow")):
        if name in labelled and name in classes:
            targets[:, layer] = masks[name]
    weights = torch.stack([is_known, is_cloud, is_known & ~is_cloud], 1) * weight
    return compute_soft_target_loss(network.compute_logits(images), classes, targets, weights)


@torch.no_grad()
def _compute_cloud_f1(network: Segmenter, parts: Sequence[Part]) -> float | None:
    cloudy = [index for index, name in enumerate(network.card.classes) if name in CLOUD_CLASSES]
    true_positives = total_positives = 0
    for images, labels, *_ in parts:
        cloud = network(*move_to_device(network, [images]))[:, cloudy].sum(1).cpu().numpy()
        predicted = (cloud >= 0.5) & (labels != NODATA)
        labelled = np.isin(labels, cloudy)
        true_positives = true_positives + (predicted & labelled).sum()
        total_positives = total_positives + predicted.sum() + labelled.sum()
    return float(2 * true_positives / total_positives) if total_positives else None
