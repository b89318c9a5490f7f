import json

import numpy as np
import pytest
import shapely
from helpers import UTM, write
from rasterio.crs import CRS

from cloudtag.data.errors import MaskError
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.rasters import Grid
from cloudtag.data.labels.corrections import read_corrections
from cloudtag.data.scenes.sun import Sun

GRID = Grid(40, 60, CRS.from_user_input(UTM["crs"]), UTM["transform"])
SCENES = {"lake": GRID, "skipped": None}


def write_polygons(path, *entries, field="tag"):
    features = [
        {
            "type": "Feature",
            "properties": {field: tag},
            "geometry": shapely.box(
                *GRID.transform @ (box.left, box.bottom), *GRID.transform @ (box.right, box.top)
            ).__geo_interface__,
        }
        for tag, box in entries
    ]
    crs = {"type": "name", "properties": {"name": UTM["crs"]}}
    path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}))


def read_encoded(root, box=GRID.bounds):
    return read_corrections(root, SCENES)["lake"].encode_percents(GRID, box)


def test_small_polygons_override_large_ones_and_both_override_rasters(tmp_path):
    gap, cloud = Box(12, 22, 15, 27), Box(10, 20, 30, 90)
    write_polygons(tmp_path / "fixes.geojson", (" Clear", gap), ("CLOUD", cloud), field="Class")
    expected = np.full((40, 60), 255)
    expected[cloud.slices], expected[gap.slices] = 100, 0
    np.testing.assert_array_equal(read_encoded(tmp_path)[0], expected)
    write(tmp_path / "masks/LAKE.tif", np.zeros((40, 60), np.uint8), **UTM)
    box = Box(5, 15, 20, 33)
    np.testing.assert_array_equal(read_encoded(tmp_path, box)[0], (expected % 255)[box.slices])


@pytest.mark.parametrize(("code", "shadow_of_clear"), [(1, 255), (3, 0)])
def test_only_repainted_classes_specify_shadow(tmp_path, code, shadow_of_clear):
    write(tmp_path / "lake.tif", code * np.eye(40, 60, dtype=np.uint8), **UTM)
    assert read_encoded(tmp_path)[:, 0, 1].tolist() == [0, 255, shadow_of_clear]


@pytest.mark.parametrize(
    ("write_input", "message"),
    [
        (lambda root: write(root / "laek.tif", np.uint8([[0]])), "nearest is 'lake'"),
        (lambda root: write(root / "lake.tif", np.uint8([[0]])), "1 x 1 px"),
        (lambda root: write(root / "lake.tif", np.full((40, 60), 7, np.uint8)), "holds 7"),
        (
            lambda root: write_polygons(root / "a.geojson", ("fog", GRID.bounds)),
            "unknown tag 'fog'",
        ),
        (
            lambda root: write_polygons(root / "a.geojson", ("clear", Box(90, 90, 99, 99))),
            "in no scene",
        ),
    ],
)
def test_no_correction_is_dropped_silently(tmp_path, write_input, message):
    write_input(tmp_path)
    with pytest.raises(MaskError, match=message):
        read_corrections(tmp_path, SCENES)


@pytest.mark.parametrize(("azimuth", "shift"), [(180, (-100, 0)), (90, (0, -100))])
def test_shadows_fall_away_from_the_sun(azimuth, shift):
    assert Sun(azimuth, 45).compute_shadow_shift(GRID) == pytest.approx(shift, abs=0.1)


def test_north_is_not_up_on_a_polar_map():
    polar = Grid(
        40,
        60,
        CRS.from_epsg(3031),
        UTM["transform"].translation(1e6, 0) @ UTM["transform"].scale(10, -10),
    )
    # At 81 degrees south, this map is 2 % smaller than the ground.
    assert Sun(180, 45).compute_shadow_shift(polar) == pytest.approx((0, 97.9), abs=0.1)
