"""What both labelling strategies use to train: the validated tags, and the networks' inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from cloudtag.data.errors import TagError
from cloudtag.data.grid.resampling import create_resampling_reader, rescale_box
from cloudtag.data.grid.tiling import WINDOW
from cloudtag.data.grid.windows import Box, BoxReader
from cloudtag.data.labels.codings import convert_to_fractions
from cloudtag.data.labels.points import ScenePoints
from cloudtag.data.labels.tiles import Tile, TileTag
from cloudtag.data.scenes.values import RadiometryType
from cloudtag.engine.model_file import ModelCard
from cloudtag.engine.settings import TrainingConfig
from cloudtag.fusion.layers import round_to_percent
from cloudtag.fusion.tag_validation import validate_tags
from cloudtag.pipeline.config import LabellingConfig
from cloudtag.pipeline.execution.threads import map_parallel
from cloudtag.pipeline.state.plan import Plan
from cloudtag.pipeline.steps.labelling.run import LabellingRun
from cloudtag.pixel_nets.patches import LabelledScene
from cloudtag.review.accuracy.evidence import TagOutcome
from cloudtag.spectral.rules import TileFeatures

RejectedTags = dict[str, dict[Tile, str]]
"""The reason for each rejected tag, by scene. The tiles are on each scene's native grid."""


@dataclass(frozen=True)
class RefinerResult:
    file: Path
    losses: list[float]
    tag_outcomes: Sequence[TagOutcome] = ()


def find_rejected_tags(run: LabellingRun) -> RejectedTags:
    """Apply `validate_tags` to each tagged scene of `run`."""
    is_surface = run.plan.values is RadiometryType.SURFACE

    def validate_scene(name: str) -> dict[Tile, str]:
        stores = run.get_stores(name)
        image = stores.open_raster("ingest")
        tiles = run.get_working_tiles(name)

        def compute_features(box: Box) -> TileFeatures | None:
            return TileFeatures.from_bands(
                stores.split_bands(image.read(box)), is_surface, run.method.rules
            )

        def has_data(box: Box) -> bool:
            blocks = box.split_into_tiles(WINDOW)
            return not all(np.isnan(image.read(block, slice(1))).all() for block in blocks)

        confirmed = run.get_confirmed_tiles(name)
        reasons = validate_tags(
            tiles, confirmed, stores.bands, compute_features, has_data, run.method.tags
        )
        pairs = zip(run.plan.tags[name], tiles, strict=True)
        return {native: reasons[working] for native, working in pairs if working in reasons}

    names = list(run.plan.tags)
    return dict(zip(names, map_parallel("Validating tags", validate_scene, names), strict=True))


def select_scene_net_points(config: LabellingConfig, card: ModelCard, plan: Plan) -> ScenePoints:
    """Return the points of `plan` that train the scene net.

    There are none if `card` has a scene net and `config` has a second pass, since the masks then
    do not depend on the first pass, which new points would needlessly invalidate.
    """
    return {} if card.scene_backbone and config.refine else plan.training_points


def fit_scene_net(
    run: LabellingRun,
    card: ModelCard,
    start_file: Path | None,
    rejected_tags: RejectedTags,
    path: Path,
) -> list[float]:
    """Train a scene net, and return the loss of each step.

    Args:
        run: The run, whose tagged scenes have been ingested.
        card: The strategy's model card.
        start_file: The model file with the scene net to fine-tune. None selects ImageNet.
        rejected_tags: The tags to omit.
        path: Where the model is written, beside its checkpoint.
    """
    from cloudtag.scene_nets.patches import TaggedScene  # these import torch
    from cloudtag.scene_nets.training import train_scene_net

    config = run.config
    points = select_scene_net_points(config, card, run.plan)
    margin = run.method.scene_net.point_tile_size // 2
    scenes = []
    for name in sorted({*run.plan.tags, *points}):
        stores = run.get_stores(name)
        image = stores.open_raster("ingest")
        tiles = run.get_working_tiles(name, rejected_tags.get(name, ()))
        for point in points.get(name, ()):
            tag = TileTag.OVERCAST if point.label.is_cloud else TileTag.CLEAR
            tiles.append(Tile(run.locate_point(name, point).pad(margin) & image.bounds, tag))
        if tiles:
            scenes.append(TaggedScene(image.bounds, tiles, image.read, bands=stores.bands))
    is_informative = any(tile.tag is not TileTag.OVERCAST for x in scenes for tile in x.tiles)
    if not (is_informative or start_file):
        raise TagError(
            f"{config.tag_file or config.point_file}: all 'clear' and 'cloudy' tiles are nodata. "
            "Tag some tiles that hold data."
        )
    card = replace(
        run.plan.apply_to_card(card),
        network="scene-net",
        backbone=card.scene_backbone or config.backbone_name,
        classes=("clear", "cloud"),
    )
    training = TrainingConfig(
        run.plan.steps if is_informative else 0,
        config.seed,
        config.device,
        path.with_suffix(".checkpoint"),
        config.weights_file,
        start_file,
    )
    return train_scene_net(scenes, card, training, run.method, path)


def create_training_config(
    config: LabellingConfig, file: Path, index: int, steps: int, start_file: Path | None
) -> TrainingConfig:
    """Return the options of the training that writes `file`, the number `index` of a run.

    Args:
        config: The run's options.
        file: The model file, beside which the checkpoint is kept.
        index: Is added to the seed.
        steps: The step count.
        start_file: The model to fine-tune, if any.
    """
    checkpoint = file.with_suffix(".checkpoint")
    return TrainingConfig(steps, config.seed + index, config.device, checkpoint, start=start_file)


def create_correction_reader(run: LabellingRun, name: str) -> BoxReader:
    """Return a reader of the encoded correction of the scene `name`, on the working grid."""
    correction = run.get_correction(name)
    assert correction
    grid = run.open_scene(name).grid
    read = create_resampling_reader(
        lambda box: convert_to_fractions(correction.encode_percents(grid, box)),
        grid.bounds,
        run.plan.scenes[name].working_bounds,
    )
    return lambda box: round_to_percent(read(box))


def build_labelled_scene(
    run: LabellingRun, name: str, read_targets: Callable[[Box, np.ndarray | None], np.ndarray]
) -> LabelledScene:
    """Return a scene as the refiner's training data, of which any corrected area is always sampled.

    Args:
        run: The run.
        name: The scene's name.
        read_targets: Returns the targets of a working-grid box, given the box's correction.
    """
    stores = run.get_stores(name)
    image = stores.open_raster("ingest")
    create_scene = partial(LabelledScene, name, image.bounds, image.read, bands=stores.bands)
    if not (correction := run.get_correction(name)):
        return create_scene(lambda box: read_targets(box, None))
    read_correction = create_correction_reader(run, name)
    native_bounds = run.plan.scenes[name].bounds
    return create_scene(
        lambda box: read_targets(box, read_correction(box)),
        lambda box: correction.touches(rescale_box(box, image.bounds, native_bounds)),
    )
