"""An area of interest: features in any CRS, the pixels that they cover, and their cloud cover."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import shapely
from rasterio.crs import CRS

from cloudtag.data.errors import OptionError, TagError
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.files import compute_fingerprint
from cloudtag.data.io.rasters import Grid, convert_to_window, open_raster
from cloudtag.data.labels.codings import NODATA, SHADOW, THICK, THIN
from cloudtag.data.labels.geometry import box_to_polygon, clip_to_grid, repair_geometries
from cloudtag.data.labels.rasterization import (
    BLOCK_SIZE,
    rasterize_separately,
    rasterize_union,
    round_bounds,
)
from cloudtag.data.labels.vector_files import Feature, read_layers

COLUMNS = ("scene", "feature", "cloud_cover", "shadow_cover", "nodata_share")

_log = logging.getLogger("cloudtag")
_NAME_FIELDS = ("name", "id", "feature", "field", "field_id", "label")
_MIN_WRAPPED_STEP = 270  # degrees of longitude along one edge
_MAX_WRAPPED_HEIGHT = 90  # degrees of latitude; a taller polygon is a box around most of the Earth


@dataclass(frozen=True)
class SceneArea:
    """The features that lie in a scene, in its pixels. A pixel is in a feature if its centre is."""

    names: Sequence[str]
    geometries: np.ndarray
    fractions: np.ndarray  # of each feature's area that lies in the scene

    @property
    def box(self) -> Box:
        return round_bounds(shapely.total_bounds(self.geometries))

    @property
    def key(self) -> str:
        return compute_fingerprint(sorted(shapely.to_wkb(self.geometries, hex=True)))

    def touches(self, box: Box) -> bool:
        """Return whether any feature intersects `box`."""
        return bool(self._tree.query(box_to_polygon(box), "intersects").size)

    def rasterize(self, box: Box) -> np.ndarray:
        """Return which pixels of `box` lie in any of the features."""
        return rasterize_union(self.geometries[self._tree.query(box_to_polygon(box))], box)

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.geometries)


@dataclass(frozen=True)
class _Layer:
    names: Sequence[str]
    tree: shapely.STRtree
    crs: CRS | None


@dataclass(frozen=True)
class Area:
    """The named features of a vector file."""

    path: Path
    layers: Sequence[_Layer]

    @classmethod
    def read(cls, path: Path) -> "Area":
        """Read all spatial layers of the file at `path`."""
        layers = read_layers(path)
        if not any(layers):
            raise OptionError(f"{path}: has no features. Draw the area as one or more polygons.")
        names = list(map(_get_names, layers))
        counts = Counter(name for layer_names in names for name in layer_names)

        def make_unique(name: str, feature: Feature) -> str:
            number = f"{feature.layer_name} {feature.id}" if len(layers) > 1 else str(feature.id)
            return f"{name} ({number})" if name and counts[name] > 1 else name or number

        return cls(
            path,
            [
                _Layer(
                    list(map(make_unique, layer_names, layer)),
                    shapely.STRtree(_prepare_geometries(path, layer)),
                    layer[0].crs,
                )
                for layer_names, layer in zip(names, layers, strict=True)
                if layer
            ],
        )

    @property
    def names(self) -> list[str]:
        return [name for layer in self.layers for name in layer.names]

    @cached_property
    def key(self) -> str:
        geometries = np.concatenate([layer.tree.geometries for layer in self.layers])
        crs_names = [str(layer.crs) for layer in self.layers]
        return compute_fingerprint(list(shapely.to_wkb(geometries, hex=True)), crs_names)

    @property
    def extent(self) -> str:
        left, bottom, right, top = shapely.total_bounds(self.layers[0].tree.geometries)
        crs = self.layers[0].crs or "no CRS"
        return f"({left:.8g}, {bottom:.8g}) to ({right:.8g}, {top:.8g}) in {crs}"

    def clip_to(self, grid: Grid) -> SceneArea | None:
        """Return the features on a georeferenced `grid`, or None if none of them lies there."""
        indices, geometries, fractions = zip(
            *(clip_to_grid(layer.tree, layer.crs, grid) for layer in self.layers), strict=True
        )
        names = [x.names[i] for x, rows in zip(self.layers, indices, strict=True) for i in rows]
        if not names:
            return None
        return SceneArea(
            names, _expand_subpixel_geometries(np.concatenate(geometries)), np.hstack(fractions)
        )

    def measure_cover(self, scene: str, classes_path: Path) -> list[dict[str, object]]:
        """Return a row of COLUMNS for each feature in `scene`, from its layer at `classes_path`."""
        with open_raster(classes_path) as dataset:
            if not (area := self.clip_to(grid := Grid.from_dataset(dataset))):
                return []
            # For each feature: its pixels, valid pixels, cloud pixels and shadow pixels.
            counts = np.zeros((len(area.names), 4), np.int64)
            read_block = lru_cache(1)(
                lambda block: dataset.read(1, window=convert_to_window(block))
            )
            for index, box, mask in rasterize_separately(area.geometries, grid.bounds):
                block = next(grid.bounds.find_tiles(box, BLOCK_SIZE))
                values = read_block(block)[box.make_relative_to(block).slices][mask]
                histogram = np.bincount(values, minlength=NODATA + 1)
                valid_count = values.size - histogram[NODATA]
                cloud_count = histogram[THICK] + histogram[THIN]
                counts[index] += values.size, valid_count, cloud_count, histogram[SHADOW]
        rows: list[dict[str, object]] = []
        for name, fraction, (total, valid, *amounts) in zip(
            area.names, area.fractions.tolist(), counts.tolist(), strict=True
        ):
            covers = (amount / valid if valid else None for amount in amounts)
            nodata = 1 - min(round(fraction, 6), 1) * valid / max(total, 1)
            rows.append(dict(zip(COLUMNS, (scene, name, *covers, nodata), strict=True)))
        return rows


def _get_names(layer: Sequence[Feature]) -> list[str]:
    fields = {name for feature in layer for name in feature.fields}
    name_field = next((name for name in _NAME_FIELDS if name in fields), "")
    return [feature.fields.get(name_field, "") for feature in layer]


def _prepare_geometries(path: Path, layer: Sequence[Feature]) -> np.ndarray:
    """Return a layer's geometries, made valid and continuous across the antimeridian."""
    geometries = np.empty(len(layer), object)
    is_geographic = bool(layer[0].crs and layer[0].crs.is_geographic)
    wrapped = []
    for index, feature in enumerate(layer):
        try:
            geometries[index] = geometry = feature.require_geometry()
            if is_geographic and _crosses_antimeridian(geometry):
                geometries[index] = _unwrap_longitudes(geometry)
                wrapped.append(feature.location)
        except TagError as error:
            raise OptionError(f"{path}, {feature.location}: {error}") from None
    if wrapped:
        message = "%s: features that are read as crossing the antimeridian: %d, such as %s."
        _log.warning(message, path, len(wrapped), wrapped[0])
    return repair_geometries(geometries)


def _crosses_antimeridian(geometry: shapely.Geometry) -> bool:
    """Return whether an edge jumps between east and west, as from 179 to -179 degrees."""
    west, south, east, north = geometry.bounds
    if east - west <= _MIN_WRAPPED_STEP:
        return False
    if hasattr(geometry, "geoms"):
        return any(_crosses_antimeridian(part) for part in geometry.geoms if not part.is_empty)
    outline = getattr(geometry, "exterior", geometry)
    steps = np.abs(np.diff(shapely.get_coordinates(outline)[:, 0]))
    # An edge from -180 to 180 degrees bounds a zone or a polar cap.
    has_jump = ((steps > _MIN_WRAPPED_STEP) & (steps < 360)).any()
    return bool(has_jump and north - south <= _MAX_WRAPPED_HEIGHT)


def _unwrap_longitudes(geometry: shapely.Geometry) -> shapely.Geometry:
    """Return `geometry` with longitudes from 0 to 360 degrees in the parts that cross 180."""
    if hasattr(geometry, "geoms"):
        parts = (part for part in geometry.geoms if not part.is_empty)
        return shapely.GeometryCollection(
            [_unwrap_longitudes(part) if _crosses_antimeridian(part) else part for part in parts]
        )
    unwrapped = shapely.transform(geometry, lambda x: np.column_stack([x[:, 0] % 360, x[:, 1]]))
    if _crosses_antimeridian(unwrapped):
        raise TagError(
            "it crosses both the antimeridian and the prime meridian. Split it at 180 degrees, or "
            "save it in a polar projection."
        )
    return unwrapped


def _expand_subpixel_geometries(geometries: np.ndarray) -> np.ndarray:
    """Replace each geometry that selects no pixel by a pixel that it lies in."""
    xs, ys = np.floor(shapely.get_coordinates(shapely.point_on_surface(geometries))).T
    is_subpixel = ~shapely.contains_xy(geometries, xs + 0.5, ys + 0.5)
    indices = np.flatnonzero(is_subpixel)
    bounds = round_bounds(shapely.total_bounds(geometries))
    for index, _, mask in rasterize_separately(geometries[indices], bounds):
        is_subpixel[indices[index]] &= not mask.any()
    geometries[is_subpixel] = shapely.box(xs, ys, xs + 1, ys + 1)[is_subpixel]
    return geometries
