"""The TIFF tags of a one-band GeoTIFF, and their encoding as an image file directory (IFD)."""

import struct
from collections.abc import Mapping, Sequence
from functools import lru_cache
from html import escape
from io import BytesIO
from typing import NamedTuple

from affine import Affine
from rasterio import MemoryFile
from rasterio.crs import CRS

from cloudtag.data.io.geokeys import embed_crs, split_crs
from cloudtag.data.io.rasters import Grid, enter_gdal_env

ASCII, SHORT, LONG, DOUBLE, LONG8 = 2, 3, 4, 12, 16
_FORMATS = {ASCII: "B", SHORT: "H", LONG: "I", DOUBLE: "d", LONG8: "Q"}
_PIXEL_SCALE, _TIEPOINTS, _TRANSFORMATION = 33550, 33922, 34264
_CRS_TAGS = (34735, 34736, 34737)  # the GeoKey directory, its doubles and its text
_RPC_COEFFICIENTS = 50844
_GDAL_METADATA = 42112


class Field(NamedTuple):
    """The value of a tag: its TIFF type, and its elements in little-endian byte order."""

    type: int
    content: bytes

    @classmethod
    def from_numbers(cls, field_type: int, numbers: Sequence[float]) -> "Field":
        """Return a field of `field_type` that holds `numbers`."""
        return cls(field_type, struct.pack(f"<{len(numbers)}{_FORMATS[field_type]}", *numbers))

    @classmethod
    def from_text(cls, text: str) -> "Field":
        """Return an ASCII field that holds `text`."""
        return cls(ASCII, text.encode() + b"\0")


Tags = dict[int, Field]


def encode_directory(tags: Tags, offset: int, is_last: bool, is_bigtiff: bool) -> bytes:
    """Return an IFD followed by its long values. Any next IFD must follow those.

    Args:
        tags: The fields by tag number.
        offset: The position of the IFD in the file, which must be even.
        is_last: Whether no IFD follows.
        is_bigtiff: Whether counts and offsets have 8 bytes.
    """
    count_format, offset_format, size = ("Q", "Q", 8) if is_bigtiff else ("H", "I", 4)
    entries = [struct.pack(f"<{count_format}", len(tags))]
    end = offset + len(entries[0]) + len(tags) * (4 + 2 * size) + size
    values = []
    for number, (field_type, content) in sorted(tags.items()):
        count = len(content) // struct.calcsize(_FORMATS[field_type])
        if len(content) > size:
            values.append(content + bytes(len(content) % 2))
            content = end.to_bytes(size, "little")
            end += len(values[-1])
        entries.append(
            struct.pack(f"<HH{offset_format}{size}s", number, field_type, count, content)
        )
    return b"".join([*entries, (0 if is_last else end).to_bytes(size, "little"), *values])


def create_metadata_tags(description: str, metadata: Mapping[str, str]) -> Tags:
    """Return the tag in which GDAL keeps a band's `description` and a dataset's `metadata`."""
    items = {f'name="{escape(name)}"': value for name, value in metadata.items()}
    items['name="DESCRIPTION" sample="0" role="description"'] = description
    # GDAL unescapes each value once more after it has parsed the XML.
    xml = "".join(
        f"<Item {attributes}>{escape(escape(value, quote=False))}</Item>"
        for attributes, value in items.items()
    )
    return {_GDAL_METADATA: Field.from_text(f"<GDALMetadata>{xml}</GDALMetadata>")}


def create_georeferencing_tags(grid: Grid) -> Tags:
    """Return the tags that GDAL would write for `grid`."""
    if grid.gcps or grid.rpcs:
        return _encode_with_gdal(grid)
    tags = _encode_crs(grid.crs.to_wkt(version="WKT2_2019")) if grid.crs else {}
    if grid.transform is None:
        return tags
    a, b, left, d, e, top = grid.transform[:6]
    values: dict[int, Sequence[float]]
    if b == d == 0 and e < 0:
        values = {_PIXEL_SCALE: (a, -e, 0), _TIEPOINTS: (0, 0, 0, left, top, 0)}
    else:
        values = {_TRANSFORMATION: (a, b, 0, left, d, e, 0, top, *[0] * 7, 1)}
    return tags | {number: Field.from_numbers(DOUBLE, x) for number, x in values.items()}


@lru_cache
def _encode_crs(wkt: str) -> Tags:
    """Cached, since GDAL takes longer to encode a CRS than to compress a chip."""
    with enter_gdal_env():
        tags = _encode_with_gdal(Grid(1, 1, CRS.from_wkt(wkt), Affine.scale(2)))
    return {number: tags[number] for number in _CRS_TAGS if number in tags}


def _encode_with_gdal(grid: Grid) -> Tags:
    """Return the georeferencing tags of a GeoTIFF of one pixel, which GDAL writes in memory."""
    grid, wkt = split_crs(grid)
    profile = grid.get_profile() | {"height": 1, "width": 1, "count": 1, "dtype": "uint8"}
    with enter_gdal_env(), MemoryFile() as file:
        file.open("GTiff", **profile, endianness="little").close()
        sample = BytesIO(file.read())
    embed_crs(sample, wkt)
    content = sample.getvalue()
    (start,) = struct.unpack_from("<I", content, 4)
    (tag_count,) = struct.unpack_from("<H", content, start)
    tags = {}
    for entry in range(start + 2, start + 2 + 12 * tag_count, 12):
        number, field_type, count, offset = struct.unpack_from("<HHII", content, entry)
        if number in (_PIXEL_SCALE, _TIEPOINTS, _TRANSFORMATION, *_CRS_TAGS, _RPC_COEFFICIENTS):
            size = count * struct.calcsize(_FORMATS[field_type])
            offset = offset if size > 4 else entry + 8
            tags[number] = Field(field_type, content[offset : offset + size])
    return tags
