"""How a cube names its dimensions and bands, and states their scaling: in memory or in a file."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from cloudtag.data.scenes.source import Band, Scaling

ITEM_FIELDS = ("s2:processing_baseline", "earthsearch:boa_offset_applied", "s2:product_uri")
"""The fields of STAC items that a loader keeps as coordinates, and that decide the offset."""
SENSOR_COORDINATES = ("id", "constellation", "platform")

_BAND_DIMENSIONS = ("band", "bands", "variable", "channel")  # `to_dataarray` gives "variable"
_TIME_NAMES = {"time", "t", "date"}


class Image(Protocol):
    """The metadata of an `xarray.DataArray`, which a band in a file has too."""

    @property
    def name(self) -> Hashable: ...

    @property
    def dims(self) -> tuple[Hashable, ...]: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def attrs(self) -> Mapping[Any, Any]: ...

    @property
    def encoding(self) -> Mapping[Any, Any]: ...

    @property
    def coords(self) -> Mapping[Any, Any]: ...


def find_band_dimension(dimensions: Iterable[Hashable]) -> Hashable | None:
    """Return the one of `dimensions` that runs over bands, if any."""
    return next((name for name in dimensions if str(name).casefold() in _BAND_DIMENSIONS), None)


def list_aliases(image: Image, dimension: Hashable) -> set[str]:
    """Return the name of the `dimension` of `image`, and its CF axis and standard name."""
    attrs = image.coords[dimension].attrs if dimension in image.coords else {}
    return {str(x).casefold() for x in (dimension, attrs.get("axis"), attrs.get("standard_name"))}


def is_time(image: Image, name: Hashable) -> bool:
    """Return whether the dimension or coordinate `name` of `image` is a time."""
    coordinate = image.coords[name] if name in image.coords else None
    has_dates = coordinate is not None and (
        coordinate.dtype.kind == "M" or " since " in str(coordinate.attrs.get("units"))
    )
    return has_dates or bool(list_aliases(image, name) & _TIME_NAMES)


def select_band_attributes(
    attrs: Mapping[Any, Any], labels: np.ndarray, index: int
) -> dict[Any, Any]:
    """Return the attributes of one band of an array that has a band dimension.

    Args:
        attrs: The array's attributes.
        labels: The coordinates of its band dimension.
        index: The band's index.
    """
    # rioxarray lists some attributes for all of a file's bands, whichever are selected later.
    own = {
        name: values[position]
        for name in ("long_name", "scales", "offsets")
        if np.ndim(values := attrs.get(name, ())) == 1
        and (position := _find_file_position(labels, index, values)) is not None
    }
    return {name: x for name, x in attrs.items() if name not in ("scales", "offsets")} | own


def _find_file_position(labels: np.ndarray, index: int, values: Sequence[object]) -> int | None:
    """Return which of a file's `values` belongs to the band at `index`, or None if unknown."""
    is_numbered = labels.dtype.kind in "iu"
    if is_numbered and 1 <= labels.min() <= labels.max() <= len(values):
        return int(labels[index]) - 1
    if len(labels) == len(values):
        is_zero_based = is_numbered and sorted(labels) == list(range(len(values)))
        return int(labels[index]) if is_zero_based else index
    return 0 if len(set(values)) == 1 else None


def list_label_candidates(layers: Sequence[Image]) -> list[list[str]]:
    """Return each way in which a cube may name its bands `layers`."""
    common_names = (layer.coords.get("common_name") for layer in layers)
    return [
        [str(layer.name) for layer in layers],
        [str(getattr(name, "values", None)) for name in common_names],
        [str(layer.attrs.get("long_name")) for layer in layers],
    ]


def read_band(layer: Image, asset: object, description: object) -> Band:
    """Return a band's metadata.

    Args:
        layer: The band, whose attributes come first.
        asset: stackstac's fields of its asset, if any.
        description: Names the band's source in messages.
    """
    metadata: Mapping[Any, Any] = {**(asset if isinstance(asset, dict) else {}), **layer.attrs}
    scale = _get_number(metadata, "scales", "scale_factor", "scale")
    offset = _get_number(metadata, "offsets", "add_offset", "offset")
    # Loaders that give floats have replaced the asset's nodata by NaN.
    metadata = layer.attrs if layer.dtype.kind == "f" else metadata
    nodata = _get_number(metadata, "nodata", "_FillValue", "missing_value")
    return Band(
        description, 1, layer.dtype.name, Scaling.from_tags(scale or 1, offset or 0), nodata
    )


def _get_number(metadata: Mapping[Any, Any], *keys: str) -> float | None:
    values = (np.ravel(metadata[key]) for key in keys if metadata.get(key) is not None)
    return next((float(value[0]) for value in values), None)
