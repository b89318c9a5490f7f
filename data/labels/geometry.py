"""Repair vector geometries, and transform them between a layer's CRS and a scene's pixels."""

from collections.abc import Mapping
from functools import lru_cache, partial

import numpy as np
import shapely
from rasterio import warp
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS

from cloudtag.data.grid.windows import Box
from cloudtag.data.io.rasters import Grid, enter_gdal_env

WGS84 = CRS.from_epsg(4326)
_SEGMENT_COUNT = 200  # per edge of a scene, since straight edges are curved in another CRS
_MIN_SEGMENT_LENGTH = 200  # in metres or feet, over which an edge is straight to a few millimetres
_CYLINDRICAL_PROJECTIONS = ("merc", "webmerc", "eqc", "cea")


def box_to_polygon(box: Box) -> shapely.Geometry:
    """Return `box` as a polygon of columns and rows."""
    return shapely.box(box.left, box.top, box.right, box.bottom)


def repair_geometries(geometries: np.ndarray) -> np.ndarray:
    """Return valid `geometries`, in which overlapping parts are united."""
    repaired = np.array(geometries, object)
    is_invalid = ~shapely.is_valid(repaired)
    repaired[is_invalid] = shapely.make_valid(repaired[is_invalid], method="structure")
    is_collection = shapely.get_type_id(repaired) == shapely.GeometryType.GEOMETRYCOLLECTION
    repaired[is_collection] = shapely.union_all(repaired[is_collection, None], axis=1)
    return repaired


def extract_polygons(geometry: shapely.Geometry) -> shapely.Geometry:
    """Return the polygons in `geometry`, without the points and lines that clipping leaves."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return shapely.MultiPolygon([part for part in parts if part.geom_type == "Polygon"])


def transform_to_pixels(grid: Grid, crs: CRS | None, points: np.ndarray) -> np.ndarray:
    """Return (N, 2) `points` in `crs` as the columns and rows of `grid`."""
    if grid.transform is None:
        xs, ys = points.T
        return np.column_stack([xs, np.abs(ys)])  # QGIS shows such a scene below y = 0
    xs, ys = _reproject(crs, grid.crs, *points.T)
    west, _, east, _ = _get_map_outline(grid, grid.bounds).bounds
    if xs.size and (period := _get_x_period(grid.crs)) and max(-west, east) > period / 2:
        # The grid continues past the antimeridian, where other coordinates wrap.
        xs = np.unwrap(xs, period=period)
        xs += period * np.round(((west + east) / 2 - xs.mean()) / period)
    return np.column_stack(~grid.transform @ (xs, ys))


def transform_from_pixels(grid: Grid, crs: CRS | None, points: np.ndarray) -> np.ndarray:
    """Return (N, 2) `points`, which are columns and rows of `grid`, as coordinates in `crs`."""
    if grid.transform is None:
        return points * (1, -1)
    return np.column_stack(_reproject(grid.crs, crs, *(grid.transform @ tuple(points.T))))


def project_geometry(
    geometry: shapely.Geometry, crs: CRS | None, grid: Grid
) -> shapely.Geometry | None:
    """Return the part of a small `geometry` in `crs` that lies on `grid`, in pixels, or None."""
    try:
        projected = shapely.transform(geometry, partial(transform_to_pixels, grid, crs))
    except CPLE_BaseError:  # outside the domain of the scene's projection
        return None
    if not np.isfinite(shapely.get_coordinates(projected)).all():
        return None
    clipped = repair_geometries(np.array([projected]))[0] & box_to_polygon(grid.bounds)
    return None if clipped.is_empty else clipped


def clip_to_grid(
    tree: shapely.STRtree, crs: CRS | None, grid: Grid
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Clip valid geometries of any extent to a georeferenced grid.

    Args:
        tree: The geometries.
        crs: Their CRS, or None if it is that of `grid`.
        grid: The scene's grid.

    Returns:
        The indices of the geometries that lie on `grid`, their parts on it in pixels, and the
        fraction of each one's area that this is.
    """

    def transform_piece(shift: tuple[float, float], points: np.ndarray) -> np.ndarray:
        return transform_to_pixels(grid, crs, points - shift).round(6)

    crs = crs or grid.crs
    search_boxes = _get_search_boxes(grid, crs)
    indices = np.unique(tree.query(search_boxes)[1])
    geometries = tree.geometries[indices]
    if not indices.size:
        return indices, geometries, np.zeros(0)
    # A country would not fit in the scene's projection, so it is clipped before the transform.
    left, bottom, _, top = search_boxes[0].bounds
    nearby = shapely.intersection(geometries[:, None], search_boxes)
    pieces = shapely.segmentize(nearby, (top - bottom) / _SEGMENT_COUNT)
    for column, shift in zip(pieces.T, shapely.bounds(search_boxes)[:, 0] - left, strict=True):
        column[:] = shapely.transform(column, partial(transform_piece, (shift, 0)))
    projected = shapely.union_all(repair_geometries(pieces), axis=1)
    clipped = shapely.intersection(projected, box_to_polygon(grid.bounds))
    numerators = shapely.area(nearby).sum(axis=1) * shapely.area(clipped)
    denominators = shapely.area(geometries) * shapely.area(projected)
    is_point_or_line = shapely.area(geometries) == 0
    fractions = is_point_or_line.astype(float)
    np.divide(numerators, denominators, out=fractions, where=denominators > 0)
    is_on_grid = ~shapely.is_empty(clipped) & (fractions > 0)
    return indices[is_on_grid], clipped[is_on_grid], fractions[is_on_grid]


def compute_footprint(grid: Grid, inset: int = 1) -> shapely.Geometry | None:
    """Return the ground under `grid` in WGS 84, or None if it is not georeferenced.

    Longitudes continue past 180 degrees. `inset` px along each edge are left out, so that the
    footprints of adjacent scenes do not intersect.
    """
    if grid.is_mapped:
        inner = grid.bounds.pad(-inset if min(grid.bounds.shape) > 2 * inset else 0)
        outline = _get_map_outline(grid, inner)
    elif grid.gcps and grid.crs:
        outline = shapely.MultiPoint([(point.x, point.y) for point in grid.gcps]).convex_hull
    elif rpcs := grid.rpcs:
        centre = np.array([rpcs.long_off, rpcs.lat_off])
        radius = np.abs([rpcs.long_scale, rpcs.lat_scale])
        return shapely.box(*(centre - radius), *(centre + radius))
    else:
        return None
    if (points := _reproject_outline(outline, grid.crs, WGS84)) is None:
        return None
    if abs(points[0, 0] - points[-1, 0]) > 180:  # the outline encircles a pole
        pole = np.copysign(90, points[0, 1])
        points = np.vstack([points, [(points[-1, 0], pole), (points[0, 0], pole)]])
    return shapely.make_valid(shapely.Polygon(points))


class GridIndex:
    """A spatial index of the georeferenced ones of `grids`, which are by scene name."""

    def __init__(self, grids: Mapping[str, Grid | None]) -> None:
        self._grids = {name: grid for name, grid in grids.items() if grid and grid.is_mapped}
        self._trees: dict[CRS | None, tuple[shapely.STRtree, list[str]]] = {}

    def find_candidates(self, geometry: shapely.Geometry, crs: CRS | None) -> list[str]:
        """Return, in order, at least those scenes that `geometry` in `crs` touches."""
        if crs not in self._trees:
            boxes = [
                (name, box)
                for name, grid in self._grids.items()
                for box in _get_search_boxes(grid, crs or grid.crs)
            ]
            self._trees[crs] = shapely.STRtree([x for _, x in boxes]), [x for x, _ in boxes]
        tree, names = self._trees[crs]
        return list(dict.fromkeys(names[index] for index in sorted(tree.query(geometry))))


def compute_geojson_footprint(grid: Grid) -> tuple[shapely.Geometry, list[float]] | None:
    """Return the footprint of `grid` and its bounds, cut at the antimeridian as in RFC 7946."""
    if not (footprint := compute_footprint(grid, inset=0)) or not footprint.area:
        return None
    footprint = footprint.simplify(footprint.length * 1e-5)
    world = shapely.box(-180, -90, 180, 90)
    parts = [shapely.affinity.translate(footprint, x) & world for x in (-360, 0, 360)]
    geometry = shapely.union_all([part for part in parts if part.area])
    west, south, east, north = footprint.bounds
    bounds = [(west + 180) % 360 - 180, south, 180 - (180 - east) % 360, north]
    is_whole = geometry.geom_type == "Polygon"
    return shapely.orient_polygons(geometry), list(geometry.bounds) if is_whole else bounds


def _get_search_boxes(grid: Grid, crs: CRS) -> np.ndarray:
    """Return the bounding box of `grid` in `crs`, with a copy on each side if x is periodic."""
    outline = _get_map_outline(grid, grid.bounds.pad(1))
    if (points := _reproject_outline(outline, grid.crs, crs)) is None:
        return np.empty(0, object)
    (west, south) = points.min(axis=0)
    (east, north) = points.max(axis=0)
    if not (period := _get_x_period(crs)):
        return shapely.box([west], south, east, north)
    if abs(points[0, 0] - points[-1, 0]) > period / 2:  # the outline encircles a pole
        south, north = (south, period / 4) if north > 0 else (-period / 4, north)
    shifts = np.array([0, -period, period])
    return shapely.box(west + shifts, south, east + shifts, north)


def _get_map_outline(grid: Grid, box: Box) -> shapely.Geometry:
    assert grid.transform is not None
    return shapely.affinity.affine_transform(box_to_polygon(box), grid.transform.to_shapely())


def _reproject_outline(outline: shapely.Geometry, source: CRS, target: CRS) -> np.ndarray | None:
    """Return a dense outline in `target` with continuous x, or None if it is undefined there."""
    min_length = _MIN_SEGMENT_LENGTH if source and source.is_projected else 0
    dense = shapely.segmentize(outline, max(outline.length / (4 * _SEGMENT_COUNT), min_length) or 1)
    try:
        xs, ys = _reproject(source, target, *shapely.get_coordinates(dense).T)
    except CPLE_BaseError:
        return None
    if not np.isfinite([xs, ys]).all():
        return None
    period = _get_x_period(target)
    return np.column_stack([np.unwrap(xs, period=period) if period else xs, ys])


@lru_cache(64)
def _get_x_period(crs: CRS | None) -> float | None:
    """Return the difference in x of one full turn of longitude, or None if x is not periodic."""
    if crs and crs.is_geographic:
        return round(2 * np.pi / float(crs.units_factor[1]), 6)
    if crs and crs.to_dict().get("proj") in _CYLINDRICAL_PROJECTIONS:
        xs, _ = _reproject(WGS84, crs, np.array([1.0, 91.0, -179.0]), np.zeros(3))
        return 4 * float(np.abs(np.diff(xs)).min())  # at most one step crosses the seam
    return None


def _reproject(
    source: CRS | None, target: CRS | None, xs: np.ndarray, ys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if source and target and source != target and xs.size:
        with enter_gdal_env():
            xs, ys = map(np.array, warp.transform(source, target, xs, ys))
    return xs, ys
