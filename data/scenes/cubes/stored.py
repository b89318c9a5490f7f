"""Find the bands and the dates of a cube in a NetCDF file or a Zarr store. No pixel is read."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from cloudtag.data.errors import SceneError
from cloudtag.data.io.array_files.groups import ArrayFile, Group, Variable
from cloudtag.data.io.array_files.opening import open_array_file
from cloudtag.data.io.locations import Location
from cloudtag.data.scenes.cube_paths import is_netcdf
from cloudtag.data.scenes.cubes.conventions import (
    find_band_dimension,
    is_time,
    select_band_attributes,
)
from cloudtag.data.scenes.cubes.georeferencing import find_spatial_dimensions, is_grid_mapping
from cloudtag.data.scenes.dates import get_date, parse_timestamp

MAX_LAYER_COUNT = 1000
MAX_DATE_COUNT = 100_000
EOPF_GROUP = "measurements/reflectance"


@dataclass(frozen=True, eq=False)
class StoredLayer:
    """One band of a cube in a file: an `Image` with y and x as its last dimensions.

    Attributes:
        name: The variable's name, or the band's label along a band dimension.
        group: The path of the variable's group.
        variable: The variable.
        dims: The dimensions that are left once `selection` is applied.
        attrs: The attributes of the band, over those of its group.
        coords: The group's variables with at most one dimension.
        selection: The band's index along a band dimension, if there is one.
    """

    name: str
    group: str
    variable: Variable
    dims: tuple[str, ...]
    attrs: Mapping[str, Any]
    coords: Mapping[str, Variable]
    selection: Mapping[str, int] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.variable.shape[self.variable.dims.index(name)] for name in self.dims)

    @property
    def dtype(self) -> np.dtype:
        return self.variable.dtype

    @property
    def encoding(self) -> Mapping[str, Any]:
        return {}


@dataclass(frozen=True)
class StoredDate:
    """An image of a cube: its index along each dimension of dates, and its time if known."""

    selection: Mapping[str, int]
    acquired: str


@dataclass(frozen=True)
class StoredCube:
    """The layers of a file, the attributes of its root group, and its dates by their labels."""

    layers: Sequence[StoredLayer]
    attrs: Mapping[str, Any]
    dates: Mapping[str, StoredDate]  # the label is "" if there is no dimension of dates


def list_date_labels(path: Location) -> list[str]:
    """Return the label of each date in the cube at `path`, or [""] if it is one scene or none."""
    try:
        with open_array_file(path, is_netcdf(path)) as file:
            cube = read_stored_cube(file, path)
    except SceneError:  # opening the scene reports it
        return [""]
    return list(cube.dates) if len(cube.layers) > 1 else [""]


@lru_cache(4)  # each date asks for it
def read_stored_cube(file: ArrayFile, path: Location) -> StoredCube:
    """Return the cube in `file`, which is open at `path`."""
    root = file.read_group("")
    layers = list(_iterate_layers("", root, path))
    if not layers:
        layers = _read_resolution_groups(file, root, path)
    if not layers:
        raise SceneError(
            f"{path}: holds no variable with the dimensions y and x. Export the bands to its root "
            "group, as variables or along a dimension `band`."
        )
    # A variable without all dimensions of the others, such as an elevation, is no band.
    dimension_count = max(len(layer.dims) for layer in layers)
    layers = [layer for layer in layers if len(layer.dims) == dimension_count]
    return StoredCube(layers, root.attrs, _read_dates(layers[0], path))


def _read_resolution_groups(file: ArrayFile, root: Group, path: Location) -> list[StoredLayer]:
    """Return each band at its finest, from subgroups such as EOPF's r10m, r20m and r60m."""
    is_eopf = EOPF_GROUP.partition("/")[0] in root.subgroups
    prefix = f"{EOPF_GROUP}/" if is_eopf else ""
    names = file.read_group(EOPF_GROUP).subgroups if is_eopf else root.subgroups
    layers = [
        layer
        for name in names
        for layer in _iterate_layers(prefix + name, file.read_group(prefix + name), path)
    ]
    finest: dict[str, StoredLayer] = {}
    for layer in sorted(layers, key=lambda layer: -layer.shape[-1]):
        other = finest.setdefault(layer.name, layer)
        if other is not layer and other.shape[-2:] == layer.shape[-2:]:
            raise SceneError(
                f"{path}: its groups {other.group} and {layer.group} both hold {layer.name} at one "
                "size. Export each group as a file of its own, or join them along a time dimension."
            )
    return list(finest.values())


def _iterate_layers(group_path: str, group: Group, path: Location) -> Iterator[StoredLayer]:
    coords = {name: _join_characters(x) for name, x in group.variables.items()}
    coords = {name: x for name, x in coords.items() if x.ndim < 2}
    auxiliary = {
        name
        for variable in group.variables.values()
        for key in ("coordinates", "bounds")
        for name in str(variable.attrs.get(key, "")).split()
    }
    images = []
    for name, variable in group.variables.items():
        is_number = variable.dtype.kind in "uif" and not is_grid_mapping(variable)
        image = StoredLayer(
            name, group_path, variable, variable.dims, {**group.attrs, **variable.attrs}, coords
        )
        spatial = tuple(map(str, find_spatial_dimensions(image)))
        if is_number and name not in auxiliary and len(spatial) == 2 and all(variable.shape):
            others = (dimension for dimension in variable.dims if dimension not in spatial)
            images.append(replace(image, dims=(*others, *spatial)))
    use_counts = Counter(dimension for image in images for dimension in image.dims)
    for image in images:
        unknown = (x for x in image.dims[:-2] if use_counts[x] == 1 and not is_time(image, x))
        dimension = find_band_dimension(image.dims[:-2]) or next(unknown, None)
        yield from _split_bands(image, str(dimension), path) if dimension else [image]


def _join_characters(variable: Variable) -> Variable:
    """Return an array of characters as one of strings, which classic NetCDF cannot store."""
    if variable.dtype != "S1" or variable.ndim != 2:
        return variable
    return _replace_values(variable, np.array(["".join(row) for row in variable.values]))


def _replace_values(variable: Variable, values: np.ndarray) -> Variable:
    dims = variable.dims[: values.ndim]
    read = values.__getitem__
    return Variable(variable.name, dims, values.shape, values.dtype, (), variable.attrs, read)


def _split_bands(image: StoredLayer, dimension: str, path: Location) -> Iterator[StoredLayer]:
    count = image.shape[image.dims.index(dimension)]
    if count > MAX_LAYER_COUNT:
        raise SceneError(
            f"{path}: {count} bands are past the limit of {MAX_LAYER_COUNT}. Export fewer."
        )
    coords = image.coords
    labels = coords[dimension].values if dimension in coords else np.arange(1, count + 1)
    for index in range(count):
        yield replace(
            image,
            name=str(labels[index]),
            dims=tuple(name for name in image.dims if name != dimension),
            attrs=select_band_attributes(image.attrs, labels, index),
            coords={
                name: _replace_values(x, np.array(x.values[index])) if dimension in x.dims else x
                for name, x in coords.items()
            },
            selection={dimension: index},
        )


def _read_dates(layer: StoredLayer, path: Location) -> dict[str, StoredDate]:
    """Return the dates of `layer`, each labelled by its day, or else its time, or else an index."""
    dims = layer.dims[:-2]
    shape = layer.shape[:-2]
    if (count := np.prod(shape, dtype=float)) > MAX_DATE_COUNT:
        raise SceneError(
            f"{path}: {count:.0f} dates are past the limit of {MAX_DATE_COUNT}. Export fewer."
        )
    names = [name for name in (*dims, *layer.coords) if name in layer.coords]
    times = (layer.coords[name] for name in names if is_time(layer, name))
    time = next((x for x in times if set(x.dims) <= set(dims)), None)
    timestamps = _decode_times(time) if time else np.array("")
    dates = []
    for index in np.ndindex(shape):
        selection = dict(zip(dims, index, strict=True))
        position = tuple(selection[name] for name in time.dims) if time else ()
        dates.append(StoredDate(selection, str(timestamps[position])))
    if not dims:
        return {"": dates[0]}
    day_counts = Counter(get_date(date.acquired) for date in dates)
    labels = [
        day if day_counts[day := get_date(x.acquired)] == 1 else re.sub("[:Z]", "", x.acquired)
        for x in dates
    ]
    label_counts = Counter(labels)
    return {
        label if label and label_counts[label] == 1 else f"{label}_{index}".lstrip("_"): date
        for index, (label, date) in enumerate(zip(labels, dates, strict=True))
    }


def _decode_times(time: Variable) -> np.ndarray:
    """Return a timestamp for each value of the coordinate `time`, or "" for one that is none."""
    values = time.values.ravel()
    units = str(time.attrs.get("units", ""))
    texts: Sequence[object] = [""] * values.size
    if values.dtype.kind in "MUT":
        texts = list(map(str, values))
    elif " since " in units:
        import cftime

        if units.startswith("nanoseconds"):  # as xarray writes them, and cftime does not know
            values = values // 1000
            units = units.replace("nano", "micro")
        is_missing = (values == time.attrs.get("_FillValue")) & (values != 0)
        is_missing |= ~np.isfinite(values) | (values == np.iinfo(np.int64).min)
        calendar = time.attrs.get("calendar", "standard")
        with suppress(ValueError, OverflowError):  # as for "months since"
            decoded = cftime.num2date(np.where(is_missing, 0, values), units, calendar)
            texts = ["" if missing else x for x, missing in zip(decoded, is_missing, strict=True)]
    return np.array([parse_timestamp(text) for text in texts]).reshape(time.shape)
