"""The training loop that all networks share."""

import io
import logging
import math
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import nn

from cloudtag.data.errors import ModelError
from cloudtag.data.io.files import write_atomically
from cloudtag.data.resources import create_progress_bar, get_thread_count
from cloudtag.engine.backpropagation import (
    Loss,
    Part,
    get_trainable_parameters,
    move_to_device,
    prepare_backpropagation,
)
from cloudtag.engine.device import (
    create_memory_error,
    limit_torch_threads,
    pick_device,
    select_training_dtype,
)
from cloudtag.engine.schedule import Schedule
from cloudtag.engine.settings import TrainingConfig
from cloudtag.engine.soap import Soap
from cloudtag.engine.weights import preserve_random_state

_log = logging.getLogger("cloudtag")
_TRAINING_LOCK = threading.RLock()  # concurrent trainings would share torch's global generator
_CHECKPOINT_SECONDS = 30
_TIMED_STEPS = 6
_VALIDATIONS = 8
_MAX_HALVINGS = 5
_OPTIMISERS: Mapping[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": partial(torch.optim.AdamW, fused=True),
    "sgd": partial(torch.optim.SGD, momentum=0.9, foreach=True),
    "soap": Soap,
}

Fit = Callable[[int], int]


@dataclass(frozen=True)
class TrainingJob:
    """Batches and their loss: the sum of `compute_loss(network, *part)` over a batch's parts.

    `draw_batch` is called once for each step, in order, on a thread that runs one step ahead. It
    draws its random numbers from `rng` alone, so that a resumed run gets the same batches. Its
    second argument turns a count of samples into one that fits in the device's memory.
    """

    title: str
    draw_batch: Callable[[int, Fit], Sequence[Part]]
    compute_loss: Loss
    rng: Generator
    validation: Sequence[Part] = ()


@dataclass
class History:
    losses: list[float] = field(default_factory=list)
    validation: dict[int, float] = field(default_factory=dict)  # by the count of steps done


@contextmanager
def set_up_training(config: TrainingConfig) -> Iterator[tuple[torch.device, Generator, Path]]:
    """Seed torch, and yield the device, a seeded generator and a temporary directory.

    The caller's random state is restored on exit.

    Args:
        config: Gives the device, the seed and the checkpoint, beside which the directory is made.
    """
    device = pick_device(config.device)
    with (
        _TRAINING_LOCK,
        preserve_random_state(),
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        tempfile.TemporaryDirectory(dir=config.checkpoint.parent) as scratch,
    ):
        torch.default_generator.manual_seed(config.seed)
        if device.type == "cuda":  # `torch.manual_seed` would also seed the caller's other GPUs
            with torch.cuda.device(device):
                torch.cuda.manual_seed(config.seed)
        try:
            yield device, np.random.default_rng(config.seed), Path(scratch)
        except torch.OutOfMemoryError as error:
            raise create_memory_error(device) from error


def train(network: nn.Module, job: TrainingJob, schedule: Schedule, checkpoint: Path) -> History:
    """Train a network in place, and return its losses.

    Args:
        network: It ends in evaluation mode, with the averaged weights.
        job: The batches and the loss.
        schedule: The optimiser and the learning rate.
        checkpoint: Training resumes from this file if it exists. The caller deletes it.
    """
    state = _State(network, schedule, job.rng)
    history = state.history
    saved_at = time.monotonic()
    halvings = 0
    if checkpoint.exists():
        state.load(checkpoint)
        _log.info("%s: resuming at step %d.", job.title, len(history.losses) + 1)

    def fit_count(count: int) -> int:
        return max(count >> halvings, min(count, 2))  # batch norms need two

    def load_batch(step: int) -> tuple[Sequence[Part], Mapping[str, Any]]:
        return job.draw_batch(step, fit_count), job.rng.bit_generator.state

    steps = range(len(history.losses), schedule.steps)
    with (
        limit_torch_threads(min(torch.get_num_threads(), get_thread_count())),
        ThreadPoolExecutor(1) as loader,
        prepare_backpropagation(
            _set_training_mode(network, schedule), job.compute_loss, state.precision, state.scaler
        ) as backward,
    ):
        next_batch = loader.submit(load_batch, steps.start)
        for step in _iterate_with_progress(steps, job.title):
            batch, rng_state = next_batch.result()
            if step + 1 < schedule.steps:
                next_batch = loader.submit(load_batch, step + 1)
            while (loss := _try_backward(backward, batch)) is None:
                next_batch.result()  # one draw at a time
                if (halvings := halvings + 1) > _MAX_HALVINGS:
                    raise create_memory_error(state.device)
                _log.info("%s is out of memory, so the batch is halved.", state.device)
                batch, rng_state = load_batch(step)
                next_batch = loader.submit(load_batch, min(step + 1, schedule.steps - 1))
            _validate_finite(loss, job.title, step)
            history.losses.append(loss)
            state.update(step)
            should_validate = (schedule.steps - 1 - step) % math.ceil(
                schedule.steps / _VALIDATIONS
            ) == 0
            if job.validation and should_validate:
                with torch.no_grad():
                    parts = (move_to_device(network, part) for part in job.validation)
                    losses = [job.compute_loss(network.eval(), *part).item() for part in parts]
                history.validation[step + 1] = float(np.mean(losses))
                _set_training_mode(network, schedule)
            if time.monotonic() - saved_at > _CHECKPOINT_SECONDS:
                state.save(checkpoint, rng_state)
                saved_at = time.monotonic()
    total = sum(float(value.sum()) for value in state.averages.values())
    _validate_finite(total, job.title, schedule.steps - 1)  # no loss has seen the last update
    network.eval().load_state_dict(state.averages, strict=False)
    return history


class _State:
    """The optimiser, the moving average of the weights, and their checkpoint."""

    def __init__(self, network: nn.Module, schedule: Schedule, rng: Generator) -> None:
        self._network = network
        self._schedule = schedule
        self._rng = rng
        self._weights = get_trainable_parameters(network)
        optimiser_class = _OPTIMISERS[schedule.optimiser]
        self._optimiser = optimiser_class(self._weights, weight_decay=schedule.weight_decay)
        # Trainable weights and float buffers, such as batch statistics.
        self._values = {
            name: value.detach()
            for name, value in network.state_dict(keep_vars=True).items()
            if value.requires_grad or (value.is_floating_point() and type(value) is torch.Tensor)
        }
        self.averages: dict[str, torch.Tensor] = {}
        self.history = History()
        self.device = device = self._weights[0].device
        self.precision = select_training_dtype(device, schedule.bfloat16_on_cpu)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.precision == torch.float16)

    def update(self, step: int) -> None:
        schedule = self._schedule
        self._optimiser.param_groups[0]["lr"] = schedule.learning_rate * schedule.get_rate_factor(
            step
        )
        self.scaler.unscale_(self._optimiser)
        nn.utils.clip_grad_norm_(self._weights, schedule.max_grad_norm)
        self.scaler.step(self._optimiser)
        self.scaler.update()
        if step == schedule.steps // 2:
            self.averages = {name: value.clone() for name, value in self._values.items()}
        elif self.averages:
            decay_weight = 1 / max(schedule.averaged_fraction * schedule.steps, 1)
            for name, average in self.averages.items():
                average.lerp_(self._values[name], decay_weight)

    def save(self, path: Path, rng_state: Mapping[str, Any]) -> None:
        content = {
            "values": self._values,
            "averages": self.averages,
            "optimiser": self._optimiser.state_dict(),
            "scaler": self.scaler.state_dict(),
            "history": vars(self.history),
            "draws": rng_state,
            "torch_draws": torch.get_rng_state(),
        }
        buffer = io.BytesIO()  # torch would report a full disk as an error of its own
        torch.save(content, buffer)
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(buffer.getbuffer())

    def load(self, path: Path) -> None:
        try:
            content = torch.load(path, self.device, weights_only=True)
        except Exception as error:  # its zip and pickle readers share no narrower class
            raise ModelError(f"{path}: damaged. Delete it to train from the start.") from error
        self._network.load_state_dict(content["values"], strict=False)
        self._optimiser.load_state_dict(content["optimiser"])
        self.scaler.load_state_dict(content["scaler"] or self.scaler.state_dict())  # {} from a CPU
        self.averages = content["averages"]
        vars(self.history).update(content["history"])
        self._rng.bit_generator.state = content["draws"]
        torch.set_rng_state(content["torch_draws"].cpu())


def _set_training_mode(network: nn.Module, schedule: Schedule) -> nn.Module:
    for layer in network.train().modules():
        if schedule.frozen_norms and isinstance(layer, nn.BatchNorm2d):
            layer.eval()
    return network


def _try_backward(backward: Callable[..., float], batch: Sequence[Part]) -> float | None:
    try:
        return backward(batch)
    except torch.OutOfMemoryError:
        return None  # the error holds the batch's tensors, so it must be released before the retry


def _iterate_with_progress(steps: range, title: str) -> Iterator[int]:
    """Yield `steps`; log a time estimate after the first few, then show a progress bar."""
    yield from steps[:2]  # these are slow, since kernels are chosen in them
    start_time = time.perf_counter()
    timed = steps[2:_TIMED_STEPS]
    yield from timed
    if remaining := steps[_TIMED_STEPS:]:
        minutes = (time.perf_counter() - start_time) / len(timed) * len(remaining) / 60
        _log.info("%s: %d steps, which will take about %.1f min.", title, steps.stop, minutes)
        yield from create_progress_bar(
            remaining, title, total=steps.stop, initial=remaining.start, unit="step", smoothing=0.05
        )


def _validate_finite(value: float, title: str, step: int) -> None:
    if not math.isfinite(value):
        raise ModelError(
            f"{title}: the loss became {value} at step {step + 1}, so no model was written. "
            "Check the scenes' --scale and --offset, and any --weights file."
        )
