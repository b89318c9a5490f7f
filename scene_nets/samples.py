"""Training samples of 256, 128 and 64 px, from tile tags and painted clouds.

Every part of a `clear` or `overcast` tile carries its tag. A `cloudy` tile is a bag, as in multiple
instance learning: some of its cells are cloud and some are clear.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from cloudtag.data.grid.cells import average_cells
from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.tiles import Tile, TileTag
from cloudtag.data.synthetic.painting import Painter
from cloudtag.engine.model_file import ModelCard
from cloudtag.engine.optional_bands import get_fill_value, pad_missing_bands
from cloudtag.engine.sampling import WeightedChoice, apply_random_symmetry, jitter_gain
from cloudtag.engine.settings import SceneNetSettings
from cloudtag.scene_nets.patches import PATCH, Patch


class Samples(NamedTuple):
    """N samples of one size, and the M bags in them."""

    images: np.ndarray  # (N, bands, size, size)
    cover: np.ndarray  # (N, cells, cells): the fraction of cloud
    known: np.ndarray  # (N, cells, cells): whether `cover` is known
    bags: np.ndarray  # (M, cells, cells): the cells of a cloudy tile
    owners: np.ndarray  # (M,): the sample that each bag lies in
    gaps: np.ndarray  # (M,): the fraction of each bag that is clear


class Sampler:
    def __init__(
        self,
        patches: Sequence[Patch],
        card: ModelCard,
        rng: np.random.Generator,
        settings: SceneNetSettings,
    ) -> None:
        self._rng = rng
        self._settings = settings
        self._card = card
        band_sets = sorted({patch.bands for patch in patches})
        self._painters = {bands: Painter(bands, rng, settings.paint) for bands in band_sets}
        self._tiles = [(patch, tile) for patch in patches for tile in patch.tiles]
        areas = [tile.box.area for _, tile in self._tiles]
        overcast = np.average(
            [tile.tag is TileTag.OVERCAST for _, tile in self._tiles], weights=areas
        )
        self._overcast_fraction = np.clip(overcast, *settings.overcast_fractions)
        self._get_choice = cache(self._build_choice)

    def draw(self, size: int, count: int) -> Samples:
        """Return a batch of augmented samples.

        Args:
            size: Height and width in pixels.
            count: The number of samples.
        """
        # Evenly spaced draws keep each batch close to the intended mix.
        draws = (np.arange(count) + self._rng.random()) / count
        tags = np.where(draws > 1 - self._overcast_fraction, TileTag.OVERCAST, TileTag.CLEAR)
        tags = np.where(draws < self._settings.cloudy_fraction, TileTag.CLOUDY, tags)
        images, maps, gaps = zip(
            *(self._draw_sample(TileTag(tag), size) for tag in tags), strict=True
        )
        return Samples(
            images=np.stack(images),
            cover=np.stack([layers[0] for layers in maps]),
            known=np.stack([layers[1] > self._settings.known_from for layers in maps]),
            bags=np.concatenate([layers[2:] > 0 for layers in maps]),
            owners=np.repeat(np.arange(count), [len(fractions) for fractions in gaps]),
            gaps=np.concatenate(gaps, dtype=np.float32),
        )

    def _build_choice(self, tag: TileTag, size: int) -> WeightedChoice[tuple[Patch, Tile]]:
        """Return the tiles of `tag` that fit a sample, or the clear ones if there are none."""
        max_size = size if tag is TileTag.CLOUDY else PATCH
        candidates = [
            (p, t) for p, t in self._tiles if t.tag is tag and max(t.box.shape) <= max_size
        ]
        # A scene with few tiles of this kind shows ground that the others do not.
        counts = Counter(patch.scene for patch, _ in candidates)
        power = self._settings.scene_exponent
        weights = [tile.box.area * counts[patch.scene] ** power for patch, tile in candidates]
        return (
            WeightedChoice(candidates, weights)
            if candidates
            else self._get_choice(TileTag.CLEAR, size)
        )

    def _draw_sample(self, tag: TileTag, size: int) -> tuple[np.ndarray, np.ndarray, list[float]]:
        """Return an image, its (cover, known, *bags) cell maps, and each bag's clear fraction."""
        rng = self._rng
        settings = self._settings
        patch, chosen = self._get_choice(tag, size).draw(rng)
        top, left = (self._draw_offset(span, size) for span in chosen.box.slices)
        box = Box.create_square(top, left, size)
        image = patch.image[:, *box.slices].astype(np.float32)
        cloud, known = np.zeros((2, size, size), bool)
        bags = []
        gaps = []
        for tile in patch.tiles:
            part = (tile.box & box).make_relative_to(box).slices
            if tile.tag is not TileTag.CLOUDY:
                known[part] = True
                cloud[part] = tile.tag is TileTag.OVERCAST
            elif chosen.tag is TileTag.CLOUDY and box.contains(tile.box):
                bags.append(np.zeros_like(known))
                bags[-1][part] = True
                gaps.append(patch.gaps[tile.box])
        if chosen.tag is TileTag.CLEAR:
            if not cloud.any():
                self._painters[patch.bands].vary_ground(image)
            jitter_gain(image, rng, settings.gains[0] / 2, settings.gains[1])
            if rng.random() < settings.painted_fraction:
                painted = self._painters[patch.bands].paint_clouds(image)
                cloud = cloud | painted
                known = known | painted
        jitter_gain(image, rng, *settings.gains)
        maps = np.stack([average_cells(x & patch.valid[box.slices]) for x in (cloud, known, *bags)])
        maps[0] /= np.maximum(maps[1], 1e-6)
        image = pad_missing_bands(
            image, patch.bands, self._card.inputs, get_fill_value(self._card.values)
        )
        image, maps = apply_random_symmetry(rng, image, maps)
        return image, maps, gaps

    def _draw_offset(self, span: slice, size: int) -> int:
        """Return where a sample starts so that it lies in `span`, or holds a shorter one."""
        low, high = sorted((span.start, span.stop - size))
        return int(self._rng.integers(max(low, 0), min(high, PATCH - size) + 1))
