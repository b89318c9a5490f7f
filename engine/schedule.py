"""The optimiser's settings, and the learning rate over time."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Schedule:
    """A linear warm-up, a decay, and a moving average of the weights over the last steps."""

    steps: int
    learning_rate: float = 2e-3
    weight_decay: float = 0.02
    optimiser: Literal["adamw", "sgd", "soap"] = "adamw"
    decay: Literal["cosine", "poly"] = "cosine"
    warm_up: float = 0.04
    min_warm_up_steps: int = 0  # so a short training never reaches the full rate
    averaged_fraction: float = 0.15
    max_grad_norm: float = 1.0
    bfloat16_on_cpu: bool = False  # where it has such instructions
    frozen_norms: bool = False  # batch norms keep their statistics

    def get_rate_factor(self, step: int) -> float:
        """Return the multiplier of `learning_rate` at the zero-based `step`."""
        warm_up_factor = min(
            1.0, (step + 1) / max(self.warm_up * self.steps, self.min_warm_up_steps)
        )
        if self.decay == "poly":
            return warm_up_factor * math.pow(1 - step / self.steps, 0.9)
        return warm_up_factor * (0.55 + 0.45 * math.cos(math.pi * step / self.steps))


FROM_SCRATCH = Schedule(
    0, 3e-3, 0.02, "soap", "poly", averaged_fraction=0.05, bfloat16_on_cpu=True, frozen_norms=True
)
"""For `fast`, inside `initialisation.initialise_from_scratch` or `renormalised`."""
