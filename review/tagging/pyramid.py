"""An image pyramid whose tiles are computed on demand, and cached in a temporary file.

At a `step` of 1, 2, 4 and so on, one pixel represents `step` x `step` pixels of the scene.
"""

import tempfile
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cloudtag.data.grid.float16 import copy_into
from cloudtag.data.grid.windows import Box
from cloudtag.review.tagging.jobs import JobQueue

MAP_TILE_SIZE = 512


@dataclass(frozen=True)
class PyramidSource:
    """The pixels of a pyramid.

    Attributes:
        read: `read(box, step)` returns (layers, H, W) values.
        max_read_step: The largest step for `read`. Larger ones are downsampled from it.
        downsample: Halves the height and width of (layers, H, W) values.
        fill_value: (layers, 1, 1) values for pixels that are not computed yet, in the cached dtype.
    """

    read: Callable[[Box, int], np.ndarray]
    max_read_step: int
    downsample: Callable[[np.ndarray], np.ndarray]
    fill_value: np.ndarray


def get_max_step(bounds: Box) -> int:
    """Return the step at which a scene of `bounds` fits in half a map tile."""
    return min(1 << ((max(bounds.shape) - 1) // (MAP_TILE_SIZE // 2)).bit_length(), MAP_TILE_SIZE)


class Pyramid:
    """The pyramid of `source` over `bounds`, which `queue` computes. Thread-safe."""

    def __init__(self, bounds: Box, source: PyramidSource, queue: JobQueue) -> None:
        self._bounds = bounds
        self._source = source
        self._queue = queue
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)
        self._offsets: dict[tuple[Box, int, int], int] = {}  # by tile, read step and cached step
        self._errors: dict[tuple[Box, int], Exception] = {}

    def read(
        self, box: Box, step: int, timeout: float, border: int = 0
    ) -> tuple[np.ndarray, float]:
        """Return the values of a box, and the fraction of them that is computed.

        Args:
            box: The box, in cells of `step` pixels.
            step: The pyramid level.
            timeout: The maximum time to wait for missing tiles, in seconds.
            border: Cells to add around `box`, which are filled only from cached tiles.
        """
        read_step = min(step, self._source.max_read_step)
        factor = step // read_step
        bounds = self._bounds.convert_to_cells(read_step)
        required = list(bounds.find_tiles(box.convert_to_pixels(factor) & bounds, MAP_TILE_SIZE))
        missing = [tile for tile in required if (tile, read_step, step) not in self._offsets]
        self._queue.run_jobs([_TileJob(self, tile, read_step) for tile in missing], timeout)
        for tile in missing:
            if error := self._errors.pop((tile, read_step), None):
                raise error
        ready_count = sum((tile, read_step, step) in self._offsets for tile in required)
        padded = box.pad(border)
        values = np.tile(self._source.fill_value, (1, *padded.shape))
        for tile in bounds.find_tiles(padded.convert_to_pixels(factor) & bounds, MAP_TILE_SIZE):
            if (offset := self._offsets.get((tile, read_step, step))) is not None:
                cells = tile.convert_to_cells(factor)
                overlap = cells & padded
                cached = self._load_values(offset, cells)[
                    :, *overlap.make_relative_to(cells).slices
                ]
                values[:, *overlap.make_relative_to(padded).slices] = cached
        return values, ready_count / len(required)

    def compute_tile(self, tile: Box, read_step: int) -> None:
        """Cache `tile` at `read_step`, and at the larger steps that are downsampled from it."""
        if (tile, read_step, read_step) in self._offsets:
            return
        try:
            levels = {read_step: self._source.read(tile, read_step)}
            last_step = get_max_step(self._bounds) if read_step == self._source.max_read_step else 0
            while (step := max(levels)) < last_step:
                levels[2 * step] = self._source.downsample(levels[step])
            self._offsets.update(
                {(tile, read_step, step): self._store_values(x) for step, x in levels.items()}
            )
        except Exception as error:  # it is raised in the request's thread
            self._errors[tile, read_step] = error

    def _store_values(self, values: np.ndarray) -> int:
        converted = copy_into(np.empty(values.shape, self._source.fill_value.dtype), values)
        with self._lock:
            offset = self._file.seek(0, 2)
            self._file.write(converted.data)
            return offset

    def _load_values(self, offset: int, box: Box) -> np.ndarray:
        fill_value = self._source.fill_value
        with self._lock:
            self._file.seek(offset)
            content = self._file.read(box.area * fill_value.nbytes)
        return np.frombuffer(content, fill_value.dtype).reshape(len(fill_value), *box.shape)


@dataclass(frozen=True)
class _TileJob:
    """Unlike a `partial`, it equals another job for the same tile."""

    pyramid: Pyramid
    tile: Box
    read_step: int

    def __call__(self) -> None:
        self.pyramid.compute_tile(self.tile, self.read_step)
