"""Masks of scenes whose pixels are much finer or much coarser than the ready model's."""

import shutil

import numpy as np
import pytest
import rasterio.shutil
from affine import Affine
from helpers import BANDS, UTM, read, read_rows, write
from rasterio.enums import Resampling

import cloudtag
from cloudtag.data.grid.windows import Box
from cloudtag.data.synthetic import demo

IMAGE = np.nan_to_num(demo.generate_cloudy_scene(0, 256)[0], nan=0.1).astype(np.float32)


def write_scene(path, metres, image=IMAGE, **profile):
    transform = UTM["transform"] @ Affine.scale(metres / 10)
    return write(path, image, BANDS, crs=UTM["crs"], transform=transform, **profile)


@pytest.mark.parametrize("is_external", [True, False])
def test_a_stale_overview_changes_no_mask(tmp_path, is_external):
    current = write_scene(tmp_path / "scenes/current.tif", 2.5)
    stale = write_scene(tmp_path / "scenes/stale.tif", 2.5, np.full_like(IMAGE, 0.8))
    with rasterio.Env(TIFF_USE_OVR=is_external), rasterio.open(stale, "r+") as dataset:
        dataset.build_overviews([2, 4], Resampling.average)
        dataset.write(IMAGE)
    if is_external:
        shutil.copyfile(current, stale)
        expected = cloudtag.open_scene(current).read_decimated(BANDS, 4)
        np.testing.assert_array_equal(cloudtag.open_scene(stale).read_decimated(BANDS, 4), expected)
    layers = cloudtag.mask(tmp_path / "scenes", out=tmp_path / "out").probability
    np.testing.assert_array_equal(read(layers["stale"]), read(layers["current"]))


def test_narrow_nodata_in_a_fine_cog_stays_nodata(tmp_path):
    is_nodata = np.zeros(IMAGE.shape[1:], bool)
    is_nodata[:, 41:43] = is_nodata[101:107] = True
    plain = write_scene(tmp_path / "plain.tif", 2.5, np.where(is_nodata, -9, IMAGE), nodata=-9)
    rasterio.shutil.copy(plain, tmp_path / "a.tif", driver="COG", BLOCKSIZE=128, OVERVIEW_COUNT=2)
    assert cloudtag.open_scene(tmp_path / "a.tif").has_overviews
    mask = read(cloudtag.mask(tmp_path / "a.tif", out=tmp_path / "out").masks["a"])
    np.testing.assert_array_equal(mask == 255, is_nodata)


@pytest.mark.parametrize("resampling", ["nearest", "average", "cubic"])
@pytest.mark.parametrize(
    ("name", "metres", "nodata", "is_stale", "is_used"),
    [
        ("a", 10, None, False, True),
        ("a", 10, None, True, False),
        ("a", 10, 0, False, False),
        ("a", 2.5, None, False, False),
        ("S2A_MSIL2A_20200101T000000_N0209", 10, 0, False, True),
    ],
)
def test_an_overview_is_used_if_it_is_current_and_hides_no_nodata(
    tmp_path, resampling, name, metres, nodata, is_stale, is_used
):
    path = write_scene(tmp_path / f"{name}.tif", metres, nodata=nodata)
    with rasterio.open(path, "r+") as dataset:
        dataset.build_overviews([2], Resampling[resampling])
        if is_stale:
            dataset.write(IMAGE[:, ::-1])
    scene = cloudtag.open_scene(path)
    assert (scene.select_overview(BANDS, Box(0, 0, 128, 128)) is not scene) == is_used


def test_coarse_pixels_are_noted_or_refused(tmp_path):
    for metres in (30, 250, 1000, 12_000):
        write_scene(tmp_path / f"scenes/{metres}.tif", metres, IMAGE[:, :32, :32])
    with pytest.warns(UserWarning, match="meaningless"):
        result = cloudtag.mask(tmp_path / "scenes", out=tmp_path / "out")
    assert list(result.skipped) == ["12000"]
    assert "resolution" in result.skipped["12000"]
    notes = {row["scene"]: row["assumptions"] for row in read_rows(result.summary)}
    assert not notes["30"]
    assert all(f"applied to {metres} m" in notes[str(metres)] for metres in (250, 1000))

    forced = cloudtag.mask(tmp_path / "scenes/12000.tif", out=tmp_path / "all", resolution=12_000)
    assert "applied to 12000 m" in read_rows(forced.summary)[0]["assumptions"]
