"""A cube as a lazy series of scenes.

One task per date resolves its scaling and finds its fill, from a sample and the image's edges. The
tasks of that date's blocks depend on it, so no result depends on the chunks or the blocks.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from cloudtag.data.errors import SceneError, spell_as_keywords
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.rasters import Grid
from cloudtag.data.scenes.arrays import (
    ArraySource,
    SizedGrid,
    clean_sample,
    create_memory_scene,
    decimate,
    infer_values,
)
from cloudtag.data.scenes.bands import REQUIRED, sort_bands
from cloudtag.data.scenes.cubes.blocks import (
    BlockInput,
    Cuts,
    find_chunks,
    join_chunks,
    map_overlapping,
)
from cloudtag.data.scenes.cubes.cube import Cube
from cloudtag.data.scenes.cubes.time_slices import Factor, TimeSlice, read_time_slices
from cloudtag.data.scenes.fill import list_edge_strips
from cloudtag.data.scenes.sampling import SAMPLE_SIZE
from cloudtag.data.scenes.scene import Scene, validate_bands
from cloudtag.data.scenes.source import Basis
from cloudtag.data.scenes.values import RadiometryType, Stretch

__all__ = ["Factor", "SceneSeries"]

_RUN_COUNT = 4
_MAX_DECIMATED = 2048  # px; a longer axis is sampled in a few runs, to read few chunks


@dataclass(frozen=True, eq=False, kw_only=True)
class XarraySource(ArraySource):
    """One date of a cube. What `windows` lacks is computed on demand, as to follow fill inwards."""

    cube: Cube
    date: tuple[int, ...]
    _chunks: dict[str, dict[tuple[int, int], Any]] = field(default_factory=dict)

    def _read_band(self, name: str, box: Box) -> np.ndarray:
        if any(name in layers and window.contains(box) for window, layers in self.windows):
            return super()._read_band(name, box)
        array = self.cube.get_array(name)[self.date]
        boxes = find_chunks(array.chunks, box)
        # Fill is followed row by row, so only the current rows of chunks are kept.
        rows = {row for row, _ in boxes}
        chunks = {key: x for key, x in self._chunks.get(name, {}).items() if key[0] in rows}
        if missing := [key for key in boxes if key not in chunks]:
            delayed = array.to_delayed()
            chunks |= zip(missing, dask.compute(*(delayed[key] for key in missing)), strict=True)
        self._chunks[name] = chunks
        return join_chunks(box, boxes, [chunks[key] for key in boxes])


@dataclass(frozen=True)
class SceneSeries:
    """The dates of a cube. No pixel is read until a result is computed."""

    cube: Cube
    grid: Grid
    bands: Sequence[str]
    values: RadiometryType
    time_slices: np.ndarray  # a `TimeSlice` for each date
    stretch: Stretch
    _scenes: dict[tuple[str, ...], da.Array] = field(default_factory=dict, init=False)
    path = Cube.path

    @classmethod
    def open(
        cls,
        data: xr.DataArray | xr.Dataset,
        labels: Sequence[str] | None = None,
        scale: Factor = None,
        offset: Factor = None,
        pixel_size: float | None = None,
        expected: RadiometryType = RadiometryType.ANY,
        stretch: Stretch | None = None,
    ) -> "SceneSeries":
        """Read a cube's metadata.

        Args:
            data: A DataArray with a band dimension, or a Dataset of bands.
            labels: A name for each band, in place of the cube's own.
            scale: Replaces the scale in the cube's attributes.
            offset: Replaces the offset in the cube's attributes.
            pixel_size: In metres, for a cube with no CRS.
            expected: The kind of values that the model takes.
            stretch: The model's stretch of uncalibrated counts.
        """
        cube = Cube.from_xarray(data, labels)
        time_slices = read_time_slices(cube, scale, offset)
        has_scale = scale is not None or any(
            x.inputs.bands["blue"].scaling.basis is not Basis.NONE for x in time_slices.flat
        )
        values = infer_values(cube.template.dtype, cube.indexes, has_scale, expected, cube.path)
        expected.validate_input(values, cube.path)
        grid = cube.grid
        if pixel_size and not grid.crs:
            grid = SizedGrid(grid.height, grid.width, metres=pixel_size)
        bands = [name for name in cube.indexes if not stretch or name in stretch]
        return cls(cube, grid, bands, values, time_slices, stretch or {})

    def map_blocks(
        self,
        function: Callable[..., np.ndarray],
        bands: Sequence[str],
        cuts: Cuts,
        get_context: Callable[[Box], Box],
        dtype: np.dtype,
        upstream: BlockInput | None = None,
    ) -> da.Array:
        """Return the lazy (*dates, H, W) results of `function(scene, block)`.

        Args:
            function: Returns the pixels of a block. `scene` is the whole date.
            bands: The bands that it reads.
            cuts: The blocks, on any grid.
            get_context: Returns the box of `scene` that `function` reads for a block.
            dtype: The data type of the result.
            upstream: An earlier result, and the box of it that a block needs. `function` gets
                those pixels as a third argument.
        """
        validate_bands(bands, self.bands, self.path)
        names = sort_bands([*bands, *REQUIRED])
        inputs = [(self.cube.get_array(name), get_context) for name in names]
        task = dask.delayed(partial(_run_block, function, names, get_context), traverse=False)
        inputs += [upstream] if upstream else []
        return map_overlapping(task, self._get_scenes(names), inputs, cuts, dtype)

    def _get_scenes(self, names: tuple[str, ...]) -> da.Array:
        """Return the lazy `Scene` of each date."""
        if names not in self._scenes:
            arrays = [self.cube.get_array(name) for name in names]
            edges = [
                x[..., *box.slices] for box in list_edge_strips(self.grid.bounds) for x in arrays
            ]
            date_chunks = (1,) * self.time_slices.ndim
            parts = [*map(_sample_lazily, arrays), *edges]
            self._scenes[names] = da.map_blocks(
                _create_scene,
                da.from_array(self.time_slices[..., None, None], 1, name=False),
                dask.delayed(replace(self, time_slices=np.empty(0)), traverse=False),
                *(part.rechunk((*date_chunks, -1, -1), method="tasks") for part in parts),
                names=names,
                chunks=(*date_chunks, 1, 1),
                meta=np.empty((0,) * arrays[0].ndim, object),
            )[..., 0, 0]
        return self._scenes[names]


@spell_as_keywords()
def _run_block(
    function: Callable[..., np.ndarray],
    names: Sequence[str],
    get_context: Callable[[Box], Box],
    scene: Scene,
    block: Box,
    arrays: Sequence[np.ndarray],
) -> np.ndarray:
    assert isinstance(scene.source, ArraySource)
    window = get_context(block), dict(zip(names, arrays, strict=False))
    scene = replace(scene, source=replace(scene.source, windows=[window]))
    return function(scene, block, *arrays[len(names) :])


@spell_as_keywords()
def _create_scene(
    time_slices: np.ndarray, series: SceneSeries, *parts: np.ndarray, names: Sequence[str]
) -> np.ndarray:
    """Return one date's `Scene`, with its fill found and with no pixels.

    `parts` holds the sample of each band, and then each edge of each band.
    """
    time_slice: TimeSlice = time_slices.item()
    bands = time_slice.inputs.bands
    arrays = (part.reshape(part.shape[-2:]) for part in parts)
    sample = clean_sample(dict(zip(names, arrays, strict=False)), bands)
    if np.isnan(list(sample.values())).all() and max(series.grid.bounds.shape) > _MAX_DECIMATED:
        layers = {name: decimate(series.cube.get_array(name)[time_slice.index]) for name in names}
        sample = clean_sample(dask.compute(layers)[0], bands)
    edges: list[tuple[Box, Mapping[str, np.ndarray]]] = [
        (box, dict(zip(names, arrays, strict=False)))
        for box in list_edge_strips(series.grid.bounds)
    ]
    source = XarraySource(
        series.grid, bands, edges, sample, cube=series.cube, date=time_slice.index
    )
    origin = replace(time_slice.origin, values=series.values)
    inputs = replace(time_slice.inputs, bands={name: bands[name] for name in names})
    try:
        scene = create_memory_scene(source, origin, inputs, series.stretch)
    except SceneError as error:
        if error.option == "offset" and time_slice.index:
            error.args += (" To set it for some dates only, give a DataArray over those dates.",)
        raise
    if series.values is not RadiometryType.DISPLAY:
        scene.get_fill(names).complete()
    scene = replace(scene, source=ArraySource(series.grid, bands, fills=source.fills))
    return np.full(time_slices.shape, scene)


def _sample_lazily(array: da.Array) -> da.Array:
    """Return at most `SAMPLE_SIZE` rows and columns from all over each image of `array`."""
    for axis in (-2, -1):
        length = array.shape[axis]
        starts = [(2 * n + 1) * length // (2 * _RUN_COUNT) for n in range(_RUN_COUNT)]
        runs = [slice(start, start + SAMPLE_SIZE // _RUN_COUNT) for start in starts]
        if length <= _MAX_DECIMATED:
            runs = [slice(None, None, -(-length // SAMPLE_SIZE))]
        trailing = (slice(None),) * (-1 - axis)
        array = da.concatenate([array[..., run, *trailing] for run in runs], axis)
    return array
