"""Find the pixels that geometries cover. Coordinates are columns and rows."""

from collections.abc import Iterator, Sequence

import numpy as np
import shapely
from affine import Affine
from rasterio import features

from cloudtag.data.grid.windows import Box
from cloudtag.data.io.rasters import enter_gdal_env
from cloudtag.data.labels.geometry import box_to_polygon

BLOCK_SIZE = 2048
_MAX_BATCH_SIZE = 4096


def rasterize_union(geometries: np.ndarray, box: Box) -> np.ndarray:
    """Return which pixels of `box` any of `geometries` covers."""
    if not len(geometries):
        return np.zeros(box.shape, bool)
    # The offset makes the result for a pixel centre on an edge independent of `box`.
    transform = Affine.translation(box.left + 1.3e-5, box.top + 3.1e-5)
    with enter_gdal_env():
        return np.asarray(features.geometry_mask(geometries, box.shape, transform, invert=True))


def rasterize_separately(
    geometries: np.ndarray, bounds: Box
) -> Iterator[tuple[int, Box, np.ndarray]]:
    """Yield the index of each of `geometries`, a box, and the pixels of that box that it covers.

    The boxes come block by block, for the blocks of BLOCK_SIZE pixels in `bounds`. A geometry
    has one box in each block that it intersects.
    """
    tree = shapely.STRtree(geometries)
    boxes = list(map(round_bounds, shapely.bounds(geometries)))
    for block in bounds.split_into_tiles(BLOCK_SIZE):
        contained = []
        for index in tree.query(box_to_polygon(block)).tolist():
            if (box := boxes[index] & block) == boxes[index]:
                contained.append(index)
            elif box.area:
                yield index, box, rasterize_union(geometries[[index]], box)
        contained.sort(key=lambda index: boxes[index].shape)
        contained_boxes = [boxes[index] for index in contained]
        masks = _rasterize_in_batches(geometries[contained], contained_boxes)
        yield from zip(contained, contained_boxes, masks, strict=True)


def round_bounds(bounds: Sequence[float]) -> Box:
    """Return the smallest box of at least one pixel that contains `bounds`."""
    left, top = (int(np.floor(edge)) for edge in bounds[:2])
    right, bottom = (int(np.ceil(edge)) for edge in bounds[2:])
    return Box(top, left, max(bottom, top + 1), max(right, left + 1))


def _rasterize_in_batches(geometries: np.ndarray, boxes: Sequence[Box]) -> Iterator[np.ndarray]:
    """Yield the mask of each geometry in its bounding box.

    Each call to rasterio is slow, above all with AWS keys in the environment, for which it creates
    a boto3 session. So many geometries are moved to separate slots of one array.
    """
    start = 0
    while batch := boxes[start : start + _MAX_BATCH_SIZE]:
        slot_shapes = np.maximum.accumulate([box.shape for box in batch]) + 1
        array_sizes = slot_shapes.prod(axis=1) * np.arange(1, len(batch) + 1)
        count = max(int((array_sizes <= BLOCK_SIZE**2).sum()), 1)
        height, width = slot_shapes[count - 1].tolist()
        offsets = [(-box.left, slot * height - box.top) for slot, box in enumerate(batch[:count])]
        moved = geometries[start : start + count].copy()
        points, slots = shapely.get_coordinates(moved, return_index=True)
        shapely.set_coordinates(moved, points + np.array(offsets)[slots])
        masks = rasterize_union(moved, Box(0, 0, count * height, width)).reshape(-1, height, width)
        for mask, box in zip(masks, batch, strict=False):
            yield mask[box.make_relative_to(box).slices]
        start += count
