"""Compute a raster in fixed windows.

Windows are anchored at the scene's origin, and a chunk is a whole number of them. Every pixel
therefore comes from the same arithmetic, bit for bit, whatever the chunk size.
All arrays are (layers, H, W).
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from cloudtag.data.grid.cells import CELL
from cloudtag.data.grid.windows import Box, BoxReader

Result = TypeVar("Result")

WINDOW = 1024
_GROUP_SIZE_IN_CHUNKS = 4


@dataclass(frozen=True)
class Tiling:
    """`bounds` in square windows, of which a dask chunk has `windows_per_chunk` per axis."""

    bounds: Box
    window: int = WINDOW
    windows_per_chunk: int = 1
    only: frozenset[Box] | None = None  # the windows to compute, if not all

    def restrict_to(self, windows: Iterable[Box]) -> "Tiling":
        """Return these of the windows, each as a chunk."""
        return Tiling(self.bounds, self.window, 1, frozenset(windows))

    def has_window(self, window: Box) -> bool:
        return self.only is None or window in self.only

    def list_windows(self) -> list[Box]:
        return list(filter(self.has_window, self.bounds.split_into_tiles(self.window)))

    def convert_to_cells(self, cell: int = CELL) -> "Tiling":
        """Return the same windows on the grid of cells."""
        return Tiling(
            self.bounds.convert_to_cells(cell), self.window // cell, self.windows_per_chunk
        )

    def iterate_chunks(self) -> Iterator[Box]:
        return filter(
            self.has_window, self.bounds.split_into_tiles(self.window * self.windows_per_chunk)
        )

    def create_tasks(
        self, compute: BoxReader, consume: Callable[[Box, np.ndarray], Result], margin: int = 0
    ) -> list[Callable[[], list[Result]]]:
        """Return a task per chunk, which passes its windows, less `margin`, to `consume`."""
        return [
            partial(self._compute_chunk, compute, consume, margin, chunk)
            for chunk in self.iterate_chunks()
        ]

    def create_blend_tasks(
        self, compute: BoxReader, consume: Callable[[Box, np.ndarray], object], margin: int
    ) -> dict[Box, Any]:
        """Return a task for each chunk, which passes it to `consume`, with its windows blended.

        The windows are computed with a `margin`, over which they are cross-faded.
        """
        if max(self.bounds.shape) <= self.window:
            return dict(
                zip(self.iterate_chunks(), self.create_tasks(compute, consume), strict=True)
            )
        blocks = self._create_blended_chunks(compute, margin)
        return {
            chunk: _delay_call(consume, chunk, blend_chunk) for chunk, blend_chunk in blocks.items()
        }

    def group_blend_tasks(
        self, compute: BoxReader, consume: Callable[[Box, np.ndarray], object], margin: int
    ) -> Iterator[list[Any]]:
        """Yield the tasks of `blend` in groups.

        A window stays in memory until its neighbours are done, and in dask's own order their
        number grows with the scene. Computing the groups one after another bounds it.
        """
        tasks = self.create_blend_tasks(compute, consume, margin)
        chunk_size = self.window * self.windows_per_chunk
        for group in self.bounds.split_into_tiles(_GROUP_SIZE_IN_CHUNKS * chunk_size):
            if chunks := list(filter(self.has_window, group.split_into_tiles(chunk_size))):
                yield [tasks[chunk] for chunk in chunks]

    def _compute_chunk(
        self,
        compute: BoxReader,
        consume: Callable[[Box, np.ndarray], Result],
        margin: int,
        chunk: Box,
    ) -> list[Result]:
        contexts = {
            window: window.pad(margin) & self.bounds
            for window in chunk.split_into_tiles(self.window)
        }
        return [
            consume(window, compute(context)[:, *window.make_relative_to(context).slices])
            for window, context in contexts.items()
        ]

    def _create_blended_chunks(self, compute: BoxReader, margin: int) -> dict[Box, Any]:
        pieces = {
            window: _delay_call(compute, window.pad(margin) & self.bounds)
            for window in self.bounds.split_into_tiles(self.window)
        }

        def blend_chunk(chunk: Box) -> Any:
            windows = list((chunk.pad(self.window) & self.bounds).split_into_tiles(self.window))
            blend = partial(blend_windows, windows, self.bounds, margin)
            return _delay_call(blend, chunk, *map(pieces.get, windows))

        return {chunk: blend_chunk(chunk) for chunk in self.iterate_chunks()}


def blend_windows(
    windows: Sequence[Box], bounds: Box, margin: int, box: Box, *outputs: np.ndarray
) -> np.ndarray:
    """Return the cross-faded values of `box`.

    Args:
        windows: The windows that contribute to `box`, in row-major order.
        bounds: The bounds of the raster.
        margin: The pixels by which each window's output extends past the window.
        box: The pixels to return.
        outputs: The values of each window with its margin.
    """
    total = np.zeros((len(outputs[0]), *box.shape), np.float32)
    weights = np.zeros(box.shape, np.float32)
    for window, output in zip(windows, outputs, strict=True):
        context = window.pad(margin) & bounds
        shared = context & box
        if shared.area:
            weight = np.outer(
                _compute_ramp(shared.top, shared.bottom, window.top, window.bottom, margin),
                _compute_ramp(shared.left, shared.right, window.left, window.right, margin),
            )
            slices = shared.make_relative_to(box).slices
            total[:, *slices] += weight * output[:, *shared.make_relative_to(context).slices]
            weights[slices] += weight
    return np.divide(total, weights, out=total)


def _delay_call(function: Callable[..., object], box: Box, *lazy: Any) -> Any:
    import dask  # slow to import, and most predictions do without it

    return dask.delayed(partial(function, box), name="window", pure=False)(*lazy)


def _compute_ramp(first: int, last: int, start: int, stop: int, margin: int) -> np.ndarray:
    """Return weights for `first` to `last`, which cross one half at `start` and at `stop`."""
    centres = np.arange(first, last) + 0.5
    inside = np.minimum(centres - start, stop - centres)
    return np.asarray(np.minimum(0.5 + inside / (2 * margin), 1), np.float32)
