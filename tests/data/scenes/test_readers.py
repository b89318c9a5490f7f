import numpy as np
import pytest
import rasterio
from affine import Affine
from helpers import BANDS, UTM, write
from hypothesis import given
from hypothesis import strategies as st

from cloudtag import CloudtagError, ReadOptions, open_scene
from cloudtag.data.grid.windows import Box
from cloudtag.data.scenes.discovery import find_scenes

COUNTS = np.random.default_rng(0).integers(200, 6000, (4, 40, 50)).astype(np.uint16)
REFLECTANCE = (COUNTS * 0.0001).astype(np.float32)
SCALED = ReadOptions.parse(scale="0.0001", offset="0")


def read_bands(scene):
    return np.stack([scene.read(band) for band in BANDS])


def write_band_files(directory, names=("B02", "B03", "B04", "B08"), counts=COUNTS):
    for name, band in zip(names, counts, strict=True):
        write(directory / f"{name}.tif", band, **UTM)
    return directory


def test_floats_counts_and_offset_counts_read_alike(tmp_path):
    paths = [
        write(tmp_path / "floats.tif", REFLECTANCE, BANDS),
        write(tmp_path / "counts.tif", COUNTS, BANDS, 0.0001),
        write(tmp_path / "offset.tif", COUNTS + 1000, BANDS, 0.0001, -0.1),
    ]
    for path in paths:
        image = read_bands(open_scene(path))
        assert image.dtype == np.float32
        np.testing.assert_allclose(image, REFLECTANCE, atol=1e-7)


@given(
    order=st.permutations(range(4)), spell=st.sampled_from([str.upper, str.title, " {} ".format])
)
def test_bands_are_found_by_name_in_any_order(tmp_path, order, spell):
    path = write(tmp_path / "a.tif", REFLECTANCE[order], [spell(BANDS[i]) for i in order])
    np.testing.assert_array_equal(read_bands(open_scene(path)), REFLECTANCE)


def test_options_name_and_scale_a_silent_file(tmp_path):
    path = write(tmp_path / "a.tif", COUNTS)
    scene = open_scene(path, ReadOptions.parse("nir,_,green,blue", "1e-4,1,1e-4,2e-4", "0.01"))
    assert list(scene.bands) == ["blue", "green", "nir"]
    np.testing.assert_allclose(scene.read("blue"), REFLECTANCE[3] * 2 + 0.01, atol=1e-6)


def test_metadata_wins_over_options_and_says_so(tmp_path):
    path = write(tmp_path / "a.tif", COUNTS, BANDS, 0.0001)
    scene = open_scene(path, ReadOptions.parse("red,green,blue,nir", "0.5"))
    np.testing.assert_allclose(read_bands(scene), REFLECTANCE, atol=1e-7)
    assert len(scene.notes) == 2


@pytest.mark.parametrize(
    ("values", "names", "options", "message"),
    [
        (COUNTS, BANDS, ReadOptions(), r"whole numbers \(\d+ to \d+\).*--scale"),
        (COUNTS.astype("f4"), BANDS, ReadOptions(), "reflectance of .*--scale"),
        (REFLECTANCE, None, ReadOptions(), "do not name blue.*--bands"),
        (REFLECTANCE, None, ReadOptions.parse("blue,green,red"), "--bands lists 3"),
        (REFLECTANCE, ("B2", "B3", "B4", "B5"), ReadOptions(), "do not name blue"),
        (REFLECTANCE, ("blue", "green", "red", "red"), ReadOptions(), "two bands are named red"),
        (COUNTS, BANDS, ReadOptions.parse(scale="1e-4,1e-4"), "2 numbers for 4 bands"),
    ],
)
def test_doubt_is_refused(tmp_path, values, names, options, message):
    with pytest.raises(CloudtagError, match=rf"a\.tif.*{message}"):
        open_scene(write(tmp_path / "a.tif", values, names), options).read("blue")


@pytest.mark.parametrize(
    ("fill", "nodata"), [(np.nan, None), (-9999, -9999), (-9999, None), (0, None), (np.inf, None)]
)
def test_fill_is_nodata(tmp_path, fill, nodata):
    border = np.tri(40, 50, -20, dtype=bool)
    path = write(tmp_path / "a.tif", np.where(border, fill, REFLECTANCE), BANDS, nodata=nodata)
    np.testing.assert_array_equal(np.isnan(open_scene(path).read("red")), border)


def test_a_mask_band_is_nodata(tmp_path):
    path, border = write(tmp_path / "a.tif", REFLECTANCE, BANDS), np.tri(40, 50, dtype=bool)
    with rasterio.open(path, "r+") as dataset:
        dataset.write_mask(~border)
    np.testing.assert_array_equal(np.isnan(open_scene(path).read("red")), border)


@pytest.mark.parametrize("names", ["blue,green,red,nir", "blue,green,red,_"])
def test_a_fourth_byte_band_is_not_alpha(tmp_path, names):
    counts = np.full((4, 8, 8), 50, np.uint8)
    counts[3, :4] = 0
    counts[3, 4:] = np.arange(32).reshape(4, 8) + 1
    scene = open_scene(write(tmp_path / "a.tif", counts), ReadOptions.parse(names, "0.004"))
    np.testing.assert_allclose(scene.read("blue"), 0.2)


def test_a_real_alpha_band_is_nodata(tmp_path):
    counts = np.full((4, 8, 8), 255, np.uint8)
    counts[3, :4] = 0
    path = write(tmp_path / "a.tif", counts, ("blue", "green", "red", ""), 0.004)
    np.testing.assert_array_equal(np.isnan(open_scene(path).read("blue")), counts[3] == 0)


def test_a_saturated_core_is_data(tmp_path):
    counts = COUNTS.copy()
    counts[:, 2:-2, 2:-2] = 65535
    path = write(tmp_path / "a.tif", counts, BANDS, 0.0001)
    with pytest.warns(UserWarning, match="over 2.5"):
        assert (open_scene(path).read("blue")[2:-2, 2:-2] > 1).all()


@pytest.mark.parametrize(
    "names",
    [
        ("B02", "B03", "B04", "B08"),
        ("T33_b02_10m", "T33_b03_10m", "T33_b04_10m", "T33_b08_10m"),
        ("x-Blue", "x-Green", "x-Red", "x-near_infrared"),
    ],
)
def test_band_files(tmp_path, names):
    directory = write_band_files(tmp_path / "chip.v2", names)
    write(directory / "SCL.tif", COUNTS[0, :5, :5])
    scene = open_scene(directory, SCALED)
    assert (
        list(find_scenes(directory)) == list(find_scenes(tmp_path)) == [scene.name] == ["chip.v2"]
    )
    assert scene.grid.transform == UTM["transform"]
    np.testing.assert_allclose(read_bands(scene), REFLECTANCE, atol=1e-7)


@given(top=st.integers(0, 39), left=st.integers(0, 49), size=st.integers(1, 30))
def test_a_coarser_band_is_aligned_in_any_box(tmp_path, top, left, size):
    coarse = COUNTS[0, ::2, ::2]
    transform = UTM["transform"] @ Affine.scale(2)
    write(write_band_files(tmp_path) / "B11.tif", coarse, crs=UTM["crs"], transform=transform)
    scene = open_scene(tmp_path, SCALED)
    box = Box.create_square(top, left, size) & scene.grid.bounds
    expected = coarse.repeat(2, 0).repeat(2, 1)[box.slices] * 0.0001
    np.testing.assert_allclose(scene.read_box(["swir1"], box)[0], expected, atol=1e-7)


def test_a_band_on_other_ground_is_refused(tmp_path):
    moved = UTM["transform"] @ Affine.translation(3, 0)
    write(write_band_files(tmp_path) / "B03.tif", COUNTS[1], crs=UTM["crs"], transform=moved)
    with pytest.raises(CloudtagError, match=r"B03.*500030.*500000"):
        open_scene(tmp_path, SCALED)


def test_a_possible_sentinel_offset_must_be_settled(tmp_path):
    write_band_files(tmp_path, counts=COUNTS + 1000)
    with pytest.raises(CloudtagError, match=r"--offset -0\.1"):
        open_scene(tmp_path, ReadOptions.parse(scale="0.0001"))
    scene = open_scene(tmp_path, ReadOptions.parse(scale="0.0001", offset="-0.1"))
    np.testing.assert_allclose(read_bands(scene), REFLECTANCE, atol=1e-7)


def test_sidecars_and_outputs_are_no_scenes(tmp_path):
    for name in ("a.TIF", ".hidden.tif", "a.TIF.ovr", "out/masks/a.tif", "b.tif", "B.tiff"):
        write(tmp_path / name, COUNTS)
    (tmp_path / "out/.cloudtag").mkdir()
    (tmp_path / "a.TIF.aux.xml").touch()
    assert {name: len(paths) for name, paths in find_scenes(tmp_path).items()} == {"a": 1, "B": 2}


@pytest.mark.parametrize(
    "texts", [("blue,gren",), ("blue,red",), ("blue,green,blue",), ("", "0"), ("", "", "nan")]
)
def test_bad_options_are_refused(texts):
    with pytest.raises(CloudtagError, match=texts[-1]):
        ReadOptions.parse(*texts)
