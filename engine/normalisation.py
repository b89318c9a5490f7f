"""The normalisation of the networks' input."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Normalisation:
    """Log reflectance on a fixed scale.

    The log gives faint cirrus over dark ground as much contrast as a bright cloud's edge. The
    scale is fixed because a scene's own statistics would turn overcast into ordinary ground.
    """

    floor: float = 0.03
    centre: float = -1.6
    spread: float = 0.5

    def __call__(self, reflectance: "torch.Tensor") -> "torch.Tensor":
        lifted = reflectance.clamp(-self.floor / 2, 2.0) + self.floor
        return (lifted.log() - self.centre) / self.spread
