"""The Zarr stores of a labelling run. All arrays are (layers, H, W).

Zarr writes an array's metadata, but its chunks go straight through their codec. Its asynchronous
reader and writer take longer than most stages' arithmetic, and 20 ms for the smallest array.
"""

import json
import math
import mmap
from functools import lru_cache
from pathlib import Path

import numpy as np
import zarr
from numcodecs import blosc
from zarr.abc.buffer import Buffer
from zarr.codecs import BloscCodec

from cloudtag.data.grid.cells import CELL, upsample_cells
from cloudtag.data.grid.compute import Compute
from cloudtag.data.grid.float16 import copy_into
from cloudtag.data.grid.tiling import Tiling
from cloudtag.data.grid.windows import Box, BoxReader

_STORED_CHUNK = 512
_METADATA = "zarr.json"


class ZarrRaster:
    """A Zarr array that is read and written by boxes. float16 is returned as float32."""

    def __init__(self, path: Path) -> None:
        metadata = json.loads((path / _METADATA).read_bytes())
        self._path = path
        self._layers = metadata["shape"][0]
        self._dtype = np.dtype(metadata["data_type"])
        self._chunk = tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"][1:])
        self.bounds = Box.from_shape(metadata["shape"])

    @classmethod
    def create(cls, path: Path, tiling: Tiling, layers: int, dtype: type) -> "ZarrRaster":
        # Chunks must divide the windows: two writers to one would silently lose data.
        chunk_size = math.gcd(tiling.window, _STORED_CHUNK)
        shape = tiling.bounds.shape
        path.mkdir(parents=True)
        chunk = 1, min(chunk_size, shape[0]), min(chunk_size, shape[1])
        (path / _METADATA).write_bytes(_create_metadata((layers, *shape), chunk, dtype))
        return cls(path)

    def write(self, window: Box, values: np.ndarray) -> None:
        """Write whole windows of the tiling that it was created with."""
        for region in window.split_into_tiles(max(self._chunk)):
            chunks = np.zeros((self._layers, *self._chunk), self._dtype)
            chunk_values = values[:, *region.make_relative_to(window).slices]
            copy_into(chunks[:, *Box.from_shape(region.shape).slices], chunk_values)
            for layer, chunk in enumerate(chunks):
                packed = chunk.data if _is_raw(self._dtype) else blosc.compress(chunk, b"lz4", 1, 0)
                self._get_chunk_path(layer, region).write_bytes(packed)

    def read(self, box: Box, layers: slice = slice(None), step: int = 1) -> np.ndarray:
        indexes = range(self._layers)[layers]
        dtype = np.float32 if self._dtype == np.float16 else self._dtype
        result = np.empty((len(indexes), *box.shape), dtype)
        for stored in self.bounds.find_tiles(box, max(self._chunk)):
            region = stored & box
            source = region.make_relative_to(stored).slices
            target = region.make_relative_to(box).slices
            for layer, values in zip(indexes, result, strict=True):
                copy_into(values[None, *target], self._read_chunk(layer, stored)[None, *source])
        return result[:, ::step, ::step]

    def read_as_pixels(self, box: Box, layers: slice = slice(None), cell: int = CELL) -> np.ndarray:
        """Return a raster of cells, interpolated over a box of pixels."""
        cells = box.convert_to_cells(cell).pad(2) & self.bounds
        pixels = upsample_cells(self.read(cells, layers), cell)
        return pixels[:, *box.make_relative_to(cells.convert_to_pixels(cell)).slices]

    def _read_chunk(self, layer: int, box: Box) -> np.ndarray:
        with self._get_chunk_path(layer, box).open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        values = content if _is_raw(self._dtype) else blosc.decompress(content)
        return np.frombuffer(values, self._dtype).reshape(self._chunk)

    def _get_chunk_path(self, layer: int, box: Box) -> Path:
        return self._path / f"c.{layer}.{box.top // self._chunk[0]}.{box.left // self._chunk[1]}"


def write_raster(
    compute: Compute,
    path: Path,
    tiling: Tiling,
    read: BoxReader,
    layers: int,
    dtype: type,
    margin: int = 0,
    progress_fraction: float = 1.0,
) -> ZarrRaster:
    """Compute and write a new Zarr array.

    Args:
        compute: Runs the tasks.
        path: The array's directory, which must not exist.
        tiling: The windows.
        read: Returns the values of a window with its margin.
        layers: The number of layers.
        dtype: The stored type.
        margin: The pixels of context around each window, which are cropped before writing.
        progress_fraction: The fraction of the scene's work, for the progress bar.
    """
    raster = ZarrRaster.create(path, tiling, layers, dtype)
    compute(*tiling.create_tasks(read, raster.write, margin), progress_fraction=progress_fraction)
    return raster


def _is_raw(dtype: np.dtype) -> bool:
    """Half floats hardly compress, and of a raw chunk a margin reads only its own part."""
    return bool(dtype == np.float16)


@lru_cache(256)
def _create_metadata(shape: tuple[int, ...], chunk: tuple[int, ...], dtype: type) -> bytes:
    files: dict[str, Buffer] = {}
    lz4 = BloscCodec(cname="lz4", clevel=1, shuffle="noshuffle")
    zarr.create_array(
        files,
        shape=shape,
        chunks=chunk,
        dtype=np.dtype(dtype),
        compressors=None if _is_raw(np.dtype(dtype)) else lz4,
        chunk_key_encoding={"name": "default", "separator": "."},
    )
    return files[_METADATA].to_bytes()
