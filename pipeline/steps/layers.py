"""From a scene's encoded probabilities to its published layers and report image."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from cloudtag.data.grid.compute import Compute
from cloudtag.data.grid.previews import Preview, get_preview_step
from cloudtag.data.grid.scratch import Memory, ScratchRaster
from cloudtag.data.grid.tiling import WINDOW, Tiling
from cloudtag.data.grid.windows import Box, BoxReader
from cloudtag.data.io.geotiff import write_layer
from cloudtag.data.labels.codings import NODATA, SHADOW
from cloudtag.data.labels.tags import build_tag_row
from cloudtag.data.labels.tiles import Tile
from cloudtag.data.scenes.reflectance import MAX_REFLECTANCE
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.values import RadiometryType
from cloudtag.fusion.layers import create_mask_layers
from cloudtag.fusion.overrides import apply_correction_to_layers
from cloudtag.fusion.settings import MaskSettings, TagSettings
from cloudtag.fusion.tile_cover import TileCover
from cloudtag.pipeline.execution.threads import MAX_SMALL_SCENE_PIXELS
from cloudtag.pipeline.state.layout import get_result_names
from cloudtag.pipeline.state.plan import Run
from cloudtag.pipeline.state.records import MaskMetadata
from cloudtag.pipeline.steps.layer_metadata import LAYER_STYLES, create_scene_tags
from cloudtag.review import pictures
from cloudtag.review.doubt import select_doubtful_regions, sum_doubt_in_cells
from cloudtag.review.report.sheets import (
    CROP,
    Sheet,
    View,
    count_crops,
    create_stage_panels,
    create_view_panels,
)

if TYPE_CHECKING:
    from cloudtag.data.labels.corrections import Correction
    from cloudtag.pipeline.state.stores import SceneStores

# A band that only the report needs is read while that takes little time.
_MAX_EXTRA_BAND_PIXELS = 1024**2
_MAX_EXTRA_BAND_SCENES = 100


def create_scratch_memory(bounds: Box, cluster: str) -> Memory | None:
    """Return memory for the scratch rasters of a scene of `bounds`, or None if it needs files."""
    return {} if bounds.area <= MAX_SMALL_SCENE_PIXELS and not cluster else None


@dataclass(frozen=True)
class SceneLayers:
    """The mask, the classes and the percent of a scene, as kept in `directory` until published."""

    directory: Path
    scene: Scene
    bands: Sequence[str]
    read: BoxReader  # those bands, on the scene's own grid
    reflectance: Preview
    memory: Memory | None = None  # used in place of `directory`

    @property
    def raster(self) -> ScratchRaster:
        return ScratchRaster(
            self.directory / "layers",
            Tiling(self.scene.grid.bounds),
            3,
            memory=self.memory,
            is_compressed=True,
        )

    def apply_threshold(
        self,
        encoded: BoxReader,
        settings: MaskSettings,
        correction: "Correction | None",
        compute: Compute,
        inside: BoxReader | None = None,
        progress_fraction: float = 0.1,
    ) -> MaskMetadata:
        """Store the layers, and return the statistics of the scene's row in the summary.

        Args:
            encoded: Reads encoded probabilities on the scene's grid.
            settings: The threshold and the buffer.
            correction: The user's corrections, which override the prediction.
            compute: Runs the tasks.
            inside: Reads a mask of the area of interest. Other pixels become nodata.
            progress_fraction: The fraction of the scene's work, for the progress bar.
        """

        def create_layers(box: Box) -> np.ndarray:
            predicted = encoded(box)
            if not (correction and correction.touches(box)):
                return create_mask_layers(predicted, settings)
            return apply_correction_to_layers(
                predicted, correction.encode_percents(self.scene.grid, box), settings
            )

        def write_window(window: Box, layers: np.ndarray) -> tuple[Box, np.ndarray, list[Any]]:
            size = window.area
            if inside:
                size = int(np.count_nonzero(is_inside := inside(window)))
                layers = np.where(is_inside, layers, np.uint8(NODATA))
            raster.write(window, layers)
            if preview.step > 1:
                preview.write(window, layers)
            mask, classes, percent = layers
            counts = [np.count_nonzero(x) for x in (mask != NODATA, mask == 1, classes == SHADOW)]
            return window, sum_doubt_in_cells(percent, CROP), [*map(int, counts), size]

        raster = self.raster
        preview = self._preview
        chunks = compute(
            *raster.tiling.create_tasks(create_layers, write_window, settings.margin),
            progress_fraction=progress_fraction,
        )
        windows, doubts, counts = zip(*chain(*chunks), strict=True)
        valid, cloud, shadow, size = np.sum(counts, axis=0).tolist()
        doubt = sum(int(cells.sum()) for cells in doubts)
        by_window = zip(windows, doubts, strict=True)
        bounds = raster.bounds
        regions = tuple(select_doubtful_regions(by_window, bounds, CROP, count_crops(bounds)))
        peak = self.reflectance.read_maximum()
        self.scene.validate_max_reflectance(peak if valid else np.nan)
        if not valid:
            return MaskMetadata(None, 1.0, settings.threshold, None)
        nodata = 1 - valid / size
        is_clipped = peak >= MAX_REFLECTANCE
        statistics = cloud / valid, nodata, settings.threshold, doubt / valid / 100
        return MaskMetadata(
            *statistics, is_clipped, shadow_cover=shadow / valid, doubtful_places=regions
        )

    def find_contradicted_tags(
        self,
        tiles: Sequence[Tile],
        settings: TagSettings,
        rejected: Mapping[Tile, str] | None = None,
    ) -> list[dict[str, object]]:
        """Return a table row for each tag that the probability rules out, or that was rejected.

        Args:
            tiles: The scene's tags.
            settings: The limits from which a probability contradicts a tag.
            rejected: The reason for each tag that no network was trained on.
        """
        rows = []
        for tile in tiles:
            blocks = list(tile.box.split_into_tiles(WINDOW))
            cover = TileCover.measure((self._read_layer(2, box) for box in blocks), settings)
            reason = (rejected or {}).get(tile)
            if reason or (cover and cover.contradicts(tile.tag)):
                masks = (self._read_layer(0, box) for box in blocks)
                clear, cloud = np.sum([[(x == 0).sum(), (x == 1).sum()] for x in masks], axis=0)
                row = {
                    "cloud_cover": float(cloud / max(clear + cloud, 1)),
                    "status": f"set aside: {reason}" if reason else "used",
                }
                rows.append(build_tag_row(self.scene.name, tile) | row)
        return rows

    def publish(
        self, run: Run, metadata: MaskMetadata, stages: "SceneStores | None", compute: Compute
    ) -> None:
        """Write the three layers and the report's image, with `metadata` and any `stages`."""
        scene = self.scene
        record = run.plan.scenes[self.scene.name]
        (assumptions,) = compute(partial(scene.list_assumptions, self.bands), progress_fraction=0)
        fill_notes = tuple(note for note in assumptions if note not in scene.notes)
        metadata = replace(metadata, fill_notes=fill_notes, scene=record, origin=run.origin)
        tags = create_scene_tags(run, scene.name, metadata)
        writers = [partial(self._write_layer, index, tags) for index in range(len(LAYER_STYLES))]
        views = [
            (x, self._select_display_bands(x, run))
            for x in (scene.grid.bounds, *metadata.doubtful_places)
        ]
        sheet = Sheet.create_layout(views, bool(stages))
        writers.append(partial(self._write_report_image, sheet, views, stages))
        key = run.compute_key("labels", scene.name)
        names = get_result_names(scene.name)
        sidecars = [*(style.sidecar for style in LAYER_STYLES), ""]
        tasks = []
        with ExitStack() as stack:
            for name, write, file_metadata, sidecar in zip(
                names, writers, (metadata, None, None, sheet), sidecars, strict=True
            ):
                if not run.outputs.is_current(name, key):
                    temporary_path = run.outputs.publish(name, key, file_metadata, sidecar)
                    tasks.append(partial(write, stack.enter_context(temporary_path)))
            # The probability takes longest, so it must not come last.
            compute(*reversed(tasks), progress_fraction=0.9 if stages else 0.1)

    @property
    def _preview(self) -> ScratchRaster:
        step = get_preview_step(self.scene.grid.bounds)
        return (
            replace(self.raster, path_prefix=self.directory / "preview", step=step)
            if step > 1
            else self.raster
        )

    def _read_layer(self, index: int, box: Box) -> np.ndarray:
        return self.raster.read(box, slice(index, index + 1))[0]

    def _write_layer(self, index: int, tags: Mapping[str, str], path: Path) -> None:
        style = LAYER_STYLES[index]
        read = partial(self._read_layer, index)
        write_layer(
            path, read, self.scene.grid, style.title, style.palette, style.tags | dict(tags)
        )

    def _write_report_image(
        self, sheet: Sheet, views: Sequence[View], stages: "SceneStores | None", path: Path
    ) -> None:
        def create_panels(view: View, image: np.ndarray, classes: np.ndarray) -> list[np.ndarray]:
            box, names = view
            bands = dict(zip(self.bands, image, strict=True))
            for name in names[len(bands) :]:
                bands[name] = cv2.resize(self.scene.read_box([name], box)[0], image.shape[:0:-1])
            if classes.max() == NODATA:
                # Outside an area, cloud with no mask on it would look like a miss.
                resized = cv2.resize(classes, image.shape[:0:-1], interpolation=cv2.INTER_NEAREST)
                bands = {name: np.where(resized == NODATA, np.nan, x) for name, x in bands.items()}
            return create_view_panels(bands, classes, self.scene.values is RadiometryType.DISPLAY)

        _, classes, percent = self._preview.read(self._preview.bounds)
        rows = [create_panels(views[0], self.reflectance.read_image(), classes)]
        rows += [create_panels(x, self.read(x[0]), self._read_layer(1, x[0])) for x in views[1:]]
        if stages:
            maps = stages.open_raster("maps")
            fusion = stages.open_preview("fusion", 3).read_image()
            scales = maps.read(maps.bounds, step=get_preview_step(maps.bounds))
            rows.append(create_stage_panels(scales, fusion, percent, classes))
        path.write_bytes(sheet.encode_jpeg(rows))

    def _select_display_bands(self, box: Box, run: Run) -> Sequence[str]:
        """Return the model's bands and, for false colour, an infrared one if they have none."""
        infrared = [name for name in pictures.INFRARED if name in self.scene.bands]
        is_cheap = (
            box.area <= _MAX_EXTRA_BAND_PIXELS and len(run.plan.scenes) <= _MAX_EXTRA_BAND_SCENES
        )
        is_read = is_cheap and set(infrared).isdisjoint(self.bands)
        return [*self.bands, *infrared[:1]] if is_read else self.bands
