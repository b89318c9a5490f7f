"""The metadata of each date of a cube, from its attributes and the caller's scale and offset."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from dask.utils import key_split

from cloudtag.data.errors import Option, OptionError
from cloudtag.data.scenes.bands import SENTINEL_2, SENTINEL_2_OR_LANDSAT, find_sensor_by_numbers
from cloudtag.data.scenes.cubes.conventions import ITEM_FIELDS, find_band_dimension, read_band
from cloudtag.data.scenes.cubes.cube import Cube
from cloudtag.data.scenes.options import ReadOptions
from cloudtag.data.scenes.origin import Origin
from cloudtag.data.scenes.scaling import ScalingInputs
from cloudtag.data.scenes.sentinel2_offset import (
    OffsetState,
    read_offset_state,
    resolve_item_scaling,
)
from cloudtag.data.scenes.source import Band, Basis, Scaling

Factor = float | Sequence[float] | xr.DataArray | None
"""A scale or an offset: one number, one for each of the cube's bands, or a DataArray of them."""

_STACKSTAC_TASKS = {"asset-table", "asset_table_to_reader_and_window", "fetch_raster_window"}
_SELECTING_TASKS = {"getitem", "transpose", "rechunk-merge", "concatenate", "astype"}


@dataclass(frozen=True)
class TimeSlice:
    """The metadata of one image of a cube."""

    index: tuple[int, ...]
    origin: Origin
    inputs: ScalingInputs


def read_time_slices(cube: Cube, scale: Factor, offset: Factor) -> np.ndarray:
    """Return a `TimeSlice` for each date of `cube`. `scale` and `offset` win over attributes."""
    layers = {name: cube.get_layer(name) for name in cube.indexes}
    dates = layers["blue"].isel(dict.fromkeys(layers["blue"].dims[-2:], 0), drop=True)
    dates = dates.copy(data=np.zeros(dates.shape))

    def broadcast(values: object) -> np.ndarray:
        values = values if isinstance(values, xr.DataArray) else xr.DataArray(values)
        return np.asarray(values.reindex_like(dates).variable.set_dims(dates.sizes).values)

    def broadcast_bands(factor: Factor, option: str) -> list[np.ndarray]:
        names = () if factor is None else layers
        return [broadcast(_select_band(cube, factor, option, name)) for name in names]

    factors = broadcast_bands(scale, "scale"), broadcast_bands(offset, "offset")
    labels = broadcast(dates.coords.get(dates.dims[0] if dates.dims else "time", ""))
    fields = {key: broadcast(dates.coords[key]) for key in ITEM_FIELDS if key in dates.coords}
    assets = {name: broadcast(x.coords.get("raster:bands", 0)) for name, x in layers.items()}
    sensor = cube.sensor or find_sensor_by_numbers(cube.labels)
    if "s2:processing_baseline" in fields or "scl" in map(str.casefold, cube.labels):
        sensor = cube.sensor or SENTINEL_2
    is_loader_output = _is_stackstac_output(layers["blue"])
    time_slices = np.empty(dates.shape, object)
    for index in np.ndindex(dates.shape):
        scales, offsets = ([x.item(index) for x in factor] for factor in factors)
        # NaN, the only value unequal to itself, leaves a date's offset to its metadata.
        options = ReadOptions.parse("", scales, offsets if any(x == x for x in offsets) else None)
        label = str(labels[index])[:19]
        description = f"{cube.path} at {label}" if label else cube.path
        bands = {
            name: read_band(layer, assets[name].item(index), description)
            for name, layer in layers.items()
        }
        state = OffsetState()
        if sensor in (SENTINEL_2, SENTINEL_2_OR_LANDSAT):
            properties = {key: values.item(index) for key, values in fields.items()}
            state = read_offset_state(properties, str(properties.get("s2:product_uri")))
        blue = bands["blue"]
        if (decoded := layers["blue"].encoding.get("add_offset")) or blue.scaling != Scaling():
            state = replace(state, loader_offset=decoded or blue.offset)
        state = replace(state, is_loader_output=is_loader_output)
        given_scales = options.scale or (None,) * len(bands)
        bands = {
            name: replace(band, scaling=_merge_scaling(band, given, state))
            for (name, band), given in zip(bands.items(), given_scales, strict=True)
        }
        family = cube.sensor.name if cube.sensor else "cube"
        origin = Origin(description, family, sensor=sensor, offset_state=state)
        time_slices[index] = TimeSlice(index, origin, ScalingInputs(bands, list(bands), options))
    return time_slices


def _is_stackstac_output(layer: xr.DataArray) -> bool:
    """Whether `layer` is a lazy selection from a stack, which only `rescale` has scaled."""
    tasks = set(map(key_split, layer.data.dask.layers)) if layer.chunks else set()
    return tasks - _SELECTING_TASKS == _STACKSTAC_TASKS


def _select_band(cube: Cube, factor: Any, option: str, band: str) -> object:
    if np.ndim(factor) == 1 and not isinstance(factor, xr.DataArray):
        factor = xr.DataArray(list(factor), dims="band")
    if not (dimension := find_band_dimension(getattr(factor, "dims", ()))):
        return factor
    index = cube.indexes[band]
    if cube.labels[index] in factor.indexes.get(dimension, ()):
        return factor.sel({dimension: cube.labels[index]}, drop=True)
    if factor.sizes[dimension] != len(cube.labels):
        raise OptionError(
            Option(option),
            f" has {factor.sizes[dimension]} numbers for {len(cube.labels)} bands. Give one "
            "number, or one for each band.",
        )
    return factor.isel({dimension: index}, drop=True)


def _merge_scaling(band: Band, scale: float | None, state: OffsetState) -> Scaling:
    """Return a band's declared scaling with the caller's `scale`. Its offset stays in doubt."""
    scaling = band.scaling
    is_known_product = state.baseline is not None and band.dtype != "uint8"
    if is_known_product or (state.is_applied and scaling.basis is not Basis.NONE):
        scaling = resolve_item_scaling(scaling, state, is_jp2=False)
    if scale is None or (scale == 1 and not band.is_counts):  # which tags cannot disprove
        return scaling
    return scaling._replace(scale=scale) if scaling.offset else Scaling()
