"""Draw batches of crops from the pool of tiles, on the device that trains."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from cloudtag.data.labels.codings import NODATA
from cloudtag.pixel_nets.ready.pool import TilePool
from cloudtag.pixel_nets.ready.recipe import TILE_SIZE, ReadyRecipe
from cloudtag.pixel_nets.ready.sensors import (
    BatchRandom,
    get_relative_wavelengths,
    simulate_sensors,
)

MAX_SHIFT = 3
_SHIFTED_FRACTION = 0.25


class Batch(NamedTuple):
    images: torch.Tensor  # (N, BANDS, H, W)
    labels: torch.Tensor  # (N, 4, H, W) from 0 to 1, or NaN: the target, and small clouds
    is_coarse: torch.Tensor  # (N, 1, 1, 1)
    shifted_images: torch.Tensor  # the first crops again, from `shift` px further down and right
    shift: tuple[int, int]


class ReadySampler:
    """A batch depends only on the seed and its step, so a resumed training gets the same ones."""

    def __init__(
        self, pool: TilePool, recipe: ReadyRecipe, seed: int, device: torch.device
    ) -> None:
        self._recipe = recipe
        self._seed = seed
        self.images = torch.from_numpy(pool.images).to(device)
        self.labels = torch.from_numpy(pool.labels).to(device)
        self._weights = torch.tensor(pool.compute_weights(recipe), device=device)
        self._wavelengths = get_relative_wavelengths(device)
        self.metadata = {
            name: torch.tensor(pool.metadata[name].reshape(len(pool.images), -1, 1, 1).copy())
            for name in pool.metadata.dtype.names or ()
            if name != "dataset"
        }
        self.metadata = {name: values.to(device) for name, values in self.metadata.items()}

    def draw_batch(self, step: int) -> Batch:
        recipe = self._recipe
        rng = np.random.default_rng([self._seed, step])
        size = recipe.crop_sizes[step % len(recipe.crop_sizes)]
        count = max(recipe.batch_pixels // size**2, 1)
        random = BatchRandom(int(rng.integers(2**62)), count, self.images.device)
        draws = random.draw_uniform(0, 1 - 1e-6).flatten()
        indices = torch.searchsorted(self._weights.cumsum(0), draws)
        images, labels = self._crop(indices, size + MAX_SHIFT, random)
        metadata = {name: values[indices] for name, values in self.metadata.items()}
        metadata["wavelengths"] = self._wavelengths
        images = simulate_sensors(images, labels[:, :1], metadata, recipe.sensors, random)
        down, right = (int(x) for x in rng.choice([0, 1, 1, 1, 2, MAX_SHIFT], 2))
        shifted = images[: math.ceil(_SHIFTED_FRACTION * count), :, down:, right:]
        images, labels, shifted = (x[..., :size, :size] for x in (images, labels, shifted))
        return Batch(images, labels, metadata["is_coarse"], shifted, (down, right))

    def _crop(
        self, indices: torch.Tensor, size: int, random: BatchRandom
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return images and labels of the tiles at `indices`: flipped, rotated and enlarged."""
        recipe = self._recipe
        kind = random.draw_uniform(0, 1)
        is_enlarged = kind < recipe.enlarged_fraction
        is_resampled = kind < recipe.enlarged_fraction + recipe.rotated_fraction
        zoom = torch.where(is_resampled, random.draw_log_uniform(0.7, 1.4), 1)
        zoom = torch.where(is_enlarged, random.draw_log_uniform(1.4, recipe.max_zoom), zoom)
        turns = random.draw_uniform(0, 4)
        angle = torch.where(is_resampled, turns, turns.floor()) * (math.pi / 2)
        # Crops reach a little past a tile's edges, where it is mirrored.
        reach = ((TILE_SIZE - size / zoom) / 2).clamp(min=0) + TILE_SIZE / 16
        x, y = ((reach * random.draw_uniform(-1, 1, 2)).round() + TILE_SIZE // 2).unbind(1)
        # Whole offsets from a pixel's centre, so that the other crops are not interpolated
        offsets = torch.arange(size, device=indices.device) - size // 2
        across = offsets / zoom[:, 0] * torch.where(random.draw_flag(0.5)[:, 0], -1, 1)
        down = offsets[:, None] / zoom[:, 0]
        cosine, sine = angle[:, 0].cos(), angle[:, 0].sin()
        grid = torch.stack(
            [x + cosine * across - sine * down, y + sine * across + cosine * down], 3
        )
        grid = grid * (2 / (TILE_SIZE - 1)) - 1
        # A CPU takes one tile at a time, which stays in its cache.
        chunk_size = 1 if indices.device.type == "cpu" else len(indices)
        chunks = map(self._resample, indices.split(chunk_size), grid.split(chunk_size))
        images, percent, known = map(torch.cat, zip(*chunks, strict=True))
        return images, torch.where(known < 0.4, torch.nan, percent / (100 * known))

    def _resample(self, indices: torch.Tensor, grid: torch.Tensor) -> list[torch.Tensor]:
        """Return the images at `grid`, the sum of their known labels, and its weight."""
        images, percent = (x.index_select(0, indices).float() for x in (self.images, self.labels))
        is_known = (NODATA - percent).clamp_(max=1)
        return [
            functional.grid_sample(tiles, grid, "bilinear", "reflection", True)
            for tiles in (images, percent * is_known, is_known)
        ]
