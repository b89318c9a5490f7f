"""`Model.predict` on xarray cubes."""

import pickle
from dataclasses import replace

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
from helpers import BANDS, UTM, read, write
from hypothesis import given, settings
from hypothesis import strategies as st
from items import extract_stored_model
from scipy.ndimage import uniform_filter

import cloudtag
from cloudtag.data.synthetic import demo

NUMBERS = ["B02", "B03", "B04", "B08"]


@pytest.fixture(scope="module")
def ready():
    return cloudtag.load_model()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A model of four bands whose network is a quick filter, so that every seam would show."""
    real = cloudtag.load_model(extract_stored_model(tmp_path_factory.mktemp("model")))

    def run(image):
        cloud = np.minimum(3 * uniform_filter(image[0], 193), 1)
        return np.stack([1 - cloud, cloud, *[0 * cloud] * (real.inference.classes - 2)])

    return replace(real, inference=replace(real.inference, run=run, window=256))


@pytest.fixture(scope="module")
def counts():
    """Sentinel-2 counts with no offset, which span several blocks."""
    image = np.tile(demo.generate_cloudy_scene(0, 256)[0] - 0.03, (1, 3, 5))[:, :700, :1100]
    return (1e4 * image).clip(1).astype(np.uint16)


@pytest.fixture(scope="module")
def dated(tmp_path_factory):
    items = cubes.write_dated_items(tmp_path_factory.mktemp("items"))
    return list(map(pystac.Item.from_dict, items))


def create_cube(values, labels=BANDS, **attrs):
    dims = ("time", "band", "y", "x")[-values.ndim :]
    return xr.DataArray(values, {"band": list(labels)}, dims, attrs=attrs)


def assert_like_array(result, model, image, **options):
    expected = model.predict(image, BANDS, **options)
    np.testing.assert_allclose(result.probability, expected.probability, atol=1e-5)
    assert np.mean(result.mask.values != expected.mask) < 1e-4
    assert np.mean(result.classes.values != expected.classes) < 1e-4


@settings(max_examples=4)
@given(st.integers(1, 4), st.integers(150, 800), st.integers(150, 1200), st.sampled_from([0, 40]))
def test_no_result_depends_on_the_chunks_or_the_blocks(model, counts, bands, rows, columns, buffer):
    cube = create_cube(counts).chunk(band=bands, y=rows, x=columns)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed early")):
        result = model.predict(cube, scale=1e-4, buffer=buffer)
    assert result.mask.chunks == cube.chunks[1:]
    assert_like_array(result.compute(), model, counts * 1e-4, buffer=buffer)


@pytest.mark.parametrize("metres", [5, 30])
def test_a_cube_gets_the_masks_of_its_file(ready, counts, tmp_path, metres):
    values = counts[:, :300].copy()
    transform = UTM["transform"] @ Affine.scale(metres / 10)
    values = np.concatenate([values, values[..., ::-1]], axis=-1)
    values[:, :40, :70] = 0
    file = write(tmp_path / "a.tif", values, BANDS, 1e-4, crs=UTM["crs"], transform=transform)
    cube = rioxarray.open_rasterio(file, chunks={"x": 500})
    result = ready.predict(cube).compute()
    expected = read(cloudtag.mask(file, out=tmp_path / "out").masks["a"])
    np.testing.assert_array_equal(result.mask, expected)
    result.mask.rio.to_raster(tmp_path / "mask.tif")
    saved = rioxarray.open_rasterio(tmp_path / "mask.tif").rio
    assert (saved.crs, saved.transform(), saved.nodata) == (UTM["crs"], transform, 255)


def test_a_network_that_is_not_local_masks_a_block_in_its_windows(model, counts):
    def run(image):
        assert max(image.shape) <= model.inference.window
        return np.stack([1 - image[0], image[0], *[0 * image[0]] * (model.inference.classes - 2)])

    inference = replace(model.inference, run=run, is_local=False)
    other = replace(model, card=replace(model.card, resolution=30), inference=inference)
    result = other.predict(create_cube(counts), scale=1e-4)
    np.testing.assert_allclose(result.probability, np.minimum(counts[0] * 1e-4, 1), atol=1e-5)
    for resolution in (7, 30, 45):
        expected = other.predict(counts[:, :300], BANDS, scale=1e-4, resolution=resolution)
        actual = other.predict(create_cube(counts[:, :300]), scale=1e-4, resolution=resolution)
        np.testing.assert_array_equal(actual.probability, expected.probability)


def test_the_loaders_agree_on_earth_searchs_items(model, dated):
    from_odc = model.predict(odc.stac.load(dated, chunks={}), scale=1e-4).compute()
    assert dict(from_odc.sizes) == {"time": 3, "y": cubes.SIZE, "x": cubes.SIZE}
    assert from_odc.odc.crs == UTM["crs"]
    assert (from_odc.mask.mean(["y", "x"]) > 0.05).values.tolist() == [True, False, True]
    bounds = tuple(np.round(from_odc.rio.bounds()))
    for rescale in (False, True):  # which takes out an offset that is no longer in
        stack = stackstac.stack(dated, list(BANDS), 32633, 10, bounds=bounds, rescale=rescale)
        result = model.predict(stack).compute()
        np.testing.assert_allclose(result.probability, from_odc.probability, atol=1e-5)
        assert (result.mask.rio.crs, list(result.id)) == (UTM["crs"], [x.id for x in dated])
        assert not {"band", "common_name"} & set(result.coords)
    with pytest.warns(UserWarning, match="too bright to show"):
        model.predict(stack[0] + 0.5).compute()


FORMS = {
    "numbers": lambda c: (c.assign_coords(band=NUMBERS), {"scale": 1e-4}),
    "order": lambda c: (c[::-1].transpose("x", "band", "y"), {"scale": 1e-4}),
    "dataset": lambda c: (c.to_dataset("band").assign(id=1).rename(y="lat", x="lon") * 1e-4, {}),
    "keyword": lambda c: (c.drop_vars("band"), {"bands": BANDS, "scale": [1e-4] * 4}),
    "long_name": lambda c: (
        c.assign_coords(band=[1, 2, 3, 4]).assign_attrs(long_name=BANDS)[[2, 0, 3, 1]] * 1e-4,
        {},
    ),
    "attributes": lambda c: ((c + 1000).assign_attrs(scale_factor=1e-4, add_offset=-0.1), {}),
    "stale scale": lambda c: ((c * 1e-4).assign_attrs(scale_factor=1e-4), {}),
    "stale offset": lambda c: (c.assign_attrs(scale_factor=1e-4, add_offset=-0.1), {"offset": 0}),
    "overruled": lambda c: (c.assign_attrs(scale_factor=2e-5), {"scale": 1e-4}),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_cube_gives_the_same(model, counts, form):
    cube, options = FORMS[form](create_cube(counts[:, :90, :120]))
    result = model.predict(cube, **options)
    assert not result.chunks
    result = result.transpose("y", "x") if form == "order" else result
    assert_like_array(result, model, counts[:, :90, :120] * 1e-4)


def test_the_offset_may_differ_by_date_and_an_empty_date_is_nodata(model, counts):
    part = counts[:, :90, :120]
    cube = create_cube(np.stack([part, part + 1000, 0 * part]), NUMBERS).assign_coords(
        time=[1, 2, 3]
    )
    result = model.predict(cube, scale=1e-4, offset=xr.where(cube.time[::-1] > 1, -0.1, 0))
    np.testing.assert_allclose(result.probability[0], result.probability[1], atol=1e-5)
    assert (result.mask[2] == 255).all()


@pytest.mark.parametrize(
    ("fill", "bands", "attrs"),
    [(0, 1, {}), (-0.1, 4, {}), (6.5535, 4, {}), (np.nan, 1, {}), (0.777, 1, {"nodata": 0.777})],
)
def test_fill_is_nodata_in_every_block(model, counts, fill, bands, attrs):
    image = counts * 1e-4
    is_fill = np.tri(*counts.shape[1:], 400, bool)
    image[:bands, is_fill] = fill
    assert ((model.predict(create_cube(image, **attrs)).mask == 255) == is_fill).all()


def test_two_tiles_may_share_a_time(model, counts):
    cube = create_cube(np.stack([counts[:, :50, :50]] * 2)).assign_coords(time=[7, 7])
    first, second = model.predict(cube, scale=1e-4, offset=0 * cube.time).probability
    xr.testing.assert_identical(first, second)


def test_a_sliver_that_the_sample_misses_is_scaled_too(model, counts):
    values = np.zeros((4, 40, 2100), np.uint16)
    values[..., :60] = counts[:, :40, :60]
    result = model.predict(create_cube(values, scale_factor=1e-4))
    assert_like_array(result, model, values * 1e-4)


def test_an_array_needs_band_names(model, counts):
    with pytest.raises(cloudtag.CloudtagError, match="bands"):
        model.predict(counts, scale=1e-4)


def test_a_picture_needs_no_scale(ready, counts):
    picture = (counts[2::-1, :96, :96] // 25).clip(1, 255).astype("u1")
    colours = BANDS[2::-1]
    expected = ready.predict(picture, colours).probability
    result = ready.predict(create_cube(picture, colours))
    np.testing.assert_allclose(result.probability, expected, atol=1e-4)


MISTAKES = {
    r"bands \(1, 2, 3, 4\) do not name.*bands=": lambda c: (c.drop_vars("band") * 1e-4, {}),
    "has 4 bands and bands is": lambda c: (c * 1e-4, {"bands": ["blue"]}),
    "no nir band": lambda c: (c[:3] * 1e-4, {}),
    "dimensions band, y and x": lambda c: (c[0] * 1e-4, {}),
    "None may be empty": lambda c: (c[:, :0] * 1e-4, {}),
    "whole numbers.*scale=": lambda c: (c, {}),
    "reflectance of.*scale=": lambda c: (c * 1.0, {}),
    "no reflectance reaches": lambda c: (c * 1e-4, {"scale": 1e-4}),
    "2 numbers for 4 bands": lambda c: (c, {"scale": [1e-4, 1e-4]}),
    "must be above 0": lambda c: (c, {"scale": 0}),
    "may hold the 1000.*offset=-0.1": lambda c: (
        (c + 1000).assign_coords(band=NUMBERS),
        {"scale": 1e-4},
    ),
    "removed twice": lambda c: (c.assign_coords(band=NUMBERS) * 1e-4 - 0.1, {}),
    "Landsat 8's counts": lambda c: (c * 5 + 5000, {"scale": 1e-4}),
    "threshold must be in": lambda c: (c * 1e-4, {"threshold": 50}),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_refused(model, counts, message):
    cube, options = MISTAKES[message](create_cube(counts[:, :256, :256]))
    with pytest.raises(cloudtag.CloudtagError, match=message):
        model.predict(cube, **options)


def test_a_model_pickles_without_its_file(counts, tmp_path):
    model = cloudtag.load_model(extract_stored_model(tmp_path))
    image = counts[:, :64, :64] * 1e-4
    (tmp_path / "model").unlink()
    copy = pickle.loads(pickle.dumps(model))
    assert_like_array(copy.predict(create_cube(image)), model, image)


def test_a_cube_computes_in_another_process(ready, dated):
    result = ready.predict(odc.stac.load(dated, chunks={"x": 128}), scale=1e-4)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with Client(n_workers=1, threads_per_worker=2, **local) as client:
        xr.testing.assert_identical(result.compute(scheduler=client.get), result.compute())
