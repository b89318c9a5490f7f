"""A Sentinel-2 tile, scaled down: JPEG 2000's levels stand in for green and red exactly."""

from unittest import mock

import numpy as np
import pytest
import rasterio.shutil
import xarray as xr
from affine import Affine
from helpers import UTM, read, write
from products import pack_directory

import cloudtag
from cloudtag.data.grid.windows import Box
from cloudtag.data.scenes import subsampling
from cloudtag.data.scenes.arrays import open_array
from cloudtag.data.scenes.readers.file_source import FileSource
from cloudtag.data.synthetic import demo

BANDS = ("blue", "green", "red", "swir1")
BOUNDS = Box(0, 0, 1060, 1100)
XML = (
    "<Product><QUANTIFICATION_VALUE>10000</QUANTIFICATION_VALUE>"
    + "".join(f'<RADIO_ADD_OFFSET band_id="{n}">-1000</RADIO_ADD_OFFSET>' for n in range(13))
    + "</Product>"
)


@pytest.fixture(scope="module")
def counts():
    image = np.nan_to_num(demo.generate_cloudy_scene(0, 256)[0], nan=0.1).clip(0.01)
    counts = (1e4 * np.tile(image, (1, 5, 5))[:, *BOUNDS.slices] + 1000).astype(np.uint16)
    counts[3] = counts[3, ::2, ::2].repeat(2, 0).repeat(2, 1)
    counts[0, 1030:, :301] = counts[1, 100:121, 1041:1077] = 0  # footprints differ between bands
    counts[0, 500, 500:503] = counts[2, 500, 502] = counts[1, 700, 701] = 0  # clipped dark ground
    return counts


@pytest.fixture(scope="module")
def product(counts, tmp_path_factory):
    root = tmp_path_factory.mktemp("tile")
    (directory := root / "S2A.SAFE").mkdir()
    (directory / "MTD_MSIL1C.xml").write_text(XML)
    for label, layer in zip(("B02", "B03", "B04", "B11"), counts, strict=True):
        step = 2 if label == "B11" else 1
        grid = UTM | {"transform": UTM["transform"] @ Affine.scale(step)}
        plain = write(root / f"{label}.tif", layer[::step, ::step], **grid)
        size = 1024 if step == 1 else 320
        options = {"reversible": True, "quality": 100, "blockxsize": size, "blockysize": size}
        rasterio.shutil.copy(plain, directory / f"T_{label}.jp2", driver="JP2OpenJPEG", **options)
    return directory


def open_counts(counts):
    return open_array(np.ma.masked_equal(counts, 0), BANDS, 1e-4, -0.1)


def test_the_levels_give_the_values_that_an_array_does(product, counts):
    expected = subsampling.SubsampledReader(open_counts(counts), BANDS)(BOUNDS)
    is_nodata = (counts == 0).any(axis=0)
    is_nodata[700, 701] = False
    np.testing.assert_array_equal(np.isnan(expected[0]), is_nodata)
    exact = open_counts(counts).read_stack(BANDS, BOUNDS)
    np.testing.assert_array_equal(expected[[0, 3], :700], exact[[0, 3], :700])
    assert 0 < np.nanmean(abs(expected - exact)) < 0.003
    for scene in (cloudtag.open_scene(product), open_counts(counts)):
        for box in BOUNDS.split_into_tiles(347):
            actual = subsampling.SubsampledReader(scene, BANDS)(box)
            np.testing.assert_array_equal(actual, expected[:, *box.slices])


def test_green_and_red_are_not_decoded_at_full_size(product):
    reader = subsampling.SubsampledReader(cloudtag.open_scene(product), BANDS)
    options = {"autospec": True, "side_effect": FileSource.read_raw}
    with mock.patch.object(FileSource, "read_raw", **options) as read_raw:
        reader(Box(0, 0, 1024, 1024))
    calls = (call.args for call in read_raw.call_args_list)
    full_size = {name for _, names, _, bounds in calls if bounds == BOUNDS for name in names}
    assert full_size == {"blue", "swir1"}


def test_a_zip_and_a_cube_of_its_pixels_give_equal_layers(product, counts, tmp_path, monkeypatch):
    cube = xr.DataArray(counts, {"band": list(BANDS)}, ("band", "y", "x"), attrs={"nodata": 0})
    model = cloudtag.load_model()
    exact = model.predict(cube, scale=1e-4, offset=-0.1).probability.to_numpy()
    monkeypatch.setattr(subsampling, "TILE_BOUNDS", BOUNDS)
    expected = model.predict(cube.chunk(x=600), scale=1e-4, offset=-0.1).compute()
    assert not np.array_equal(expected.probability, exact, equal_nan=True)
    cloudtag.mask(pack_directory(product, "zip"), out=tmp_path)
    percent = np.nan_to_num(100 * expected.probability.to_numpy().astype(float), nan=255)
    for layer, values in (("classes", expected.classes), ("probability", percent.astype("u1"))):
        np.testing.assert_array_equal(read(*(tmp_path / layer).glob("*.tif")), values)
