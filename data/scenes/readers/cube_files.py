"""One date of a NetCDF file or a Zarr store: a CF cube, openEO's export or an EOPF product."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine

from cloudtag.data.errors import Option, SceneError
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.array_files.blocks import MAX_CHUNK_BYTES, get_block_shape
from cloudtag.data.io.array_files.opening import open_array_file
from cloudtag.data.io.locations import Location
from cloudtag.data.io.rasters import Grid
from cloudtag.data.io.sources import Source
from cloudtag.data.scenes.arrays import index_bands
from cloudtag.data.scenes.bands import (
    REQUIRED,
    SENTINEL_2,
    SENTINEL_2_OR_LANDSAT,
    find_sensor_by_name,
    find_sensor_by_numbers,
    identify_bands,
)
from cloudtag.data.scenes.cube_paths import is_netcdf, split_date_path
from cloudtag.data.scenes.cubes.conventions import (
    ITEM_FIELDS,
    SENSOR_COORDINATES,
    list_label_candidates,
    read_band,
)
from cloudtag.data.scenes.cubes.georeferencing import read_grid
from cloudtag.data.scenes.cubes.stored import (
    EOPF_GROUP,
    StoredCube,
    StoredDate,
    StoredLayer,
    read_stored_cube,
)
from cloudtag.data.scenes.cubes.stored_chunks import list_chunk_files, require_chunks
from cloudtag.data.scenes.cubes.stored_source import StoredBand, StoredSource
from cloudtag.data.scenes.dates import parse_timestamp, read_item_timestamp
from cloudtag.data.scenes.discovery import get_scene_name
from cloudtag.data.scenes.options import UNUSED_BAND, ReadOptions
from cloudtag.data.scenes.origin import Origin
from cloudtag.data.scenes.product import Product
from cloudtag.data.scenes.readers.assembly import validate_extent
from cloudtag.data.scenes.readers.layers import MAX_SIZE
from cloudtag.data.scenes.readers.origin import infer_origin, name_bands
from cloudtag.data.scenes.scaling import ScalingInputs
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.sentinel2_offset import SCALE, read_offset_state, resolve_item_scaling
from cloudtag.data.scenes.source import Basis, Scaling
from cloudtag.data.scenes.sun import Sun
from cloudtag.data.scenes.values import DISPLAY_OFFSET, DISPLAY_SCALE, RadiometryType

_EOPF_SUN = "mean_sun_{}_angle_in_deg_for_all_bands_all_detectors"


@dataclass(frozen=True)
class _ChunkSource(Source):
    """A band in a Zarr store. `file` is one of the scene's chunks, and messages name the store."""

    store: Location | None = None

    @property
    def name(self) -> str:
        return self.store.name if self.store else super().name

    def __str__(self) -> str:
        return str(self.store)


def read(path: Location, options: ReadOptions) -> Scene:
    """Return the scene at `path`, which is a cube of one date or a date's path."""
    file, label = split_date_path(path) or (path, "")
    name = get_scene_name(path)
    calibration = options.get_calibration(name)
    with open_array_file(file, is_netcdf(file)) as opened:
        cube = read_stored_cube(opened, file)
        date = _select_date(cube, file, label)
        origin, names = _name_bands(_build_origin(path, file, cube, date), cube, options)
        indexes = index_bands(names, [layer.name for layer in cube.layers], str(path))
        layers = {band: cube.layers[index] for band, index in indexes.items()}
        grids = {band: _read_layer_grid(layer, cube, path) for band, layer in layers.items()}
        bands = {
            band: _create_band(file, layer, indexes[band], date, grids[band], origin, options)
            for band, layer in layers.items()
        }
    grid = _get_common_grid(grids, path)
    is_8_bit = all(x.dtype == "uint8" and x.scaling.basis is Basis.NONE for x in bands.values())
    is_scaled = options.scale or options.uncalibrated or calibration
    if is_8_bit and list(bands) == ["blue", "green", "red"] and not is_scaled:
        display = Scaling(DISPLAY_SCALE, DISPLAY_OFFSET, Basis.PRODUCT)
        bands = {band: replace(x, scaling=display) for band, x in bands.items()}
        origin = replace(origin, family="picture", values=RadiometryType.DISPLAY)
    source, files = _create_source(file, grid, bands, layers)
    inputs = ScalingInputs(source.bands, names, options, calibration)
    return replace(Scene.create(name, source, origin, inputs), files=files)


def _select_date(cube: StoredCube, file: Location, label: str) -> StoredDate:
    if not label and (len(cube.dates) == 1 or len(cube.layers) == 1):
        return next(iter(cube.dates.values()))
    if label not in cube.dates:
        problem = f"has no date {label}" if label else f"holds {len(cube.dates)} dates"
        raise SceneError(f"{file}: {problem}. Give one date as {file}#{next(iter(cube.dates))}.")
    return cube.dates[label]


def _build_origin(path: Location, file: Location, cube: StoredCube, date: StoredDate) -> Origin:
    """Return what the file's name, its attributes and the coordinates of `date` state."""
    first = cube.layers[0]
    item = cube.attrs.get("stac_discovery", {})  # EOPF's
    fields = {**cube.attrs, **item.get("properties", {}), "id": item.get("id", "")}
    fields |= {
        name: x.values[tuple(date.selection[dimension] for dimension in x.dims)].item()
        for name, x in first.coords.items()
        if name in (*ITEM_FIELDS, *SENSOR_COORDINATES) and set(x.dims) <= set(date.selection)
    }
    keys = *SENSOR_COORDINATES, "s2:product_uri", "product:type"
    text = " ".join([file.name, *(str(fields.get(key, "")) for key in keys)])
    is_eopf = first.group.startswith(EOPF_GROUP)
    kind = "EOPF product" if is_eopf else "NetCDF" if is_netcdf(file) else "Zarr"
    labels = [layer.name for layer in cube.layers]
    origin = infer_origin(Product(path, {}), [Source(Path(text.replace("/", " ")))], labels, kind)
    numbered = find_sensor_by_numbers(labels)
    if not origin.sensor and (is_eopf or "s2:processing_baseline" in fields):
        origin = replace(origin, sensor=find_sensor_by_name(text) or SENTINEL_2)
    if (origin.sensor or numbered) in (SENTINEL_2, SENTINEL_2_OR_LANDSAT):
        state = read_offset_state(fields, text)
        is_applied = state.is_applied or fields.get("earthsearch:boa_offset_applied") == 1
        is_applied |= _is_openeo(cube.attrs)
        origin = replace(origin, offset_state=replace(state, is_applied=is_applied))
    other = cube.attrs.get("other_metadata", {})
    azimuth, zenith = (str(other.get(_EOPF_SUN.format(x))) for x in ("azimuth", "zenith"))
    stated = read_item_timestamp(fields) or parse_timestamp(fields.get("time_coverage_start"))
    return replace(
        origin,
        is_product=origin.is_product or is_eopf,
        sun=Sun.parse(azimuth, zenith, is_zenith=True),
        acquired=date.acquired or ("" if date.selection else stated or origin.acquired),
    )


def _is_openeo(attrs: Mapping[str, Any]) -> bool:
    """Whether openEO wrote the file. It removes Sentinel-2's offset, and states no scale."""
    return bool(re.search("(?i)openeo", str(attrs.get("institution"))))


def _name_bands(
    origin: Origin, cube: StoredCube, options: ReadOptions
) -> tuple[Origin, Sequence[str | None]]:
    candidates = list_label_candidates(cube.layers)
    usable = (x for x in candidates if set(REQUIRED) <= set(identify_bands(x, origin.sensor)))
    labels = next(usable, candidates[0])
    origin, names = name_bands(origin, labels, options)
    if not names:
        raise SceneError(
            f"{origin.path}: its {len(labels)} bands ({', '.join(labels[:16])}) do not name blue "
            "and green. List them all in that order, as in ",
            Option("bands", ["blue", "green", "red", "nir"]),
            f", with {UNUSED_BAND} for a band to skip.",
        )
    return origin, [None if name == UNUSED_BAND else name for name in names]


def _read_layer_grid(layer: StoredLayer, cube: StoredCube, path: Location) -> Grid:
    variable = layer.variable
    if max(layer.shape[-2:]) > MAX_SIZE:
        raise SceneError(
            f"{path}: {layer.name} is past the limit of {MAX_SIZE} px in each direction. Cut it "
            "into parts."
        )
    if math.prod(variable.chunk_shape) * variable.dtype.itemsize > MAX_CHUNK_BYTES:
        raise SceneError(
            f"{path}: the chunks of {layer.name} are past the limit of {MAX_CHUNK_BYTES >> 20} "
            "MiB. Save it with smaller chunks."
        )
    for name in layer.coords.keys() & layer.dims[-2:]:
        values = layer.coords[name].values.astype(float)
        expected, step = np.linspace(values[0], values[-1], len(values), retstep=True)
        if len(values) > 1 and not np.abs(values - expected).max() < abs(step) / 2:
            raise SceneError(
                f"{path}: its {name} coordinates are missing or not evenly spaced. Download it "
                "again, or resample it to a regular grid."
            )
    return read_grid(
        layer, {**cube.attrs.get("other_metadata", {}), **cube.attrs, **layer.attrs}, path
    )


def _is_bottom_up(grid: Grid) -> bool:
    return grid.transform is not None and grid.transform.e > 0 and not grid.transform.b


def _turn_north_up(grid: Grid) -> Grid:
    """Return the grid of the image as GDAL presents it, and as GeoTIFFs have it."""
    if not (grid.transform and _is_bottom_up(grid)):
        return grid
    flip = Affine.translation(0, grid.height) @ Affine.scale(1, -1)
    return replace(grid, transform=grid.transform @ flip)


def _get_common_grid(grids: Mapping[str, Grid], path: Location) -> Grid:
    blue = _turn_north_up(grids["blue"])
    for band, grid in grids.items():
        validate_extent(f"{path}: {band}", _turn_north_up(grid), blue)
    return blue


def _create_band(
    file: Location,
    layer: StoredLayer,
    index: int,
    date: StoredDate,
    grid: Grid,
    origin: Origin,
    options: ReadOptions,
) -> StoredBand:
    band = read_band(
        layer, layer.attrs.get("_eopf_attrs") if layer.dtype.kind != "f" else None, file
    )
    scaling = band.scaling
    is_eopf = layer.group.startswith(EOPF_GROUP)
    state = origin.offset_state
    if is_eopf and (scaling.basis is Basis.TAGS or not band.is_counts):
        scaling = scaling._replace(basis=Basis.PRODUCT)
    elif band.dtype.endswith("int16") and not (options.scale or options.uncalibrated):
        if state.is_applied:
            scaling = resolve_item_scaling(scaling, state, is_jp2=False)
        elif state.baseline is not None and scaling.basis is Basis.NONE:
            scaling = Scaling(SCALE, 0, Basis.NAME)
    y, x = layer.dims[-2:]
    missing_values = np.ravel(layer.attrs.get("missing_value", ())).astype(float)
    if not date.selection.keys() >= set(layer.dims[:-2]):
        raise SceneError(
            f"{file}: {layer.name} has the dimensions {', '.join(layer.dims)}, unlike the other "
            "bands. Export all bands with the same dimensions."
        )
    return StoredBand(
        Source(file),
        index + 1,
        band.dtype,
        scaling,
        0 if is_eopf and band.is_counts else band.nodata,
        is_eopf,
        group=layer.group,
        variable=layer.variable.name,
        spatial_dims=(y, x),
        selection={**date.selection, **layer.selection},
        bounds=Box.from_shape(layer.shape),
        is_bottom_up=_is_bottom_up(grid),
        block_height=get_block_shape(layer.variable, (y, x))[y],
        missing_values=tuple(missing_values.tolist()),
    )


def _create_source(
    file: Location, grid: Grid, bands: Mapping[str, StoredBand], layers: Mapping[str, StoredLayer]
) -> tuple[StoredSource, tuple[Location, ...]]:
    """Return the source of `bands`, and the files whose content decides its pixels."""
    if not layers["blue"].variable.get_chunk_file:
        return StoredSource(file, grid, bands), (file,)
    bands = dict(bands)
    files: set[Location] = set()
    absent = {}
    for name, band in bands.items():
        variable = layers[name].variable
        chunks = list_chunk_files(variable, band)
        absent[name] = {chunk: box for chunk, box in chunks.items() if not chunk.is_file()}
        stored = sorted(chunks.keys() - absent[name].keys())
        files.update(stored)
        if not stored:
            raise SceneError(
                f"{file}: has no pixels of {name} ({variable.name}) at this date. Check that it "
                "covers your area, and download the whole store."
            )
        bands[name] = band = replace(band, source=_ChunkSource(stored[0], store=file))
        if absent[name] and variable.absent_value is not None:
            bands[name] = replace(
                band, missing_values=(*band.missing_values, variable.absent_value)
            )
    source = StoredSource(file, grid, bands)
    require_chunks(source, absent)
    return source, tuple(sorted(files))
