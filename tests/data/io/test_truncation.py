import gzip
import os
import shutil

import numpy as np
import pytest
import rasterio.shutil
from helpers import UTM, write

from cloudtag.data.errors import SceneError
from cloudtag.data.io.rasters import open_raster
from cloudtag.data.io.sources import Source

VALUES = np.random.default_rng(0).integers(1, 255, (3, 300, 320), np.uint8)


def write_raster(directory, name, driver, **options):
    plain = write(directory / "plain.tif", VALUES[:1] if driver == "netCDF" else VALUES, **UTM)
    (directory / "scene").mkdir()
    rasterio.shutil.copy(plain, directory / "scene" / name, driver=driver, **options)
    return directory / "scene" / name


def truncate_file(path):
    os.truncate(path, int(path.stat().st_size * 0.8))


def assert_complete(source):
    with open_raster(source) as dataset:
        np.testing.assert_array_equal(dataset.read(1), VALUES[0])


def assert_refused(source, message):
    with pytest.raises(SceneError, match=message), open_raster(source):
        pass


@pytest.mark.parametrize(
    ("name", "driver", "options"),
    [
        *(("a.dat", "ENVI", {"interleave": order}) for order in ("bsq", "bil", "bip")),
        ("a.bil", "EHdr", {}),
        ("a.bmp", "BMP", {}),
        ("a.nc", "netCDF", {}),
        ("a.pix", "PCIDSK", {}),
    ],
)
def test_truncated_raw_raster_is_refused_on_opening(tmp_path, name, driver, options):
    path = write_raster(tmp_path, name, driver, **options)
    vrt = tmp_path / "a.vrt"
    rasterio.shutil.copy(path, vrt, driver="VRT")
    assert_complete(path)
    assert_complete(vrt)
    truncate_file(path)
    assert_refused(path, name)
    assert_refused(vrt, "a.vrt")


def test_truncated_file_of_a_raw_vrt_band_is_refused(tmp_path):
    (tmp_path / "a.bin").write_bytes(VALUES[0].tobytes())
    (tmp_path / "a.vrt").write_text(
        '<VRTDataset rasterXSize="320" rasterYSize="300">'
        '<VRTRasterBand dataType="Byte" band="1" subClass="VRTRawRasterBand">'
        '<SourceFilename relativeToVRT="1">a.bin</SourceFilename></VRTRasterBand></VRTDataset>'
    )
    assert_complete(tmp_path / "a.vrt")
    os.truncate(tmp_path / "a.bin", VALUES[0].size - 1)
    assert_refused(tmp_path / "a.vrt", "a.bin is truncated")


def test_a_tiled_pcidsk_file_is_read(tmp_path):
    assert_complete(write_raster(tmp_path, "a.pix", "PCIDSK", interleaving="TILED"))


@pytest.mark.parametrize("is_compressed", [False, True])
def test_envi_length_includes_header_offset_and_compression(tmp_path, is_compressed):
    path = write_raster(tmp_path, "a.dat", "ENVI")
    header = path.with_suffix(".hdr")
    content = bytes(7) + path.read_bytes()
    text = header.read_text().replace("header offset = 0", "header offset = 7")
    header.write_text(text + "file compression = 1\n" * is_compressed)
    path.with_name("a.dat.aux.xml").unlink()
    path.write_bytes(gzip.compress(content) if is_compressed else content)
    assert_complete(path)
    path.write_bytes(gzip.compress(content)[:-99] if is_compressed else content[:-1])
    assert_refused(path, "a.dat")


@pytest.mark.parametrize("archive_format", ["zip", "tar"])
def test_truncated_raster_in_an_intact_archive_is_refused(tmp_path, archive_format):
    path = write_raster(tmp_path, "a.dat", "ENVI")
    shutil.make_archive(tmp_path / "whole", archive_format, path.parent)
    truncate_file(path)
    shutil.make_archive(tmp_path / "cut", archive_format, path.parent)
    assert_complete(Source(tmp_path / f"whole.{archive_format}", "a.dat"))
    assert_refused(Source(tmp_path / f"cut.{archive_format}", "a.dat"), "a.dat is truncated")


def test_truncated_png_is_refused_on_reading(tmp_path):
    truncate_file(path := write_raster(tmp_path, "a.png", "PNG"))
    with pytest.raises(SceneError, match=r"a\.png"), open_raster(path) as dataset:
        dataset.read()
