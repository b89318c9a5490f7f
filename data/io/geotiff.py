"""Write a layer of a result as a cloud-optimised GeoTIFF (COG).

GDAL's COG driver can only copy a finished raster, and does not report a disk that fills while it
closes a file. This module writes the same layout in one pass over the pixels.
"""

import shutil
import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np
from isal import isal_zlib
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError

from cloudtag.data.errors import CloudtagError
from cloudtag.data.grid.nodata import NODATA
from cloudtag.data.grid.tiling import WINDOW
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.rasters import Grid, convert_to_window, open_raster
from cloudtag.data.io.tiff_tags import (
    LONG,
    LONG8,
    SHORT,
    Field,
    Tags,
    create_georeferencing_tags,
    create_metadata_tags,
    encode_directory,
)

Palette = Mapping[int, tuple[int, int, int]]

_TILE_SIZE = 512
_MAX_SPOOLED_BYTES = 2**20  # of a level's compressed tiles; more go to a temporary file
_MAX_CLASSIC_BYTES = 4_000_000_000  # of tiles; more need BigTIFF's offsets of 8 bytes
_PHOTOMETRIC, _COLOUR_MAP, _TILE_OFFSETS, _GDAL_NODATA = 262, 320, 324, 42113
_LAYOUT = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
# GDAL identifies a COG by this text after the TIFF header. An IFD starts at an even offset.
_GHOST_AREA = b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n%s\0" % (len(_LAYOUT), _LAYOUT)
_LEADER_SIZE = _TRAILER_SIZE = 4


class _Level:
    """The compressed tiles of the image or of an overview, which has every `step`th pixel."""

    def __init__(self, bounds: Box, step: int, file: IO[bytes]) -> None:
        self.file = file
        self.byte_counts: list[int] = []
        self._step = step
        self._slices = [slice(min(step // 2, length - 1), None, step) for length in bounds.shape]
        self._height, self._width = (
            len(range(length)[x]) for length, x in zip(bounds.shape, self._slices, strict=True)
        )
        self._tile_size = _TILE_SIZE if max(bounds.shape) > _TILE_SIZE // 2 else _TILE_SIZE // 2
        self._pending_rows = np.empty((0, self._width), np.uint8)

    def add_strip(self, strip: np.ndarray, is_last: bool) -> None:
        """Compress the tiles that `strip`, the next rows at full resolution, completes."""
        size = self._tile_size
        rows = strip[*self._slices]
        rows = np.concatenate([self._pending_rows, rows]) if len(self._pending_rows) else rows
        complete_count = len(rows) if is_last else len(rows) // size * size
        self._pending_rows = rows[complete_count:].copy()
        for box in Box(0, 0, complete_count, self._width).split_into_tiles(size):
            tile = np.full((size, size), NODATA, np.uint8)
            tile[*box.make_relative_to(box).slices] = rows[box.slices]
            content = isal_zlib.compress(tile.data.cast("B"), 1)
            self.byte_counts.append(len(content))
            self.file.write(struct.pack("<I", len(content)) + content + content[-_TRAILER_SIZE:])

    def create_tags(self, start: int, is_bigtiff: bool) -> Tags:
        """Return the tags of the level's structure, if its tiles begin at the offset `start`."""
        sizes = (_LEADER_SIZE + count + _TRAILER_SIZE for count in self.byte_counts[:-1])
        offsets = list(accumulate(sizes, initial=start + _LEADER_SIZE))
        values: dict[int, tuple[int, list[int]]] = {
            254: (LONG, [self._step > 1]),  # NewSubfileType: whether it is an overview
            256: (LONG, [self._width]),
            257: (LONG, [self._height]),
            258: (SHORT, [8]),  # BitsPerSample
            259: (SHORT, [8]),  # Compression: deflate
            277: (SHORT, [1]),  # SamplesPerPixel
            284: (SHORT, [1]),  # PlanarConfiguration: contiguous
            322: (SHORT, [self._tile_size]),
            323: (SHORT, [self._tile_size]),
            _TILE_OFFSETS: (LONG8 if is_bigtiff else LONG, offsets),
            325: (LONG, self.byte_counts),
            339: (SHORT, [1]),  # SampleFormat: unsigned integer
        }
        return {number: Field.from_numbers(*value) for number, value in values.items()}


def write_layer(
    path: Path,
    read: Callable[[Box], np.ndarray],
    grid: Grid,
    title: str,
    palette: Palette | None,
    tags: Mapping[str, str] | None = None,
) -> None:
    """Write a one-band COG in bounded memory.

    Args:
        path: The file to write.
        read: Returns the (H, W) uint8 values of a box.
        grid: The size and georeferencing.
        title: The band's description.
        palette: The RGB colour of each value, if any.
        tags: The dataset's metadata, if any.
    """
    bounds = grid.bounds
    steps = [1]
    while max(bounds.shape) > _TILE_SIZE * steps[-1]:
        steps.append(2 * steps[-1])
    try:
        main_tags = create_georeferencing_tags(grid) | create_metadata_tags(title, tags or {})
        path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            levels = []
            for step in steps:
                spool = SpooledTemporaryFile(_MAX_SPOOLED_BYTES, dir=str(path.parent))  # noqa: SIM115
                levels.append(_Level(bounds, step, stack.enter_context(spool)))
            for top in range(0, grid.height, WINDOW):
                strip = read(Box(top, 0, top + WINDOW, grid.width) & bounds)
                for level in levels:
                    level.add_strip(strip, is_last=top + WINDOW >= grid.height)
            with path.open("wb") as file:
                file.write(_encode_header(levels, main_tags, _create_pixel_tags(palette)))
                for level in reversed(levels):
                    level.file.seek(0)
                    shutil.copyfileobj(level.file, file)
    except (RasterioError, CPLE_BaseError, OSError) as error:
        raise CloudtagError(
            f"{path.parent}: a layer could not be written ({error}). Check the free space and the "
            "permissions there, then run the same command again: finished work is kept."
        ) from error


def _create_pixel_tags(palette: Palette | None) -> Tags:
    tags = {
        _PHOTOMETRIC: Field.from_numbers(SHORT, [3 if palette else 1]),  # a palette, or grey
        _GDAL_NODATA: Field.from_text(str(NODATA)),
    }
    if palette:
        colours = np.zeros((256, 3), "<u2")
        colours[list(palette)] = list(palette.values())
        tags[_COLOUR_MAP] = Field(SHORT, (257 * colours).T.tobytes())
    return tags


def _encode_header(levels: Sequence[_Level], main_tags: Tags, pixel_tags: Tags) -> bytes:
    """Return all that precedes the tiles, which are stored from the smallest overview up."""
    sizes = [level.file.tell() for level in levels]
    is_bigtiff = sum(sizes) > _MAX_CLASSIC_BYTES

    def encode(header_size: int) -> bytes:
        signature, offset_size = (b"II+\0\x08\0\0\0", 8) if is_bigtiff else (b"II*\0", 4)
        first_offset = len(signature) + offset_size + len(_GHOST_AREA)
        header = signature + first_offset.to_bytes(offset_size, "little") + _GHOST_AREA
        for index, level in enumerate(levels):
            tags = level.create_tags(header_size + sum(sizes[index + 1 :]), is_bigtiff)
            tags |= pixel_tags | ({} if index else main_tags)
            header += encode_directory(tags, len(header), level is levels[-1], is_bigtiff)
        return header

    return encode(len(encode(0)))  # its size does not depend on the offsets in it


def read_layer(path: Path, box: Box) -> np.ndarray:
    """Return the values in `box` of the first band of the raster `path`."""
    with open_raster(path) as dataset:
        return np.asarray(dataset.read(1, window=convert_to_window(box)))
