"""Open a NetCDF file or a Zarr store for one thread's use."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial

from cloudtag.data.errors import CloudtagError, SceneError, describe_missing_package
from cloudtag.data.io.array_files.blocks import BLOCK_CACHE
from cloudtag.data.io.array_files.groups import ArrayFile
from cloudtag.data.io.array_files.netcdf import open_netcdf
from cloudtag.data.io.files import get_file_signature
from cloudtag.data.io.handles import borrow_dataset
from cloudtag.data.io.locations import Location
from cloudtag.data.io.remote_paths import RemotePath
from cloudtag.data.shared_context import ignore_warnings


class _CachingFile:
    """An `ArrayFile` that parses each group's header once."""

    def __init__(self, path: Location, is_netcdf: bool) -> None:
        if is_netcdf:
            file = open_netcdf(path)
        else:
            from cloudtag.data.io.array_files.zarr_stores import ZarrFile  # slow to import

            file = ZarrFile(path)
        self.read_group = cache(file.read_group)
        self._file = file

    def close(self) -> None:
        BLOCK_CACHE.clear()
        self._file.close()


@contextmanager
def open_array_file(path: Location, is_netcdf: bool) -> Iterator[ArrayFile]:
    """Yield the file at `path`. Any failure to read it, also within, raises a `SceneError`.

    Args:
        path: A local path or a URL.
        is_netcdf: Whether it is a NetCDF file, and not a Zarr store.
    """
    try:
        key = path, is_netcdf, get_file_signature(path)
        open_file = partial(_CachingFile, path, is_netcdf)
        # Zarr warns of stray files, and of codecs that are not in its specification.
        with (
            ignore_warnings(Warning, "zarr|numcodecs|asyncio"),
            borrow_dataset(key, open_file) as file,
        ):
            try:
                yield file
            except BaseException:
                file.close()  # it does not return to the pool
                raise
    except CloudtagError:
        raise
    except ModuleNotFoundError as error:
        raise SceneError(f"{path}: {describe_missing_package(error)}") from None
    except Exception as error:  # the formats' codecs share no narrower class
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        cause = path.redact_secrets(cause) if isinstance(path, RemotePath) else cause
        raise SceneError(
            f"{path}: cannot be read as {'NetCDF' if is_netcdf else 'Zarr'} ({cause}). Download or "
            "export it again."
        ) from None
