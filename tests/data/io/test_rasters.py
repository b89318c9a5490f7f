import os
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from affine import Affine
from helpers import write
from rasterio import warp
from rasterio.crs import CRS

from cloudtag.data.io.rasters import Grid, open_raster
from cloudtag.data.io.sources import Source
from cloudtag.data.scenes.sun import Sun

PROBE = """
import os, sys, warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import numpy, rasterio, rasterio.warp
from rasterio.env import get_gdal_config

def capture_settings():
    return dict(os.environ), list(warnings.filters), get_gdal_config("GDAL_CACHEMAX")

before = capture_settings()
from cloudtag.data.io.rasters import open_raster
assert capture_settings() == before

def read_band(name):
    with open_raster(Path(name), is_held=True) as dataset:
        dataset.read(1)
        print(get_gdal_config("GDAL_CACHEMAX") / 2**20)

for name in sys.argv[1:]:
    ThreadPoolExecutor().submit(read_band, name).result()  # as on a dask worker
    assert capture_settings() == before
"""


@pytest.mark.parametrize(
    ("variables", "sizes"), [({}, [32, 384, 384]), ({"GDAL_CACHEMAX": "500"}, [500, 500, 500])]
)
def test_block_cache_is_limited_only_while_a_raster_is_open(tmp_path, variables, sizes):
    narrow, wide = (write(tmp_path / f"{n}.tif", np.ones((2, n), "u1")) for n in (9, 3000))
    environment = {name: text for name, text in os.environ.items() if name != "GDAL_CACHEMAX"}
    command = [sys.executable, "-c", PROBE, narrow, wide, narrow]
    result = subprocess.run(command, env=environment | variables, capture_output=True, text=True)
    assert not result.stderr
    assert list(map(float, result.stdout.split())) == sizes


def test_nothing_is_left_beside_a_compressed_archive(tmp_path):
    values = np.random.default_rng(0).integers(0, 255, (3400, 3400), "u1")  # past GDAL's 10 MiB
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz", compresslevel=0) as tar:
        tar.add(write(tmp_path / "a.tif", values), "a.tif")
    with open_raster(Source(tmp_path / "a.tar.gz", "a.tif")) as dataset:
        np.testing.assert_array_equal(dataset.read(1), values)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tar.gz", "a.tif"]


def create_grid(crs, longitude, latitude, step):
    (x,), (y,) = warp.transform("EPSG:4326", crs, [longitude], [latitude])
    corner = Affine.translation(x, y) @ Affine.scale(step, -step) @ Affine.translation(-5, -5)
    return Grid(10, 10, CRS.from_user_input(crs), corner)


@pytest.mark.parametrize(
    ("arguments", "metres"),
    [
        (("EPSG:2263", -74, 40.7, 100), 30.48),  # in feet
        (("EPSG:4326", 0, 60, 0.001), 78.6),
        (("EPSG:3857", 0, 60, 60), 30),
        (("EPSG:3857", 180, -75, 100), 26),
        (("EPSG:3395", 20, 60, 60), 30),
        (("EPSG:4087", 20, 60, 100), 70.9),  # stretched only from west to east
        (("EPSG:3413", 0, 90, 100), 103.1),
        (("ESRI:54008", 120, 60, 500), 500),  # sheared, but of equal area
    ],
)
def test_pixel_sizes_are_in_metres_on_the_ground(arguments, metres):
    assert create_grid(*arguments).pixel_size == pytest.approx(metres, rel=0.005)


def test_the_size_on_the_map_stands_where_it_is_close_or_all_that_is_known():
    assert create_grid("EPSG:32633", 11, 45, 30).pixel_size == 30
    for crs, x in (("IAU_2015:49910", 0), ("+proj=ortho", 1e8)):  # on Mars, and beside the globe
        assert Grid(9, 9, CRS.from_user_input(crs), Affine(30, 0, x, 0, -30, 0)).pixel_size == 30
    assert Grid(10, 10).pixel_size is None


def test_steps_on_the_ground_point_east_and_north():
    to_ground = create_grid("EPSG:4087", 20, 60, 100).to_ground
    assert to_ground[:6] == pytest.approx((50.1, 0, 0, 0, -100.1, 0), abs=0.2)


def test_a_shadow_in_web_mercator_is_as_long_as_on_the_ground():
    shift = Sun(180, 45).compute_shadow_shift(create_grid("EPSG:3857", 0, 60, 20))
    assert shift == pytest.approx((-100, 0), abs=0.5)


def test_a_shadow_in_a_sheared_projection_falls_away_from_the_sun():
    grid = create_grid("ESRI:54008", 100, 55, 100)  # sinusoidal, as MODIS has it
    down, across = Sun(180, 45).compute_shadow_shift(grid)
    assert grid.to_ground @ (across, down) == pytest.approx((0, 1000), abs=15)
    assert abs(across) > 10
