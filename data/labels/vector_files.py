"""Read the features of a vector file: tags, corrections or an area of interest."""

import json
import re
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS
from rasterio.errors import CRSError

from cloudtag.data.errors import TagError
from cloudtag.data.io.rasters import enter_gdal_env
from cloudtag.data.io.tables import MAX_ROWS
from cloudtag.data.labels.geometry import WGS84

MAX_GEOJSON_BYTES = 256 * 2**20
_TAG_FIELDS = ("tag", "class", "label")
_GDAL_SUFFIXES = (".gpkg", ".shp", ".zip", ".fgb", ".kml", ".kmz")
# GDAL would open a CRS name that is a path or a URL, except for OGC's identifiers.
_EXTERNAL_CRS = re.compile(r"\s*(/|\w+://(?!(www\.)?opengis\.net/def/crs/))", re.IGNORECASE)
# Deleting the last feature in an editor leaves one, which GDAL accepts. Group 1 skips strings.
_TRAILING_COMMA = re.compile(rb'("(?:[^"\\]++|\\.)*+")|,(?=\s*[]}])')


@dataclass(frozen=True)
class Feature:
    """A feature of a vector file.

    Attributes:
        layer_name: The name of its layer.
        id: Its integer id, or else its index in the layer.
        fields: Its stripped text by lower-case field name.
        geometry: Its 2D geometry, or None if that is missing, empty or malformed.
        crs: The CRS of its layer.
        geojson: Its JSON object, if the file is GeoJSON.
    """

    layer_name: str
    id: int
    fields: Mapping[str, str]
    geometry: shapely.Geometry | None
    crs: CRS | None
    geojson: dict[str, Any] | None = field(default=None, compare=False)

    @property
    def location(self) -> str:
        """The feature's position in its file, for a message."""
        return f"feature {self.id} of {self.layer_name}"

    def require_geometry(self) -> shapely.Geometry:
        """Return the geometry, or raise TagError if there is none."""
        if self.geometry is None:
            raise TagError("its geometry is missing or unfinished. Draw it, or delete the feature.")
        return self.geometry


def read_layers(path: Path) -> list[list[Feature]]:
    """Return the features of each spatial layer of the file at `path`."""
    if not path.is_file():
        raise TagError(f"{path}: no such file. Check the path.")
    if path.suffix.casefold() not in _GDAL_SUFFIXES:
        return [parse_geojson(path, load_geojson(path))]
    try:
        return list(_read_gdal_layers(path))
    except (DataSourceError, DataLayerError, UnicodeError, zipfile.BadZipFile) as error:
        raise TagError(
            f"{path}: cannot be read as a vector layer ({error}). Export it again, as GeoJSON or "
            "GeoPackage, with the encoding UTF-8."
        ) from error


def read_tagged_features(path: Path, expected_tags: str, field_name: str = "tag") -> list[Feature]:
    """Return the features of each layer that has a tag field, whose name becomes `tag`.

    Args:
        path: The vector file.
        expected_tags: The valid tags, for the message if no layer has a tag field.
        field_name: The documented name of that field, which is preferred to its synonyms.
    """
    layers = read_layers(path)
    tagged = []
    for features in layers:
        names = {name for feature in features for name in feature.fields}
        if name := field_name if field_name in names else find_tag_field(names):
            tagged += [
                replace(feature, fields={**feature.fields, "tag": feature.fields.get(name, "")})
                for feature in features
            ]
    if any(layers) and not tagged:  # a file is empty once its last polygon is deleted
        raise TagError(f"{path}: no feature has a field {field_name!r}. Add it: {expected_tags}.")
    return tagged


def find_tag_field(names: set[str]) -> str | None:
    """Return the one of a layer's field `names` that holds its tags, if any."""
    by_key = {name.strip().casefold(): name for name in sorted(names)}
    return next((by_key[key] for key in _TAG_FIELDS if key in by_key), None)


def load_geojson(path: Path) -> dict[str, Any]:
    """Return the GeoJSON file at `path` as a FeatureCollection.

    GDAL is not used, because it silently drops a feature whose `type` is not exactly "Feature".
    """
    if path.stat().st_size > MAX_GEOJSON_BYTES:
        raise TagError(
            f"{path}: past the limit of {MAX_GEOJSON_BYTES >> 20} MiB for GeoJSON. Export it as a "
            "GeoPackage."
        )
    try:
        document = json.loads(_TRAILING_COMMA.sub(rb"\1", path.read_bytes()), strict=False)
    except UnicodeError:
        raise TagError(f"{path}: its encoding is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise TagError(
            f"{path}: cannot be read as GeoJSON ({error}). Repair it, or export it again."
        ) from None
    if isinstance(document, dict) and document.keys() & {"geometry", "coordinates", "geometries"}:
        crs = {"crs": document.pop("crs")} if "crs" in document else {}
        feature = document if "geometry" in document else {"type": "Feature", "geometry": document}
        document = {"type": "FeatureCollection", **crs, "features": [feature]}
    if not (isinstance(document, dict) and isinstance(document.get("features"), list)):
        raise TagError(
            f"{path}: cannot be read as GeoJSON, since it has no list 'features'. Export it again."
        )
    _validate_feature_count(path, len(document["features"]))
    return document


def parse_geojson(path: Path, document: Mapping[str, Any]) -> list[Feature]:
    """Return a Feature for each member of the FeatureCollection `document`, read from `path`."""
    crs = parse_geojson_crs(path, document)
    layer_name = str(document.get("name") or path.stem)
    members = [member if isinstance(member, dict) else {} for member in document["features"]]
    geometries = _normalize_geometries([_parse_geometry(x.get("geometry")) for x in members])
    features = []
    for index, (member, geometry) in enumerate(zip(members, geometries, strict=True)):
        feature_id = member.get("id")
        properties = member["properties"] if isinstance(member.get("properties"), dict) else {}
        if isinstance(feature_id, str):
            properties = {"id": feature_id} | properties
        number = feature_id if isinstance(feature_id, int) else index
        features.append(
            Feature(layer_name, number, _format_fields(properties), geometry, crs, member)
        )
    return features


def parse_geojson_crs(path: Path, document: Mapping[str, Any]) -> CRS:
    """Return the CRS of the FeatureCollection `document`, read from `path`. Default: WGS 84."""
    if not (member := document.get("crs")):
        return WGS84
    try:
        properties = member["properties"]
        name = properties.get("name") or properties.get("urn") or f"EPSG:{properties['code']}"
        if _EXTERNAL_CRS.match(name):
            raise CRSError(name)
        with enter_gdal_env():
            return WGS84 if name.endswith("CRS84") else CRS.from_user_input(name)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise TagError(
            f"{path}: unknown CRS {member!r}. Name an EPSG code, or export it in WGS 84."
        ) from None


def _read_gdal_layers(path: Path) -> Iterator[list[Feature]]:
    source = str(path)
    if path.suffix.casefold() == ".kmz":  # a zip archive, whose first KML file is the document
        with zipfile.ZipFile(path) as archive:
            names = (name for name in archive.namelist() if name.casefold().endswith(".kml"))
            source = f"/vsizip/{{{path}}}/{next(names, 'doc.kml')}"
    count = 0
    for layer_name in (name for name, kind in pyogrio.list_layers(source) if kind):
        metadata, ids, wkb, columns = pyogrio.raw.read(
            source, layer_name, return_fids=True, max_features=MAX_ROWS + 1
        )
        _validate_feature_count(path, count := count + len(ids))
        crs = CRS.from_user_input(metadata["crs"]) if metadata["crs"] else None
        geometries = _normalize_geometries(shapely.from_wkb(wkb, on_invalid="fix"))
        records = (
            _format_fields(dict(zip(metadata["fields"], values, strict=True)))
            for _, *values in zip(ids, *columns, strict=True)
        )
        yield [
            Feature(layer_name, feature_id, fields, geometry, crs)
            for feature_id, fields, geometry in zip(ids.tolist(), records, geometries, strict=True)
        ]


def _validate_feature_count(path: Path, count: int) -> None:
    if count > MAX_ROWS:
        raise TagError(f"{path}: past the limit of {MAX_ROWS} features. Keep fewer.")


def _parse_geometry(member: object) -> shapely.Geometry | None:
    try:
        return shapely.geometry.shape(member)
    except (ValueError, LookupError, TypeError, AttributeError, shapely.errors.ShapelyError):
        return None


def _normalize_geometries(geometries: list[shapely.Geometry | None] | np.ndarray) -> np.ndarray:
    """Return 2D `geometries`, with None for any that is empty or has a non-finite coordinate."""
    result: np.ndarray = shapely.force_2d(np.array(geometries, object))
    points, indices = shapely.get_coordinates(result, return_index=True)
    result[indices[~np.isfinite(points).all(axis=1)]] = None
    result[shapely.is_empty(result)] = None
    return result


def _format_fields(values: Mapping[str, object]) -> dict[str, str]:
    return {name.strip().casefold(): _format_value(value) for name, value in values.items()}


def _format_value(value: object) -> str:
    if isinstance(value, float):  # an integer field with nulls is read as float, with NaN
        return "" if np.isnan(value) else f"{value:.15g}"
    return "" if value is None else str(value).strip()
