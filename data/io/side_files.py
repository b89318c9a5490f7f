"""The files beside a raster from which GDAL reads its nodata, scaling or georeferencing."""

from pathlib import PurePosixPath

SIDE_FILES = (".aux.xml", ".msk")
"""Suffixes that are appended to a raster's whole name."""

# A raster's suffix, and those of its side files that replace it.
_REPLACING_SUFFIXES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((".tif", ".tiff"), (".tfw", ".RPB")),
    **dict.fromkeys((".jp2", ".j2k"), (".j2w",)),
    **dict.fromkeys((".jpg", ".jpeg"), (".jgw",)),
    **dict.fromkeys((".img", ".dat", ".raw", ".bil", ".bip", ".bsq"), (".hdr",)),
    **dict.fromkeys((".webp", ".bmp", ".gif"), (".wld",)),
    **dict.fromkeys((".ntf", ".nitf", ".pix", ".kea"), ()),
    ".png": (".pgw",),
}


def list_side_file_names(name: str) -> list[str]:
    """Return the usual names of the side files of the raster `name`. Other files have none.

    >>> list_side_file_names("a.png"), list_side_file_names("a.zip")
    (['a.png.aux.xml', 'a.png.msk', 'a.pgw'], [])
    """
    path = PurePosixPath(name)
    if (suffixes := _REPLACING_SUFFIXES.get(path.suffix.casefold())) is None:
        return []
    return [name + suffix for suffix in SIDE_FILES] + [path.stem + suffix for suffix in suffixes]
