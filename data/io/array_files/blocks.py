"""Read images from a stored array through a cache, so that windows share each decoded chunk."""

import math
from collections.abc import Hashable, Mapping
from itertools import product
from typing import Any

import numpy as np

from cloudtag.data.grid.window_cache import WindowCache
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.array_files.groups import Variable

MAX_CHUNK_BYTES = 2**30
_MIN_BLOCK_SIZE = 256  # px; smaller chunks, such as single rows, are read in groups
_MAX_CACHE_BYTES = 384 * 2**20


BLOCK_CACHE = WindowCache()


def get_block_shape(variable: Variable, spatial_dims: tuple[str, str]) -> dict[str, int]:
    """Return the size, along each dimension of `variable`, of the blocks that are read."""
    sizes = zip(variable.dims, variable.chunk_shape, variable.shape, strict=True)
    return {
        name: min(
            size * math.ceil(_MIN_BLOCK_SIZE / size) if name in spatial_dims else size, length
        )
        for name, size, length in sizes
    }


def read_image(
    variable: Variable,
    key: Hashable,
    spatial_dims: tuple[str, str],
    selection: Mapping[str, int],
    box: Box,
    band_count: int,
) -> np.ndarray:
    """Return the (H, W) values of a box of one image.

    Args:
        variable: The array.
        key: Identifies the array and the version of its file.
        spatial_dims: Its y and its x dimension.
        selection: The image's index along each other dimension.
        box: The pixels to read.
        band_count: How many such images are read in turn, and so share the cache.
    """
    sizes = get_block_shape(variable, spatial_dims)
    y, x = spatial_dims
    height, width = sizes[y], sizes[x]
    byte_count = math.prod(sizes.values()) * variable.dtype.itemsize
    # Two rows of blocks, or all that fit if a block holds other dates too.
    row_length = math.ceil(variable.shape[variable.dims.index(x)] / width)
    is_deep = math.prod(sizes.values()) > height * width
    capacity = _MAX_CACHE_BYTES if is_deep else 2 * row_length * band_count * byte_count
    capacity = max(min(capacity, _MAX_CACHE_BYTES), (2 if is_deep else 2 * band_count) * byte_count)

    image = np.empty(box.shape, variable.dtype)
    origin = {name: index // sizes[name] * sizes[name] for name, index in selection.items()}
    within = tuple(
        slice(None) if name in spatial_dims else selection[name] - origin[name]
        for name in variable.dims
    )

    def read_block(block_key: tuple[Any, ...]) -> np.ndarray:
        spans = zip(block_key[1:], sizes.values(), strict=True)
        return variable.read(tuple(slice(start, start + size) for start, size in spans))

    tops = range(box.top // height * height, box.bottom, height)
    lefts = range(box.left // width * width, box.right, width)
    for top, left in product(tops, lefts):
        starts = [(origin | {y: top, x: left})[name] for name in variable.dims]
        block = BLOCK_CACHE.get((key, *starts), read_block, capacity, byte_count)[within]
        block = block.T if variable.dims.index(y) > variable.dims.index(x) else block
        extent = Box(top, left, top + height, left + width)
        overlap = extent & box
        image[overlap.make_relative_to(box).slices] = block[overlap.make_relative_to(extent).slices]
    return image
