"""Map a function over overlapping blocks of lazy arrays, whatever their chunks.

dask's own `rechunk` and `overlap` would copy each pixel twice more.
"""

import uuid
from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate, product
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from cloudtag.data.grid.windows import Box

Cuts = Sequence[tuple[int, ...]]
"""The heights of the rows of chunks, and the widths of the columns."""

BlockInput = tuple[da.Array, Callable[[Box], Box]]
"""A (*dates, H, W) array with one date to a chunk, and the box of it that a block needs."""


def map_overlapping(
    function: Delayed, dates: da.Array, inputs: Sequence[BlockInput], cuts: Cuts, dtype: np.dtype
) -> da.Array:
    """Return the lazy (*dates, H, W) results of `function(date, block, arrays)`.

    Args:
        function: Returns the pixels of a block, given the box of each input that it needs.
        dates: One object for each date.
        inputs: The arrays to read.
        cuts: The blocks, which become the chunks of the result.
        dtype: The data type of the result.
    """
    graph: dict[Any, Any] = {}
    name = f"mask-{uuid.uuid4().hex}"
    for position, block in find_chunks(cuts, Box(0, 0, *map(sum, cuts))).items():
        contexts = [get_context(block) for _, get_context in inputs]
        chunks = [
            find_chunks(array.chunks[-2:], context)
            for (array, _), context in zip(inputs, contexts, strict=True)
        ]
        task = partial(_apply_function, block, contexts, chunks)
        for date in np.ndindex(dates.shape):
            keys = [
                [(array.name, *date, *index) for index in indexes]
                for (array, _), indexes in zip(inputs, chunks, strict=True)
            ]
            graph[name, *date, *position] = (task, function.key, (dates.name, *date), keys)
    dependencies: list[Any] = [function, dates, *(array for array, _ in inputs)]
    layers = HighLevelGraph.from_collections(name, graph, dependencies)
    return da.Array(layers, name, (*dates.chunks, *cuts), dtype)


def find_chunks(cuts: Cuts, box: Box) -> dict[tuple[int, int], Box]:
    """Return the box of each of the chunks `cuts` that `box` touches, by its row and column."""
    tops, lefts = ([0, *accumulate(lengths)] for lengths in cuts)
    rows = range(bisect(tops, box.top) - 1, bisect(tops, box.bottom - 1))
    columns = range(bisect(lefts, box.left) - 1, bisect(lefts, box.right - 1))
    return {
        (row, column): Box(tops[row], lefts[column], tops[row + 1], lefts[column + 1])
        for row, column in product(rows, columns)
    }


def join_chunks(box: Box, boxes: Mapping[Any, Box], chunks: Sequence[np.ndarray]) -> np.ndarray:
    """Return the (H, W) pixels of `box` from the `chunks`, which lie at `boxes`."""
    values = np.empty(box.shape, chunks[0].dtype)
    for chunk_box, chunk in zip(boxes.values(), chunks, strict=True):
        overlap = chunk_box & box
        values[overlap.make_relative_to(box).slices] = chunk[
            ..., *overlap.make_relative_to(chunk_box).slices
        ]
    return values


def _apply_function(
    block: Box,
    contexts: Sequence[Box],
    boxes: Sequence[Mapping[Any, Box]],
    function: Callable[[Any, Box, list[np.ndarray]], np.ndarray],
    date: Any,
    chunks: Sequence[Sequence[np.ndarray]],
) -> np.ndarray:
    date = np.asarray(date)  # dask passes the chunk of a cube with no time as a bare object
    arrays = list(map(join_chunks, contexts, boxes, chunks))
    return function(date.item(), block, arrays).reshape(*date.shape, *block.shape)
