"""From a batch to gradients: in parallel on a CPU, and in mixed precision on a GPU."""

import copy
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from cloudtag.data.resources import get_thread_count
from cloudtag.engine.device import limit_torch_threads

Part = Sequence[Any]
"""A micro-batch: the arrays and the numbers that a loss takes after the network."""
Loss = Callable[..., torch.Tensor]


def get_trainable_parameters(network: nn.Module) -> list[nn.Parameter]:
    """Return the parameters of `network` that require a gradient."""
    return [weight for weight in network.parameters() if weight.requires_grad]


def move_to_device(network: nn.Module, part: Part) -> Part:
    """Convert the arrays in a micro-batch to tensors.

    Args:
        network: Its device is used.
        part: The micro-batch.
    """
    device = next(network.parameters()).device
    return [torch.as_tensor(x, device=device) if isinstance(x, np.ndarray) else x for x in part]


@contextmanager
def prepare_backpropagation(
    network: nn.Module, compute_loss: Loss, precision: torch.dtype, scaler: torch.amp.GradScaler
) -> Iterator[Callable[[Sequence[Part]], float]]:
    """Yield a function that sets the gradients from a batch's parts and returns its loss.

    A small network's operations are too short to share between cores, so a CPU runs two parts in
    parallel. Each has a replica of the network, with shared weights but its own batch statistics,
    so nothing depends on which finishes first. The first part's statistics are kept. A network
    that draws random numbers must be given one part on a CPU, or its draws would race.

    Args:
        network: The network to train.
        compute_loss: Takes the network and the items of one part.
        precision: The autocast type; float32 disables autocast.
        scaler: Scales the loss for float16.
    """
    weights = get_trainable_parameters(network)
    replicas = [network]
    device = weights[0].device

    def backpropagate_part(replica: nn.Module, part: Part) -> tuple[float, Sequence[torch.Tensor]]:
        with torch.autocast(device.type, precision, enabled=precision != torch.float32):
            loss = compute_loss(replica, *move_to_device(replica, part))
        # Layers that are switched on late have no gradient until then.
        return loss.item(), torch.autograd.grad(scaler.scale(loss), weights, allow_unused=True)

    def backpropagate(batch: Sequence[Part]) -> float:
        is_parallel = device.type == "cpu" and len(batch) > 1
        if is_parallel and len(replicas) == 1:
            # Once, not at each step: torch forgets its prepared kernels when the count is set.
            stack.enter_context(limit_torch_threads(max(torch.get_num_threads() // 2, 1)))
        while len(replicas) < len(batch):
            shared = {id(weight): weight for weight in network.parameters()}
            replicas.append(copy.deepcopy(network, shared))
        results = (pool.map if is_parallel else map)(backpropagate_part, replicas, batch)
        losses, gradients = zip(*results, strict=True)
        for weight, first, *others in zip(weights, *gradients, strict=True):
            # The fused optimiser assumes that a gradient is laid out like its weight.
            weight.grad = (
                None if first is None else torch.empty_like(weight).copy_(sum(others, first))
            )
        return sum(losses)

    with ExitStack() as stack, ThreadPoolExecutor(min(get_thread_count(), 2)) as pool:
        yield backpropagate
