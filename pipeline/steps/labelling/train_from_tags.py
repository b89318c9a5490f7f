"""SpecMCD and a second pass, with no trained model: `--start imagenet`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np

from cloudtag.data.grid.compute import Compute
from cloudtag.data.grid.stores import write_raster
from cloudtag.data.grid.windows import Box, BoxReader
from cloudtag.data.labels.codings import ALL_CLASSES
from cloudtag.data.labels.tiles import TileTag
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.values import RadiometryType
from cloudtag.data.scenes.working_grid import create_working_reader, get_working_bounds
from cloudtag.engine.model_file import ModelCard
from cloudtag.engine.settings import TrainingConfig
from cloudtag.fusion.overrides import apply_correction_to_targets, apply_tile_tag
from cloudtag.fusion.soft_targets import compute_soft_targets, join_passes
from cloudtag.pipeline.config import LabellingConfig
from cloudtag.pipeline.execution.model_cache import get_cached_model
from cloudtag.pipeline.state.plan import Plan
from cloudtag.pipeline.steps.checkpoints import train_once
from cloudtag.pipeline.steps.labelling.answers import load_point_scenes
from cloudtag.pipeline.steps.labelling.run import LabellingRun
from cloudtag.pipeline.steps.labelling.training_data import (
    RefinerResult,
    build_labelled_scene,
    create_training_config,
)
from cloudtag.pipeline.steps.scenes import select_model_resolution
from cloudtag.pixel_nets.model import Model
from cloudtag.pixel_nets.patches import LabelledScene
from cloudtag.spectral.rules import TileFeatures

_log = logging.getLogger("cloudtag")


@dataclass(frozen=True)
class TrainFromTags:
    """The methods are in the order of a run. `card` has the bands and values of the scenes."""

    config: LabellingConfig
    card: ModelCard
    start_file: ClassVar[None] = None

    def measure_tiles(
        self, scene: Scene, window: Box, boxes: Sequence[Box]
    ) -> list[TileFeatures | None]:
        """Return the features of `boxes`, which are relative to a working-grid `window`."""
        bands = self.card.bands
        working = get_working_bounds(scene, self.config.resolution)
        image = create_working_reader(scene, bands, working)(window)
        tiles = (dict(zip(bands, image[:, *box.slices], strict=True)) for box in boxes)
        is_surface = scene.values is RadiometryType.SURFACE
        return [
            TileFeatures.from_bands(tile, is_surface, self.config.method.rules) for tile in tiles
        ]

    def count_scene_steps(self, _plan: Plan, tagged_megapixels: float) -> int:
        """Return the default number of scene net steps for `tagged_megapixels`."""
        return self.config.method.scene_net.steps.get_step_count(tagged_megapixels)

    def log_plan(self, plan: Plan, unused_bands: Sequence[str]) -> None:
        """Log what is assumed about the tags of `plan`, and the scenes' `unused_bands`."""
        if not (plan.count_tags()[TileTag.CLEAR] or plan.training_points):
            _log.info(
                "With no 'clear' tag, the least hazy parts of cloudy tiles are taken as clear."
            )
        if unused_bands:
            message = "Bands left out, by --use-bands or as a scene lacks them: %s."
            _log.info(message, ", ".join(unused_bands))

    def train_refiner(self, run: LabellingRun, card: ModelCard, directory: Path) -> RefinerResult:
        """Train each round of `run` as `card` in `directory`, from the previous round's result."""
        from cloudtag.pixel_nets.refiner import train_refiner  # imports torch

        config = self.config
        records = run.plan.scenes.values()
        megapixels = sum(record.working_bounds.area for record in records) / 1e6
        default_steps = run.method.pixel_net.refiner.steps.get_step_count(megapixels)
        steps = config.refine_steps or config.scene_steps or default_steps
        resolution = card.resolution or select_model_resolution(
            [x.pixel_size for x in records], None
        )
        card = replace(card, resolution=resolution, classes=ALL_CLASSES)
        points = list(load_point_scenes(run).values())

        def train_round(training: TrainingConfig, path: Path) -> list[float]:
            teacher = get_cached_model(training.start, config.device) if training.start else None
            scenes = [_build_targets(run, name, teacher) for name in run.plan.scenes]
            return train_refiner(
                scenes, points, card, training, run.method, path, run.scene_net_file
            )

        start_file = None
        losses = []
        for index in range(config.refine):
            file = directory / f"{index}.safetensors"
            training = create_training_config(config, file, index, steps, start_file)
            losses += train_once(file, partial(train_round, training))
            start_file = file
        return RefinerResult(file, losses)

    def redraw_scene(self, model: Model, run: LabellingRun, name: str, compute: Compute) -> None:
        """Store the prediction of `model` for the scene `name`, joined with the first pass."""
        stores = run.get_stores(name)
        read = _create_joined_reader(run, name, model)
        margin = round(8 * run.method.targets.detail_sigma)  # covers the blur in `join_passes`
        with stores.write_store("second") as (directory, _):
            write_raster(compute, directory / "result", stores.tiling, read, 3, np.uint8, margin)


def _build_targets(run: LabellingRun, name: str, teacher: Model | None) -> LabelledScene:
    """`teacher` is the previous round's model. The first round learns from the first pass."""
    stores = run.get_stores(name)
    tiles = run.get_working_tiles(name, run.get_rejected_tags(name))
    image, first_pass, shadows = map(stores.open_raster, ("ingest", "first", "shadows"))
    has_shift = bool(stores.read_metadata("shadows").shadow_shift)
    read_encoded = _create_joined_reader(run, name, teacher) if teacher else first_pass.read

    def read_targets(box: Box, correction: np.ndarray | None) -> np.ndarray:
        encoded = read_encoded(box)
        bands = stores.split_bands(image.read(box))
        cast = shadows.read_as_pixels(box, cell=run.method.shadows.cell)
        targets = compute_soft_targets(encoded, bands, cast, has_shift, not teacher, run.method)
        for tile in tiles:
            if (overlap := (tile.box & box).make_relative_to(box)).area:
                slices = overlap.slices
                apply_tile_tag(tile.tag, targets[0][slices], encoded[0][slices], run.method.tags)
        return apply_correction_to_targets(targets, encoded[0], correction)

    return build_labelled_scene(run, name, read_targets)


def _create_joined_reader(run: LabellingRun, name: str, model: Model) -> BoxReader:
    stores = run.get_stores(name)
    predictor = run.create_store_predictor(model, name)
    image, first_pass, shadows = map(stores.open_raster, ("ingest", "first", "shadows"))
    has_shift = bool(stores.read_metadata("shadows").shadow_shift)

    def read(box: Box) -> np.ndarray:
        network = predictor.estimate_working_window(box)
        cast = shadows.read_as_pixels(box, cell=stores.method.shadows.cell) if has_shift else None
        bands = stores.split_bands(image.read(box))
        return join_passes(network, first_pass.read(box), bands, cast, stores.method)

    return read
