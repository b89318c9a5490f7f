"""The files of one scene, whether they lie in a directory, in an archive or beside each other."""

import re
import tarfile
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import PurePosixPath

from cloudtag.data.errors import SceneError
from cloudtag.data.io.files import get_file_signature
from cloudtag.data.io.locations import Location
from cloudtag.data.io.sources import Source
from cloudtag.data.scenes.discovery import (
    is_archive,
    is_hidden,
    iterate_files,
    list_sibling_items,
    select_band_files,
)
from cloudtag.data.scenes.families import get_product_stem, is_band_marker, match_marker

MAX_FILE_COUNT = 20_000
MAX_METADATA_BYTES = 16 * 2**20
MAX_MEMBER_BYTES = 100 * 2**30
_OVERVIEW_FILES = (".ovr", ".aux", ".aux.xml")  # these hold a raster's overviews, or name them


@dataclass(frozen=True)
class Product:
    """`sources` is keyed by the path within the product, with forward slashes."""

    path: Location
    sources: Mapping[str, Source]

    @classmethod
    def from_location(cls, path: Location) -> "Product":
        """Return the product at `path`: a directory, an archive, a marker file or a raster."""
        if path.is_dir():
            files = islice(iterate_files(path), MAX_FILE_COUNT + 1)
            sources = {_get_relative_name(path, file): Source(file) for file in files}
        elif is_archive(path):
            names = _list_members(path, get_file_signature(path))
            is_alone = not any(name.casefold().endswith(_OVERVIEW_FILES) for name in names)
            sources = {name: Source(path, name, is_alone) for name in names}
        elif match_marker(path.name):
            stem = get_product_stem(path.name)
            sources = {
                _get_relative_name(path.parent, file): Source(file)
                for file in (path, *iterate_files(path.parent, not stem))
                if file.name.startswith(stem)
                and (file == path or is_band_marker(file.name) or not match_marker(file.name))
            }
        else:
            items = [
                item for item in list_sibling_items(path) if get_file_signature(item) != "missing"
            ]
            sources = {file.name: Source(file) for file in (path, *items)}
        if len(sources) > MAX_FILE_COUNT:
            raise _create_limit_error(path)
        return cls(path, dict(sorted(sources.items())))

    def find_files(self, pattern: str) -> list[Source]:
        """Return the files whose whole name matches the regex `pattern`, in any letter case."""
        return [s for s in self.sources.values() if re.fullmatch(pattern, s.name, re.IGNORECASE)]

    def list_rasters(self) -> list[Source]:
        """Return the file itself, a directory's own rasters, or an archive's uppermost ones."""
        if Source(self.path) in self.sources.values():
            return [Source(self.path)]
        if names := select_band_files(self.sources, is_deep=not self.path.is_dir()):
            return [self.sources[name] for name in names]
        if any(".zarr/" in name.casefold() for name in self.sources):
            raise SceneError(
                f"{self.path}: holds a Zarr store. Unpack any archive, and give the path of the "
                "store itself."
            )
        raise SceneError(
            f"{self.path}: holds neither a known product's metadata nor band files. Download it "
            "whole, or put its band files, with names such as blue.tif or B02.jp2, directly in it."
        )


def _get_relative_name(directory: Location, file: Location) -> str:
    return file.relative_to(directory).as_posix()  # type: ignore[arg-type]


def read_metadata(source: Source) -> bytes:
    """Return the content of the metadata file `source`."""
    return source.read(MAX_METADATA_BYTES)


@lru_cache(256)
def _list_members(archive: Location, _signature: str) -> list[str]:
    """List the regular files. Cached, since a .tar.gz must be decompressed to be listed."""
    with Source(archive).open_checked() as file:
        if archive.suffix.casefold() == ".zip":
            with zipfile.ZipFile(file) as packed:
                return _filter_members(
                    archive, ((e.filename, e.file_size, not e.is_dir()) for e in packed.infolist())
                )
        with tarfile.open(fileobj=file) as tar:
            return _filter_members(
                archive, ((e.name.removeprefix("./"), e.size, e.isfile()) for e in tar)
            )


def _filter_members(archive: Location, entries: Iterator[tuple[str, int, bool]]) -> list[str]:
    names = []
    for count, (name, size, is_file) in enumerate(entries):
        if count == MAX_FILE_COUNT or size > MAX_MEMBER_BYTES:
            raise _create_limit_error(archive)
        # `..` counts as hidden too, so no name leads out of the archive.
        parts = PurePosixPath(name.replace("\\", "/")).parts
        if is_file and parts and parts[0] != "/" and not any(map(is_hidden, parts)):
            names.append(name)
    # GDAL would open it with any driver, and a VRT could point at other files.
    if masks := [name for name in names if name.casefold().endswith(".msk")]:
        raise SceneError(f"{archive}: holds the mask file {masks[0]}. Unpack it to have that read.")
    return names


def _create_limit_error(path: Location) -> SceneError:
    return SceneError(
        f"{path}: past the limit of {MAX_FILE_COUNT} files, each up to "
        f"{MAX_MEMBER_BYTES >> 30} GiB. Keep one product in it."
    )
