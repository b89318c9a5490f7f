"""The work of TagTiles and ViewMasks: open the scenes and their masks, and serve the pages."""

import errno
import logging
import secrets
import signal
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import waitress

from cloudtag.data.errors import CloudtagError, OptionError, TagError
from cloudtag.data.io.rasters import Grid
from cloudtag.data.labels.corrections import CorrectionReader
from cloudtag.data.labels.point_file import PointFile
from cloudtag.data.labels.polygon_files import PolygonFiles
from cloudtag.data.labels.tag_file import TagFile
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.working_grid import get_working_bounds
from cloudtag.pipeline.config import ReadingConfig
from cloudtag.pipeline.execution.messages import format_reasons
from cloudtag.pipeline.steps.latest_run import RunFinder
from cloudtag.pipeline.steps.page_command import LabelCommand, LabelOptions
from cloudtag.pipeline.steps.page_run import PageRunner
from cloudtag.pipeline.steps.scenes import SceneSet, select_common_bands
from cloudtag.pipeline.steps.tag_masks import CurrentMasks
from cloudtag.review.tagging.page_state import PageState
from cloudtag.review.tagging.points import PointSession
from cloudtag.review.tagging.server import HOST, create_app
from cloudtag.review.tagging.session import TaggingSession
from cloudtag.review.tagging.tiles import DISPLAY_BANDS, TileSource, get_display_bands, is_on_grid
from cloudtag.review.tagging.viewer import Viewer

_log = logging.getLogger("cloudtag")
_TILE_SIZES = (256, 128, 64)
_MIN_INFERRED_TILE_SIZE = 32
_MIN_TILE_COUNT = 200
_THREAD_COUNT = 8  # a browser opens six connections


@dataclass(frozen=True, kw_only=True)
class TaggingConfig(ReadingConfig):
    """The inputs of TagTiles. Without `tag_file` and `point_file`, only the viewer is served."""

    label_options: LabelOptions
    corrections_path: Path
    tag_file: Path | None = None
    point_file: Path | None = None
    is_default_corrections: bool = False
    run_directory: Path | None = None  # None selects the latest run in the working directory
    tile_size: int = 0  # 0 selects one for the scenes
    port: int = 0  # 0 selects a free one


def serve_pages(config: TaggingConfig) -> None:
    """Serve the pages for `config` until the process is interrupted."""
    scenes, grids = _open_scenes(config)
    page_state = PageState(config.tag_file)
    tag_file = TagFile(config.tag_file, grids) if config.tag_file else None
    finder = RunFinder(Path.cwd(), scenes, config.run_directory)
    masks = CurrentMasks(finder.find_latest, scenes, config.resolution)
    masks.get_run()  # raises for a damaged run before the server starts
    common_bands = [band for band in select_common_bands(scenes.values()) if band in DISPLAY_BANDS]
    tile_size = config.tile_size or page_state.tile_size
    tile_size = tile_size or _choose_tile_size(scenes, tag_file, config.resolution)
    viewer = Viewer(TileSource(scenes, common_bands, tile_size, masks, config.method))
    sessions = None
    if tag_file and config.point_file:
        points = PointSession(viewer.tiles, _open_point_file(config.point_file, grids))
        page_state.migrate_confirmations(tag_file)
        sessions = TaggingSession(viewer.tiles, tag_file, page_state, viewer.is_in_use), points
    paths = {name: scene.path for name, scene in scenes.items()}
    polygons = PolygonFiles(
        CorrectionReader(config.corrections_path, grids, paths, config.is_default_corrections)
    )

    def list_empty_options() -> list[str]:
        if not sessions:
            return []
        rows = {"tags": sessions[0].get_saved_tags(), "points": sessions[1].get_points()}
        return [name for name, entries in rows.items() if not entries]

    command = LabelCommand(
        config.label_options, finder, grids, config.corrections_path, list_empty_options
    )
    token = secrets.token_hex(24)
    with closing(PageRunner(command, finder, config.scene_root)) as runner:
        app = create_app(viewer, polygons, runner, page_state, sessions, token)
        _run_server(app, config.port, token)
    if sessions:
        _log.info("Tags in %s: %d.", config.tag_file, sessions[0].count_tags().total())
        _log.info("Points in %s: %d.", config.point_file, sessions[1].count_points().total())
    if any(polygons.get_path(name).exists() for name in scenes):
        option = "" if config.is_default_corrections else f" --corrections {polygons.reader.root}"
        _log.info("Each `cloudtag label%s` applies your polygons.", option)


def _run_server(app: object, port: int, token: str) -> None:
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a sheet requests 20 images
    try:
        server = waitress.create_server(app, host=HOST, port=port, threads=_THREAD_COUNT)
    except OSError as error:
        cause = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be used ({error})"
        raise OptionError(f"Port {port} {cause}. Choose another with --port.") from error
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    url = f"http://{HOST}:{server.effective_port}/?token={token}"
    _log.info("Open %s in a browser. Stop with Ctrl-C.", url)
    server.run()


def _open_point_file(path: Path, grids: Mapping[str, Grid | None]) -> PointFile:
    try:
        return PointFile(path, grids)
    except TagError as error:  # the default name may be that of an unrelated file
        raise TagError(f"{error} To save points in another file, give --points.") from None


def _open_scenes(config: ReadingConfig) -> tuple[dict[str, Scene], dict[str, Grid | None]]:
    """Return the usable scenes, and the grids of all. Raw scenes of equal bands get one stretch."""
    scene_set = SceneSet.open(config.scene_root, config.load_read_options())
    names_by_bands = defaultdict(list)
    for name, scene in scene_set.usable.items():
        names_by_bands[get_display_bands(scene)].append(name)
    stretches = {
        bands: scene_set.compute_stretch(names, bands) for bands, names in names_by_bands.items()
    }
    if not scene_set.usable:
        raise CloudtagError(f"No scene can be used.\n{format_reasons(scene_set.skipped.values())}")
    if reasons := scene_set.skipped.values():
        _log.warning("Scenes left out: %d.\n%s", len(reasons), format_reasons(reasons))
    scenes = {
        name: x.apply_stretch(stretches[get_display_bands(x)])
        for name, x in scene_set.usable.items()
    }
    return scenes, scene_set.grids


def _choose_tile_size(
    scenes: Mapping[str, Scene], tag_file: TagFile | None, resolution: float
) -> int:
    """Return the size whose grid has the most tags, or in a tie the one that suits the area."""
    working_area = sum(get_working_bounds(scene, resolution).area for scene in scenes.values())
    scale = (sum(scene.grid.bounds.area for scene in scenes.values()) / working_area) ** 0.5
    fitting = (size for size in _TILE_SIZES if working_area >= _MIN_TILE_COUNT * size**2)
    default = round(next(fitting, min(_TILE_SIZES)) * scale)
    keys = [key for key in (tag_file.get_entries() if tag_file else ()) if key.scene in scenes]
    sizes = Counter(max(box.shape) for _, box in keys).most_common(3)
    inferred = [size for size, _ in sizes if _MIN_INFERRED_TILE_SIZE <= size <= max(_TILE_SIZES)]
    return max(
        [default, *inferred],
        key=lambda size: sum(is_on_grid(box, scenes[name].grid.bounds, size) for name, box in keys),
    )
