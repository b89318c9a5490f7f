"""What --aoi changes in a prediction: which windows are computed, what is kept, and `aoi.csv`.

The windows are those of the whole scene, so an area's pixels get identical values.
"""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cloudtag.data.errors import CloudtagError, SceneError
from cloudtag.data.grid.resampling import rescale_box
from cloudtag.data.grid.tiling import WINDOW, Tiling
from cloudtag.data.grid.windows import Box, BoxReader
from cloudtag.data.io.files import compute_fingerprint, get_file_signature
from cloudtag.data.io.rasters import Grid
from cloudtag.data.io.tables import format_csv
from cloudtag.data.labels.areas import COLUMNS, Area, SceneArea
from cloudtag.data.labels.codings import NODATA
from cloudtag.data.scenes.dates import get_date
from cloudtag.data.scenes.scene import Scene
from cloudtag.pipeline.execution.threads import map_parallel
from cloudtag.pipeline.state.layout import AREA_TABLE, get_layer_names
from cloudtag.pipeline.state.plan import Run
from cloudtag.pipeline.state.records import SceneRecord
from cloudtag.pipeline.steps.scenes import SceneSet

_log = logging.getLogger("cloudtag")
_NOTE = "only the area of --aoi is masked"


@dataclass(frozen=True)
class SceneSubset:
    """The area in a scene of `bounds`. Cloud or shadow within `buffer` px is dilated into it."""

    area: SceneArea
    bounds: Box
    buffer: int
    file_key: str  # a hash of all the features, also those in other scenes

    @cached_property
    def box(self) -> Box:
        """The extent of the layers."""
        return self.area.box.pad(self.buffer) & self.bounds

    def restrict_tiling(self, tiling: Tiling) -> Tiling:
        """Return `tiling`, which may be at another pixel size, with only the windows needed."""
        is_resampled = tiling.bounds != self.bounds
        step = math.ceil(self.bounds.right / tiling.bounds.right)
        margin = self.buffer + 3 * step * is_resampled  # the support of the interpolation
        return tiling.restrict_to(
            window
            for window in tiling.list_windows()
            if self.area.touches(rescale_box(window, tiling.bounds, self.bounds).pad(margin))
        )

    def rasterize(self, box: Box) -> np.ndarray:
        """Return which pixels of `box` of the layers lie in the area."""
        return self.area.rasterize(box.offset_by(self.box))

    def find_scene_blocks(self, windows: Tiling, margin: int) -> Tiling:
        """Return the blocks of the scene that `windows` and their `margin` lie on."""
        boxes = (
            rescale_box(x.pad(margin) & windows.bounds, windows.bounds, self.bounds)
            for x in windows.list_windows()
        )
        touched = (block for box in boxes for block in self.bounds.find_tiles(box, WINDOW))
        return Tiling(self.bounds).restrict_to(touched)

    def wrap_reader(self, read: BoxReader) -> BoxReader:
        """Return `read`, which takes boxes of the scene, as a reader of boxes of the layers."""
        return lambda box: read(box.offset_by(self.box))

    def read_near_area(self, read: BoxReader, box: Box) -> np.ndarray:
        """Return encoded probabilities in `box` of the layers, from `read` only near the area."""
        box = box.offset_by(self.box)
        result = np.full((3, *box.shape), NODATA, np.uint8)
        for window in self.bounds.find_tiles(box, WINDOW):
            overlap = window & box
            if self.area.touches(overlap.pad(self.buffer)):
                result[:, *overlap.make_relative_to(box).slices] = read(overlap)
        return result

    def update_record(self, record: SceneRecord, scene_grid: Grid) -> SceneRecord:
        """Return `record`, of a scene on `scene_grid`, for layers that cover only the area."""
        grid = scene_grid.crop(self.box)
        return replace(
            record,
            key=compute_fingerprint(record.key, self.area.key),
            height=grid.height,
            width=grid.width,
            grid=str(grid),
            notes=(*record.notes, _NOTE),
            area=self.file_key,
        )


def find_subsets(area: Area, scenes: SceneSet, buffer: int) -> dict[str, SceneSubset]:
    """Return `area`, with `buffer` pixels, in each of `scenes`. Scenes outside it are removed."""
    parts: dict[str, SceneSubset] = {}

    def clip_scene(scene: Scene) -> None:
        if not scene.grid.is_mapped:
            raise SceneError(
                f"{scene.path}: has no map coordinates, which --aoi needs. Georeference it, or "
                "mask all of it."
            )
        clipped = area.clip_to(scene.grid)
        if clipped and (part := SceneSubset(clipped, scene.grid.bounds, buffer, area.key)).box.area:
            parts[scene.name] = part

    scenes.apply_to_each(scenes.usable, clip_scene, "Finding the area")
    outside = [scenes.usable.pop(name) for name in list(scenes.usable) if name not in parts]
    if outside and not parts:
        skipped = f" Scenes that cannot be used: {len(scenes.skipped)}." * bool(scenes.skipped)
        raise CloudtagError(
            f"{area.path}: the area lies outside every scene. It spans {area.extent}, while "
            f"{outside[0].name} is {outside[0].grid}. Check the file's CRS, and that longitude "
            f"comes before latitude.{skipped} {next(iter(scenes.skipped.values()), '')}".rstrip()
        )
    if outside:
        message = "Scenes outside the area, which are left out: %d, such as %s."
        _log.warning(message, len(outside), outside[0].name)
    unmatched = set(area.names).difference(*(part.area.names for part in parts.values()))
    if unmatched and parts:
        _log.warning(
            "Features that lie in no scene: %d, such as %s.", len(unmatched), min(unmatched)
        )
    return parts


def publish_area_table(run: Run, area: Area, others: Mapping[str, SceneRecord]) -> None:
    """Write `aoi.csv` for `run`, and for the `others` that earlier runs masked for `area`."""
    root = run.outputs.root
    names = sorted([*run.plan.scenes, *(x for x in others if others[x].area == area.key)])
    files = {name: root / get_layer_names(name)[1] for name in names}
    existing = [name for name in names if files[name].exists()]
    covers = map_parallel("Measuring the area", lambda x: area.measure_cover(x, files[x]), existing)
    scenes = {**others, **run.plan.scenes}
    dated_rows = [
        {**row, "date": get_date(scenes[name].acquired)}
        for name, rows in zip(existing, covers, strict=True)
        for row in rows
    ]
    text = format_csv(dated_rows, (*COLUMNS, "date"))
    run.outputs.publish_text(AREA_TABLE, run.plan.input_key, text)
    run.plan.signatures[str(root / AREA_TABLE)] = get_file_signature(root / AREA_TABLE)
    _log.info("Cloud in each feature: %s", root / AREA_TABLE)
