"""What NetCDF and Zarr have in common: groups, variables and attributes."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from cloudtag.data.io.locations import Location


@dataclass(frozen=True, eq=False)
class Variable:
    """A stored array, which is not decoded. Attributes have the names that xarray gives them.

    Attributes:
        name: Its name within its group.
        dims: The names of its dimensions.
        shape: Their lengths.
        dtype: Its data type, in this machine's byte order.
        chunk_shape: The shape of the blocks that are decoded as a whole.
        attrs: Its attributes.
        read: Returns the values at one slice for each dimension.
        get_chunk_file: Returns the file of the chunk at an index, if each chunk has its own.
        file_shape: The shape of the part of the array in one such file.
        absent_value: The value of the elements of a chunk that is not stored.
    """

    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_shape: tuple[int, ...]
    attrs: Mapping[str, Any]
    read: Callable[[tuple[slice, ...]], np.ndarray]
    get_chunk_file: Callable[[tuple[int, ...]], Location] | None = None
    file_shape: tuple[int, ...] = ()
    absent_value: float | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @cached_property
    def values(self) -> np.ndarray:
        """All values, with text as `str`."""
        values = np.asarray(self.read(tuple(slice(0, length) for length in self.shape)))
        if values.dtype.kind in "SO":
            return np.array([convert_attribute(x) for x in values.flat]).reshape(values.shape)
        return values


@dataclass(frozen=True)
class Group:
    """A group's attributes, its variables by name, and the names of its subgroups."""

    attrs: Mapping[str, Any]
    variables: Mapping[str, Variable]
    subgroups: Sequence[str] = field(default_factory=tuple)


class ArrayFile(Hashable, Protocol):
    """An open NetCDF file or Zarr store."""

    def read_group(self, path: str) -> Group:
        """Return the group at `path`, which is "" for the root."""

    def close(self) -> None: ...


def convert_attribute(value: object) -> Any:
    """Return bytes as text, and an array as its only element or as a list."""
    if isinstance(value, np.ndarray | np.generic):
        elements = [convert_attribute(x) for x in np.ravel(value).tolist()]
        return elements[0] if len(elements) == 1 else elements
    return value.decode(errors="replace") if isinstance(value, bytes) else value
