"""Rectangles of pixels: arithmetic only, with no file access."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np


@dataclass(frozen=True, order=True)
class Box:
    """Rows `top` to `bottom` and columns `left` to `right`, ends excluded."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def create_square(cls, top: int, left: int, size: int) -> "Box":
        return cls(top, left, top + size, left + size)

    @classmethod
    def from_shape(cls, shape: tuple[int, ...]) -> "Box":
        """Return the whole of an array whose last two axes are rows and columns."""
        return cls(0, 0, shape[-2], shape[-1])

    @property
    def shape(self) -> tuple[int, int]:
        return max(self.bottom - self.top, 0), max(self.right - self.left, 0)

    @property
    def area(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def __and__(self, other: "Box") -> "Box":
        top, left = max(self.top, other.top), max(self.left, other.left)
        bottom, right = min(self.bottom, other.bottom), min(self.right, other.right)
        return Box(top, left, max(bottom, top), max(right, left))

    def contains(self, other: "Box") -> bool:
        return self & other == other

    def pad(self, margin: int) -> "Box":
        return Box(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def make_relative_to(self, other: "Box") -> "Box":
        """Return this box with the top left corner of `other` as its origin."""
        down, across = other.top, other.left
        return Box(self.top - down, self.left - across, self.bottom - down, self.right - across)

    def offset_by(self, other: "Box") -> "Box":
        """The inverse of `make_relative_to`."""
        return self.make_relative_to(Box(-other.top, -other.left, 0, 0))

    def convert_to_cells(self, cell: int) -> "Box":
        """Return the cells of `cell` pixels that this box touches."""
        return Box(
            self.top // cell, self.left // cell, -(-self.bottom // cell), -(-self.right // cell)
        )

    def convert_to_pixels(self, cell: int) -> "Box":
        """Return the pixels of this box of cells."""
        return Box(self.top * cell, self.left * cell, self.bottom * cell, self.right * cell)

    def split_into_tiles(self, size: int) -> Iterator["Box"]:
        """Cut the box into squares from its corner, row by row. The last ones are clipped."""
        for top in range(self.top, self.bottom, size):
            for left in range(self.left, self.right, size):
                yield Box.create_square(top, left, size) & self

    def find_tiles(self, box: "Box", size: int) -> Iterator["Box"]:
        """Yield those of `tiles(size)` that `box` touches. This box must start at the origin."""
        return (box.convert_to_cells(size).convert_to_pixels(size) & self).split_into_tiles(size)

    def fit_window(self, bounds: "Box", size: int) -> "Box":
        """Return a square from this box's corner, shifted to stay in `bounds`."""
        top = max(min(self.top, bounds.bottom - size), bounds.top)
        left = max(min(self.left, bounds.right - size), bounds.left)
        return Box.create_square(top, left, size) & bounds


BoxReader = Callable[[Box], np.ndarray]


def read_from_tiles(read_tile: BoxReader, bounds: Box, size: int, box: Box) -> np.ndarray:
    """Return `box` of a raster that can only be read in whole tiles.

    Args:
        read_tile: Returns the (..., H, W) values of a tile. They are copied.
        bounds: The bounds of the raster.
        size: The size of its tiles.
        box: The pixels to return.
    """
    values = None
    for tile in bounds.find_tiles(box, size):
        source = read_tile(tile)
        if values is None:
            values = np.empty((*source.shape[:-2], *box.shape), source.dtype)
        part = tile & box
        values[..., *part.make_relative_to(box).slices] = source[
            ..., *part.make_relative_to(tile).slices
        ]
    assert values is not None, f"{box} lies outside {bounds}"
    return values


class Raster(Protocol):
    @property
    def bounds(self) -> Box: ...

    def read(self, box: Box) -> np.ndarray: ...


@dataclass(frozen=True)
class LazyRaster:
    """A `Raster` whose values are computed by a function."""

    bounds: Box
    read: BoxReader
