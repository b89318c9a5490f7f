"""Batches of augmented crops: with class labels for segmenters, and soft targets for the refiner.

A soft target is (3, H, W): the probability of cloud, of thin if it is cloud, and of shadow if it is
not. NaN is unknown. A patch holds it in percent, beside a layer that marks the user's corrections.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from cloudtag.data.labels.codings import CLEAR, NODATA, SHADOW, THICK, THIN, convert_to_fractions
from cloudtag.data.synthetic.painting import Painter
from cloudtag.data.synthetic.targets import paint_target
from cloudtag.engine.model_file import ModelCard
from cloudtag.engine.optional_bands import get_fill_value, pad_missing_bands
from cloudtag.engine.sampling import WeightedChoice, apply_random_symmetry, jitter_gain
from cloudtag.engine.settings import CropSettings, RefinerRecipe
from cloudtag.fusion.settings import MethodSettings
from cloudtag.pixel_nets.patches import Patch

_GRID = 16  # px between the corners at which clear and corrected crops are looked for


@dataclass
class _Sampler:
    patches: Sequence[Patch]
    card: ModelCard
    size: int
    rng: np.random.Generator
    method: MethodSettings

    def _prepare(self, settings: CropSettings, fields: int = 24) -> None:
        self._settings = settings
        fields *= bool(settings.varied_fraction or settings.painted_fraction)
        self._painters = {
            bands: Painter(bands, self.rng, settings.paint, fields)
            for bands in sorted(set(map(self._get_bands, self.patches)))
        }
        self._labelled = WeightedChoice(self.patches, [p.counts.sum() for p in self.patches])

    def _get_bands(self, patch: Patch) -> tuple[str, ...]:
        return patch.bands or self.card.inputs[: patch.band_count]

    def _augment(self, patch: Patch, image: np.ndarray, target: np.ndarray) -> list[np.ndarray]:
        jitter_gain(image, self.rng, *self._settings.gains)
        has_optional = len(image) > len(self.card.bands)
        if has_optional and self.rng.random() < self.method.pixel_net.without_optional_fraction:
            image = image[: len(self.card.bands)]
        return apply_random_symmetry(self.rng, self._pad_bands(patch, image), target)

    def _pad_bands(self, patch: Patch, image: np.ndarray) -> np.ndarray:
        return pad_missing_bands(
            image, self._get_bands(patch), self.card.inputs, get_fill_value(self.card.values)
        )

    def _paint(self, patch: Patch, image: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Paint ground and clouds on a clear crop, and return its soft target. Both in place."""
        rng = self.rng
        settings = self._settings
        shadow = target[2]
        painter = self._painters[bands := self._get_bands(patch)]
        if rng.random() < settings.varied_fraction:
            painter.vary_ground(image)
            if settings.salt_fraction and rng.random() < settings.salt_fraction:
                painter.paint_salt_pan(image)
            shadow[shadow > 0] = np.nan  # it may have been painted over
        if rng.random() < settings.painted_fraction:
            paint_target(
                image, target, bands, painter.paint_clouds, self.method.thickness.thick_from
            )
        return target


@dataclass
class LabelSampler(_Sampler):
    """Draws crops with indices into the card's classes. Those for validation are not augmented."""

    rescale: tuple[float, float] = (1, 1)
    is_validation: bool = False
    is_fine_tuning: bool = False

    def __post_init__(self) -> None:
        settings = self.method.pixel_net
        crops = settings.fine_tuning_crops if self.is_fine_tuning else settings.segmenter_crops
        self._prepare(crops, 0 if self.is_validation else 24)
        index = {name: channel for channel, name in enumerate(self.card.classes)}
        self._index = np.full(NODATA + 1, NODATA, np.int64)
        self._index[[CLEAR, THICK, THIN]] = 0, 1, index.get("thin", 1)
        self._index[SHADOW] = index.get("shadow", 0)

    def draw(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return (`count`, bands, size, size) reflectance and (`count`, size, size) indices."""
        images, labels = zip(*(self._draw_crop() for _ in range(count)), strict=True)
        return np.stack(images), self._index[np.stack(labels)]

    def _draw_crop(self) -> list[np.ndarray]:
        patch = self._labelled.draw(self.rng)
        shape = (self.size, self.size)
        zoom = 1 if self.rescale == (1, 1) else self.rng.uniform(*self.rescale)
        for _ in range(8):  # masks may be drawn on only a little of a patch
            image, (labels,) = patch.read_random_crop(self.rng, round(self.size / zoom))
            if (labels != NODATA).any():
                break
        if labels.shape != shape:
            image = np.stack([cv2.resize(band, shape) for band in image])
            labels = cv2.resize(labels, shape, interpolation=cv2.INTER_NEAREST_EXACT)
        if self.is_validation:
            return [self._pad_bands(patch, image), labels]
        if not labels.any():
            cloud, thin, shadow = self._paint(patch, image, np.zeros((3, *shape), np.float32))
            if "shadow" in self.card.classes:
                labels[np.isnan(shadow)] = NODATA
                labels[shadow == 1] = SHADOW
            labels[cloud == 1] = THICK
            labels[thin == 1] = THIN
        return self._augment(patch, image, labels)


@dataclass
class TargetSampler(_Sampler):
    """Draws crops with soft targets. Clear crops and corrected ones are sampled at set rates."""

    recipe: RefinerRecipe

    def __post_init__(self) -> None:
        self._prepare(self.recipe.crops)
        corners = zip(*map(self._find_corners, self.patches), strict=True)
        self._clear, self._corrected = map(self._balance_scenes, corners)

    def draw(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return (`count`, bands, size, size) reflectance and (`count`, 3, size, size) targets."""
        images, targets = zip(*(self._draw_crop() for _ in range(count)), strict=True)
        return np.stack(images), np.stack(targets)

    def _find_corners(self, patch: Patch) -> tuple[np.ndarray, np.ndarray]:
        """Return the corners, in steps of _GRID, of clear crops and of corrected ones."""
        (cloud, *_, is_corrected) = patch.read_label_layers()
        settings = self.method.pixel_net
        cells = self.size // _GRID
        grid = [-(-length // _GRID) for length in cloud.shape[::-1]]

        def average_over_crops(layer: np.ndarray) -> np.ndarray:
            coarse = cv2.resize(layer.astype(np.float32), grid, interpolation=cv2.INTER_AREA)
            means = cv2.blur(coarse, (cells, cells), anchor=(0, 0))
            return means[: max(grid[1] - cells, 0) + 1, : max(grid[0] - cells, 0) + 1]

        cloud = np.where(cloud == NODATA, settings.unknown_percent, cloud)
        is_clear = average_over_crops(cloud) < settings.clear_percent
        return np.argwhere(is_clear), np.argwhere(average_over_crops(is_corrected == 1) > 1e-4)

    def _balance_scenes(
        self, corners: Sequence[np.ndarray]
    ) -> WeightedChoice[tuple[Patch, np.ndarray]]:
        """Weigh the patches' corners so that a scene with few is still sampled."""
        candidates = [(patch, x) for patch, x in zip(self.patches, corners, strict=True) if len(x)]
        counts = Counter(patch.scene for patch, x in candidates for _ in range(len(x)))
        power = self.method.pixel_net.scene_exponent
        return WeightedChoice(
            candidates, [len(x) * counts[patch.scene] ** power for patch, x in candidates]
        )

    def _draw_crop(self) -> list[np.ndarray]:
        rng = self.rng
        draw = self.rng.random()
        is_clear = draw < self.recipe.clear_fraction and self._clear.items
        if is_clear or (draw > 1 - self.recipe.corrected_fraction and self._corrected.items):
            patch, corners = (self._clear if is_clear else self._corrected).draw(rng)
            top, left = rng.choice(corners) * _GRID + rng.integers(_GRID, size=2)
            image, labels = patch.read_crop(top, left, self.size)
        else:
            patch = self._labelled.draw(rng)
            image, labels = patch.read_random_crop(rng, self.size)
        target = convert_to_fractions(labels[:3])
        if is_clear:
            target[0, target[0] < self.recipe.cleared_below] = 0
            self._paint(patch, image, target)
        return self._augment(patch, image, target)
