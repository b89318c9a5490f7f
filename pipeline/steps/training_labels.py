"""The labelled scenes that a segmenter learns from: a run's pseudo-labels, or the user's masks."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from cloudtag.data.errors import CloudtagError, MaskError
from cloudtag.data.grid.windows import Box, BoxReader
from cloudtag.data.io.geotiff import read_layer
from cloudtag.data.io.locations import Location, parse_location
from cloudtag.data.labels.cloud_layers import find_mask_source
from cloudtag.data.labels.codings import resolve_coding_name
from cloudtag.data.labels.masks import find_masks, is_one_mask, read_classes
from cloudtag.data.scenes.discovery import get_scene_name
from cloudtag.data.scenes.names import normalize_scene_name
from cloudtag.data.scenes.readers import read_scene
from cloudtag.data.scenes.reflectance import MAX_REFLECTANCE, is_scaled_twice
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.values import Stretch
from cloudtag.data.scenes.working_grid import get_working_bounds
from cloudtag.engine.model_file import read_model
from cloudtag.fusion.layers import select_confident_labels
from cloudtag.pipeline.config import SegmenterConfig
from cloudtag.pipeline.execution.messages import format_reasons
from cloudtag.pipeline.state.layout import REFINER, get_layer_names
from cloudtag.pipeline.state.records import RunRecord
from cloudtag.pipeline.steps.scenes import (
    SceneSet,
    get_common_values,
    select_common_bands,
    select_model_resolution,
)
from cloudtag.pipeline.steps.start import Start, resolve_start
from cloudtag.pixel_nets.patches import LabelledScene

_log = logging.getLogger("cloudtag")


@dataclass(frozen=True)
class TrainingSet:
    scenes: dict[str, Scene]
    labels: dict[str, BoxReader]
    label_files: list[Location]
    bands: list[str]
    skipped: dict[str, str]
    stretch: Stretch
    chosen_resolution: float
    start: Start | None = None  # if set, its bands and resolution take precedence
    clipped_scenes: set[str] = field(default_factory=set)  # filled as the scenes are read

    @property
    def resolution(self) -> float | None:
        if self.start:
            return self.start.card.resolution
        pixel_sizes = [scene.grid.pixel_size for scene in self.scenes.values()]
        return select_model_resolution(pixel_sizes, self.chosen_resolution)

    def resample_scenes(self) -> list[LabelledScene]:
        """Return the scenes and their labels at the model's resolution."""
        resolution = self.resolution
        finest = self.start.card.finest_resolution if self.start else None
        return [
            LabelledScene(
                name,
                scene.grid.bounds,
                partial(self._read_image, scene),
                self.labels[name],
                bands=self.get_bands(scene),
            ).resample_to(get_working_bounds(scene, resolution, finest))
            for name, scene in self.scenes.items()
        ]

    def get_bands(self, scene: Scene) -> Sequence[str]:
        """Return the bands that the model reads from `scene`."""
        return self.start.card.select_bands(scene.bands, scene.values) if self.start else self.bands

    def _read_image(self, scene: Scene, box: Box) -> np.ndarray:
        image = scene.read_stack(self.get_bands(scene), box)
        if is_scaled_twice(image):
            overview = scene.read_decimated(self.bands, max(scene.grid.bounds.shape) // 512 + 1)
            scene.validate_max_reflectance(np.fmax.reduce(overview, axis=None))
        if (image >= MAX_REFLECTANCE).any():
            self.clipped_scenes.add(scene.name)
        return image


def load_pseudo_labels(config: SegmenterConfig) -> TrainingSet:
    """Return the scenes and labels of the finished labelling run in `config.output_directory`."""
    directory = config.output_directory
    record = RunRecord.read(directory)
    assert record is not None
    files = {
        name: [directory / file for file in get_layer_names(name)[1:]] for name in record.scenes
    }

    def read_labels(name: str, box: Box) -> np.ndarray:
        classes, percent = (read_layer(file, box) for file in files[name])
        threshold = config.mask_settings.threshold
        return select_confident_labels(classes, percent, threshold, config.method.tags)

    read_options = config.load_read_options()
    scenes = {
        name: read_scene(parse_location(scene.path), read_options).apply_stretch(record.stretch)
        for name, scene in record.scenes.items()
    }
    bands = select_common_bands(scenes.values(), config.chosen_bands)
    start = None
    if config.net == "fast" and config.refine:
        start = Start(directory / REFINER, read_model(directory / REFINER)[0])
    elif config.net == "fast":
        start = resolve_start(config, bands, record.values, is_quiet=True)
    return TrainingSet(
        scenes,
        {name: partial(read_labels, name) for name in files},
        [file for pair in files.values() for file in pair],
        bands,
        record.skipped,
        record.stretch,
        config.resolution,
        start,
    )


def load_masks(config: SegmenterConfig) -> TrainingSet:
    """Return the scenes that have a mask of the same name under `config.mask_root`."""
    root = config.mask_root
    assert root is not None
    coding = resolve_coding_name(config.coding)
    masks = find_masks(root, "--masks", coding)
    scenes = SceneSet.open(config.scene_root, config.load_read_options())
    names = [*scenes.usable, *scenes.skipped]
    if is_one_mask(root, masks) and len(names) == 1:
        masks = {normalize_scene_name(names[0]): next(iter(masks.values()))}
    paired = {
        name: masks[normalize_scene_name(name)]
        for name in names
        if normalize_scene_name(name) in masks
    }
    if not paired:
        example = min(map(get_scene_name, masks.values()))
        raise MaskError(
            f"No file in {root} is named like a scene (compare {example} with {names[0]}). Name "
            "each mask after its scene."
        )
    unpaired = {
        "Scenes with no mask": [name for name in scenes.usable if name not in paired],
        "Masks with no scene": list(map(get_scene_name, {*masks.values()} - {*paired.values()})),
    }
    for title, omitted in unpaired.items():
        if omitted:
            message = "%s, which are left out: %d, such as %s."
            _log.warning(message, title, len(omitted), min(omitted))
    usable = [scene for name, scene in scenes.usable.items() if name in paired]
    bands = select_common_bands(usable, config.chosen_bands) if usable else []
    scenes.apply_to_each(paired, lambda scene: scene.require_bands(bands), "Planning")
    stretch = scenes.compute_stretch(paired, bands)
    if reasons := [reason for name, reason in scenes.skipped.items() if name in paired]:
        raise CloudtagError(
            f"A scene with a mask cannot be used, so nothing was trained.\n"
            f"{format_reasons(reasons)}"
        )
    values = get_common_values(usable)
    start = resolve_start(config, bands, values) if config.net == "fast" else None
    if start and start.card.stretch:
        stretch = {band: list(pair) for band, pair in start.card.stretch.items()}
    return TrainingSet(
        {scene.name: scene.apply_stretch(stretch) for scene in usable},
        {x.name: partial(read_classes, paired[x.name], coding, x.grid) for x in usable},
        [find_mask_source(mask, coding).file for mask in paired.values()],
        bands,
        scenes.skipped,
        stretch,
        config.resolution,
        start,
    )
