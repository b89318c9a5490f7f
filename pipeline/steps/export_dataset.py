"""The work of ExportDataset: cut scenes and their labels into chips."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path

import msgspec
import numpy as np

from cloudtag.data.errors import CloudtagError, OptionError, SceneError
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.files import compute_fingerprint
from cloudtag.data.io.geotiff import read_layer
from cloudtag.data.io.locations import Location
from cloudtag.data.io.tables import format_csv
from cloudtag.data.labels.chips import encode_chip
from cloudtag.data.labels.codings import NODATA, THICK, THIN
from cloudtag.data.labels.outlines import Region, write_outlines
from cloudtag.data.labels.splits import SPLITS, assign_splits, group_by_footprint
from cloudtag.data.scenes.names import normalize_scene_name
from cloudtag.data.scenes.options import ReadOptions
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.values import RadiometryType
from cloudtag.fusion.layers import select_confident_labels
from cloudtag.fusion.settings import MethodSettings
from cloudtag.pipeline.execution.messages import format_reasons
from cloudtag.pipeline.execution.threads import map_parallel
from cloudtag.pipeline.state.completion import Completion
from cloudtag.pipeline.state.earlier_masks import find_earlier_masks
from cloudtag.pipeline.state.exports import has_run_outlines
from cloudtag.pipeline.state.layout import (
    FORMAT_VERSION,
    MANIFEST,
    OUTLINES,
    get_layer_names,
    require_short_name,
)
from cloudtag.pipeline.state.lock import lock_directory
from cloudtag.pipeline.state.outputs import Outputs
from cloudtag.pipeline.state.records import MaskMetadata, RunRecord
from cloudtag.pipeline.steps.scenes import SceneSet

_log = logging.getLogger("cloudtag")
_LAYER_DIRECTORIES = ("images", "masks", "classes")
_BLOCK_SIZE = 1024
_CHIP_TABLE = "chips.csv"
_PROVENANCE_KEYS = (
    "task",
    "settings",
    "model",
    "refiner",
    "automatic_tags",
    "corrected_scenes",
    "versions",
)


@dataclass(frozen=True, kw_only=True)
class ExportConfig:
    """The inputs of ExportDataset."""

    scene_root: Location
    labels_directory: Path
    output_directory: Path
    chip_size: int = 256
    seed: int = 0
    polygons: bool = False
    method: MethodSettings = MethodSettings()


@dataclass(frozen=True)
class _Chip:
    """A row of `chips.csv`. The field names are its columns."""

    split: str
    image: str
    mask: str
    classes: str
    scene: str
    x: int
    y: int
    cloud_share: float
    ignored_share: float


class DatasetExporter:
    """Cuts the scenes and the labels of a run into chips, as `config` specifies."""

    def __init__(self, config: ExportConfig) -> None:
        if not (record := RunRecord.read(config.labels_directory)):
            raise OptionError(
                f"--labels {config.labels_directory}: no finished run there. Give the --out of "
                "cloudtag label or cloudtag mask, which holds run.json."
            )
        self._record = record
        self._config = config
        self._labels = Outputs(config.labels_directory)
        self._outputs = Outputs(config.output_directory)
        self._masks = find_earlier_masks(self._labels)

    def publish(self, input_key: str) -> None:
        """Write the dataset, with `input_key` in its receipts."""
        config = self._config
        outputs = self._outputs
        files = [_CHIP_TABLE, *([OUTLINES] if config.polygons else [])]
        scenes = SceneSet.open(config.scene_root, self._get_read_options)
        scenes.apply_to_each(scenes.usable, self._validate_labels, "Checking for changes")
        if not scenes.usable:
            raise CloudtagError(
                f"No scene can be exported.\n{format_reasons(scenes.skipped.values())}"
            )
        splits, warnings = self._split_scenes(scenes.usable)
        block_size = max(_BLOCK_SIZE // config.chip_size, 1) * config.chip_size
        jobs = [
            (scene, split, box)
            for split, names in splits.items()
            for scene in (self._apply_recorded_scaling(scenes.usable[name]) for name in names)
            for box in scene.grid.bounds.split_into_tiles(block_size)
        ]
        with lock_directory(outputs.root):
            outputs.require_free([MANIFEST, *files])
            outputs.discard(MANIFEST)  # it must never describe chips that are partly replaced
            blocks = map_parallel(
                "Cutting chips",
                lambda job: self._write_chips(*job),
                jobs,
                may_use_processes=scenes.is_local,
            )
            chips = [chip for block in blocks for chip in block]
            names = {name for chip in chips for name in (chip.image, chip.mask, chip.classes)}
            for split, layer in product(SPLITS, _LAYER_DIRECTORIES):
                outputs.discard_others(f"{split}/{layer}", names)
            table = format_csv(list(map(asdict, chips)), list(_Chip.__annotations__))
            outputs.publish_text(_CHIP_TABLE, input_key, table)
            if config.polygons:
                with outputs.publish(OUTLINES, input_key) as temporary_path:
                    masks = {x: self._labels.root / get_layer_names(x)[0] for x in scenes.usable}
                    write_outlines(
                        temporary_path, {x: [Region("cloud", masks[x], 1)] for x in masks}
                    )
            elif not has_run_outlines(outputs):
                outputs.discard(OUTLINES)
            manifest = self._build_manifest(splits, chips)
            manifest |= {"warnings": warnings, "skipped": scenes.skipped}
            completion = Completion.create(outputs, [*names, *files], {}, scenes.skipped)
            outputs.publish_text(MANIFEST, input_key, json.dumps(manifest, indent=2), completion)
        for warning in warnings:
            _log.warning("%s", warning)

    def _split_scenes(self, scenes: Mapping[str, Scene]) -> tuple[dict[str, list[str]], list[str]]:
        """Return the scenes of each split, and a warning for each requirement that is not met."""
        groups = group_by_footprint({name: scene.grid for name, scene in scenes.items()})
        get_cloud_fraction = cache(self._measure_cloud_fraction)
        splits = assign_splits(groups, get_cloud_fraction, self._config.seed)
        warnings = []
        for split, names in splits.items():
            if names and not any(map(get_cloud_fraction, names)):
                cloudy_count = sum(any(map(get_cloud_fraction, group)) for group in groups)
                warnings.append(
                    f"The {split} split has no cloud, since only {cloudy_count} of the "
                    f"{len(groups)} separate footprints have any. Add cloudy scenes of other "
                    "locations."
                )
        if len(groups) < len(SPLITS):
            warnings.append(
                f"All chips are for training: a validation and a test split need {len(SPLITS)} "
                f"footprints that do not overlap, and the scenes have {len(groups)}. Add scenes "
                "of other locations."
            )
        return splits, warnings

    def _measure_cloud_fraction(self, scene: str) -> float:
        metadata = self._labels.read_metadata(get_layer_names(scene)[0], MaskMetadata)
        if metadata and not metadata.cloud_cover:
            return 0
        bounds = self._record.scenes[scene].bounds
        blocks = (self._read_labels(scene, box) for box in bounds.split_into_tiles(_BLOCK_SIZE))
        return sum(int(np.isin(block, (THICK, THIN)).sum()) for block in blocks) / bounds.area

    def _read_labels(self, scene: str, box: Box) -> np.ndarray:
        """Return the classes in `box`, with NODATA where they are uncertain."""
        classes, percent = (
            read_layer(self._labels.root / x, box) for x in get_layer_names(scene)[1:]
        )
        threshold = self._masks[scene].origin.settings.threshold
        return select_confident_labels(classes, percent, threshold, self._config.method.tags)

    def _build_manifest(
        self, splits: Mapping[str, list[str]], chips: Sequence[_Chip]
    ) -> dict[str, object]:
        provenance = {key: getattr(self._record, key) for key in _PROVENANCE_KEYS}
        return {
            "format_version": FORMAT_VERSION,
            "labels": "model-labelled",
            "made_by": msgspec.to_builtins(provenance),
            "bands": self._record.bands,
            "values": self._record.values,
            "chip_size": self._config.chip_size,
            "masks": {"clear": 0, "cloud": 1},
            "classes": {"clear": 0, "thick": 1, "thin": 2, "shadow": 3},
            "ignore": NODATA,
            "chips": _CHIP_TABLE,
            "splits": {
                split: {"scenes": names, "chips": sum(chip.split == split for chip in chips)}
                for split, names in splits.items()
            },
        }

    def _write_chips(self, scene: Scene, split: str, block: Box) -> list[_Chip]:
        """Write the chips in `block` of `scene`, and return their rows."""
        size = self._config.chip_size
        bands = self._record.bands
        # The keys of the layers also cover the scene's content.
        layer_keys = [self._labels.get_key(file) for file in get_layer_names(scene.name)[1:]]
        key = compute_fingerprint(layer_keys, size, self._config.method.tags)
        labels = self._read_labels(scene.name, block)
        read_image = cache(lambda: np.nan_to_num(scene.read_stack(bands, block)))
        chips = []
        for box in block.split_into_tiles(size):
            slices = box.make_relative_to(block).slices
            if (labels[slices] == NODATA).all():
                continue
            names = image_name, mask_name, classes_name = [
                f"{split}/{x}/{scene.name}_{box.left}_{box.top}.tif" for x in _LAYER_DIRECTORIES
            ]
            padding = [(0, 0), *((0, size - length) for length in box.shape)]
            codes = np.pad(labels[None, *slices], padding, constant_values=NODATA)
            mask = np.where(codes == NODATA, codes, np.isin(codes, (THICK, THIN)))
            if not all(self._outputs.is_current(name, key) for name in names):
                grid = scene.grid.crop(Box.create_square(box.top, box.left, size))
                contents = (
                    encode_chip(np.pad(read_image()[:, *slices], padding), grid, bands, 0),
                    encode_chip(mask, grid, ["cloud mask"], NODATA),
                    encode_chip(codes, grid, ["cloud classes"], NODATA),
                )
                self._outputs.require_free(names)
                for name, content in zip(names, contents, strict=True):
                    self._outputs.publish_bytes(name, key, content)
            chips.append(
                _Chip(
                    split=split,
                    image=image_name,
                    mask=mask_name,
                    classes=classes_name,
                    scene=scene.name,
                    x=box.left,
                    y=box.top,
                    cloud_share=float((mask == 1).mean()),
                    ignored_share=float((mask == NODATA).mean()),
                )
            )
        return chips

    def _get_read_options(self, name: str) -> ReadOptions:
        scene = self._record.scenes.get(name)
        given = {**self._record.settings, **(scene.options if scene else {})}
        options = ReadOptions.parse(*(str(given[key]) for key in ("bands", "scale", "offset")))
        is_raw = self._record.values is RadiometryType.UNCALIBRATED and not given["scale"]
        table = (
            {normalize_scene_name(name): scene.scaling} if scene and given["calibration"] else {}
        )
        return replace(options, uncalibrated=is_raw, calibration=table)

    def _apply_recorded_scaling(self, scene: Scene) -> Scene:
        """Return `scene` with the scale and offset that it was labelled with."""
        return replace(scene, is_raw=True).apply_stretch(self._record.scenes[scene.name].scaling)

    def _validate_labels(self, scene: Scene) -> None:
        directory = self._labels.root
        record = self._record.scenes.get(scene.name)
        if record and record.area:
            raise SceneError(
                f"{scene.path}: {directory} has labels for only an area of it. Mask it again "
                "without --aoi."
            )
        if record is None or not record.has_content_of(scene):
            raise SceneError(
                f"{scene.path}: not a scene that {directory} has labels for, or changed since. "
                "Label it first, or move it out of --scenes."
            )
        require_short_name(scene.name, scene.path, f"_{record.width}_{record.height}")
        scene.require_bands(self._record.bands)
        for name in get_layer_names(scene.name):
            if not self._labels.read_receipt(name):
                raise SceneError(
                    f"{directory / name}: missing, or changed since the run. Run the labelling "
                    "again, and give it any repainted mask in --corrections."
                )
