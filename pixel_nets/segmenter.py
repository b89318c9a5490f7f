"""The base class of the segmentation networks, and their training recipes."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import nn
from torch.nn import functional

from cloudtag.engine.model_file import ModelCard
from cloudtag.engine.schedule import Schedule


@dataclass(frozen=True)
class Budget:
    """A step trains on `parts` times `crops` crops of `side` px. Masking uses `window` px."""

    steps: int
    side: int  # the crop size; the name is a stored key
    crops: int
    window: int
    parts: int = 1

    @property
    def pixels(self) -> int:
        return self.steps * self.parts * self.crops * self.side**2


@dataclass(frozen=True)
class Recipe:
    """A GPU gets the paper's crops and batches. A CPU gets a budget that takes minutes."""

    cpu: Budget
    gpu: Budget
    schedule: Schedule
    cpu_schedule: Schedule | None = None
    rescale: tuple[float, float] = (1, 1)
    """The range of the random zoom of training crops. 2 enlarges a square of half the size."""

    def get_budget(self, device: torch.device, steps: int) -> Budget:
        """Return the CPU or the GPU budget.

        Args:
            device: The training device.
            steps: Replaces the budget's step count, unless 0.
        """
        budget = self.cpu if device.type == "cpu" else self.gpu
        return replace(budget, steps=steps or budget.steps)

    def get_schedule(self, device: torch.device, steps: int) -> Schedule:
        """Return the CPU or the GPU schedule.

        Args:
            device: The training device.
            steps: The step count.
        """
        cpu_schedule = self.cpu_schedule if device.type == "cpu" else None
        return replace(cpu_schedule or self.schedule, steps=steps)


class Segmenter(nn.Module):
    """Maps (N, bands, H, W) reflectance, free of NaN, to (N, classes, H, W) probabilities.

    `backbone` is the timm network that the card names, whose parts are taken over, or None.
    """

    recipe: ClassVar[Recipe]
    stride: ClassVar[int] = 32
    has_fixed_size: ClassVar[bool] = False  # it takes only squares of the card's window
    has_frozen_backbone: ClassVar[bool] = False  # which is its attribute `backbone`

    def __init__(self, card: ModelCard, backbone: Any) -> None:
        super().__init__()
        self.card = card

    def compute_logits(self, image: torch.Tensor) -> torch.Tensor:
        """`image` is normalised, and its height and width are multiples of the stride."""
        raise NotImplementedError

    def compute_loss(
        self, image: torch.Tensor, labels: torch.Tensor, progress: float
    ) -> torch.Tensor:
        """Return the training loss.

        Args:
            image: Normalised (N, bands, H, W) input.
            labels: (N, H, W) class indices, or IGNORED.
            progress: The completed fraction of the training steps.
        """
        raise NotImplementedError

    def compute_probabilities(self, image: torch.Tensor) -> torch.Tensor:
        return self.compute_logits(image).float().softmax(1)

    def normalise(self, reflectance: torch.Tensor) -> torch.Tensor:
        return self.card.normalisation(reflectance).contiguous(memory_format=torch.channels_last)

    def forward(self, reflectance: torch.Tensor) -> torch.Tensor:
        height, width = reflectance.shape[2:]
        # Rounding up by division, not by a remainder, lets the ONNX exporter see the multiple.
        pad_rows, pad_columns = (
            (length + self.stride - 1) // self.stride * self.stride - length
            for length in (height, width)
        )
        padded = functional.pad(reflectance, (0, pad_columns, 0, pad_rows), mode="replicate")
        return functional.pad(
            self.compute_probabilities(self.normalise(padded)), (0, -pad_columns, 0, -pad_rows)
        )
