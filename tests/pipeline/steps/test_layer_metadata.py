"""The layers describe themselves, also to a program that has only the GeoTIFF."""

import hashlib
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from helpers import BANDS, UTM, read, read_rows, write

import cloudtag
from cloudtag.data.synthetic import demo


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scenes")
    image = demo.generate_cloudy_scene(0, 128)[0][:4]
    write(directory / "field_2021-07-04.tif", image, BANDS, **UTM)
    write(directory / "undated.tif", np.tile(image, (1, 1, 9)), BANDS, **UTM)  # several windows
    return directory


@pytest.fixture(scope="module")
def results(scenes, tmp_path_factory):
    return cloudtag.mask(scenes, out=tmp_path_factory.mktemp("out"), threshold=0.4, shadow_buffer=2)


def read_category_names(path, tmp_path):
    """Return what GDALGetRasterCategoryNames gives, which a copy as VRT holds."""
    rasterio.shutil.copy(path, tmp_path / "copy.vrt", driver="VRT")
    return [element.text for element in ElementTree.parse(tmp_path / "copy.vrt").iter("Category")]


@pytest.mark.parametrize(("name", "date"), [("field_2021-07-04", "2021-07-04"), ("undated", None)])
def test_each_geotiff_holds_its_metadata(results, tmp_path, name, date):
    classes = read(results.classes[name])
    valid = classes[classes != 255]
    meanings = "clear cloud", "clear thick_cloud thin_cloud shadow", None
    layers = results.masks, results.classes, results.probability
    for layer, expected_meanings in zip(layers, meanings, strict=True):
        with rasterio.open(shutil.copy(layer[name], tmp_path)) as dataset:
            tags = dataset.tags()
        assert (tags.get("date"), tags.get("flag_meanings")) == (date, expected_meanings)
        assert float(tags["cloud_cover"]) == pytest.approx(np.isin(valid, (1, 2)).mean(), 1e-5)
        assert float(tags["shadow_cover"]) == pytest.approx((valid == 3).mean(), 1e-5)
        assert (tags["threshold"], tags["shadow_buffer"]) == ("0.4", "2")
        assert tags["model_sha256"] == hashlib.sha256(results.model.read_bytes()).hexdigest()
        assert tags["cloudtag_version"] == cloudtag.__version__


def test_gdal_gives_the_class_names(results, tmp_path):
    assert read_category_names(results.masks["undated"], tmp_path) == ["clear", "cloud"]
    expected = ["clear", "thick_cloud", "thin_cloud", "shadow"]
    assert read_category_names(results.classes["undated"], tmp_path) == expected


def test_the_summary_ends_with_the_date(results):
    rows = read_rows(results.summary)
    assert [list(row.items())[-1] for row in rows] == [("date", "2021-07-04"), ("date", "")]


def test_statistics_of_a_gis_keep_a_result_current_and_do_not_outlive_it(scenes, tmp_path):
    scene = scenes / "field_2021-07-04.tif"
    (mask,) = cloudtag.mask(scene, out=tmp_path).masks.values()
    with rasterio.open(mask) as dataset:
        dataset.stats()  # saved in the .aux.xml
    modified = mask.stat().st_mtime_ns
    cloudtag.mask(scene, out=tmp_path)
    assert mask.stat().st_mtime_ns == modified
    assert "STATISTICS" in mask.with_suffix(".tif.aux.xml").read_text()
    cloudtag.mask(scene, out=tmp_path, buffer=3)
    assert "STATISTICS" not in mask.with_suffix(".tif.aux.xml").read_text()
    assert not (tmp_path / "kept").exists()
