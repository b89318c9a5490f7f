import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import rasterio
from affine import Affine
from helpers import BANDS, UTM, write
from products import write_jp2
from rasterio.enums import ColorInterp
from scipy import ndimage

from cloudtag import CloudtagError, ReadOptions, open_scene
from cloudtag.data.grid.windows import Box
from cloudtag.data.scenes import fill
from cloudtag.data.scenes.arrays import open_array
from cloudtag.data.scenes.values import RadiometryType

COUNTS = np.random.default_rng(0).integers(200, 6000, (4, 120, 150)).astype(np.uint16)
Y, X = np.indices(COUNTS.shape[1:])
LEFT = X < 50
LAKE = np.hypot(Y - 60, X - 100) < 15
AREAS = {
    "slanted": (abs(X - 75 + 0.2 * (Y - 60)) > 62) | (abs(Y - 60 - 0.2 * (X - 75)) > 47),
    "shallow wedge": Y > 119 - (X - 20) / 30,
    "sharp wedge": abs(Y - 60) < (140 - X) / 25,
    "thin frame": (np.minimum(X, Y) < 1) | (X > 147) | (Y > 116),
    "stripes": Y % 32 < 2,
    "hook": ((Y < 100) & (X > 130))
    | ((abs(Y - 95) < 5) & (X > 9))
    | (abs(X - 14) + abs(Y - 70) < 25),
}
AREAS["hook"] &= X > 9
FILL_ENCODINGS = {  # the type, the raw fill, and the scale
    "uint16 limit": ("u2", 65535, 1e-4),
    "int16 limit": ("i2", 32767, 1e-4),
    "int16 lower limit": ("i2", -32768, 1e-5),
    "limit as a float": ("f4", 65535, None),
    "scaled limit": ("f4", 65535 * 1e-4, None),
    "offset in counts": ("i2", -1000, 1e-4),
    "offset": ("f4", -0.1, None),
    "offset as a double": ("f8", -0.2, None),
    "an offset per band": ("f4", np.array([-0.012, -0.014, -0.013, -0.02])[:, None, None], None),
}


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(fill, "_TILE_SIZE", 48)


def write_scene(directory, area, dtype="u2", value=65535, scale=1e-4, bands=slice(None), **profile):
    values = (COUNTS if scale else COUNTS * 1e-4).astype(dtype)
    values[bands] = np.where(area, value, values[bands])
    return open_scene(write(directory / "a.tif", values, BANDS, scale, **profile))


def read_nodata(scene, bands=BANDS):
    return np.isnan(scene.read_stack(bands, scene.grid.bounds)[0])


@pytest.mark.parametrize("area", AREAS)
@pytest.mark.parametrize("encoding", FILL_ENCODINGS)
def test_fill_in_all_bands_is_exact(tmp_path, area, encoding):
    scene = write_scene(tmp_path, AREAS[area], *FILL_ENCODINGS[encoding])
    np.testing.assert_array_equal(np.isnan(scene.read("red")), AREAS[area])
    assert len(scene.list_assumptions(BANDS)) == 1


@pytest.mark.parametrize("area", AREAS)
def test_zeros_count_only_in_a_used_band(tmp_path, area):
    scene = write_scene(tmp_path, AREAS[area], value=0, bands=3)
    np.testing.assert_array_equal(read_nodata(scene), AREAS[area])
    assert scene.list_assumptions(BANDS) == ("an undeclared border of 0 is taken as nodata",)
    assert not read_nodata(scene, BANDS[:3]).any()
    assert not scene.list_assumptions(BANDS[:3])


@pytest.mark.parametrize(
    ("area", "encoding"),
    [
        (LAKE, {}),
        (LAKE, {"value": 0, "bands": 3}),
        (LEFT, {"bands": slice(3)}),
        (LEFT, {"value": 1}),
        (LEFT, {"value": 10_000}),
        (LEFT, {"dtype": "f4", "value": -0.01, "scale": None}),
        (LEFT, {"dtype": "f4", "value": -0.1, "scale": None, "bands": 3}),
        (LEFT, {"dtype": "i2", "value": -1 - COUNTS.astype(int) // 100}),
        ((X % 7 == 0) & (Y % 7 == 0), {}),
        *(
            (LEFT & (COUNTS[0] % 100 < percent), {"value": 0, "bands": 3})
            for percent in (5, 40, 60, 90)
        ),
    ],
)
def test_saturated_cloud_and_black_water_are_data(tmp_path, area, encoding):
    scene = write_scene(tmp_path, area, **encoding)
    assert not read_nodata(scene).any()
    assert not read_nodata(scene, BANDS[:2]).any()
    assert not scene.list_assumptions(BANDS)


@pytest.mark.parametrize("encoding", [{"nodata": 0}, {"value": 0, "bands": 3}])
def test_an_island_beside_fill_is_data(tmp_path, encoding):
    np.testing.assert_array_equal(read_nodata(write_scene(tmp_path, LEFT | LAKE, **encoding)), LEFT)


def test_fill_does_not_spread_into_clipped_water(tmp_path):
    water = (X > 50) & (COUNTS[0] % 100 < 80)
    np.testing.assert_array_equal(
        read_nodata(write_scene(tmp_path, LEFT | water, value=0, bands=3)), LEFT
    )


def test_each_band_keeps_its_own_footprint_under_an_offset(tmp_path):
    areas = np.stack([width > X for width in (20, 22, 25, 30)])
    scene = write_scene(tmp_path, areas, *FILL_ENCODINGS["offset"])
    np.testing.assert_array_equal(np.isnan(scene.read_box(BANDS, scene.grid.bounds)), areas)


@pytest.mark.parametrize("seed", range(6))
def test_any_tiling_equals_the_connected_area(tmp_path, seed):
    rng = np.random.default_rng(seed)
    blobs = ndimage.gaussian_filter(rng.normal(size=X.shape), 4) > 0
    blobs[[0, -1]] = blobs[:, -1] = False
    blobs[:, 0] = True
    labels, _ = ndimage.label(blobs)
    scene = write_scene(tmp_path, blobs, **[{}, {"value": 0, "bands": 3}][seed % 2])
    boxes = list(scene.grid.bounds.split_into_tiles(rng.integers(11, 70)))
    rng.shuffle(boxes)

    def read(box):
        return pickle.loads(pickle.dumps(scene)).read_stack(BANDS, box)

    with ThreadPoolExecutor(4) as pool:
        for box, image in zip(boxes, pool.map(read, boxes), strict=True):
            np.testing.assert_array_equal(np.isnan(image[0]), labels[box.slices] == labels[0, 0])


def test_fill_in_a_coarser_band(tmp_path):
    for name, band in zip(BANDS[:3], COUNTS, strict=False):
        write(tmp_path / f"{name}.tif", band, scale=1e-4, **UTM)
    area, coarse = AREAS["shallow wedge"][::6, ::6] | LEFT[::6, ::6], COUNTS[3, ::6, ::6].copy()
    coarse[area] = coarse[0, 20] = 0
    transform = UTM["transform"] @ Affine.scale(6)
    write(tmp_path / "nir.tif", coarse, scale=1e-4, crs=UTM["crs"], transform=transform)
    np.testing.assert_array_equal(read_nodata(open_scene(tmp_path)), area.repeat(6, 0).repeat(6, 1))


def test_raw_counts_lose_their_fill_before_and_after_the_stretch(tmp_path):
    path = write(tmp_path / "a.tif", np.where(LEFT, 65535, COUNTS), BANDS)
    raw = open_scene(path, ReadOptions(uncalibrated=True))
    np.testing.assert_array_equal(np.isnan(raw.read_decimated(BANDS, 5)[0]), LEFT[::5, ::5])
    np.testing.assert_array_equal(
        read_nodata(raw.apply_stretch(dict.fromkeys(BANDS, (1e-4, 0)))), LEFT
    )


def test_a_picture_keeps_a_border_of_pure_colour(tmp_path):
    colours = (COUNTS[:3] // 30).astype(np.uint8)
    colours[2, LEFT] = 0
    assert not read_nodata(open_scene(write(tmp_path / "a.tif", colours)), BANDS[:3]).any()


@pytest.mark.parametrize(("value", "bands"), [(0, 3), (-0.1, slice(4)), (65535, slice(4))])
@pytest.mark.filterwarnings("ignore:.*over 2.5")
def test_an_array_gets_the_same_rule(value, bands):
    array = COUNTS * 1e-4
    array[bands, LEFT | (LAKE & (X == 100))] = value
    given = array.copy()
    scene = open_array(array, BANDS)
    box = Box(10, 20, 100, 140)
    np.testing.assert_array_equal(np.isnan(scene.read_stack(BANDS, box)[0]), LEFT[box.slices])
    np.testing.assert_array_equal(array, given)


@pytest.mark.parametrize(
    ("encoding", "expected", "search_count"),
    [
        ({"value": 500}, X < 0, 0),
        ({"value": 0}, LEFT, 0),
        ({"nodata": 65535}, LEFT, 0),
        ({}, LEFT, 1),
    ],
)
def test_edges_are_searched_only_if_a_pixel_may_be_fill(
    tmp_path, monkeypatch, encoding, expected, search_count
):
    searches = []
    search = fill.UndeclaredFill._search_edges
    monkeypatch.setattr(
        fill.UndeclaredFill, "_search_edges", lambda self: searches.append(self) or search(self)
    )
    scene = write_scene(tmp_path, LEFT, **encoding)
    for _ in range(2):
        np.testing.assert_array_equal(read_nodata(scene), expected)
    assert len(searches) == search_count


@pytest.mark.parametrize(("dtype", "opaque"), [("u1", 255), ("u2", 255), ("u2", 65535), ("f4", 1)])
def test_alpha_after_four_bands(tmp_path, dtype, opaque):
    alpha = np.clip((X - 49) / 5, 0, 1) * opaque
    values = np.concatenate([COUNTS // 30, alpha[None]]).astype(dtype)
    with rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", 150, 120, 5, dtype=values.dtype
    ) as dataset:
        dataset.colorinterp = [ColorInterp.gray, *[ColorInterp.undefined] * 3, ColorInterp.alpha]
        dataset.write(values)
    scene = open_scene(tmp_path / "a.tif", ReadOptions.parse("blue,green,red,nir,_", "0.003"))
    np.testing.assert_array_equal(read_nodata(scene), LEFT)


def test_unused_nir_labelled_alpha_is_no_mask_in_any_box(tmp_path):
    counts = (COUNTS // 30).astype(np.uint8)
    counts[3, LEFT] = 0
    path = write(tmp_path / "a.tif", counts)
    scene = open_scene(path, ReadOptions.parse("blue,green,red,_", "0.003"))
    assert np.isfinite(scene.read_box(["blue"], Box(0, 0, 20, 20))).all()


def test_a_lone_zero_in_landsat_level_2_makes_no_hole(tmp_path):
    bands, counts = ("coastal", "blue", "green", "red"), COUNTS.copy()
    counts[0, LEFT] = counts[0, 60, 100] = 0
    scene = open_scene(write(tmp_path / "a.tif", counts, bands, 1e-4, nodata=0))
    scene = replace(scene, values=RadiometryType.SURFACE, family="Landsat OLI_TIRS L2")
    assert not read_nodata(scene, bands[1:]).any()
    np.testing.assert_array_equal(read_nodata(scene, bands), LEFT)
    assert np.isnan(scene.read_stack(bands, Box(5, 49, 6, 50))).all()


def test_a_scene_of_nodata_is_named(tmp_path):
    scene = write_scene(tmp_path, X >= 0)
    with pytest.raises(CloudtagError, match=r"a\.tif: every pixel is nodata"):
        scene.validate_max_reflectance(np.fmax.reduce(scene.read_decimated(BANDS, 2), axis=None))


@pytest.mark.parametrize("layout", ["browser", "renamed", "array", "product"])
def test_saturated_cloud_at_the_edge_is_data_where_the_limit_means_saturation(tmp_path, layout):
    values = np.where(LEFT, 65535, COUNTS).astype(np.uint16)
    values[:, LAKE] = 0
    if layout == "array":
        scene = open_array(values, BANDS, 1 / 65535)
    elif layout == "renamed":
        scene = open_scene(write(tmp_path / "a.tif", values, BANDS), ReadOptions(scale=(1.53e-5,)))
    else:
        for label, band in zip(("B02", "B03", "B04", "B08"), values, strict=True):
            if layout == "browser":
                write(tmp_path / f"2024-06-01_Sentinel-2_L2A_{label}_(Raw).tiff", band)
            else:
                write_jp2(tmp_path / f"S2B_MSIL1C_20190101T000000_N0209_{label}.jp2", band, **UTM)
        scene = open_scene(tmp_path)
    np.testing.assert_array_equal(read_nodata(scene), LAKE)
    assert (scene.read_stack(BANDS, scene.grid.bounds)[:, LEFT] > 0.999).all()
