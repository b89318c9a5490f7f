"""Find the spatial dimensions, the CRS and the transform of an image, by the CF conventions."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.errors import CRSError

from cloudtag.data.errors import SceneError
from cloudtag.data.io.rasters import Grid, enter_gdal_env
from cloudtag.data.scenes.arrays import SizedGrid
from cloudtag.data.scenes.cubes.conventions import Image, is_time, list_aliases

_Y_NAMES = {"y", "lat", "latitude", "northing", "row", "rows", "projection_y_coordinate"}
_X_NAMES = {"x", "lon", "longitude", "easting", "col", "column", "projection_x_coordinate"}
_CRS_ATTRIBUTES = ("crs_wkt", "spatial_ref", "epsg_code", "proj4", "proj4_params")
_IMAGE_CRS_ATTRIBUTES = ("crs", "proj:wkt2", "proj:code", "proj:epsg", "horizontal_CRS_code")
_METRES_PER_UNIT = {"m": 1, "metre": 1, "meter": 1, "metres": 1, "meters": 1, "km": 1000}


def find_spatial_dimensions(image: Image) -> list[Hashable]:
    """Return the y and the x dimension of `image`, by their names, CF attributes or positions."""
    spatial = [name for name in image.dims if not is_time(image, name)]
    y = next((name for name in spatial if list_aliases(image, name) & _Y_NAMES), None)
    x = next((name for name in spatial if list_aliases(image, name) & _X_NAMES), None)
    return [y, x] if y and x else spatial[-2:]


def is_grid_mapping(variable: Any) -> bool:
    """Whether `variable` only describes a CRS."""
    keys = {*_CRS_ATTRIBUTES, "grid_mapping_name"}
    return variable.ndim < 2 and bool(keys & variable.attrs.keys())


def find_grid_mapping(image: Image) -> Hashable | None:
    """Return the name of the coordinate that describes the CRS of `image`, if there is one."""
    declared = str(image.attrs.get("grid_mapping") or image.encoding.get("grid_mapping"))
    names = [name for name, values in image.coords.items() if is_grid_mapping(values)]
    # CF's long form is "name: x y".
    return min(names, key=lambda name: name != declared.partition(":")[0], default=None)


def read_grid(image: Image, attrs: Mapping[Any, Any], description: object = "The cube") -> Grid:
    """Return the grid of an image.

    Args:
        image: Its last dimensions are y and x.
        attrs: The attributes of the image and of its Dataset.
        description: Names the image in messages.
    """
    height, width = image.shape[-2:]
    mapping = image.coords[name].attrs if (name := find_grid_mapping(image)) else {}
    crs = _read_crs(image, mapping, attrs, description)
    declared, tolerance = _read_declared_transform(mapping, attrs)
    if min(height, width) < 2 or not set(image.dims[-2:]) <= set(image.coords):
        return Grid(height, width, crs, declared) if crs and declared else Grid(height, width)
    y, x = (image.coords[name].values.astype(float) for name in image.dims[-2:])
    steps = Affine.scale((x[-1] - x[0]) / (width - 1), (y[-1] - y[0]) / (height - 1))
    transform = Affine.translation(x[0], y[0]) @ steps @ Affine.translation(-0.5, -0.5)
    unit = _METRES_PER_UNIT.get(image.coords[image.dims[-1]].attrs.get("units", ""))
    if not crs:
        metres = unit and unit * abs(steps.determinant) ** 0.5
        is_map = unit or steps.e < 0  # and not only the indexes of the rows
        return SizedGrid(height, width, transform=transform if is_map else None, metres=metres)
    if unit == _METRES_PER_UNIT["km"] and crs.is_projected:
        transform = Affine.scale(unit / crs.linear_units_factor[1]) @ transform
    if declared:
        # It has no rounding error, but stays in the attributes when the cube is cut or resampled.
        corners = np.array([(0, width), (0, height)])
        if np.abs(np.array(~declared @ transform @ corners) - corners).max() <= tolerance:
            transform = declared
    return Grid(height, width, crs, transform)


def _read_declared_transform(
    mapping: Mapping[str, Any], attrs: Mapping[Any, Any]
) -> tuple[Affine | None, float]:
    """Return a transform in the attributes, and the px by which coordinates may differ from it."""
    with suppress(TypeError, ValueError):
        if (numbers := attrs.get("proj:transform", attrs.get("spatial:transform"))) is not None:
            # The coordinates of some EOPF products are those of the pixels' corners.
            transform, tolerance = Affine(*map(float, numbers[:6])), 0.501
        else:
            numbers = str(mapping.get("GeoTransform", "")).split()
            transform, tolerance = Affine.from_gdal(*map(float, numbers)), 0.1
        return None if transform.is_degenerate else transform, tolerance
    return None, 0


def _read_crs(
    image: Image, mapping: Mapping[str, Any], attrs: Mapping[Any, Any], description: object
) -> CRS | None:
    candidates = [metadata.get(key) for metadata in (mapping, attrs) for key in _CRS_ATTRIBUTES]
    candidates += map(attrs.get, _IMAGE_CRS_ATTRIBUTES)
    candidates.append(attrs.get("_CRS", {}).get("wkt"))  # as GDAL writes Zarr
    if "epsg" in image.coords:
        candidates.append(image.coords["epsg"].values.flat[0])
    y_name = image.dims[-2]
    is_latitude = y_name in image.coords and list_aliases(image, y_name) & {"lat", "latitude"}
    if is_latitude and np.abs(image.coords[y_name].values).max() <= 90:
        candidates.append(4326)
    declared = next(filter(None, candidates), None)
    try:
        if not declared and "grid_mapping_name" in mapping:
            declared = _convert_cf_parameters(mapping)
        with enter_gdal_env():
            return CRS.from_user_input(declared) if declared else None
    except CRSError:
        raise SceneError(
            f"{description}: its CRS, {declared or dict(mapping)!r}, cannot be parsed. Set it to "
            "WKT or to an EPSG code."
        ) from None


def _convert_cf_parameters(mapping: Mapping[str, Any]) -> str:
    import pyproj  # slow to import, and most files have WKT

    try:
        return pyproj.CRS.from_cf(dict(mapping)).to_wkt()
    except (pyproj.exceptions.CRSError, KeyError) as error:
        raise CRSError(str(error)) from None
