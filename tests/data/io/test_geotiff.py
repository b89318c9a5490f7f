"""The COG writer, checked against what GDAL and tifffile read."""

import numpy as np
import pytest
import rasterio
import tifffile
from affine import Affine
from helpers import UTM
from hypothesis import example, given, settings
from hypothesis import strategies as st
from rasterio.crs import CRS

from cloudtag.data.grid.windows import Box
from cloudtag.data.io import geotiff
from cloudtag.data.io.rasters import Grid

TRANSFORMS = [UTM["transform"], UTM["transform"] @ Affine.rotation(20), Affine(2, 0, 5, 0, 3, 7)]


def write_values(path, values, transform=TRANSFORMS[0], palette=None, tags=None):
    grid = Grid(*values.shape, CRS.from_user_input(UTM["crs"]), transform)
    geotiff.write_layer(path, lambda box: values[box.slices], grid, "a <title>", palette, tags)
    return path


@settings(max_examples=12)
@given(st.integers(1, 2200), st.integers(1, 1100), st.sampled_from(TRANSFORMS), st.booleans())
@example(1, 4100, TRANSFORMS[0], False)
@example(2049, 513, TRANSFORMS[0], True)
def test_every_level_holds_the_pixels(tmp_path_factory, height, width, transform, is_bigtiff):
    values = np.random.default_rng(0).integers(0, 101, (height, width), np.uint8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(geotiff, "_MAX_CLASSIC_BYTES", 0 if is_bigtiff else 2**31)
        path = write_values(tmp_path_factory.mktemp("cog") / "a.tif", values, transform)
    with rasterio.open(path) as layer:
        assert (layer.crs, layer.transform, layer.nodata) == (UTM["crs"], transform, 255)
        assert layer.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        np.testing.assert_array_equal(layer.read(1), values)
        overview_count = len(layer.overviews(1))
    with tifffile.TiffFile(path) as tiff:
        pages = list(tiff.pages)
        assert tiff.is_bigtiff == is_bigtiff
        assert len(pages) == overview_count + 1
        assert max(pages[-1].shape) <= 512
        offsets = [page.offset for page in pages]
        offsets += [offset for page in reversed(pages) for offset in page.dataoffsets]
        assert offsets == sorted(offsets)
        assert not any(page.offset % 2 for page in pages)
        for level, page in enumerate(pages):
            top, left = (min(2**level // 2, length - 1) for length in values.shape)
            expected = values[top :: 2**level, left :: 2**level]
            np.testing.assert_array_equal(page.asarray().reshape(page.shape), expected)


def test_gdal_reads_the_palette_and_any_text(tmp_path):
    tags = {"note": "a &amp; <b> \"é\" 'c'"}
    values = np.eye(9, dtype=np.uint8)
    path = write_values(tmp_path / "a.tif", values, palette={1: (255, 9, 70)}, tags=tags)
    with rasterio.open(path) as layer:
        assert layer.colormap(1)[1] == (255, 9, 70, 255)
        assert layer.descriptions == ("a <title>",)
        assert layer.tags()["note"] == tags["note"]
    np.testing.assert_array_equal(geotiff.read_layer(path, Box(0, 0, 9, 9)), values)
