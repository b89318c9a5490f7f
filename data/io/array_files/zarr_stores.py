"""Read Zarr stores of formats 2 and 3: a directory, a zip archive or a URL."""

import asyncio
import base64
import struct
import zipfile
from collections.abc import AsyncIterator, Iterable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import ByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import LocalStore, ZipStore

from cloudtag.data.io.array_files.groups import Group, Variable
from cloudtag.data.io.array_files.keys import ZARR_GROUP_FILES, join_key
from cloudtag.data.io.locations import Location
from cloudtag.data.io.remote_paths import RemotePath


class ZarrFile:
    """An `ArrayFile` in Zarr's format."""

    def __init__(self, path: Location) -> None:
        self._directory: Location | None = path
        prefix = ""
        self._store: Store
        if path.suffix.casefold() == ".zip":
            if not isinstance(path, Path):
                raise ValueError("a zipped store is read only from a local file")
            self._directory = None
            self._store = ZipStore(path, mode="r")
            prefix = _find_zip_prefix(path)
        elif isinstance(path, RemotePath):
            self._store = _RemoteStore(path)
        else:
            self._store = LocalStore(path, read_only=True)
        self._root = zarr.open_group(self._store, mode="r", path=prefix)

    def read_group(self, path: str) -> Group:
        group: Any = self._root[path] if path else self._root
        members = dict(sorted(group.members()))
        variables = {
            name: self._create_variable(name, member)
            for name, member in members.items()
            if isinstance(member, zarr.Array)
        }
        return Group(dict(group.attrs), variables, [x for x in members if x not in variables])

    def close(self) -> None:
        self._store.close()

    def _create_variable(self, name: str, array: Any) -> Variable:
        metadata = array.metadata
        attrs = dict(array.attrs)
        fill_value = metadata.fill_value
        if metadata.zarr_format == 2:
            dims = attrs.get("_ARRAY_DIMENSIONS")
            attrs = {"_FillValue": fill_value} | attrs
        else:
            dims = metadata.dimension_names
            if isinstance(text := attrs.get("_FillValue"), str) and array.dtype.kind == "f":
                attrs["_FillValue"] = _parse_float_fill(text)
        is_number = array.dtype.kind in "uif"
        return Variable(
            name,
            tuple(dims or (f"dim_{axis}" for axis in range(array.ndim))),
            array.shape,
            array.dtype.newbyteorder("=") if is_number else array.dtype,
            array.chunks,
            attrs,
            partial(_read_array, array),
            partial(_get_chunk_file, self._directory, array) if self._directory else None,
            array.shards or array.chunks,
            float(fill_value or 0) if is_number else None,
        )


def _find_zip_prefix(path: Path) -> str:
    """Return the path of the root group, since an archive may hold the store's own directory."""
    with zipfile.ZipFile(path) as archive:
        files = [x for x in map(PurePosixPath, archive.namelist()) if x.name in ZARR_GROUP_FILES]
    return min(("/".join(file.parent.parts) for file in files), key=len, default="")


def _parse_float_fill(text: str) -> float:
    """Return a `_FillValue` that is text: a number, or xarray's base64 of a float64."""
    is_base64 = text.endswith("=")
    return float(struct.unpack("<d", base64.b64decode(text))[0] if is_base64 else text)


def _read_array(array: Any, index: tuple[slice, ...]) -> np.ndarray:
    values = np.asarray(array[index])
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))


def _get_chunk_file(store: Location, array: Any, index: tuple[int, ...]) -> Location:
    return join_key(store, f"{array.path}/{array.metadata.encode_chunk_key(index)}")


class _RemoteStore(Store):
    """A read-only store with the credentials, retries and redaction of `RemotePath`."""

    supports_writes = False
    supports_deletes = False
    supports_listing = True

    def __init__(self, root: RemotePath) -> None:
        super().__init__(read_only=True)
        self._root = root

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _RemoteStore) and self._root == other._root

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        content = await asyncio.to_thread(self._download, key, byte_range)
        return None if content is None else prototype.buffer.from_bytes(content)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(join_key(self._root, key).is_file)

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for entry in join_key(self._root, prefix).iterdir():
            yield entry.name

    def _download(self, key: str, byte_range: ByteRequest | None) -> bytes | None:
        file: Any = join_key(self._root, key)
        if not file.is_file():
            return None
        size = file.get_status().size
        if isinstance(byte_range, RangeByteRequest):
            return bytes(file.read_range(byte_range.start, byte_range.end))
        if isinstance(byte_range, SuffixByteRequest):
            return bytes(file.read_range(max(size - byte_range.suffix, 0), size))
        return bytes(file.read_range(byte_range.offset if byte_range else 0, size))

    def _refuse(self, *_arguments: Any) -> Any:
        raise NotImplementedError("A remote store is only read, by key.")

    set = delete = list = list_prefix = _refuse  # type: ignore[assignment]
