"""STAC items as their providers write them, whose assets hold the ground of `products`."""

import json
import tarfile
from pathlib import Path

from helpers import BANDS, UTM, write
from products import GROUND, encode_counts
from servers import serve_directory
from werkzeug import Response

COG = "image/tiff; application=geotiff; profile=cloud-optimized"
NUMBERS = ("B02", "B03", "B04", "B08")
SECRET = "not-for-any-log"


def write_band_item(root, name, stored, fields, keys=BANDS, raster=None):
    """Write the `stored` bands in `root`/`name`, and return an item that links to them."""
    assets = {}
    for key, common, band in zip(keys, BANDS, stored, strict=True):
        file = write(root / name / f"{key}.tif", band, **UTM)
        assets[key] = {"href": str(file), "type": COG, "eo:bands": [{"common_name": common}]}
        assets[key] |= {"raster:bands": [dict(raster)]} if raster else {}
    rgb_bands = [{"common_name": band} for band in ("red", "green", "blue")]
    assets["visual"] = {"href": str(root / name / "absent.tif"), "type": COG, "eo:bands": rgb_bands}
    properties = {"datetime": "2023-08-15T10:00:00Z", **fields}
    feature = {"type": "Feature", "stac_version": "1.0.0", "geometry": None, "links": []}
    return feature | {"id": name, "properties": properties, "assets": assets}


def write_earth_search_item(
    root, name="S2A_33TWL_0_L2A", is_offset_applied=True, offset=0.0, ground=GROUND
):
    fields = {
        "s2:processing_baseline": "05.09",
        "earthsearch:boa_offset_applied": is_offset_applied,
    }
    fields |= {"constellation": "sentinel-2", "view:sun_azimuth": 150, "view:sun_elevation": 55}
    raster = {"nodata": 0, "scale": 1e-4, "offset": -0.1}
    return write_band_item(root, name, encode_counts(1e-4, offset, ground), fields, raster=raster)


def write_planetary_item(root, baseline="05.10"):
    fields = {"platform": "Sentinel-2B", "s2:processing_baseline": baseline}
    fields |= {"s2:mean_solar_azimuth": 150, "s2:mean_solar_zenith": 35}
    stored = encode_counts(1e-4, -0.1 if baseline >= "04.00" else 0)
    return write_band_item(root, "S2B_MSIL2A_20240419T095549_R122_T47XML", stored, fields, NUMBERS)


def write_landsat_item(root, level="L2SP", satellite="LC08", raster=None):
    stored = (
        encode_counts(2.75e-5, -0.2) if level == "L2SP" else encode_counts(4e-5, -0.2)
    )  # sin 30 is a half
    fields = {"view:sun_azimuth": 150, "view:sun_elevation": 30}
    return write_band_item(
        root, f"{satellite}_{level}_028030_20200114_02_T1", stored, fields, raster=raster
    )


def save_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def build_collection(*items):
    return {"type": "FeatureCollection", "features": list(items)}


def build_catalogue(**links):
    """`links` maps `item` and `child` to lists of hrefs."""
    entries = [{"rel": relation, "href": href} for relation in links for href in links[relation]]
    return {"type": "Catalog", "stac_version": "1.0.0", "id": "c", "description": "d"} | {
        "links": entries
    }


def relink_assets(item, old, new, query=""):
    for asset in item["assets"].values():
        asset["href"] = asset["href"].replace(str(old), new) + query
    return item


def serve_signed_directory(root):
    """Serve `root` on loopback, in a context that gives its URL. Rasters need `?sig=SECRET`."""

    def require_signature(request, response):
        if not request.path.endswith(".tif") and response.status_code != 404:  # whole, like an API
            return Response((root / request.path[1:]).read_bytes(), mimetype="application/geo+json")
        return response if request.args.get("sig") == SECRET else Response(status=403)

    return serve_directory(root, require_signature)


def extract_stored_model(directory):
    """Return a small model of four bands that needs no training."""
    name = "out/models/refiner.safetensors"
    with tarfile.open(Path(__file__).parents[1] / "stored/0.1.0.tar.xz") as archive:
        (directory / "model").write_bytes(archive.extractfile(name).read())
    return directory / "model"
