"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of Shampoo's preconditioner.

A narrow, randomly initialised network converges several times as fast with it as with AdamW.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

_MOMENTUM = 0.92
_VARIANCE = 0.98
_COVARIANCE = 0.99
_STATISTICS_STEPS = 3  # these only gather statistics
_EARLY_STEPS = 400  # after them the basis changes slowly
_REFRESH_INTERVALS = 40, 100  # steps between eigendecompositions, early and later


class Soap(torch.optim.Optimizer):
    """Biases and norms get plain Adam, and no weight decay."""

    def __init__(self, weights: Iterable[nn.Parameter], weight_decay: float) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            update = _compute_update(
                weight.grad.reshape(len(weight), -1), self.state[weight], weight.ndim > 1
            )
            if self.state[weight]["step"] > _STATISTICS_STEPS:
                weight.mul_(1 - group["lr"] * group["weight_decay"] * (weight.ndim > 1))
                weight.sub_(update.view(weight.shape), alpha=group["lr"])


def _compute_update(
    gradient: torch.Tensor, state: dict[str, Any], is_rotated: bool
) -> torch.Tensor:
    """Return Adam's update of a matrix, whose moments `state` holds in the rotated basis."""
    if not state:
        state.update(step=0, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
    state["step"] = step = state["step"] + 1
    if is_rotated:
        _update_basis(gradient, state)
        gradient = state["rows"].T @ gradient @ state["columns"]
    mean = state["mean"].lerp_(gradient, 1 - _MOMENTUM) / (1 - _MOMENTUM**step)
    square = state["square"].lerp_(gradient.square(), 1 - _VARIANCE) / (1 - _VARIANCE**step)
    # After a change of basis the two moments may not fit each other, and their ratio is unbounded.
    update: torch.Tensor = (mean / (square.sqrt() + 1e-8)).clamp_(-1, 1)
    return state["rows"] @ update @ state["columns"].T if is_rotated else update


def _update_basis(gradient: torch.Tensor, state: dict[str, Any]) -> None:
    """Keep the eigenvectors of the running covariances of `gradient`'s rows and its columns."""
    step = state["step"]
    matrices = {"rows": gradient, "columns": gradient.T}
    if step <= _EARLY_STEPS or step % 3 == 0:
        for name, matrix in matrices.items():
            empty = matrix.new_zeros(()).expand(len(matrix), len(matrix))
            covariance = state.get(f"{name} covariance", empty)
            state[f"{name} covariance"] = covariance.addmm(matrix, matrix.T, beta=_COVARIANCE)
    if step <= _STATISTICS_STEPS or step % _REFRESH_INTERVALS[step > _EARLY_STEPS] == 0:
        mean = state["rows"] @ state["mean"] @ state["columns"].T if step > 1 else state["mean"]
        state.update(
            {name: _compute_eigenvectors(state[f"{name} covariance"]) for name in matrices}
        )
        state["mean"] = state["rows"].T @ mean @ state["columns"]


def _compute_eigenvectors(covariance: torch.Tensor) -> torch.Tensor:
    # Dead units leave rows of zeros, on which the decomposition may not converge.
    scaled = covariance / (covariance.trace() + 1e-30)
    scaled.diagonal().add_(1e-7)
    vectors: torch.Tensor = torch.linalg.eigh(scaled).eigenvectors
    return vectors
