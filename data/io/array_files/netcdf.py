"""Read NetCDF-4, which is HDF5, and the classic NetCDF formats."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from isal import isal_zlib

from cloudtag.data.io.array_files.groups import ArrayFile, Group, Variable, convert_attribute
from cloudtag.data.io.locations import Location

_HDF5_ATTRIBUTES = ("DIMENSION_LIST", "REFERENCE_LIST", "CLASS", "NAME")
_PURE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"
_DEFLATE, _SHUFFLE = 1, 2  # the identifiers of HDF5's filters
_DEFAULT_FLOAT_FILL = 9.969209968386869e36  # NC_FILL_FLOAT, in elements that were never written


def open_netcdf(path: Location) -> ArrayFile:
    """Open the NetCDF file at `path`, in the format that its first bytes state."""
    with path.open("rb") as file:
        signature = file.read(4)
    if signature == b"CDF\x05":
        raise ValueError("the format CDF-5 is not supported; `nccopy -k nc4` converts it")
    return _ClassicFile(path) if signature.startswith(b"CDF") else _Hdf5File(path)


class _Hdf5File:
    def __init__(self, path: Location) -> None:
        import h5py

        source = path if isinstance(path, Path) else path.open("rb")
        self._file = h5py.File(source, "r", rdcc_nbytes=0)

    def read_group(self, path: str) -> Group:
        import h5py

        group = self._file[path or "/"]
        variables = {
            name: _create_hdf5_variable(name, member)
            for name, member in group.items()
            if isinstance(member, h5py.Dataset)
            and not np.bytes_(member.attrs.get("NAME", b"")).startswith(_PURE_DIMENSION)
        }
        subgroups = [name for name, member in group.items() if isinstance(member, h5py.Group)]
        return Group(_read_hdf5_attributes(group), variables, subgroups)

    def close(self) -> None:
        self._file.close()


def _create_hdf5_variable(name: str, dataset: Any) -> Variable:
    # A coordinate variable is itself the scale of its first dimension.
    dims = tuple(
        PurePosixPath(scales[0].name).name
        if len(scales)
        else name
        if dataset.is_scale and not axis
        else f"dim_{axis}"
        for axis, scales in enumerate(dataset.dims)
    )
    attrs = _read_hdf5_attributes(dataset)
    properties = dataset.id.get_create_plist()
    filters = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
    is_deflated = filters in ([_DEFLATE], [_SHUFFLE, _DEFLATE]) and dataset.dtype.kind in "uif"
    array = _DeflatedDataset(dataset, _SHUFFLE in filters) if is_deflated else dataset
    return _create_variable(name, dims, array, dataset.chunks, attrs)


class _DeflatedDataset:
    """Inflates a whole chunk itself. h5py's zlib is slower, and runs in one thread at a time."""

    def __init__(self, dataset: Any, is_shuffled: bool) -> None:
        self._dataset = dataset
        self._is_shuffled = is_shuffled
        self._chunk_shape = dataset.chunks
        self.shape = dataset.shape
        self.dtype = dataset.dtype

    def __getitem__(self, index: tuple[slice, ...]) -> Any:
        sizes = zip(index, self._chunk_shape, strict=True)
        if any(x.start % size or x.stop - x.start > size for x, size in sizes):
            return self._dataset[index]
        offsets = tuple(x.start for x in index)
        try:
            skipped_filters, content = self._dataset.id.read_direct_chunk(offsets)
        except RuntimeError:  # the chunk was never written
            return self._dataset[index]
        if skipped_filters:
            return self._dataset[index]
        content = np.frombuffer(isal_zlib.decompress(content), np.uint8)
        if self._is_shuffled:
            content = np.stack(list(content.reshape(self.dtype.itemsize, -1)), axis=-1)
        lengths = (min(x.stop, size) - x.start for x, size in zip(index, self.shape, strict=True))
        return content.view(self.dtype).reshape(self._chunk_shape)[tuple(map(slice, lengths))]


def _read_hdf5_attributes(member: Any) -> dict[str, Any]:
    import h5py

    values = {name: member.attrs[name] for name in member.attrs if name not in _HDF5_ATTRIBUTES}
    return {
        name: convert_attribute(value)
        for name, value in values.items()
        if not isinstance(value, h5py.Empty)
    }


class _ClassicFile:
    def __init__(self, path: Location) -> None:
        from scipy.io import netcdf_file

        is_local = isinstance(path, Path)
        with ExitStack() as stack:
            stream = stack.enter_context(path.open("rb"))
            file = netcdf_file(stream, mmap=is_local)  # which refuses a truncated file
            # Its `close` warns while arrays refer to the map, which is released along with them.
            file._mm_buf = None
        variables = {
            name: _create_variable(name, x.dimensions, x.data, None, _convert_all(x._attributes))
            for name, x in file.variables.items()
        }
        self._group = Group(_convert_all(file._attributes), variables)

    def read_group(self, path: str) -> Group:
        return self._group

    def close(self) -> None:
        del self._group


def _convert_all(attrs: dict[str, object]) -> dict[str, Any]:
    return {name: convert_attribute(value) for name, value in attrs.items()}


def _create_variable(
    name: str,
    dims: tuple[str, ...],
    array: Any,
    chunk_shape: tuple[int, ...] | None,
    attrs: dict[str, Any],
) -> Variable:
    dtype = array.dtype.newbyteorder("=")
    if dtype.kind == "i" and str(attrs.get("_Unsigned")).casefold() == "true":
        dtype = np.dtype(f"u{dtype.itemsize}")
        for key in attrs.keys() & {"_FillValue", "missing_value"}:
            attrs[key] = np.array(attrs[key]).astype(dtype).tolist()
    if dtype.kind == "f":
        attrs.setdefault("_FillValue", _DEFAULT_FLOAT_FILL)
    chunk_shape = chunk_shape or (1,) * len(dims)
    read = partial(_read_array, array, dtype)
    return Variable(name, dims, array.shape, dtype, chunk_shape, attrs, read)


def _read_array(array: Any, dtype: np.dtype, index: tuple[slice, ...]) -> np.ndarray:
    return np.array(array[index]).astype(dtype, copy=False)
