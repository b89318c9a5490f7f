"""Find the bands, the grid and the metadata of an xarray object."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, ClassVar

import dask.array as da
import numpy as np
import xarray as xr

from cloudtag.data.errors import Option, SceneError
from cloudtag.data.io.rasters import Grid
from cloudtag.data.scenes.arrays import index_bands
from cloudtag.data.scenes.bands import REQUIRED, Sensor, find_sensor_by_name, identify_bands
from cloudtag.data.scenes.cubes.conventions import (
    SENSOR_COORDINATES,
    find_band_dimension,
    list_label_candidates,
    select_band_attributes,
)
from cloudtag.data.scenes.cubes.georeferencing import (
    find_grid_mapping,
    find_spatial_dimensions,
    is_grid_mapping,
    read_grid,
)

_GRID_ATTRIBUTES = ("crs", "transform", "resolution", "spec", "grid_mapping")


@dataclass(frozen=True)
class Cube:
    """Images of one grid. Each index of the dimensions other than y and x is a date."""

    layers: Sequence[xr.DataArray]  # one for each band, with that band's own attributes
    labels: Sequence[str]
    indexes: Mapping[str, int]  # of each known band
    sensor: Sensor | None
    attrs: Mapping[Hashable, Any]
    _arrays: dict[str, da.Array] = field(default_factory=dict)
    path: ClassVar[str] = "The cube"  # in messages

    @classmethod
    def from_xarray(
        cls, data: xr.DataArray | xr.Dataset, labels: Sequence[str] | None = None
    ) -> "Cube":
        """Find the bands of a cube.

        Args:
            data: A DataArray with a band dimension, or a Dataset of bands.
            labels: A name for each band, in place of the cube's own.
        """
        layers = _split_layers(data)
        if labels is not None and (isinstance(labels, str) or len(labels) != len(layers)):
            raise SceneError(
                f"The cube has {len(layers)} bands and bands is {labels!r}. Give a list with a "
                "name for each, and '_' for any that does not matter."
            )
        sensor = _find_sensor(layers[0])
        candidates = [labels] if labels is not None else list_label_candidates(layers)
        for candidate in candidates:
            if set(REQUIRED) <= set(names := identify_bands(candidate, sensor)):
                indexes = index_bands(names, candidate, cls.path)
                attrs = {**data.attrs, **layers[indexes["blue"]].attrs}
                return cls(layers, candidate, indexes, sensor, attrs)
        raise SceneError(
            f"The cube's bands ({', '.join(candidates[0])}) do not name blue and green. List them "
            "all in the cube's order, as in ",
            Option("bands", ["blue", "green", "red", "nir"]),
            ".",
        )

    @property
    def template(self) -> xr.DataArray:
        """The blue band, with the cube's dimensions in their own order."""
        return self.layers[self.indexes["blue"]]

    @property
    def grid(self) -> Grid:
        """The size, with the georeferencing that the cube declares."""
        return read_grid(self.get_layer("blue"), self.attrs)

    def get_layer(self, band: str) -> xr.DataArray:
        """Return `band` with y and x as its last dimensions."""
        spatial = find_spatial_dimensions(self.template)
        others = [name for name in self.template.dims if name not in spatial]
        return self.layers[self.indexes[band]].transpose(*others, *spatial)

    def get_array(self, band: str) -> da.Array:
        """Return the lazy (*dates, H, W) values of `band`, with one date to a chunk."""
        if band not in self._arrays:
            array = self.get_layer(band).data
            array = array if isinstance(array, da.Array) else da.from_array(array, -1, name=False)
            array = array.astype("f4") if array.dtype == "f8" else array
            date_chunks = dict.fromkeys(range(array.ndim - 2), 1)
            self._arrays[band] = array.rechunk(date_chunks, method="tasks")
        return self._arrays[band]

    def build_dataset(self, layers: Mapping[str, tuple[da.Array, dict[str, object]]]) -> xr.Dataset:
        """Return (*dates, H, W) `layers` and their attributes on the cube's coordinates and chunks.

        They are computed here unless the cube is lazy.
        """
        blue = self.get_layer("blue")
        grid = {name: self.attrs[name] for name in _GRID_ATTRIBUTES if name in self.attrs}
        encoding = {name: blue.encoding[name] for name in _GRID_ATTRIBUTES if name in blue.encoding}
        if "grid_mapping" not in grid and (mapping := find_grid_mapping(blue)):
            encoding["grid_mapping"] = mapping
        chunks = blue.chunks or -1
        variables = {
            name: (blue.dims, values.rechunk(chunks, method="tasks"), grid | attrs, encoding)
            for name, (values, attrs) in layers.items()
        }
        band_coordinates = blue.attrs.get("band_coordinates", ())
        result = xr.Dataset(variables, blue.drop_vars(band_coordinates).coords, grid)
        result = result.transpose(*self.template.dims)
        return result if blue.chunks else result.compute(scheduler="threads")


def _split_layers(data: xr.DataArray | xr.Dataset) -> list[xr.DataArray]:
    images = [data] if isinstance(data, xr.DataArray) else []
    if isinstance(data, xr.Dataset):  # CF keeps the CRS in a data variable
        mappings = [name for name, x in data.data_vars.items() if is_grid_mapping(x)]
        images = list(data.set_coords(mappings).data_vars.values())
    layers = []
    for image in images:
        if dimension := find_band_dimension(image.dims):
            layers += [_select_band(image, dimension, i) for i in range(image.sizes[dimension])]
        elif isinstance(data, xr.Dataset):
            layers.append(image)
    layers = [layer for layer in layers if len(find_spatial_dimensions(layer)) == 2 and layer.size]
    if not layers:
        raise SceneError(
            f"The cube's sizes are {dict(data.sizes)}. Give a DataArray with the dimensions band, "
            "y and x, or a Dataset with a variable for each band. None may be empty."
        )
    return layers


def _select_band(image: xr.DataArray, dimension: Hashable, index: int) -> xr.DataArray:
    count = image.sizes[dimension]
    labels = image[dimension].values if dimension in image.coords else np.arange(1, count + 1)
    layer = image.isel({dimension: index}).rename(str(labels[index]))
    layer.attrs = {
        **select_band_attributes(image.attrs, labels, index),
        "band_coordinates": [name for name, x in image.coords.items() if dimension in x.dims],
    }
    return layer


def _find_sensor(layer: xr.DataArray) -> Sensor | None:
    words = [layer[name].values.flat[0] for name in SENSOR_COORDINATES if name in layer.coords]
    file_name = PurePath(layer.encoding.get("source", "")).name
    return find_sensor_by_name(" ".join(map(str, [file_name, *words])))
