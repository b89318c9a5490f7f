"""STAC items of one area on several dates, in the form of Earth Search's."""

import cv2
import numpy as np
import rasterio.features
import rasterio.transform
import rasterio.warp
from helpers import BANDS, UTM, write
from items import write_band_item as item_of

SIZE = 256
CLOUD = np.s_[20:100, 20:100], np.s_[0:0, 0:0], np.s_[150:240, 30:120]  # on each date
_FOREST, _SOIL = np.array([[0.025, 0.05, 0.03, 0.35, 0.16], [0.06, 0.09, 0.11, 0.25, 0.28]])
_FIELDS = {"s2:processing_baseline": "05.09", "earthsearch:boa_offset_applied": True}
_RASTER = {"nodata": 0, "data_type": "uint16", "scale": 1e-4, "offset": -0.1}
_EXTENSIONS = [
    f"https://stac-extensions.github.io/{name}/v1.1.0/schema.json"
    for name in ("eo", "projection", "raster")
]


def build_polygon(top, left, bottom, right):
    """Return a box of pixels as a GeoJSON polygon."""
    rows, columns = [top, bottom, bottom, top, top], [left, left, right, right, left]
    corners = rasterio.transform.xy(UTM["transform"], rows, columns, offset="ul")
    ring = np.transpose(rasterio.warp.transform(UTM["crs"], 4326, *corners)).tolist()
    return {"type": "Polygon", "coordinates": [ring]}


def write_dated_items(root):
    items, footprint = [], build_polygon(0, 0, SIZE, SIZE)
    plots = np.kron(np.random.default_rng(0).random((SIZE // 8,) * 2), np.ones((8, 8)))
    land = _FOREST[:, None, None] + (_SOIL - _FOREST)[:, None, None] * plots
    for day, window in enumerate(CLOUD, 1):
        opacity = np.zeros((SIZE, SIZE), np.float32)
        opacity[window] = 1
        opacity = cv2.GaussianBlur(opacity, (0, 0), 5)
        name = f"S2A_33TWL_2023080{day}_0_L2A"
        *counts, swir = (1e4 * (land * (1 - opacity) + 0.7 * opacity)).astype("u2")
        item = item_of(root, name, counts, _FIELDS, raster=_RASTER)
        assets = item["assets"]
        del assets["visual"]
        assets["swir16"] = assets["red"] | {
            "href": str(write(root / name / "B11.tif", swir, **UTM))
        }
        for key, asset in assets.items():
            asset["eo:bands"] = [{"name": key, "common_name": key}]
        scl = write(root / name / "SCL.tif", np.where(opacity > 0.1, 9, 4).astype("u1"), **UTM)
        assets["scl"] = {"href": str(scl), "type": assets["red"]["type"]}
        assets["scl"]["raster:bands"] = [{"nodata": 0, "data_type": "uint8"}]
        for asset in assets.values():
            asset |= {"proj:shape": [SIZE, SIZE], "proj:transform": UTM["transform"][:6]}
        item["properties"] |= {"datetime": f"2023-08-0{day}T10:00:00Z", "proj:epsg": 32633}
        item["stac_extensions"] = _EXTENSIONS
        items.append(item | {"geometry": footprint, "bbox": rasterio.features.bounds(footprint)})
    return items


def write_item(root, year, counts, baseline, offset, is_applied=False):
    """Return a Sentinel-2 item. An `offset` of None leaves out `raster:bands`."""
    name = f"S2A_33TWL_{year}0801_0_L2A"
    height, width = counts.shape[1:]
    fields = {"proj:shape": [height, width], "proj:transform": UTM["transform"][:6]}
    if offset is not None:
        fields["raster:bands"] = [_RASTER | {"offset": offset}]
    assets = {
        key: {"href": str(write(root / name / f"{key}.tif", band, nodata=0, **UTM))}
        | {"type": "image/tiff; application=geotiff", "roles": ["data"], **fields}
        for key, band in zip(BANDS, counts, strict=True)
    }
    footprint = build_polygon(0, 0, height, width)
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "stac_extensions": _EXTENSIONS,
        "id": name,
        "geometry": footprint,
        "bbox": rasterio.features.bounds(footprint),
        "properties": {
            "datetime": f"{year}-08-01T10:00:00Z",
            "proj:epsg": 32633,
            "s2:processing_baseline": baseline,
            "earthsearch:boa_offset_applied": is_applied,
        },
        "links": [],
        "assets": assets,
    }
