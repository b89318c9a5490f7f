"""The polygons in a directory of corrections, in their scenes' pixels, to display and to edit.

Each scene's polygons are saved in a GeoJSON file of its own. No other file is ever written.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio._err import CPLE_BaseError

from cloudtag.data.errors import MaskError, TagError
from cloudtag.data.io.edits import edit_file
from cloudtag.data.io.files import compute_fingerprint, get_file_signature
from cloudtag.data.io.rasters import Grid
from cloudtag.data.labels.corrections import (
    MAX_REPORTED_ERRORS,
    SCENE_PATH_FIELD,
    VIEWER_SUFFIX,
    CorrectionPolygon,
    CorrectionReader,
    parse_polygon_tag,
)
from cloudtag.data.labels.geometry import (
    box_to_polygon,
    extract_polygons,
    repair_geometries,
    transform_from_pixels,
    transform_to_pixels,
)
from cloudtag.data.labels.records import VECTOR_SUFFIXES
from cloudtag.data.labels.scene_names import UnmatchedSceneError
from cloudtag.data.labels.vector_files import (
    Feature,
    find_tag_field,
    load_geojson,
    parse_geojson,
    parse_geojson_crs,
)
from cloudtag.data.scenes.discovery import is_hidden

Coordinates = list[list[list[tuple[float, float]]]]
"""The coordinates of a GeoJSON MultiPolygon, as columns and rows."""

_MAX_STEM_BYTES = 255 - len(VIEWER_SUFFIX)
_PIXEL_DECIMALS = 4  # so that an integer coordinate survives a change of CRS
_OUTLINE_TOLERANCE = 0.25  # pixels; a GIS rounds degrees to about 1 cm


@dataclass(frozen=True)
class Polygon:
    """A polygon as the viewer exchanges it.

    Attributes:
        tag: Its class.
        parts: Its coordinates.
        feature: Its saved JSON, which keeps its fields through an edit or undo.
        file: The name of its file, if the viewer cannot edit that.
    """

    tag: str
    parts: Coordinates
    feature: str = ""
    file: str = ""


class PolygonFiles:
    """Reads and edits the polygons under `reader.root`, which the first save creates."""

    def __init__(self, reader: CorrectionReader) -> None:
        self.reader = reader
        self._cache: dict[Path, tuple[list[str], list[CorrectionPolygon | TagError]]] = {}

    def get_path(self, scene: str) -> Path:
        """Return the file in which the polygons of `scene` are saved."""
        is_valid_stem = len(scene.encode()) <= _MAX_STEM_BYTES and not is_hidden(scene)
        return (
            self.reader.root
            / f"{scene if is_valid_stem else compute_fingerprint(scene)}{VIEWER_SUFFIX}"
        )

    def read_polygons(self, scene: str) -> tuple[list[Polygon], list[str]]:
        """Return the valid polygons of `scene`, and the errors that would stop the next run."""
        polygons = []
        errors = []
        for file in self.reader.list_files(VECTOR_SUFFIXES):
            for result in self._read_cached(file):
                if isinstance(result, TagError):
                    errors += [] if isinstance(result, UnmatchedSceneError) else [str(result)]
                elif result.scene == scene and file == self.get_path(scene):
                    polygons.append(self._convert_feature(scene, result.tag, result.feature))
                elif result.scene == scene:
                    coordinates = _get_coordinates(result.geometry)
                    polygons.append(Polygon(result.tag, coordinates, file=file.name))
        return polygons, errors[:MAX_REPORTED_ERRORS]

    def find_saved(self, scene: str, polygon: Polygon) -> Polygon | None:
        """Return the editable polygon of `scene` that has the tag and the outline of `polygon`.

        A GIS may have changed its fields, its CRS or its precision. An exact match is preferred.
        """
        matches = [
            saved
            for saved in self.read_polygons(scene)[0]
            if not saved.file and saved.tag == parse_polygon_tag(polygon.tag)
            if _has_same_outline(saved, polygon)
        ]
        return max(matches, key=lambda saved: saved.feature == polygon.feature, default=None)

    def replace(self, scene: str, before: Polygon | None, after: Polygon | None) -> Polygon | None:
        """Add, change or delete a polygon, and leave all other content of its file unchanged.

        Repeating an addition or a change has no further effect.

        Args:
            scene: The scene's name.
            before: The saved polygon to replace, or None to add one.
            after: The new polygon, or None to delete `before`.

        Returns:
            `after` as it was saved.
        """
        path = self.get_path(scene)

        def edit_document() -> tuple[bytes | None, Polygon | None]:
            document = load_geojson(path) if path.exists() else _create_layer(self._get_grid(scene))
            members = document["features"]
            texts = list(map(json.dumps, members))
            current = before and self.find_saved(scene, before)
            if not current and (existing := after and self.find_saved(scene, after)):
                return None, existing
            if before and not (current and current.feature in texts):
                raise MaskError(f"{path}: that polygon was changed elsewhere. Check it again.")
            index = texts.index(current.feature) if current else len(members)
            edited = replace(after, feature=current.feature) if after and current else after
            saved = edited and self._update_feature(scene, document, edited)
            members[index : index + 1] = [json.loads(saved.feature)] if saved else []
            return _format_document(document).encode(errors="backslashreplace"), saved

        if after:
            _validate_area(after, self._get_grid(scene))
        return edit_file(path, edit_document)

    def _read_cached(self, file: Path) -> list[CorrectionPolygon | TagError]:
        # A GIS saves some edits only to the sidecar files of a GeoPackage or a shapefile.
        signatures = list(
            map(get_file_signature, (file, Path(f"{file}-wal"), file.with_suffix(".dbf")))
        )
        if file not in self._cache or self._cache[file][0] != signatures:
            self._cache[file] = signatures, list(self.reader.read_polygons(file))
        return self._cache[file][1]

    def _update_feature(self, scene: str, document: dict[str, Any], polygon: Polygon) -> Polygon:
        """Return `polygon` with its tag and coordinates written to its JSON, for `document`."""
        path = self.get_path(scene)
        tag = parse_polygon_tag(polygon.tag)

        def parse_member() -> Polygon:
            (feature,) = parse_geojson(path, document | {"features": [member]})
            return self._convert_feature(scene, tag, feature)

        properties = {"scene": scene, SCENE_PATH_FIELD: self.reader.format_scene_path(scene)}
        member = json.loads(polygon.feature or "{}") or {
            "type": "Feature",
            "properties": properties,
        }
        others = [x.get("properties") for x in document["features"] if isinstance(x, dict)]
        names = {name for x in [member["properties"], *others] if isinstance(x, dict) for name in x}
        tag_field = find_tag_field(names) or "tag"
        old_tag = member["properties"].get(tag_field)
        if not old_tag or parse_polygon_tag(old_tag.strip()) != tag:
            member["properties"][tag_field] = tag
        has_same_geometry = False
        # The JSON of a deleted polygon may be in a CRS that the file no longer has.
        with suppress(CPLE_BaseError, TagError):
            has_same_geometry = bool(polygon.feature) and parse_member().parts == polygon.parts
        if not has_same_geometry:
            crs = parse_geojson_crs(path, document)
            to_map = partial(transform_from_pixels, self._get_grid(scene), crs)
            geometry = shapely.transform(_build_geometry(polygon), to_map)
            member["geometry"] = json.loads(shapely.to_geojson(geometry))
            for container in (member, document):
                container.pop("bbox", None)
        return parse_member()

    def _convert_feature(self, scene: str, tag: str, feature: Feature) -> Polygon:
        """Return an editable polygon, whose vertices are neither clipped nor repaired."""
        to_pixels = partial(transform_to_pixels, self._get_grid(scene), feature.crs)
        geometry = shapely.transform(
            feature.require_geometry(), lambda points: to_pixels(points).round(_PIXEL_DECIMALS)
        )
        return Polygon(tag, _get_coordinates(geometry), json.dumps(feature.geojson))

    def _get_grid(self, scene: str) -> Grid:
        grid = self.reader.grids[scene]
        assert grid is not None
        return grid


def _create_layer(grid: Grid) -> dict[str, Any]:
    """Return an empty layer in the scene's CRS, where edges stay straight and pixel-aligned."""
    layer: dict[str, Any] = {"type": "FeatureCollection", "features": []}
    if grid.crs and grid.is_mapped:
        code = grid.crs.to_epsg(confidence_threshold=100)
        name = f"urn:ogc:def:crs:EPSG::{code}" if code else grid.crs.to_wkt()
        layer["crs"] = {"type": "name", "properties": {"name": name}}
    return layer


def _format_document(document: Mapping[str, Any]) -> str:
    """Return a FeatureCollection with one feature on each line, as GDAL writes it."""
    dumps = partial(json.dumps, ensure_ascii=False)
    members = (f"{dumps(k)}: {dumps(v)}" for k, v in document.items() if k != "features")
    features = ",\n".join(map(dumps, document["features"]))
    return "{\n" + ",\n".join([*members, f'"features": [\n{features}\n]']) + "\n}\n"


def _build_geometry(polygon: Polygon) -> shapely.Geometry:
    parts = [shapely.Polygon(shell, holes) for shell, *holes in polygon.parts]
    return parts[0] if len(parts) == 1 else shapely.MultiPolygon(parts)


def _has_same_outline(one: Polygon, other: Polygon) -> bool:
    outlines = (_build_geometry(polygon).boundary for polygon in (one, other))
    return bool(shapely.hausdorff_distance(*outlines) <= _OUTLINE_TOLERANCE)


def _get_coordinates(geometry: shapely.Geometry) -> Coordinates:
    parts = extract_polygons(geometry).geoms
    return [[list(ring.coords) for ring in (part.exterior, *part.interiors)] for part in parts]


def _validate_area(polygon: Polygon, grid: Grid) -> None:
    """Refuse a polygon that would stop the next run."""
    (geometry,) = repair_geometries(np.array([_build_geometry(polygon)]))
    if not (geometry & box_to_polygon(grid.bounds)).area:
        raise MaskError("The polygon covers no part of the scene. Give it three distinct corners.")
