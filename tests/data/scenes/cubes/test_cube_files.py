"""NetCDF files and Zarr stores read as GeoTIFFs of the same pixels do."""

import json
import os
import pickle
import shutil
import warnings

import h5netcdf
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import xarray as xr
import zarr
from helpers import BANDS, UTM, read, read_rows, run_command, write
from hypothesis import given
from hypothesis import strategies as st
from rasterio.crs import CRS
from servers import serve_directory
from werkzeug import Response

import cloudtag
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.locations import parse_location
from cloudtag.data.scenes.discovery import find_scenes
from cloudtag.data.synthetic import demo

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:zarr", "ignore::FutureWarning")

HEIGHT, WIDTH = 300, 540
DAYS = "2023-05-01", "2023-05-11"
EOPF_NAME = "S2B_MSIL2A_20230501T101559_N0509_R065_T33TWL_20230501T131902"
_IMAGE = np.nan_to_num(demo.generate_cloudy_scene(0, 128)[0][:4], nan=0.1)
_FIRST = (1e4 * np.tile(_IMAGE, (1, 3, 5))[:, :HEIGHT, :WIDTH]).clip(10).astype(np.uint16)
COUNTS = np.stack([_FIRST, _FIRST[:, ::-1, ::-1]])
COUNTS[:, :, 100:120, 30:90] = 7


def create_coordinates(step=10):
    return {
        "y": 5_000_000 - step * (np.arange(HEIGHT * 10 // step) + 0.5),
        "x": 500_000 + step * (np.arange(WIDTH * 10 // step) + 0.5),
    }


def create_cube():
    attrs = {"scale_factor": 1e-4, "_FillValue": np.uint16(7), "grid_mapping": "crs"}
    bands = {x: (("time", "y", "x"), COUNTS[:, i], attrs) for i, x in enumerate(BANDS)}
    crs = (), 0, {"crs_wkt": CRS.from_user_input(UTM["crs"]).to_wkt()}
    times = np.array([f"{day}T10:15:59" for day in DAYS], "M8[ns]")
    return xr.Dataset({**bands, "crs": crs}, {"time": times, **create_coordinates()})


def save_cube(cube, path, chunks=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    images = [name for name, x in cube.data_vars.items() if x.ndim > 1 and chunks]
    if path.suffix == ".nc":
        encoding = {x: {"chunksizes": chunks, "zlib": True, "shuffle": x != "red"} for x in images}
        cube.to_netcdf(path, encoding=encoding, **{"engine": "h5netcdf"} | options)
    else:
        cube.to_zarr(path, encoding={name: {"chunks": chunks} for name in images}, **options)
    return path


def stack_bands(cube):
    stack = cube[list(BANDS)].to_dataarray("band").assign_attrs(cube.blue.attrs)
    return xr.Dataset({"reflectance": stack, "crs": cube.crs})


def decode_counts(cube):
    decoded = xr.decode_cf(cube)
    return decoded.drop_encoding()


def describe_crs_by_parameters(cube):
    parameters = {
        "grid_mapping_name": "transverse_mercator",
        "longitude_of_central_meridian": 15,
        "latitude_of_projection_origin": 0,
        "scale_factor_at_central_meridian": 0.9996,
        "false_easting": 500_000,
        "false_northing": 0,
        "horizontal_datum_name": "World Geodetic System 1984",
    }
    kilometres = {x: (x, cube[x].values / 1000, {"units": "km"}) for x in ("x", "y")}
    return cube.assign(crs=((), 0, parameters)).assign_coords(kilometres)


def convert_to_signed(cube):
    signed = {x: cube[x].astype("i2").assign_attrs(_FillValue=np.int16(7)) for x in BANDS}
    return cube.assign(signed)


def zip_store(store):
    archive = shutil.make_archive(store, "zip", store.parent, store.name)
    shutil.rmtree(store)
    return archive


WRITERS = {
    "netcdf": lambda x, d: save_cube(x, d / "a.nc"),
    "chunked": lambda x, d: save_cube(x, d / "a.nc", (1, 70, 300)),
    "deflated": lambda x, d: save_cube(x, d / "a.nc", (1, 256, 256)),
    "all dates in a chunk": lambda x, d: save_cube(x, d / "a.nc", (2, 260, 300)),
    "classic": lambda x, d: save_cube(convert_to_signed(x), d / "a.nc", engine="scipy"),
    "classic stack": lambda x, d: save_cube(
        stack_bands(convert_to_signed(x)), d / "a.nc", engine="scipy"
    ),
    "stack": lambda x, d: save_cube(stack_bands(x), d / "a.nc"),
    "bottom up": lambda x, d: save_cube(x.sortby("y"), d / "a.nc"),
    "transposed": lambda x, d: save_cube(x.transpose("x", "time", "y"), d / "a.nc"),
    "floats": lambda x, d: save_cube(decode_counts(x), d / "a.nc"),
    "cf parameters": lambda x, d: save_cube(describe_crs_by_parameters(x), d / "a.nc"),
    "elevation": lambda x, d: save_cube(x.assign(dem=x.red[0].drop_vars("time")), d / "a.nc"),
    "subdirectory": lambda x, d: save_cube(x, d / "job/a.nc"),
    "zarr 2": lambda x, d: save_cube(x, d / "a.zarr", (1, 128, 256), zarr_format=2),
    "zarr 3": lambda x, d: save_cube(x, d / "a.zarr", consolidated=False),
    "zarr floats": lambda x, d: save_cube(decode_counts(x), d / "a.zarr"),
    "zarr stack": lambda x, d: save_cube(stack_bands(x.sortby("y")), d / "a", (4, 1, 256, 200)),
    "zipped": lambda x, d: zip_store(save_cube(x, d / "a.zarr")),
}


@pytest.fixture(scope="module")
def geotiffs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("geotiffs")
    return [
        write(directory / f"a_{day}.tif", counts, BANDS, 1e-4, nodata=7, **UTM)
        for day, counts in zip(DAYS, COUNTS, strict=True)
    ]


def assert_same_scene(scene, geotiff):
    expected = cloudtag.open_scene(geotiff)
    assert (scene.grid.crs.to_epsg(), scene.grid.bounds) == (32633, expected.grid.bounds)
    assert scene.grid.transform.almost_equals(expected.grid.transform)
    bounds = expected.grid.bounds
    np.testing.assert_array_equal(scene.read_box(BANDS, bounds), expected.read_box(BANDS, bounds))


@pytest.mark.parametrize("form", WRITERS)
def test_each_date_reads_as_its_geotiff(tmp_path, geotiffs, form):
    WRITERS[form](create_cube(), tmp_path)
    paths = find_scenes(tmp_path)
    assert list(paths) == [f"a_{day}" for day in DAYS]
    for (path,), geotiff, day in zip(paths.values(), geotiffs, DAYS, strict=True):
        scene = pickle.loads(pickle.dumps(cloudtag.open_scene(path)))  # as for a dask worker
        assert scene.acquired == f"{day}T10:15:59Z"
        assert_same_scene(scene, geotiff)


@pytest.fixture(scope="module")
def bottom_up_scene(tmp_path_factory):
    path = tmp_path_factory.mktemp("cube") / "a.nc"
    return cloudtag.open_scene(save_cube(create_cube().isel(time=0).sortby("y"), path, (90, 130)))


@given(st.integers(0, HEIGHT - 1), st.integers(0, WIDTH - 1), st.integers(1, 400))
def test_any_window_has_the_pixels_of_the_whole(bottom_up_scene, top, left, size):
    box = Box.create_square(top, left, size) & bottom_up_scene.grid.bounds
    raw, _ = bottom_up_scene.source.read_raw(["red"], box, bottom_up_scene.grid.bounds)
    np.testing.assert_array_equal(raw["red"], COUNTS[0, 2][box.slices])


def test_masks_equal_those_of_geotiffs_and_damaged_files_are_skipped(tmp_path, geotiffs):
    scenes = tmp_path / "scenes"
    cube = create_cube()
    save_cube(cube, scenes / "a.nc", (1, 128, 128))
    save_cube(cube, scenes / "z.zarr", (1, 128, 128))
    first = cube.isel(time=0)
    for name, options in (("cut", {}), ("cut-classic", {"engine": "scipy"})):
        path = save_cube(convert_to_signed(first), scenes / f"{name}.nc", **options)
        os.truncate(path, path.stat().st_size - 100)
    (scenes / "page.nc").write_text("<html>Please log in</html>")
    (save_cube(first, scenes / "lost.zarr", (128, 128)) / "red/c/1/1").unlink()
    (save_cube(first, scenes / "broken.zarr", (128, 128)) / "red/c/1/1").write_bytes(b"half")
    shutil.rmtree(save_cube(first, scenes / "empty.zarr") / "green/c")
    save_cube(first.isel(x=[*range(50), *range(99, 200)]), scenes / "uneven.nc")
    damaged = ["broken", "cut", "cut-classic", "empty", "lost", "page", "uneven"]

    code, output = run_command("mask", scenes, "--out", "out", cwd=tmp_path)
    rows = read_rows(tmp_path / "out/summary.csv")
    assert (code, [row["scene"] for row in rows if row["status"] != "ok"]) == (1, damaged)
    assert all(f"{scenes / name}." in output for name in damaged)
    expected = cloudtag.mask(geotiffs, out=tmp_path / "expected")
    for layer in ("masks", "classes", "probability"):
        for day in DAYS:
            values = read(getattr(expected, layer)[f"a_{day}"])
            for name in ("a", "z"):
                np.testing.assert_array_equal(
                    read(tmp_path / f"out/{layer}/{name}_{day}.tif"), values
                )


def test_a_rerun_masks_only_the_dates_of_a_store_that_changed(tmp_path):
    cube = create_cube().isel(y=slice(64), x=slice(64))
    store = save_cube(cube.isel(time=[0]), tmp_path / "a.zarr")
    (mask,) = cloudtag.mask(store, out=tmp_path / "out").masks.values()
    modified = mask.stat().st_mtime_ns
    later = cube.isel(time=[1]).drop_vars("crs")
    xr.decode_cf(later).drop_encoding().to_zarr(store, append_dim="time")
    results = cloudtag.mask(store, out=tmp_path / "out")
    assert (len(results.masks), mask.stat().st_mtime_ns) == (2, modified)
    (store / "blue/c/0/0/0").write_bytes((store / "blue/c/1/0/0").read_bytes())
    cloudtag.mask(store, out=tmp_path / "out")
    assert mask.stat().st_mtime_ns != modified


def test_a_netcdf_chunk_that_was_never_written_is_nodata(tmp_path):
    path = save_cube(create_cube().isel(time=0).drop_vars("red"), tmp_path / "a.nc")
    with h5netcdf.File(path, "a") as file:
        options = {"fillvalue": 7, "chunks": (256, 256), "compression": "gzip"}
        red = file.create_variable("red", ("y", "x"), "u2", **options)
        red.attrs["scale_factor"] = 1e-4
        red[:256] = COUNTS[0, 2, :256]
    is_nodata = np.isnan(cloudtag.open_scene(path).read("red"))
    assert (is_nodata[256:].all(), is_nodata[:256].sum()) == (True, 20 * 60)


def test_a_chunk_that_no_band_stores_is_nodata(tmp_path):
    cube = create_cube().isel(time=0)
    store = save_cube(cube, tmp_path / "a.zarr", (100, 100))
    for band in BANDS:
        (store / band / "c/1/2").unlink()
    is_nodata = np.isnan(cloudtag.open_scene(store).read("red"))
    assert (is_nodata[100:200, 200:300].all(), is_nodata.sum()) == (True, 100 * 100 + 20 * 60)


@pytest.mark.parametrize(
    ("times", "labels"),
    [
        (["2023-05-01T10:00", "2023-05-01T10:01"], ["2023-05-01T100000", "2023-05-01T100100"]),
        (["2023-05-01", "2023-05-01"], ["2023-05-01T000000_0", "2023-05-01T000000_1"]),
        (["2023-05-01T10:00:00.123456789", "NaT"], ["2023-05-01", "1"]),
    ],
)
def test_each_date_has_its_own_name(tmp_path, times, labels):
    cube = create_cube().assign_coords(time=np.array(times, "M8[ns]"))
    path = save_cube(cube.isel(y=slice(8)), tmp_path / "a.nc")
    assert list(find_scenes(path)) == [f"a_{label}" for label in labels]
    with pytest.raises(cloudtag.SceneError, match=r"holds 2 dates\. Give one date as .*a\.nc#"):
        cloudtag.open_scene(path)


def test_a_file_that_gdal_wrote_is_read_with_the_options(tmp_path, geotiffs):
    with rasterio.open(geotiffs[0]) as dataset:
        plain = write(tmp_path / "plain.tif", dataset.read().astype("i2"), nodata=7, **UTM)
    rasterio.shutil.copy(plain, tmp_path / "a.nc", driver="netCDF")
    with pytest.raises(cloudtag.SceneError, match="Band1, Band2, Band3, Band4"):
        cloudtag.open_scene(tmp_path / "a.nc")
    options = cloudtag.ReadOptions.parse(BANDS, 1e-4)
    assert_same_scene(cloudtag.open_scene(tmp_path / "a.nc", options), geotiffs[0])


def test_counts_of_openeo_need_no_scale(tmp_path, geotiffs):
    cube = convert_to_signed(create_cube().isel(time=[0]))
    for band in BANDS:
        del cube[band].attrs["scale_factor"]
    cube = cube.rename(dict(zip(BANDS, ("B02", "B03", "B04", "B08"), strict=True)) | {"time": "t"})
    with pytest.raises(cloudtag.SceneError, match="whole numbers"):
        cloudtag.open_scene(save_cube(cube, tmp_path / "other.nc"))
    cube.attrs["institution"] = "openEO platform - Geotrellis backend"
    assert_same_scene(cloudtag.open_scene(save_cube(cube, tmp_path / "a.nc")), geotiffs[0])


def write_eopf_product(path):
    """Write a Level-2A product whose coordinates are those of the pixels' corners."""
    root = zarr.open_group(path, mode="w", zarr_format=2)
    root.attrs["stac_discovery"] = {
        "id": f"{EOPF_NAME}.SAFE",
        "properties": {"datetime": None, "start_datetime": "2023-05-01T10:15:59.024000+00:00"},
    }
    root.attrs["other_metadata"] = {
        "mean_sun_azimuth_angle_in_deg_for_all_bands_all_detectors": 155.5,
        "mean_sun_zenith_angle_in_deg_for_all_bands_all_detectors": 34,
    }
    counts = np.where(COUNTS[0] == 7, 0, COUNTS[0] + 1000)
    groups = {10: {"b02": 0, "b03": 1, "b04": 2, "b08": 3}, 20: {"b02": 3, "b11": 2, "b8a": 0}}
    for step, bands in groups.items():
        attrs = {"scale_factor": 1e-4, "add_offset": -0.1, "proj:epsg": 32633}
        attrs["proj:transform"] = [step, 0, 500_000, 0, -step, 5_000_000, 0, 0, 1]
        images = counts[:, :: step // 10, :: step // 10]
        variables = {band: (("y", "x"), images[i], attrs) for band, i in bands.items()}
        y, x = create_coordinates(step).values()
        xr.Dataset(variables, {"y": y + step / 2, "x": x - step / 2}).to_zarr(
            path, group=f"measurements/reflectance/r{step}m", zarr_format=2
        )
    return path


@pytest.mark.parametrize("form", ["directory", "renamed", "zip", "url"])
def test_an_eopf_product_gives_each_band_at_its_finest(tmp_path, geotiffs, form):
    store = write_eopf_product(tmp_path / ("a" if form in ("renamed", "zip") else "a.zarr"))
    with serve_directory(tmp_path) as url:
        path = {"url": f"{url}/a.zarr?sig=1"}.get(form, store)
        scene = cloudtag.open_scene(zip_store(store) if form == "zip" else path)
        image = scene.read_box([*BANDS, "swir1"], scene.grid.bounds)
    expected = cloudtag.open_scene(geotiffs[0])
    assert (scene.family, scene.grid, scene.notes) == ("Sentinel-2 EOPF product", expected.grid, ())
    assert (scene.values, scene.acquired) == ("surface", "2023-05-01T10:15:59Z")
    assert (scene.sun.azimuth, scene.sun.height) == (155.5, 56)
    np.testing.assert_allclose(image[:4], expected.read_box(BANDS, expected.grid.bounds), atol=1e-7)
    np.testing.assert_array_equal(image[4], image[2, ::2, ::2].repeat(2, 0).repeat(2, 1))


def test_a_store_that_needs_pickle_is_refused(tmp_path):
    cube = create_cube().isel(y=slice(8))
    store = save_cube(cube, tmp_path / "a.zarr", zarr_format=2, consolidated=False)
    metadata = json.loads((store / "x/.zarray").read_text())
    (store / "x/.zarray").write_text(json.dumps(metadata | {"compressor": {"id": "pickle"}}))
    with pytest.raises(cloudtag.SceneError, match=r"a\.zarr: cannot be read as Zarr .*pickle"):
        cloudtag.open_scene(store)


def test_a_cube_without_a_crs_keeps_its_coordinates_and_can_be_saved_again(tmp_path):
    cube = create_cube().isel(time=0, y=slice(64), x=slice(64)).drop_vars("crs")
    cube.x.attrs["units"] = "m"
    cube.red.attrs["scale_factor"] = "unknown"
    with pytest.raises(cloudtag.CloudtagError, match=r"a\.nc: cannot be read .*unknown"):
        cloudtag.mask(save_cube(cube, tmp_path / "a.nc"), out=tmp_path / "out")
    cube.red.attrs["scale_factor"] = 1e-4
    cube = cube.assign_coords(time=((), 3, {"units": "months since 2023-01-01"}))
    with pytest.raises(cloudtag.CloudtagError, match="no red band"):
        cloudtag.mask(save_cube(cube.drop_vars("red"), tmp_path / "a.nc"), out=tmp_path / "out")
    results = cloudtag.mask(save_cube(cube, tmp_path / "a.nc"), out=tmp_path / "out")
    with rasterio.open(results.masks["a"]) as dataset:
        assert (dataset.crs, dataset.transform) == (None, UTM["transform"])


def test_each_date_of_a_netcdf_file_at_a_signed_url_is_read(tmp_path, geotiffs):
    save_cube(create_cube(), tmp_path / "a.nc", (1, 256, 256))

    def require_signature(request, _response):
        return None if request.args.get("sig") == "secret" else Response(status=403)

    with serve_directory(tmp_path, require_signature) as url:
        paths = find_scenes(parse_location(f"{url}/a.nc?sig=secret"))
        for (path,), geotiff in zip(paths.values(), geotiffs, strict=True):
            assert "secret" not in str(path)
            assert_same_scene(cloudtag.open_scene(str(path)), geotiff)


def test_reading_gives_no_warning(tmp_path):
    paths = [WRITERS[form](create_cube(), tmp_path / form) for form in ("classic", "zarr 3")]
    (paths[1] / "notes.txt").touch()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for path in paths:
            cloudtag.open_scene(f"{path}#{DAYS[0]}").read("blue")
