"""A cube's dates as scenes: their reflectance, fill, bands and grid."""

import cubes
import dask
import numpy as np
import odc.stac
import pystac
import pytest
import rioxarray
import stackstac
import xarray as xr
from affine import Affine
from distributed import Client
from helpers import BANDS, UTM, write
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.crs import CRS

from cloudtag import CloudtagError, open_scene
from cloudtag.data.scenes import fill
from cloudtag.data.scenes.arrays import open_array
from cloudtag.data.scenes.cubes.series import SceneSeries

COUNTS = np.random.default_rng(0).integers(200, 6000, (4, 60, 80)).astype(np.uint16)
REFLECTANCE = COUNTS * 1e-4
Y, X = np.indices(COUNTS.shape[1:])
BORDER = (X < 8) | ((abs(Y - 10) < 5) & (X < 70))  # reaches far into the image
ISLAND = (abs(Y - 40) < 15) & (abs(X - 45) < 25)
VISIBLE = BANDS[:3]


def create_cube(values, **attrs):
    return xr.DataArray(values, {"band": list(BANDS)}, ("band", "y", "x"), attrs=attrs)


def read_lazily(data, bands=BANDS, **options):
    """Return the (*dates, H, W) reflectance of red, read in four blocks."""
    series = SceneSeries.open(data, **options)
    cuts = [(length // 2, length - length // 2) for length in series.grid.bounds.shape]

    def read_red(scene, block):
        return scene.read_stack(bands, block)[2]

    return series.map_blocks(read_red, bands, cuts, lambda block: block, np.dtype("f4"))


def assert_reflectance(data, expected=REFLECTANCE[2], bands=BANDS, **options):
    actual = read_lazily(data, bands, **options).compute()
    np.testing.assert_allclose(actual, np.broadcast_to(expected, actual.shape), atol=1e-6)


@pytest.mark.parametrize(
    ("value", "bands", "dtype"),
    [(65535, 4, "u2"), (0, 1, "u2"), (65535, 4, "f8"), (-1000, 4, "i2")],
)
@settings(max_examples=2)
@given(height=st.integers(20, 60), width=st.integers(20, 80))
def test_files_arrays_and_cubes_have_equal_fill(tmp_path, value, bands, dtype, height, width):
    values = COUNTS.astype(dtype)
    values[:bands, BORDER | ISLAND] = value
    cube = create_cube(values, scale_factor=1e-4).chunk(y=height, x=width)
    file = open_scene(write(tmp_path / "a.tif", values, BANDS, 1e-4))
    array = open_array(values, BANDS, 1e-4, 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fill, "_TILE_SIZE", 40)
        expected = file.read_stack(BANDS, file.grid.bounds)[2]
        np.testing.assert_array_equal(np.isnan(expected), BORDER)
        np.testing.assert_array_equal(array.read_stack(BANDS, array.grid.bounds)[2], expected)
        np.testing.assert_array_equal(read_lazily(cube).compute(), expected)


def test_saturation_that_spares_an_unused_band_is_data():
    values = COUNTS.copy()
    values[:3, BORDER] = 65535
    assert np.isfinite(read_lazily(create_cube(values), VISIBLE, scale=1e-4).compute()).all()


def test_only_the_chunks_of_the_used_bands_and_date_are_read_once():
    positions = []

    def record_chunk(chunk, block_id):
        positions.append(block_id)
        return chunk

    cube = create_cube(REFLECTANCE).expand_dims(time=3).chunk(time=1, band=1, x=40)
    cube.data = cube.data.map_blocks(record_chunk, meta=cube.data._meta)
    result = read_lazily(cube, VISIBLE)
    assert not positions
    result[1].compute()
    assert sorted(positions) == [(1, band, 0, column) for band in range(3) for column in range(2)]


def test_fill_is_followed_in_a_persisted_cube_on_a_cluster():
    values = np.where(BORDER | ISLAND, 65535, COUNTS).astype("u2")
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with Client(n_workers=1, threads_per_worker=1, processes=False, **addresses):
        cube = create_cube(values).expand_dims(time=2).chunk(time=1, x=40).persist()
        (result,) = dask.compute(read_lazily(cube, scale=1e-4, offset=0))
    np.testing.assert_array_equal(np.isnan(result), [BORDER, BORDER])


@pytest.mark.parametrize("options", [{}, {"scale": 1e-4}, {"scale": [1e-4] * 4}])
def test_a_stale_offset_attribute_is_checked_with_or_without_a_scale(options):
    attrs = {"scale_factor": 1e-4, "add_offset": -0.1}
    assert_reflectance(create_cube(COUNTS + 1000, **attrs), **options)
    assert_reflectance(create_cube(COUNTS // 2, **attrs), COUNTS[2] // 2 * 1e-4, **options)
    with pytest.raises(CloudtagError, match=r"Add offset=0 if so, or else offset=-0\.1") as error:
        read_lazily(create_cube(COUNTS + 400, **attrs), **options).compute()
    assert error.value.option == "offset"


@pytest.mark.parametrize("options", [{}, {"scale": 1}])
def test_floats_with_stale_attributes_are_not_scaled_again(options):
    attrs = {"scale_factor": 1e-4, "add_offset": -0.1}
    assert_reflectance(create_cube(REFLECTANCE + 0.3, **attrs), REFLECTANCE[2] + 0.3, **options)
    with pytest.raises(CloudtagError, match="may hold the 1000"):
        read_lazily(create_cube(REFLECTANCE + 0.1, **attrs), **options).compute()


def test_a_scale_alone_does_not_imply_an_offset_of_zero():
    assert_reflectance(create_cube(COUNTS), scale=1e-4)
    assert_reflectance(create_cube(COUNTS + 1000), scale=1e-4, offset=-0.1)
    with pytest.raises(CloudtagError, match=r"offset=-0\.1 if it does, or offset=0"):
        read_lazily(create_cube(COUNTS + 1000), scale=1e-4).compute()
    with pytest.warns(UserWarning, match=r"offset=-0\.1 or offset=0"):
        read_lazily(create_cube(COUNTS + 3000), scale=1e-4).compute()


@pytest.mark.parametrize(
    ("provider", "rescale", "options"),
    [
        ("Earth Search", True, {}),
        ("Earth Search", False, {}),
        ("Earth Search", False, {"scale": 1e-4}),
        ("Planetary Computer", True, {}),
        ("Planetary Computer", False, {"scale": 1e-4}),
    ],
)
@pytest.mark.parametrize("haze", [0, 1200, 3000])
def test_each_date_of_a_stack_follows_its_own_baseline(tmp_path, provider, rescale, options, haze):
    counts = COUNTS // 2 + haze
    if provider == "Earth Search":
        old = cubes.write_item(tmp_path, 2021, counts, "03.01", offset=0)
        unapplied = [cubes.write_item(tmp_path, 2022, counts + 1000, "04.00", offset=-0.1)]
        new = cubes.write_item(tmp_path, 2023, counts, "05.09", offset=-0.1, is_applied=True)
    else:
        new = cubes.write_item(tmp_path, 2023, counts + 1000, "05.09", offset=None)
        old = cubes.write_item(tmp_path, 2021, counts, "03.01", offset=None)
        unapplied = []
    grid = {"epsg": 32633, "resolution": 10, "bounds": (500_000, 4_999_400, 500_800, 5_000_000)}
    stack = stackstac.stack([old, *unapplied, new], list(VISIBLE), rescale=rescale, **grid)
    if (provider, rescale, haze) == ("Earth Search", False, 1200):  # as dark ground with the 1000
        with pytest.raises(CloudtagError, match=r"at 2023-08-01.*or offset=0.*DataArray"):
            read_lazily(stack, VISIBLE, **options).compute()
        options = options | {"offset": xr.DataArray([0], {"time": stack.time.values[-1:]})}
    assert_reflectance(stack, counts[2] * 1e-4, VISIBLE, **options)


def test_odc_counts_that_hold_the_offset_are_refused(tmp_path):
    item = cubes.write_item(tmp_path, 2023, COUNTS + 1000, "05.09", offset=-0.1)
    cube = odc.stac.load([pystac.Item.from_dict(item)], VISIBLE, chunks={})
    with pytest.raises(CloudtagError, match="offset="):
        read_lazily(cube, VISIBLE, scale=1e-4).compute()
    assert_reflectance(cube, bands=VISIBLE, scale=1e-4, offset=-0.1)


@pytest.mark.parametrize(
    ("y", "x"), [("Y", "X"), ("Lat", "Lon"), ("northing", "easting"), ("j", "i")]
)
def test_spatial_dimensions_are_found_in_any_order(y, x):
    cube = create_cube(REFLECTANCE).expand_dims(T=1).rename(y=y, x=x, band="Band")
    if y == "j":
        cube = cube.assign_coords(j=("j", Y[:, 0], {"axis": "Y"}), i=("i", X[0], {"axis": "X"}))
    assert_reflectance(cube.transpose(x, "Band", y, "T"))


@pytest.mark.parametrize(
    "relabel",
    [
        lambda cube: cube.assign_coords(band=range(4)),
        lambda cube: cube.assign_coords(band=range(4))[[3, 1, 0, 2]],
        lambda cube: cube.assign_coords(band=[490, 560, 665, 842]),
        lambda cube: cube.assign_coords(band=[2, 3, 4, 8]),
        lambda cube: cube.drop_vars("band"),
        lambda cube: cube[[2, 0, 1]],
    ],
)
def test_band_attributes_follow_their_bands(tmp_path, relabel):
    cube = rioxarray.open_rasterio(write(tmp_path / "a.tif", REFLECTANCE, BANDS, **UTM))
    assert_reflectance(relabel(cube), bands=VISIBLE)


def test_renumbered_bands_of_a_selection_are_refused(tmp_path):
    cube = rioxarray.open_rasterio(write(tmp_path / "a.tif", REFLECTANCE, BANDS, **UTM))
    with pytest.raises(CloudtagError, match="do not name blue and green"):
        SceneSeries.open(cube[[2, 1, 0]].assign_coords(band=range(3)))


@pytest.mark.parametrize("key", ["crs_wkt", "spatial_ref"])
@pytest.mark.parametrize("attrs", [{"grid_mapping": "utm"}, {}])
def test_the_crs_of_a_data_variable_is_read_and_kept(key, attrs):
    transform = UTM["transform"] @ Affine.scale(0.3)
    coords = {"y": 5_000_000 - 3 * (Y[:, 0] + 0.5), "x": 500_000 + 3 * (X[0] + 0.5)}
    layers = {name: (("y", "x"), x, attrs) for name, x in zip(BANDS, REFLECTANCE, strict=True)}
    dataset = xr.Dataset(layers, coords)
    dataset["utm"] = (), 0, {key: CRS.from_string(UTM["crs"]).to_wkt()}
    series = SceneSeries.open(dataset)
    assert (series.grid.crs, series.grid.transform) == (UTM["crs"], transform)
    result = series.cube.build_dataset({"red": (read_lazily(dataset), {})})
    assert result.red.rio.crs == UTM["crs"]


@pytest.mark.parametrize(
    ("y", "x", "step", "units", "expected"),
    [("lat", "lon", 1e-4, "degrees", 11.1), ("y", "x", 3, "m", 3), ("y", "x", 3, "", None)],
)
def test_coordinates_give_the_pixel_size_without_a_crs(y, x, step, units, expected):
    coords = {y: -step * Y[:, 0], x: (x, step * X[0], {"units": units})}
    cube = create_cube(REFLECTANCE).rename({"y": y, "x": x}).assign_coords(coords)
    assert SceneSeries.open(cube).grid.pixel_size == (
        expected and pytest.approx(expected, rel=0.01)
    )
