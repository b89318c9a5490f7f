import numpy as np
import pyogrio
import pytest
import rasterio
from helpers import UTM
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS

from cloudtag.data.io.geokeys import split_crs
from cloudtag.data.io.geotiff import write_layer
from cloudtag.data.io.rasters import Grid
from cloudtag.data.labels.chips import encode_chip
from cloudtag.data.labels.outlines import Region, write_outlines

UNUSUAL = [
    "+proj=eqearth +lon_0=11",
    "ESRI:54035",
    "+proj=eqearth +ellps=bessel +towgs84=598.1,73.7,418.2,0.202,0.045,-2.455,6.7",
    "+proj=ob_tran +o_proj=longlat +o_lat_p=39.25 +lon_0=18 +datum=WGS84",
]


@pytest.mark.parametrize("width", [9, 1100])
@pytest.mark.parametrize("crs", [*map(CRS.from_user_input, UNUSUAL)], ids=UNUSUAL)
def test_every_output_holds_the_crs_itself(tmp_path, crs, width):
    grid = Grid(3, width, crs, UTM["transform"])
    values = np.eye(3, width, dtype="u1")
    write_layer(tmp_path / "temporary", lambda box: values[box.slices], grid, "mask", None)
    (tmp_path / "temporary").rename(tmp_path / "layer.tif")
    (tmp_path / "chip.tif").write_bytes(encode_chip(values[None], grid, ["mask"], 255))
    write_outlines(tmp_path / "clouds.gpkg", {"a": [Region("cloud", tmp_path / "layer.tif", 1)]})
    assert len(list(tmp_path.iterdir())) == 3
    for name in ("chip.tif", "layer.tif"):
        with rasterio.open(tmp_path / name) as dataset:
            assert (dataset.crs, dataset.transform) == (crs, grid.transform)
            np.testing.assert_array_equal(dataset.read(1), values)
            assert name == "chip.tif" or dataset.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
    assert CRS.from_user_input(pyogrio.read_info(tmp_path / "clouds.gpkg")["crs"]) == crs


def test_control_points_keep_an_unusual_crs():
    crs = CRS.from_user_input(UNUSUAL[0])
    points = [GroundControlPoint(row, col, col, row) for row, col in [(0, 0), (9, 0), (0, 9)]]
    content = encode_chip(np.ones((1, 9, 9), "u1"), Grid(9, 9, crs, gcps=points), ["mask"], 255)
    with rasterio.MemoryFile(content) as file, file.open() as dataset:
        assert dataset.gcps[1] == crs


@pytest.mark.parametrize(
    "crs", ["EPSG:32633", "EPSG:3857", "OGC:CRS84", "+proj=laea +lat_0=50", "ESRI:54008"]
)
def test_a_usual_crs_stays_in_the_keys_that_all_programs_read(crs):
    grid = Grid(9, 9, CRS.from_user_input(crs), UTM["transform"])
    assert split_crs(grid) == (grid, "")
