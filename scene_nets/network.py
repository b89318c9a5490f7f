"""The scene net: a RegNetY that scores every small cell of an image in one pass.

After SpecMCD (arXiv 2510.00654), which classifies one window at a time. Changes:
- The trunk is cut at stride 16, and a light head scores cells, which are then pooled to windows.
- Squeeze-and-excitation pools locally, so that a cell depends only on its surroundings.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from cloudtag.data.grid.cells import CELL, STRIDE
from cloudtag.engine.normalisation import Normalisation
from cloudtag.engine.weights import build_stem

_WIDTH = 32


class LocalExcitation(nn.Module):
    """Squeeze-and-excitation over 48 px around each point, instead of the whole image."""

    def __init__(self, excitation: Any, stride: int) -> None:
        super().__init__()
        self.fc1 = excitation.fc1
        self.fc2 = excitation.fc2
        self._pool_size = STRIDE // stride

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        coarse = (
            functional.avg_pool2d(features, self._pool_size) if self._pool_size > 1 else features
        )
        # The first layer is linear, so pooling after it is the same, on fewer channels.
        squeezed = functional.avg_pool2d(self.fc1(coarse), 3, 1, 1, count_include_pad=False)
        gate = self.fc2(squeezed.relu()).sigmoid()
        if self._pool_size > 1:
            gate = functional.interpolate(gate, scale_factor=self._pool_size)
        return features * gate


class SceneNet(nn.Module):
    """Maps (N, bands, H, W) reflectance to (N, H / CELL, W / CELL) cloud logits.

    H and W are multiples of STRIDE. `regnet` is a timm RegNetY for RGB, whose parts are taken over.
    """

    def __init__(self, regnet: Any, bands: Sequence[str], normalisation: Normalisation) -> None:
        super().__init__()
        self.bands = tuple(bands)
        self.normalisation = normalisation
        self.stem = regnet.stem
        self.stem.conv = build_stem(self.stem.conv, self.bands)
        self.stages = nn.ModuleList(regnet.get_submodule(f"s{number}") for number in (1, 2, 3))
        for stage, stride in zip(self.stages, (4, 8, 16), strict=True):
            for block in stage.children():
                block.se = LocalExcitation(block.se, stride)
        fine, coarse = (entry["num_chs"] for entry in regnet.feature_info[2:4])
        self.from_coarse = nn.Conv2d(coarse, _WIDTH, 1)
        self.from_fine = nn.Conv2d(fine, _WIDTH, 1)
        # ImageNet features suppress the absolute colour that separates cloud from snow and sand.
        self.from_colour = nn.Sequential(
            nn.Conv2d(len(bands), _WIDTH, 1, bias=False),
            nn.BatchNorm2d(_WIDTH),
            nn.ReLU(),
            nn.Conv2d(_WIDTH, _WIDTH, 1),
        )
        self.head = nn.Sequential(
            nn.ReLU(), nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1), nn.ReLU(), nn.Conv2d(_WIDTH, 1, 1)
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, reflectance: torch.Tensor) -> torch.Tensor:
        image = self.normalisation(reflectance).contiguous(memory_format=torch.channels_last)
        return self.compute_features(image)[-1][:, 0].float()

    def compute_features(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Return the normalised `image`'s features at strides 2, 4 and 8, and its cell logits."""
        stride_2 = self.stem(image)
        stride_4 = self.stages[0](stride_2)
        fine = self.stages[1](stride_4)
        coarse = self.from_coarse(self.stages[2](fine))
        cells = self.head[:-1](
            functional.interpolate(coarse, scale_factor=2, mode="bilinear")
            + self.from_fine(fine)
            + self.from_colour(functional.avg_pool2d(image, CELL))
        )
        return stride_2, stride_4, cells, self.head[-1](cells)
