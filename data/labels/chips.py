"""Write the small GeoTIFFs of a training set."""

from collections.abc import Sequence
from io import BytesIO

import numpy as np
import rasterio

from cloudtag.data.io.geokeys import embed_crs, split_crs
from cloudtag.data.io.rasters import Grid, enter_gdal_env


def encode_chip(values: np.ndarray, grid: Grid, names: Sequence[str], nodata: float) -> bytes:
    """Return a GeoTIFF's bytes. GDAL would not report a full disk if it wrote the file itself.

    Args:
        values: (layers, H, W) pixels.
        grid: Their georeferencing.
        names: Each layer's description.
        nodata: The nodata value.
    """
    grid, wkt = split_crs(grid)
    profile = {"count": len(values), "dtype": values.dtype, "nodata": nodata, **grid.get_profile()}
    with enter_gdal_env(), rasterio.MemoryFile() as file:
        with file.open(driver="GTiff", compress="deflate", zlevel=1, **profile) as dataset:
            dataset.write(values)
            dataset.descriptions = tuple(names)
        content = BytesIO(file.read())
    embed_crs(content, wkt)
    return content.getvalue()
