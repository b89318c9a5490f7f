"""Masks that a model computes as the pages read them."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path

import numpy as np

from cloudtag.data.errors import SceneError
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.files import compute_fingerprint, get_file_signature
from cloudtag.data.scenes.scene import Scene
from cloudtag.fusion.layers import create_mask_layers
from cloudtag.fusion.settings import MaskSettings
from cloudtag.pixel_nets.model import Model, load_model
from cloudtag.pixel_nets.prediction import Predictor
from cloudtag.pixel_nets.registry import READY_MODEL
from cloudtag.review.tagging.masks import MaskProducer, SceneMask


class ModelMasks:
    """Thread-safe. The model is loaded on first use.

    Args:
        scenes: The scenes, by name.
        resolution: The working pixel size in metres, or 0 for the model's.
        file: The model's file.
        settings: The thresholds and buffers.
    """

    def __init__(
        self, scenes: Mapping[str, Scene], resolution: float, file: Path, settings: MaskSettings
    ) -> None:
        self._scenes = scenes
        self._resolution = resolution
        self._file = file
        self._settings = settings
        self._key = compute_fingerprint(str(file), get_file_signature(file), settings)
        self._lock = threading.Lock()
        # Each caches windows: one for the scene on screen, and one for the background survey.
        self._get_predictor = lru_cache(2)(lambda name: self._create_predictor(self._model, name))

    def get_mask(self, name: str) -> SceneMask | None:
        """Return the mask of the scene `name`, or None if the model does not support it."""
        scene = self._scenes[name]
        with self._lock:
            model = self._model
        if not (model.card.values.accepts(scene.values) and set(model.bands) <= set(scene.bands)):
            return None
        try:
            model.validate_pixel_size(scene, self._resolution)
        except SceneError:
            return None
        return SceneMask(
            MaskProducer.READY if self._file == READY_MODEL else MaskProducer.START,
            self._key,
            read=partial(self._read_layers, name),
            estimate=partial(self._estimate_layers, name),
        )

    @cached_property
    def _model(self) -> Model:
        return load_model(self._file, device="cpu")  # a GPU is better left to the next run

    def _create_predictor(self, model: Model, name: str) -> Predictor:
        scene = self._scenes[name]
        scene = scene.apply_stretch(model.card.stretch) if model.card.stretch else scene
        return Predictor.create(model, scene, self._resolution)

    def _read_layers(self, name: str, box: Box, _step: int) -> np.ndarray:
        padded = box.pad(self._settings.margin) & self._scenes[name].grid.bounds
        encoded = self._get_predictor(name).predict_window(padded).encoded
        return create_mask_layers(encoded, self._settings)[1:, *box.make_relative_to(padded).slices]

    def _estimate_layers(self, name: str, box: Box) -> np.ndarray:
        model = self._model
        if self._scenes[name].is_slow_to_read:  # a margin would have further blocks decoded
            model = replace(model, inference=replace(model.inference, margin=0))
        encoded = self._create_predictor(model, name).estimate_window(box).encoded
        return create_mask_layers(encoded, self._settings)[1:]
