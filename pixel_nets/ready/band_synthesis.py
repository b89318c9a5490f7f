"""Estimate the nir or swir1 band of the tiles that have only the other.

Each dataset has its own bands and its own style of outlines. Without synthetic bands, a network
would learn each combination of bands from one dataset alone.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from cloudtag.pixel_nets.ready.recipe import BLUE, GREEN, NIR, RED, SWIR1

_STEP_COUNT = 1000
_BATCH_SIZE = 2048
_WIDTH = 32
_PIXEL_STEP = 16


def synthesise_bands(images: np.ndarray, has_band: np.ndarray, device: torch.device) -> np.ndarray:
    """Fill in missing bands by a regression on each pixel's others, and return which were filled.

    Args:
        images: (N, BANDS, H, W) reflectance, which is changed in place.
        has_band: (N, BANDS) booleans.
        device: Runs the regression.
    """
    is_synthetic = np.zeros_like(has_band)
    (complete,) = np.nonzero(has_band[:, NIR] & has_band[:, SWIR1])
    if not len(complete):
        return is_synthetic
    samples = np.stack([images[index, :, ::_PIXEL_STEP, ::_PIXEL_STEP] for index in complete])
    pixels = _flatten(samples.swapaxes(0, 1), device)
    # Only swir1 tells snow from cloud, and the dataset that lacks it has no snow.
    is_snow = (pixels[:, BLUE] > 0.45) & (pixels[:, SWIR1] < 0.5 * pixels[:, BLUE])
    for missing, other, examples in ((NIR, SWIR1, pixels), (SWIR1, NIR, pixels[~is_snow])):
        inputs = [BLUE, GREEN, RED, other]
        regression = _fit_regression(examples, inputs, missing)
        is_synthetic[:, missing] = has_band[:, other] & ~has_band[:, missing]
        for index in np.flatnonzero(is_synthetic[:, missing]):
            with torch.no_grad():
                roots = regression(_flatten(images[index, inputs], device) - 0.4)
            images[index, missing] = roots.relu().square().cpu().numpy().reshape(images.shape[2:])
    return is_synthetic


def _flatten(image: np.ndarray, device: torch.device) -> torch.Tensor:
    """Return the square roots of (bands, ...) `image` as (pixels, bands)."""
    return torch.tensor(image, device=device).flatten(1).T.float().clamp(0, 2).sqrt()


def _fit_regression(pixels: torch.Tensor, inputs: Sequence[int], output: int) -> nn.Module:
    layers = nn.Linear(len(inputs), _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU()
    regression = nn.Sequential(*layers, nn.Linear(_WIDTH, 1)).to(pixels.device)
    optimiser = torch.optim.Adam(regression.parameters(), 0.01)
    for step in range(_STEP_COUNT):
        optimiser.param_groups[0]["lr"] = 0.01 * (1 - step / _STEP_COUNT)
        batch = pixels[torch.randint(len(pixels), (_BATCH_SIZE,), device=pixels.device)]
        optimiser.zero_grad()
        (regression(batch[:, inputs] - 0.4)[:, 0] - batch[:, output]).abs().mean().backward()
        optimiser.step()
    return regression
