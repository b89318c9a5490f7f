"""A short-lived raster, as one file for each window.

Unlike a store, it has no metadata, and may lack windows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
from isal import isal_zlib

from cloudtag.data.grid.nodata import NODATA
from cloudtag.data.grid.tiling import Tiling
from cloudtag.data.grid.windows import Box, BoxReader

_OFFSET_SIZE = 8  # a compressed file starts with the offsets of its layers, and its size

Memory = dict[tuple[str, Box], np.ndarray]
"""Stands in for the directory of scratch rasters that are small and used by one process."""


def decimate_image(image: np.ndarray, box: Box, step: int) -> tuple[Box, np.ndarray]:
    """Return where a box lies among every `step`th pixel of its scene, and those pixels of it."""
    return decimate_box(box, step), image[..., -box.top % step :: step, -box.left % step :: step]


def decimate_box(box: Box, step: int) -> Box:
    return Box(*(-(-edge // step) for edge in (box.top, box.left, box.bottom, box.right)))


@dataclass(frozen=True)
class ScratchRaster:
    """Holds every `step`th pixel of (layers, H, W) values. Any process may write or read it."""

    path_prefix: Path
    tiling: Tiling
    layers: int
    dtype: type = np.uint8
    step: int = 1
    memory: Memory | None = None
    is_compressed: bool = False  # which is quicker than writing masks raw

    @property
    def bounds(self) -> Box:
        return decimate_box(self.tiling.bounds, self.step)

    def find_windows(self, box: Box) -> Iterator[Box]:
        """Yield the tiling's windows that a box of the scene's pixels touches."""
        return self.tiling.bounds.find_tiles(box, self.tiling.window)

    def write(self, window: Box, values: np.ndarray) -> None:
        stored: np.ndarray = np.ascontiguousarray(
            decimate_image(values, window, self.step)[1], self.dtype
        )
        if self.memory is not None:
            self.memory[self.path_prefix.name, window] = stored
            return
        content: bytes | memoryview = stored.data
        if self.is_compressed:
            parts = [isal_zlib.compress(layer.data.cast("B"), 1) for layer in stored]
            offsets = accumulate(map(len, parts), initial=_OFFSET_SIZE * (len(parts) + 1))
            content = b"".join([np.fromiter(offsets, np.int64).tobytes(), *parts])
        # A worker that takes over from a lost one must not truncate a file that is being read.
        path = self._get_path(window)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        with path.open("r+b") as file:
            file.write(content)

    def read(self, box: Box, layers: slice = slice(None)) -> np.ndarray:
        """Return a box of the pixels, which must be written, or nodata where the tiling skips."""
        first, last, _ = layers.indices(self.layers)
        result: np.ndarray = np.empty((last - first, *box.shape), self.dtype)
        for window in self.find_windows(box.convert_to_pixels(self.step)):
            stored = decimate_box(window, self.step)
            if not self.tiling.has_window(window):
                nodata = NODATA if self.dtype is np.uint8 else np.nan
                result[:, *(stored & box).make_relative_to(box).slices] = nodata
                continue
            values = self._read_window(window, first, last)
            region = stored & box
            if stored == box:
                return values
            result[:, *region.make_relative_to(box).slices] = values[
                :, *region.make_relative_to(stored).slices
            ]
        return result

    def read_with_fallback(self, read: BoxReader, box: Box) -> np.ndarray:
        """Return a box from here if the tiling has all of it, and else from `read`."""
        return (self.read if all(map(self.tiling.has_window, self.find_windows(box))) else read)(
            box
        )

    def _read_window(self, window: Box, first: int, last: int) -> np.ndarray:
        if self.memory is not None:
            return self.memory[self.path_prefix.name, window][first:last]
        stored = decimate_box(window, self.step)
        if self.is_compressed:
            content = self._get_path(window).read_bytes()
            size = stored.area * np.dtype(self.dtype).itemsize + 1  # or the buffer would be grown
            offsets = np.frombuffer(content, np.int64, self.layers + 1)[first : last + 1]
            parts = (
                isal_zlib.decompress(content[start:end], bufsize=size)
                for start, end in pairwise(offsets)
            )
            return np.stack([np.frombuffer(x, self.dtype).reshape(stored.shape) for x in parts])
        start = first * stored.area * np.dtype(self.dtype).itemsize
        count = (last - first) * stored.area
        values: np.ndarray = np.fromfile(self._get_path(window), self.dtype, count, offset=start)
        return values.reshape(last - first, *stored.shape)

    def _get_path(self, window: Box) -> Path:
        return Path(f"{self.path_prefix}-{window.top}-{window.left}")
