"""The user's corrections: repainted masks, and polygons of cloud and clear ground."""

import logging
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely
from affine import Affine
from rasterio import features

from cloudtag.data.errors import MaskError, TagError
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.locations import Location
from cloudtag.data.io.rasters import Grid, enter_gdal_env
from cloudtag.data.labels.codings import CLEAR, NODATA, SHADOW, THICK, THIN
from cloudtag.data.labels.drawn_tags import FeatureLocator
from cloudtag.data.labels.geometry import box_to_polygon, extract_polygons
from cloudtag.data.labels.masks import read_classes
from cloudtag.data.labels.records import VECTOR_SUFFIXES
from cloudtag.data.labels.scene_names import SceneNames, UnmatchedSceneError
from cloudtag.data.labels.vector_files import Feature, read_tagged_features
from cloudtag.data.scenes.discovery import (
    RASTER_SUFFIXES,
    get_scene_name,
    iterate_files,
)
from cloudtag.data.scenes.names import normalize_scene_name

VIEWER_SUFFIX = ".drawn.geojson"
"""The viewer saves a scene's polygons in the file with the scene's name and this suffix."""
SCENE_PATH_FIELD = "scene_path"
"""The field in which the viewer records the path of the scene that a polygon was drawn on."""
MAX_REPORTED_ERRORS = 10

_log = logging.getLogger("cloudtag")
_CLOUD = 4  # like _NO_CLOUD, an extra code that leaves thin cloud and shadow unspecified
_NO_CLOUD = 5
_PERCENTS = np.full((NODATA + 1, 3), NODATA, np.uint8)
_PERCENTS[[CLEAR, SHADOW, _NO_CLOUD]] = (0, NODATA, 0), (0, NODATA, 100), (0, NODATA, NODATA)
_PERCENTS[[THICK, THIN, _CLOUD]] = (100, 0, NODATA), (100, 100, NODATA), (100, NODATA, NODATA)
_CODES = {"cloud": _CLOUD, "clear": CLEAR, "thick": THICK, "thin": THIN, "shadow": SHADOW}
_CODES |= {"cloudy": _CLOUD, "overcast": _CLOUD}
_BLOCK_SIZE = 2048


@dataclass(frozen=True)
class Correction:
    """One scene's corrections. `shapes` are (code, WKB in pixels), the largest first."""

    raster: str = ""
    has_classes: bool = False
    shapes: Sequence[tuple[int, str]] = ()

    def encode_percents(self, grid: Grid, box: Box) -> np.ndarray:
        """Return (3, H, W) percent of cloud, thin cloud and shadow in `box` of the scene's `grid`.

        An unspecified value is NODATA.
        """
        codes = np.full(box.shape, NODATA, np.uint8)
        if self.raster:
            codes = read_classes(Path(self.raster), None, grid, box)
            if not self.has_classes:
                codes[codes == THICK] = _CLOUD
                codes[codes == CLEAR] = _NO_CLOUD
        if indices := self._query_shapes(box):
            shapes = [(self._tree.geometries[index], self.shapes[index][0]) for index in indices]
            with enter_gdal_env():
                transform = Affine.translation(box.left, box.top)
                features.rasterize(shapes, out=codes, transform=transform)
        return _PERCENTS.T.take(codes, axis=1)

    def touches(self, box: Box) -> bool:
        """Return whether any pixel of `box` may be corrected."""
        return bool(self.raster or self._query_shapes(box))

    def _query_shapes(self, box: Box) -> list[int]:
        return sorted(self._tree.query(box_to_polygon(box)).tolist())

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree([shapely.from_wkb(text) for _, text in self.shapes])


@dataclass(frozen=True)
class CorrectionPolygon:
    """A valid feature of a corrections file. `geometry` is in pixels, clipped to the scene."""

    scene: str
    tag: str
    geometry: shapely.Geometry
    feature: Feature


@dataclass(frozen=True)
class CorrectionReader:
    """The reader of corrections, for both the run and the viewer.

    Attributes:
        root: A directory of corrections, or one file.
        grids: Each scene's grid, or None for a scene that is skipped.
        scene_paths: Each scene's path or URL.
        is_default: Whether `root` is the default directory, which other scenes' runs may share.
    """

    root: Path
    grids: Mapping[str, Grid | None]
    scene_paths: Mapping[str, Location] = field(default_factory=dict)
    is_default: bool = False

    def list_files(self, suffixes: Collection[str]) -> list[Path]:
        """Return the files at or under `root` that have one of `suffixes`."""
        files = iterate_files(self.root) if self.root.is_dir() else [self.root]
        return sorted(file for file in files if file.suffix.casefold() in suffixes)

    def read_polygons(self, file: Path) -> Iterator[CorrectionPolygon | TagError]:
        """Yield each polygon in `file`, or an error that names the invalid feature or file."""
        file_scene = self._names.find(file.stem) or self._names.find(
            file.name.removesuffix(VIEWER_SUFFIX)
        )
        try:
            tagged = read_tagged_features(file, "cloud or clear")
        except TagError as error:
            is_unrelated = not file_scene and file.name.endswith((VIEWER_SUFFIX, ".json"))
            yield UnmatchedSceneError(str(error)) if is_unrelated and self.is_default else error
            return
        for feature in tagged:
            try:
                if polygon := self._parse_feature(feature, file_scene):
                    yield polygon
            except TagError as error:
                yield type(error)(f"{file}, {feature.location}: {error}")

    def find_raster_scene(self, file: Path) -> str | TagError:
        """Return the scene after which the repainted mask `file` is named, or else an error."""
        return self._names.find(file.name) or UnmatchedSceneError(
            f"{file}: named like no scene; the nearest is "
            f"{self._names.find_nearest(get_scene_name(file))!r}. Name a repainted mask after its "
            "scene, or move it out of --corrections."
        )

    def format_scene_path(self, scene: str) -> str:
        """Return the value of SCENE_PATH_FIELD for `scene`: a URL or a path relative to `root`."""
        path = self.scene_paths.get(scene, "")
        if isinstance(path, Path):
            return os.path.relpath(path.resolve(), self.root.resolve())
        return str(path)

    def _parse_feature(self, feature: Feature, file_scene: str | None) -> CorrectionPolygon | None:
        name = feature.fields.get("scene")
        scene = self._names.require(name) if name else file_scene
        if scene and self.is_default:
            self._validate_scene_path(scene, feature.fields.get(SCENE_PATH_FIELD, ""))
        scene, geometry = self._locator.locate(feature, file_scene)
        if geometry is None:
            return None
        if not geometry.area:
            kind = feature.require_geometry().geom_type
            raise TagError(f"it is a {kind} with no area. Draw a polygon, or delete the feature.")
        tag = parse_polygon_tag(feature.fields["tag"])
        return CorrectionPolygon(scene, tag, extract_polygons(geometry), feature)

    def _validate_scene_path(self, scene: str, recorded: str) -> None:
        """Raise if a polygon was drawn on another scene of this name. A moved scene is accepted."""
        expected = self.format_scene_path(scene)
        if not (recorded and expected) or recorded == expected:
            return
        path = os.path.realpath(self.root / recorded)
        is_other_file = os.path.exists(path) and path != os.path.realpath(self.root / expected)  # noqa: PTH110
        if is_other_file or "://" in recorded:
            raise UnmatchedSceneError(f"it was drawn on another scene {scene!r}, at {recorded}.")

    @cached_property
    def _names(self) -> SceneNames:
        return SceneNames(self.grids)

    @cached_property
    def _locator(self) -> FeatureLocator:
        return FeatureLocator(self.grids)


def read_corrections(
    root: Path,
    grids: Mapping[str, Grid | None],
    scene_paths: Mapping[str, Location] | None = None,
    is_default: bool = False,
) -> dict[str, Correction]:
    """Return each corrected scene's Correction, or raise MaskError for the invalid ones.

    Args:
        root: A directory of corrections, or one file.
        grids: Each scene's grid, or None for a scene that is skipped.
        scene_paths: Each scene's path or URL.
        is_default: Whether `root` is the default directory. Corrections of other scenes are then
            skipped, and otherwise they are errors.
    """
    reader = CorrectionReader(root, grids, scene_paths or {}, is_default)
    rasters: dict[str, Path] = {}
    polygons: dict[str, list[CorrectionPolygon]] = defaultdict(list)
    errors: list[TagError] = []
    for file in reader.list_files(RASTER_SUFFIXES):
        if isinstance(scene := reader.find_raster_scene(file), TagError):
            errors.append(scene)
        elif rasters.setdefault(scene, file) != file:
            raise MaskError(f"{rasters[scene]} and {file} correct the same scene. Keep one.")
    for file in reader.list_files(VECTOR_SUFFIXES):
        for result in reader.read_polygons(file):
            if isinstance(result, TagError):
                errors.append(result)
            else:
                polygons[result.scene].append(result)
    if fatal := [x for x in errors if not (is_default and isinstance(x, UnmatchedSceneError))]:
        raise MaskError("\n".join(map(str, fatal[:MAX_REPORTED_ERRORS])))
    if errors:
        message = "Corrections that belong to other scenes, and are skipped: %d. The first: %s"
        _log.warning(message, len(errors), errors[0])
    return {
        name: Correction(
            raster=str(rasters.get(name, "")),
            has_classes=name in rasters and _has_classes(rasters[name], grid),
            # A small polygon inside a large one takes precedence.
            shapes=[
                (_CODES[polygon.tag], polygon.geometry.wkb_hex)
                for polygon in sorted(polygons[name], key=lambda polygon: -polygon.geometry.area)
            ],
        )
        for name, grid in grids.items()
        if grid and (name in rasters or name in polygons)
    }


def parse_polygon_tag(text: str) -> str:
    """Return the canonical spelling of the tag `text`, such as `thin` for `Thin cloud`."""
    tag = normalize_scene_name(text).removesuffix(" cloud").removeprefix("cloud ")
    if tag not in _CODES:
        raise TagError(f"unknown tag {text!r}. Write cloud, clear, thick, thin or shadow.")
    return tag


def _has_classes(file: Path, grid: Grid) -> bool:
    """Return whether `file` has thin cloud or shadow. All blocks are read, to validate them."""
    blocks = (
        read_classes(file, None, grid, box) for box in grid.bounds.split_into_tiles(_BLOCK_SIZE)
    )
    return bool(sum(np.isin(block, (THIN, SHADOW)).any() for block in blocks))
