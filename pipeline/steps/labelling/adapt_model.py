"""The default labelling method: fine-tune the ready model, or a user's model, on the answers."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from cloudtag.data.grid.compute import Compute
from cloudtag.data.grid.stores import write_raster
from cloudtag.data.grid.windows import Box
from cloudtag.data.scenes.scene import Scene
from cloudtag.engine.model_file import ModelCard
from cloudtag.fusion.tile_cover import TileCover
from cloudtag.pipeline.config import LabellingConfig
from cloudtag.pipeline.execution.model_cache import get_cached_model
from cloudtag.pipeline.state.plan import Plan
from cloudtag.pipeline.steps.checkpoints import train_once
from cloudtag.pipeline.steps.labelling.answers import add_tags, load_corrected_scenes, split_tags
from cloudtag.pipeline.steps.labelling.evidence import measure_held_out_tags
from cloudtag.pipeline.steps.labelling.run import LabellingRun
from cloudtag.pipeline.steps.labelling.training_data import (
    RefinerResult,
    create_training_config,
)
from cloudtag.pixel_nets.answer_samples import count_crops
from cloudtag.pixel_nets.model import Model
from cloudtag.pixel_nets.prediction import Predictor
from cloudtag.pixel_nets.registry import READY_MODEL

_log = logging.getLogger("cloudtag")


@dataclass(frozen=True)
class AdaptModel:
    """The methods are in the order of a run. `card` describes the model in `start_file`."""

    config: LabellingConfig
    card: ModelCard
    start_file: Path

    def measure_tiles(
        self, scene: Scene, window: Box, boxes: Sequence[Box]
    ) -> list[TileCover | None]:
        """Return the predicted cover of `boxes`, which are relative to a working-grid `window`."""
        predictor = Predictor.create(
            self._load_model(self.start_file), scene, self.config.resolution
        )
        percent = predictor.model.encode(predictor.predict_working_window(window))[1][0]
        return [TileCover.measure([percent[box.slices]], self.config.method.tags) for box in boxes]

    def count_scene_steps(self, plan: Plan, tagged_megapixels: float) -> int:
        """Return the default number of scene net steps for the `tagged_megapixels` of `plan`."""
        settings = self.config.method.scene_net
        if not self.card.scene_backbone:
            return settings.steps.get_step_count(tagged_megapixels)
        if plan.has_unedited_auto_tags:  # a model learns nothing from its own tags
            return 0
        if self.config.refine:
            return settings.preview_steps
        return settings.adaptation_steps.get_step_count(tagged_megapixels)

    def log_plan(self, _plan: Plan, unused_bands: Sequence[str]) -> None:
        """Log the starting model, and the scenes' `unused_bands`."""
        is_ready = self.start_file == READY_MODEL
        _log.info("Starting from %s.", "the ready model" if is_ready else self.start_file)
        if unused_bands:
            _log.info(
                "Bands left out, which that model does not take: %s.", ", ".join(unused_bands)
            )

    def train_refiner(self, run: LabellingRun, card: ModelCard, directory: Path) -> RefinerResult:
        """Fine-tune the starting model on the answers of `run`, as `card`, in `directory`.

        Some tags are held out of all epochs but the last, and measure the model before that one.
        """
        from cloudtag.pixel_nets.adaptation import adapt_network  # imports torch

        config = self.config
        settings = run.method.adaptation
        names = [] if run.plan.has_unedited_auto_tags else run.plan.tags
        tags = {name: run.get_working_tiles(name, run.get_rejected_tags(name)) for name in names}
        training_tags, held_out_tags = split_tags(run, tags)
        others = load_corrected_scenes(run)
        scenes = add_tags(run, others, tags)
        default_steps = settings.count_steps(count_crops(scenes, settings))
        steps = default_steps and (config.refine_steps or config.scene_steps or default_steps)
        phases = [(scenes, steps, settings)] * config.refine
        if held_out_tags:
            last_steps = -(-steps // settings.epochs)
            first_phase = add_tags(run, others, training_tags), steps - last_steps, settings
            phases[:1] = first_phase, (scenes, last_steps, settings.adapt_to_last_epoch())
        teacher = get_cached_model(self.start_file, "cpu")  # a GPU is busy with the training

        def predict_cloud(image: np.ndarray) -> np.ndarray:
            return teacher.encode(teacher.inference.predict(image))[0]

        start_file = self.start_file
        losses = []
        for index, (phase_scenes, phase_steps, phase_settings) in enumerate(phases):
            file = directory / f"{index}.safetensors"
            training = create_training_config(config, file, index, phase_steps, start_file)
            arguments = phase_scenes, card, training, phase_settings, predict_cloud
            losses += train_once(file, partial(adapt_network, *arguments, run.scene_net_file))
            start_file = file
        outcomes = measure_held_out_tags(run, directory / "0.safetensors", held_out_tags)
        return RefinerResult(file, losses, outcomes)

    def redraw_scene(self, model: Model, run: LabellingRun, name: str, compute: Compute) -> None:
        """Store the prediction of `model` for the scene `name`."""
        assert run.refiner
        if run.refiner.metadata.steps:
            store_prediction("second", model, run, name, compute)
            return
        with run.get_stores(name).write_store("second") as (directory, _):
            shutil.copytree(run.get_store_path("start", name) / "result", directory / "result")

    def _load_model(self, file: Path) -> Model:
        return replace(get_cached_model(file, self.config.device), card=self.card)


def store_prediction(
    store: str, model: Model, run: LabellingRun, name: str, compute: Compute
) -> None:
    """Write the prediction of `model` for the scene `name` to `store`, as PredictMasks has it."""
    stores = run.get_stores(name)
    predictor = run.create_predictor(model, name)
    if not run.config.cluster:
        predictor = predictor.share_reads(stores.tiling)

    def predict(window: Box) -> np.ndarray:
        return model.encode(predictor.predict_working_window(window))[1]

    with stores.write_store(store) as (directory, _):
        write_raster(compute, directory / "result", stores.tiling, predict, 3, np.uint8)
