"""A model file's network, loaded for inference."""

import math
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import numpy as np

from cloudtag.data.grid.nodata import NODATA
from cloudtag.data.grid.windows import Box
from cloudtag.data.scenes.pixel_size import Gridded, validate_pixel_size
from cloudtag.data.scenes.values import RadiometryType
from cloudtag.data.scenes.working_grid import get_working_bounds
from cloudtag.engine.coarse_to_fine import CoarseToFine
from cloudtag.engine.graphs import Runner, load_runner
from cloudtag.engine.inference import BandPadder, NetworkInputs, TiledInference
from cloudtag.engine.model_file import Arrays, ModelCard
from cloudtag.engine.optional_bands import get_fill_value, pad_missing_bands
from cloudtag.fusion.layers import encode_classes


@dataclass(frozen=True)
class LoadedModel:
    """A network and its card: what a `Predictor` needs of a `Model`."""

    card: ModelCard
    inference: TiledInference
    shared_threads: Callable[[], AbstractContextManager[object]] = nullcontext
    """Enter this while several threads run the network."""

    max_single_pass_pixels: float = math.inf
    """A larger working grid is predicted coarse to fine. Other models know one pixel size."""

    scene_bands: tuple[str, ...] = ()  # set by `select_bands`

    @property
    def bands(self) -> tuple[str, ...]:
        """The bands that the model needs. It also uses any of `card.optional_bands`."""
        return self.scene_bands or self.card.bands

    def select_bands(self, available: Collection[str], values: RadiometryType) -> Self:
        """Return the model for data of `values`. Its `bands` are chosen from `available`."""
        bands = self.card.select_bands(available, values)
        pad_bands = partial(
            pad_missing_bands,
            bands=bands,
            inputs=self.card.inputs,
            fill_value=get_fill_value(values),
        )
        inference = replace(self.inference, pad_bands=pad_bands)
        return replace(self, inference=inference, scene_bands=bands)

    def get_working_bounds(self, scene: Gridded, resolution: float | None) -> Box:
        """Return the working grid of `scene` at `resolution` metres, or else at the model's."""
        card = self.card
        return get_working_bounds(scene, resolution or card.resolution, card.finest_resolution)

    def create_coarse_to_fine(self, working_bounds: Box) -> CoarseToFine | None:
        """Return the two passes over `working_bounds`, or None if it is run in one."""
        if working_bounds.area <= self.max_single_pass_pixels:
            return None
        return CoarseToFine(self.inference, self.card.classes, working_bounds)

    def get_context(self, window: Box, working_bounds: Box) -> Box:
        """Return the pixels of `working_bounds` on which the prediction of `window` depends."""
        if passes := self.create_coarse_to_fine(working_bounds):
            return passes.get_coarse_context(window)
        return self.inference.get_context(window, working_bounds)

    def validate_pixel_size(self, scene: Gridded, resolution: float | None) -> tuple[str, ...]:
        """Return notes on `scene`'s pixel size. Refuse a very coarse one without `resolution`."""
        card = self.card
        return (
            validate_pixel_size(scene, resolution or card.resolution)
            if card.finest_resolution
            else ()
        )

    def encode(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the cloud probability and the encoded form of (classes, H, W) `probabilities`."""
        if np.isnan(probabilities[0, 0, 0]) and np.isnan(probabilities[0]).all():  # outside a swath
            encoded = np.zeros((3, *probabilities.shape[1:]), np.uint8)
            encoded[0] = NODATA
            return probabilities[0], encoded
        return encode_classes(dict(zip(self.card.classes, probabilities, strict=True)))


@dataclass(frozen=True, eq=False)
class StoredNetwork:
    """Runs a model file's network. It pickles as the file's content, and is rebuilt on use."""

    path: Path
    card: ModelCard
    arrays: Arrays = field(repr=False)
    device: str
    weights: Path | None

    @cached_property
    def runner(self) -> Runner:
        def load_network() -> object:
            from cloudtag.pixel_nets.storage import restore_network  # imports torch

            return restore_network(self.path, self.card, self.arrays, self.weights)

        return load_runner(self.arrays, self.device, load_network)

    def prepare(self, image: np.ndarray, region: Box, pad_bands: BandPadder) -> NetworkInputs:
        return self.runner.prepare(image, region, pad_bands)

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        return self.runner.run(*inputs)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "runner"}
