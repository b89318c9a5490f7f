"""Reading at a coarser pixel size, from the files' own overviews."""

import shutil

import numpy as np
import pytest
import rasterio.shutil
from helpers import UTM, read, write
from products import pack_directory, write_jp2

import cloudtag
from cloudtag.data.grid.resampling import create_resampling_reader
from cloudtag.data.grid.windows import Box
from cloudtag.data.scenes.working_grid import create_working_reader
from cloudtag.data.synthetic import demo

VISIBLE = ("blue", "green", "red")
HALF = Box(0, 0, 300, 300)


def write_product(root, border=0, red_border=0):
    image = np.nan_to_num(demo.generate_landscape(np.random.default_rng(0), 600)).clip(
        0.01
    )  # some rings to 0
    image[:, :, :border] = image[2, :, :red_border] = 0
    for band, layer in zip(("B02", "B03", "B04"), image[:3], strict=True):
        write_jp2(root / f"S2A.SAFE/T_{band}.jp2", (1e4 * layer).astype(np.uint16), **UTM)
    value = "<QUANTIFICATION_VALUE>10000</QUANTIFICATION_VALUE>"
    (root / "S2A.SAFE/MTD_MSIL1C.xml").write_text(f"<Product>{value}</Product>")
    return root / "S2A.SAFE"


def test_a_zipped_product_is_decoded_at_half_size(tmp_path):
    scene = cloudtag.open_scene(pack_directory(write_product(tmp_path), "zip"))
    assert scene.select_overview(VISIBLE, HALF).grid.bounds == HALF
    assert scene.select_overview(VISIBLE, Box(0, 0, 400, 400)) is scene
    exact = create_resampling_reader(
        lambda box: scene.read_stack(VISIBLE, box), scene.grid.bounds, HALF
    )(HALF)
    assert 0 < abs(create_working_reader(scene, VISIBLE, HALF)(HALF) - exact).mean() < 0.004


@pytest.mark.parametrize("red_border", [51, 75])
def test_nodata_is_restored_to_the_pixel(tmp_path, red_border):
    product = write_product(tmp_path, 51, red_border)
    (mask,) = map(read, cloudtag.mask(product, out=tmp_path / "out", resolution=20).masks.values())
    assert (mask[:, :red_border] == 255).all()
    assert (mask[:, red_border:] != 255).all()


@pytest.mark.parametrize("driver", ["GTiff", "COG"])
def test_a_geotiff_is_reduced_only_if_it_has_overviews(tmp_path, driver):
    plain = write(tmp_path / "plain.tif", np.full((3, 600, 600), 0.1, np.float32), VISIBLE, **UTM)
    rasterio.shutil.copy(plain, tmp_path / "a.tif", driver=driver)
    scene = cloudtag.open_scene(tmp_path / "a.tif")
    assert (scene.select_overview(VISIBLE, HALF) is scene) == (driver == "GTiff")


def test_an_archives_overview_files_are_never_read(tmp_path):
    directory = write_product(tmp_path)
    other = write(tmp_path / "other.tif", np.ones((300, 300), np.uint16))
    rasterio.shutil.copy(other, tmp_path / "other.vrt", driver="VRT")
    for band in list(directory.glob("*.jp2")):
        shutil.copy(tmp_path / "other.vrt", f"{band}.ovr")
    scene = cloudtag.open_scene(pack_directory(directory, "zip"))
    assert scene.select_overview(VISIBLE, HALF) is scene
