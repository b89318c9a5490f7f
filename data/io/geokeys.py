"""Keep a CRS that GeoTIFF's keys cannot hold inside the file.

GDAL would put it in an .aux.xml side file, which is lost when the GeoTIFF is renamed or copied.
It does read any WKT from the citation that ArcGIS writes, "ESRI PE String = ...".
"""

import re
from dataclasses import replace
from functools import lru_cache
from io import BytesIO
from pathlib import Path

from affine import Affine
from rasterio import MemoryFile
from rasterio.crs import CRS

from cloudtag.data.io.rasters import Grid, enter_gdal_env


def split_crs(grid: Grid) -> tuple[Grid, str]:
    """Return `grid` as GDAL can write it, and the WKT for `embed_crs`: "" if the keys suffice."""
    if not grid.crs or _fits_keys(grid.crs):
        return grid, ""
    # GDAL reads 2400 characters at most, and the parts of a CRS are complete without their codes.
    wkt = re.sub(r',ID\["EPSG",\d+\]', "", grid.crs.to_wkt(version="WKT2_2019"))
    return replace(grid, crs=CRS.from_epsg(4326)), wkt  # any CRS that makes GDAL write the tags


def embed_crs(file: Path | BytesIO, wkt: str) -> None:
    """Replace the keys of the GeoTIFF `file` by a citation of `wkt`, unless that is empty."""
    if not wkt:
        return
    import tifffile  # seldom needed

    text = f"ESRI PE String = {wkt}|".encode()
    # Version 1.1.0 with 3 keys: a user-defined model, pixels as areas, and PCSCitationGeoKey.
    keys = (1, 1, 0, 3), (1024, 0, 1, 32767), (1025, 0, 1, 1), (3073, 34737, len(text), 0)
    with tifffile.TiffFile(file, mode="r+") as tiff:
        tiff.pages.first.tags["GeoAsciiParamsTag"].overwrite(text)
        tiff.pages.first.tags["GeoKeyDirectoryTag"].overwrite(sum(keys, ()))


@lru_cache
def _fits_keys(crs: CRS) -> bool:
    with enter_gdal_env(), MemoryFile() as sample:
        sample.open("GTiff", 1, 1, 1, crs, Affine.scale(2), "uint8").close()
        with MemoryFile(sample.read()) as copy, copy.open() as dataset:
            stored = dataset.crs
        # The order of the axes may differ, which no raster depends on.
        return bool(stored and (stored == crs or stored.to_dict() == crs.to_dict() != {}))
