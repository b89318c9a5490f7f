"""Batches of crops around the user's tags, points and corrections, with their loss weights."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cloudtag.data.grid.nodata import fill_nodata
from cloudtag.data.grid.windows import Box, BoxReader
from cloudtag.data.labels.codings import convert_to_fractions
from cloudtag.data.labels.tiles import TileTag
from cloudtag.data.synthetic.painting import Painter
from cloudtag.engine.model_file import ModelCard
from cloudtag.engine.optional_bands import get_fill_value, pad_missing_bands
from cloudtag.engine.sampling import apply_random_symmetry, jitter_gain
from cloudtag.engine.settings import AdaptationSettings
from cloudtag.fusion.answers import CLOUD_LAYER, Answer

_FIELD_COUNT = 4  # of the painter's noise


@dataclass(frozen=True)
class AnsweredScene:
    """A scene on the working grid, with what the user has stated about it.

    Attributes:
        bounds: The bounds of the grid.
        bands: The names of the layers of `read_image`.
        read_image: Reads (bands, H, W) reflectance, with NaN for nodata.
        answers: Its tags and points, and an answer with no labels for each corrected region.
        read_start: Reads the starting model's encoded probabilities, if there is such a model.
        read_correction: Reads the corrections as encoded probabilities, if there are any.
    """

    bounds: Box
    bands: Sequence[str]
    read_image: BoxReader
    answers: Sequence[Answer]
    read_start: BoxReader | None = None
    read_correction: BoxReader | None = None

    def find_answers(self, box: Box) -> list[Answer]:
        """Return the answers that intersect `box`."""
        top, left, bottom, right = self._corners
        hits = (top < box.bottom) & (left < box.right) & (bottom > box.top) & (right > box.left)
        return [self.answers[index] for index in np.flatnonzero(hits).tolist()]

    @cached_property
    def _corners(self) -> np.ndarray:
        return np.array([astuple(answer.box) for answer in self.answers]).T


def count_crops(scenes: Sequence[AnsweredScene], settings: AdaptationSettings) -> int:
    """Return the number of crops in an epoch over the answers of `scenes`, under `settings`."""
    return sum(settings.count_crops(x.box.area) for scene in scenes for x in scene.answers)


class AnswerBatch(NamedTuple):
    """N crops. A weight array is (N, 2, 3, H, W): for the values 0 and 1 of each encoded layer."""

    images: np.ndarray  # (N, bands, H, W)
    certain: np.ndarray  # the weights of corrections, confirmed tags and the starting model
    tags: np.ndarray  # the weights of the other tags
    points: np.ndarray  # the weights of the points
    tiles: np.ndarray  # (N, H, W): the valid pixels of any tile that each crop was drawn for
    tag_likelihoods: np.ndarray  # (N, 3): the probability of its answer, given each true TileTag


class AnswerSampler:
    """Draws a crop around each answer in turn. The answers' weights in a crop sum to at most 1.

    Args:
        scenes: The scenes that have answers.
        card: The model's card.
        settings: The constants of the adaptation.
        rng: The random generator. Construction draws the order of the answers from it.
        predict_cloud: Returns the starting model's cloud probability of all the network's inputs.
            If given, each batch also has crops with painted cloud, which it labels. They keep the
            model from forgetting the kinds of cloud that the scenes lack.
    """

    def __init__(
        self,
        scenes: Sequence[AnsweredScene],
        card: ModelCard,
        settings: AdaptationSettings,
        rng: np.random.Generator,
        predict_cloud: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self._card = card
        self._settings = settings
        self._rng = rng
        self._predict_cloud = predict_cloud
        layers = {CLOUD_LAYER, *(x for scene in scenes for y in scene.answers for x in y.labels)}
        is_labelled = [layer in layers for layer in range(3)]
        start_weights = np.where(is_labelled, *settings.start_weights)
        self._start_weights = start_weights.astype(np.float32)[:, None, None]
        band_sets = sorted({tuple(scene.bands) for scene in scenes}) if predict_cloud else []
        self._painters = {x: Painter(x, rng, settings.paint, _FIELD_COUNT) for x in band_sets}
        draws = [
            (scene, answer)
            for scene in scenes
            for answer in scene.answers
            for _ in range(settings.count_crops(answer.box.area))
        ]
        self._draws = [draws[index] for index in rng.permutation(len(draws))]

    def draw(self, first_index: int, count: int) -> AnswerBatch:
        """Return the crops of `count` answers from `first_index` on, in the cyclic order."""
        indexes = np.arange(first_index, first_index + count) % len(self._draws)
        crops = [self._draw_crop(*self._draws[index]) for index in indexes]
        for _ in range(self._settings.painted_crops if self._painters else 0):
            scene, answer = self._draws[self._rng.integers(len(self._draws))]
            crops.append(self._draw_crop(scene, Answer(answer.box, {}), is_painted=True))
        return AnswerBatch(*map(np.stack, zip(*crops, strict=True)))

    def _draw_crop(
        self, scene: AnsweredScene, answer: Answer, is_painted: bool = False
    ) -> list[np.ndarray]:
        rng = self._rng
        settings = self._settings
        size = settings.crop_size
        # A small answer is kept away from the crop's edges, where the network lacks context.
        padded = answer.box.pad(max(3 * size // 4 - max(answer.box.shape), 0) // 2)
        ranges = (sorted((span.start, span.stop - size)) for span in padded.slices)
        top, left = (int(rng.integers(low, high, endpoint=True)) for low, high in ranges)
        crop = Box.create_square(top, left, size).fit_window(scene.bounds, size)
        image = scene.read_image(crop)
        is_valid = ~np.isnan(image[0])
        weights, is_corrected = self._compute_weights(scene, crop)
        weights *= is_valid
        tile = np.zeros_like(is_valid)
        tile[(answer.box & crop).make_relative_to(crop).slices] = bool(answer.tags)
        tile &= is_valid & ~is_corrected
        image = fill_nodata(image)
        jitter_gain(image, rng, *settings.gains)
        if crop.shape != (size, size):
            padding = [(0, size - length) for length in crop.shape]
            image = np.pad(image, [(0, 0), *padding], mode="symmetric")
            weights = np.pad(weights, [(0, 0)] * 3 + padding)
            tile = np.pad(tile, padding)
        card = self._card
        painted = is_painted and self._painters[tuple(scene.bands)].paint_clouds(image)
        image = pad_missing_bands(image, scene.bands, card.inputs, get_fill_value(card.values))
        if is_painted and self._predict_cloud:
            cloud = self._predict_cloud(image)
            cloud = np.where(cloud < 0.5, cloud, 1)  # the paint confirms it
            weights *= ~painted
            weight = painted * np.float32(settings.painted_weight / size**2)
            weights[0, :, CLOUD_LAYER] += weight * np.stack([1 - cloud, cloud])
        mistake_rate = 0 if answer.is_certain else settings.tag_mistake_rate
        likelihoods = [1 - mistake_rate if x in answer.tags else mistake_rate / 2 for x in TileTag]
        return [
            *apply_random_symmetry(rng, image, *weights, tile),
            np.array(likelihoods, np.float32),
        ]

    def _compute_weights(self, scene: AnsweredScene, crop: Box) -> tuple[np.ndarray, np.ndarray]:
        """Return a crop's three weight arrays of an `AnswerBatch`, and its corrected pixels."""
        settings = self._settings
        crop_area = settings.crop_size**2
        weights = np.zeros((3, 2, 3, *crop.shape), np.float32)
        certain, tags, points = weights
        for answer in scene.find_answers(crop):
            slices = (answer.box & crop).make_relative_to(crop).slices
            target = certain if answer.is_certain else tags if answer.tags else points
            for layer, value in answer.labels.items():
                target[int(value), layer, *slices] += 1 / min(answer.box.area, crop_area)
        weights /= max(weights[:, :, CLOUD_LAYER].sum(), 1)  # or many small tiles would dominate
        if scene.read_start:
            start = np.minimum(scene.read_start(crop) + np.float32(0.5), 100) / 100  # rounded down
            factors = self._start_weights / crop_area
            certain += factors * np.stack([1 - start, start])
        if not scene.read_correction:
            return weights, np.zeros(crop.shape, bool)
        targets = convert_to_fractions(scene.read_correction(crop))
        is_corrected = ~np.isnan(targets)
        corrected = np.stack([1 - targets, targets]) / max(is_corrected[0].sum(), 1)
        np.copyto(certain, corrected, where=is_corrected)
        weights[1:, :, is_corrected] = 0
        return weights, is_corrected[CLOUD_LAYER]
