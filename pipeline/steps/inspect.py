"""The work of InspectScenes: a table of the scenes, from their headers and a few pixels."""

import logging
from collections import Counter
from pathlib import Path

import numpy as np

from cloudtag.data.errors import CloudtagError
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.handles import close_idle_datasets
from cloudtag.data.io.tables import format_text_table
from cloudtag.data.labels.tags import read_tags
from cloudtag.data.labels.tiles import TileTag
from cloudtag.data.scenes.pixel_size import validate_pixel_size
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.working_grid import get_working_bounds
from cloudtag.pipeline.config import ReadingConfig
from cloudtag.pipeline.execution.messages import format_reasons
from cloudtag.pipeline.steps.scenes import SceneSet, log_notes, select_common_bands

_log = logging.getLogger("cloudtag")
_SAMPLE_RADIUS = 128


def inspect_scenes(config: ReadingConfig, tag_file: Path | None) -> None:
    """Log a row for each scene of `config`, with the counts of its tags in `tag_file`."""
    scenes = SceneSet.open(config.scene_root, config.load_read_options())
    rows = {}
    notes = []

    def inspect_scene(scene: Scene) -> None:
        notes.append((*scene.notes, *validate_pixel_size(scene, config.resolution)))
        rows[scene.name] = _create_row(scene, config.resolution)
        close_idle_datasets()

    scenes.apply_to_each(scenes.usable, inspect_scene, "Inspecting")
    if usable := scenes.usable.values():
        tags = read_tags(tag_file, scenes.grids) if tag_file else {}
        for name, row in rows.items() if tags else ():
            counts = Counter(tile.tag for tile in tags.get(name, []))
            row |= {str(tag): str(counts[tag]) for tag in TileTag}
        _log.info("%s", format_text_table(list(rows.values())))
        _log.info("Bands that all share: %s.", ", ".join(select_common_bands(usable)))
    if len(categories := sorted({scene.values.category for scene in usable})) > 1:
        _log.info("These hold %s, which cannot share a model.", " and ".join(categories))
    log_notes(notes)
    if reasons := scenes.skipped.values():
        raise CloudtagError(
            f"Scenes that cannot be used: {len(reasons)}.\n{format_reasons(reasons, len(reasons))}"
        )


def _create_row(scene: Scene, resolution: float) -> dict[str, str]:
    bounds = scene.grid.bounds
    size = scene.grid.pixel_size
    blue = scene.bands["blue"]
    middle = (
        Box.create_square(bounds.bottom // 2, bounds.right // 2, 0).pad(_SAMPLE_RADIUS) & bounds
    )
    working = get_working_bounds(scene, resolution)
    values = scene.read_box(["blue"], middle)
    values = values[np.isfinite(values)]
    span = f"{values.min():.3g} to {values.max():.3g}" if values.size else "nodata"
    scaling = "by the run" if scene.is_raw else f"{blue.scale:.4g}, {blue.offset:.4g}"
    return {
        "scene": scene.name,
        "family": scene.family,
        "size": f"{bounds.right} x {bounds.bottom}",
        "pixel": f"{size:.4g} m" if size else "?",
        **({"worked at": f"{working.right} x {working.bottom}"} if resolution else {}),
        "values": str(scene.values).replace("unknown", "reflectance"),
        "blue's scale, offset": scaling,
        "blue in the middle": span,
        "bands": ",".join(scene.bands),
    }
