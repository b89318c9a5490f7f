"""The masks that the pages show: the last run's, its starting model's, and those it replaced."""

import shutil
import tempfile
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from cloudtag.data.grid.windows import Box
from cloudtag.data.io.files import compute_fingerprint, get_file_signature, read_json
from cloudtag.data.io.rasters import Grid, convert_to_window, open_raster
from cloudtag.data.io.tables import Table
from cloudtag.data.labels.scene_names import SceneNames
from cloudtag.data.labels.tag_file import TileKey
from cloudtag.data.labels.tags import COLUMNS, parse_row
from cloudtag.data.scenes.scene import Scene
from cloudtag.fusion.settings import MaskSettings
from cloudtag.pipeline.state.layout import ACCURACY, CONTRADICTED, RUN_RECORD, get_layer_names
from cloudtag.pipeline.state.outputs import Outputs
from cloudtag.pipeline.state.records import MaskMetadata, RunRecord
from cloudtag.pipeline.steps.latest_run import LABELLING_TASK
from cloudtag.pipeline.steps.model_masks import ModelMasks
from cloudtag.pixel_nets.registry import READY_MODEL
from cloudtag.review.tagging.masks import (
    Contradiction,
    MaskProducer,
    MaskStatistics,
    RunSummary,
    SceneMask,
)

_MAX_COPY_BYTES = 2**30


@dataclass(frozen=True)
class _LoadedRun:
    """`copies` read the classes of `masks` from temporary files, which no later run replaces."""

    start: ModelMasks
    summary: RunSummary = field(default_factory=RunSummary)
    masks: Mapping[str, SceneMask] = field(default_factory=dict)
    copies: Mapping[str, SceneMask] = field(default_factory=dict)


class CurrentMasks:
    """Implements `MaskProvider`. The run that `find_run` returns is reloaded if it changes."""

    def __init__(
        self, find_run: Callable[[], Path | None], scenes: Mapping[str, Scene], resolution: float
    ) -> None:
        self._find_run = find_run
        self._scenes = scenes
        self._lock = threading.Lock()
        self._resolution = resolution
        self._create_model = lru_cache(3)(
            lambda _file_signature, *arguments: ModelMasks(scenes, *arguments)
        )
        self._ready = self._get_model(READY_MODEL, resolution, MaskSettings())
        self._run = _LoadedRun(self._ready)
        self._previous_masks: Mapping[str, SceneMask] = {}
        self._copy_directory = tempfile.TemporaryDirectory(prefix="cloudtag-")

    def get_run(self) -> RunSummary:
        return self._get_last_run().summary

    def get_mask(self, scene: str) -> SceneMask | None:
        return self._get_last_run().masks.get(scene) or self._ready.get_mask(scene)

    def get_starting_mask(self, scene: str) -> SceneMask | None:
        return self._get_last_run().start.get_mask(scene)

    def get_previous_mask(self, scene: str) -> SceneMask | None:
        return self._previous_masks.get(scene) if scene in self._get_last_run().masks else None

    def _get_model(self, file: Path, resolution: float, settings: MaskSettings) -> ModelMasks:
        return self._create_model(get_file_signature(file), resolution, file, settings)

    def _get_last_run(self) -> _LoadedRun:
        with self._lock:
            directory = self._find_run()
            version = get_file_signature(directory / RUN_RECORD) if directory else ""
            if version != self._run.summary.version:
                record = RunRecord.read(directory) if directory else None
                run = _LoadedRun(self._ready, RunSummary(version))
                if directory and record:
                    run = self._load_run(directory, record, version)
                if run.masks != self._run.masks:
                    self._previous_masks = self._run.copies
                self._run = run
                self._delete_unused_copies()
            return self._run

    def _load_run(self, directory: Path, record: RunRecord, version: str) -> _LoadedRun:
        masks = {
            name: mask
            for name, scene in record.scenes.items()
            if name in self._scenes and scene.has_content_of(self._scenes[name])
            if scene.bounds == self._scenes[name].grid.bounds  # not cut to an area
            if (mask := self._open_published_mask(directory, name))
        }
        grids = {name: self._scenes[name].grid for name in masks}
        summary = RunSummary(
            version,
            is_labelling=record.task == LABELLING_TASK,
            kept_start=read_json(directory / ACCURACY).get("kept_start") or "",
            contradicted=_read_contradictions(directory / CONTRADICTED, grids),
        )
        # A run from ImageNet has no starting mask, so it is compared with the ready model.
        start = Path(str(record.settings.get("start", ""))).expanduser()
        start = start.absolute() if start.is_file() else READY_MODEL
        resolution = float(record.settings.get("resolution") or self._resolution)
        model = self._get_model(start, resolution, record.origin.settings)
        sizes = ((directory / get_layer_names(name)[1]).stat().st_size for name in masks)
        copied = masks if sum(sizes) <= _MAX_COPY_BYTES else {}
        copies = {name: self._copy_classes(directory, name, mask) for name, mask in copied.items()}
        return _LoadedRun(model, summary, masks, copies)

    def _open_published_mask(self, directory: Path, scene: str) -> SceneMask | None:
        mask, *others = get_layer_names(scene)
        files = [directory / name for name in others]
        if not all(map(Path.is_file, files)):
            return None
        metadata = Outputs(directory).read_metadata(mask, MaskMetadata, even_if_changed=True)
        statistics = (
            MaskStatistics(metadata.cloud_cover, metadata.doubt) if metadata else MaskStatistics()
        )
        read = partial(_read_layers, files, self._scenes[scene].grid.bounds)
        key = compute_fingerprint(scene, *map(get_file_signature, files))
        return SceneMask(
            MaskProducer.RUN, key, read, partial(read, step=1), statistics, directory.name
        )

    def _copy_classes(self, directory: Path, scene: str, mask: SceneMask) -> SceneMask:
        """Return `mask` as a previous run's, which has only the layer of classes."""
        copy = Path(self._copy_directory.name, f"{mask.key}.tif")
        if not copy.exists():
            shutil.copyfile(directory / get_layer_names(scene)[1], copy)
        read = partial(_read_layers, [copy], self._scenes[scene].grid.bounds)
        return replace(mask, producer=MaskProducer.PREVIOUS_RUN, read=read)

    def _delete_unused_copies(self) -> None:
        keys = {x.key for x in (*self._previous_masks.values(), *self._run.copies.values())}
        for file in Path(self._copy_directory.name).iterdir():
            if file.stem not in keys:
                file.unlink()


def _read_contradictions(file: Path, grids: Mapping[str, Grid]) -> dict[TileKey, Contradiction]:
    """Return the rows of `contradicted-tags.csv` for the scenes in `grids`."""
    names = SceneNames(grids)
    contradictions = {}
    for row in Table.read(file, COLUMNS).iterate_rows() if file.is_file() else ():
        if names.find(row.cells["scene"]):
            name, tile, _ = parse_row(row.cells, names, grids)
            finding = _describe_finding(row.cells)
            contradictions[TileKey(name, tile.box)] = Contradiction(tile.tag, finding)
    return contradictions


def _describe_finding(row: Mapping[str, str]) -> str:
    try:
        finding = f"it finds {float(row['cloud_cover']):.1%} cloud".replace("%", " %")
    except (KeyError, ValueError):  # the user has edited the file
        finding = "its mask rules the tag out"
    status = row.get("status") or "used"
    return finding if status == "used" else f"{finding}, and the tag was {status}"


def _read_layers(files: list[Path], bounds: Box, box: Box, step: int) -> np.ndarray:
    layers = np.empty((len(files), *box.shape), np.uint8)
    for file, layer in zip(files, layers, strict=True):
        with open_raster(file) as dataset:
            dataset.read(
                1, out=layer, window=convert_to_window(box.convert_to_pixels(step) & bounds)
            )
    return layers
