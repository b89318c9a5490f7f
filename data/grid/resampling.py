"""Resample a raster to another size. No pixel's value depends on the box that it is read in."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from cloudtag.data.grid.nodata import has_nodata
from cloudtag.data.grid.windows import Box, BoxReader

_SOURCE_BLOCK_SIZE = 2048
_FULL_WEIGHT = 0.999  # a sum of float32 weights is 1 only up to rounding


def rescale_box(box: Box, source: Box, target: Box) -> Box:
    """Return `box` of the grid `source` in the pixels of `target`, as at least one pixel."""
    corners = np.reshape([box.top, box.left, box.bottom, box.right], (2, 2))
    corners = (corners * np.divide(target.shape, source.shape)).round().astype(int)
    first = np.minimum(corners[0], np.subtract(target.shape, 1))
    return Box(*first.tolist(), *np.maximum(corners[1], first + 1).tolist())


def get_source_box(box: Box, source: Box, target: Box) -> Box:
    """Return the pixels of the grid `source` on which `box` of the grid `target` depends."""
    rows, columns = _create_kernels(box, source, target)
    return Box(rows.start, columns.start, rows.stop, columns.stop)


def create_resampling_reader(read: BoxReader, source: Box, target: Box) -> BoxReader:
    """Return a resampling reader: bilinear when upsampling, and the area mean when downsampling.

    Args:
        read: Reads (layers, H, W) values. Pixels that are NaN in the first layer get no weight.
        source: The bounds of `read`.
        target: The bounds of the returned reader.
    """
    if source == target:
        return read
    block_size = max(int(_SOURCE_BLOCK_SIZE / np.divide(source.shape, target.shape).max()), 1)

    def read_block(box: Box) -> np.ndarray:
        rows, columns = _create_kernels(box, source, target)

        def resize(layer: np.ndarray) -> np.ndarray:
            # Gathering columns is slower than gathering rows, so it runs on the smaller image.
            if target.area < source.area:
                return columns.apply(rows.apply(layer, 0), 1)
            return rows.apply(columns.apply(layer, 1), 0)

        image = np.asarray(read(get_source_box(box, source, target)), np.float32)
        if not has_nodata(image):
            return np.stack([resize(layer) for layer in image])
        is_valid = ~np.isnan(image[0])
        weights = resize(is_valid.astype(np.float32))
        weights[weights > _FULL_WEIGHT] = 1  # as in a box without nodata
        sums = np.stack([resize(np.where(is_valid, layer, 0)) for layer in image])
        return sums / np.where(weights > 0, weights, np.float32(np.nan))

    def read_box(box: Box) -> np.ndarray:
        if max(box.shape) <= block_size:
            return read_block(box)
        rows: dict[int, list[np.ndarray]] = {}
        for block in box.split_into_tiles(block_size):
            rows.setdefault(block.top, []).append(read_block(block))
        return np.block(list(rows.values()))

    return read_box


def downsample_image(image: np.ndarray, factor: int) -> np.ndarray:
    """Return the mean of each `factor` x `factor` pixels of (layers, H, W) `image`.

    A mean is NaN if any of its pixels is. The last row and column are repeated to fill a square.
    """
    if factor == 1:
        return image
    if np.any(padding := [(0, 0), *((0, -length % factor) for length in image.shape[1:])]):
        image = np.pad(image, padding, mode="edge")
    # OpenCV's order of summation, and so its rounding, would depend on a pixel's position.
    for axes in ((slice(None),), (slice(None), slice(None))):
        first, second, *others = (image[*axes, start::factor] for start in range(factor))
        image = first + second
        for term in others:
            image += term
    image *= np.float32(factor**-2)
    return image


def upsample_box(cells: np.ndarray, factor: int, box: Box) -> np.ndarray:
    """Return the pixels `box` of (layers, h, w) `cells`, upsampled bilinearly by `factor`.

    For whole numbers and a power of 2 it is exact, and so equals `create_resampling_reader`.
    """
    source = box.convert_to_cells(factor).pad(1) & Box.from_shape(cells.shape)
    extent = source.convert_to_pixels(factor)
    pixels = np.empty((len(cells), *extent.shape), np.float32)
    for layer, target in zip(cells[:, *source.slices], pixels, strict=True):
        cv2.resize(np.asarray(layer, np.float32), extent.shape[::-1], target)
    return pixels[:, *box.make_relative_to(extent).slices]


@dataclass(frozen=True)
class _Kernel:
    """The (taps, N) source indexes and weights of N target pixels along one axis.

    OpenCV computes sample positions relative to each box, so its rounding depends on the box.
    """

    indexes: np.ndarray
    weights: np.ndarray
    weight_sum: float  # divided out last, so that the mean of equal pixels is exact

    @classmethod
    def create(cls, span: slice, source_length: int, target_length: int) -> "_Kernel":
        step = source_length / target_length
        edges = np.arange(span.start, span.stop + 1) * source_length / target_length
        if step < 1:
            centres = edges[:-1] + step / 2 - 0.5
            indexes = np.floor(centres) + np.arange(2)[:, None]
            weights = 1 - np.abs(indexes - centres)
        else:
            tap_count = math.ceil(step) + (not step.is_integer())
            indexes = np.floor(edges[:-1]) + np.arange(tap_count)[:, None]
            overlaps = np.minimum(indexes + 1, edges[1:]) - np.maximum(indexes, edges[:-1])
            weights = overlaps.clip(0)
        indexes = indexes.astype(int).clip(0, source_length - 1)
        return cls(indexes, weights.astype(np.float32), max(step, 1))

    @property
    def start(self) -> int:
        return int(self.indexes[0, 0])

    @property
    def stop(self) -> int:
        return int(self.indexes[-1, -1]) + 1

    def apply(self, layer: np.ndarray, axis: int) -> np.ndarray:
        """Resample (H, W) `layer`, which spans `start` to `stop` along `axis`."""
        total = None
        for indexes, weights in zip(self.indexes - self.start, self.weights, strict=True):
            term = layer.take(indexes, axis)
            term *= np.expand_dims(weights, 1 - axis)
            total = term if total is None else np.add(total, term, out=total)
        sums = np.asarray(total)
        return sums if self.weight_sum == 1 else np.divide(sums, self.weight_sum, out=sums)


def _create_kernels(box: Box, source: Box, target: Box) -> list[_Kernel]:
    return list(map(_Kernel.create, box.slices, source.shape, target.shape))
