"""Find truncated rasters, in the formats where GDAL would read zeros for the rest."""

import gzip
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from defusedxml import ElementTree
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader

from cloudtag.data.io.sources import READ_ERRORS, Source

_COMPRESSED = ("GTiff", "PNG", "JPEG", "GIF", "BIGGIF", "WEBP")  # their decoders report it
_UNCHECKED_SUFFIXES = (".tif", ".tiff", ".jp2", ".vrt")  # a mosaic has too many to open them all
_RAW_OFFSETS = ("Image", "Pixel", "Line")


def require_complete(source: Source, dataset: DatasetReader) -> None:
    """Raise RasterioIOError if `source` ends before the pixels that `dataset` declares."""
    if dataset.driver in _COMPRESSED or not dataset.count or "complex" in dataset.dtypes[0]:
        return
    if dataset.driver in ("ENVI", "PCIDSK", "netCDF"):
        try:
            _require_length(source, dataset)
        except (*READ_ERRORS, ValueError) as error:
            raise RasterioIOError(str(error)) from None
    elif dataset.driver == "VRT":
        _require_whole_sources(dataset)
    elif dataset.block_shapes[0] == (1, dataset.width):
        # Raw formats report a missing line only if all of it is read. Some are raw_file bottom up.
        for row in (0, dataset.height - 1):
            dataset.read(dataset.count, window=((row, row + 1), (0, dataset.width)))


def _require_whole_sources(dataset: DatasetReader) -> None:
    """Check the local files that a VRT refers to: its raw bands, and other rasters."""
    files = [
        Path(name)
        for name in dataset.files[1:]
        if not name.casefold().endswith(_UNCHECKED_SUFFIXES)
    ]
    bands = ElementTree.fromstring(dataset.tags(ns="xml:VRT").get("xml:VRT", "<none/>"))
    for file in filter(Path.is_file, files):
        for band in bands.iterfind("*[@subClass='VRTRawRasterBand']"):
            if Path(band.findtext("SourceFilename")).name == file.name:
                start, pixel_step, line_step = (
                    int(band.findtext(f"{n}Offset")) for n in _RAW_OFFSETS
                )
                last = max(pixel_step * (dataset.width - 1), 0) + max(
                    line_step * (dataset.height - 1), 0
                )
                if file.stat().st_size <= start + last:
                    raise RasterioIOError(f"{file.name} is truncated")
        try:
            nested = DatasetReader(str(file))
        except RasterioIOError:  # a side file, or a raw band's
            continue
        with nested:
            require_complete(Source(file), nested)


def _require_length(source: Source, dataset: DatasetReader) -> None:
    header = {key.casefold(): text for key, text in dataset.tags(ns="ENVI").items()}
    is_gzip = header.get("file_compression") == "1"
    length = dataset.width * dataset.height * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
    with (
        source.open() as raw_file,
        gzip.open(raw_file) if is_gzip else nullcontext(raw_file) as file,
    ):
        start = file.read(512)
        if dataset.driver == "ENVI":
            length += int(float(header.get("header_offset") or 0))
        elif dataset.driver == "PCIDSK":  # the image's first block, counted from 1, and its blocks
            length = 512 * (int(start[304:320]) + int(start[320:336]) - 1)
        elif not start.startswith(b"CDF"):  # netCDF-4 is HDF5, which checks its own length
            return
        file.seek(length - 1)
        if not file.read(1):
            raise RasterioIOError(f"{source.name} is truncated: it needs {length} bytes or more")
