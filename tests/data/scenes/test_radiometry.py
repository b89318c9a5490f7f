import json
import re

import numpy as np
import products
import pytest
from helpers import BANDS, UTM, write
from products import GROUND, assert_reads_as_the_ground, encode_counts

from cloudtag import CloudtagError, ReadOptions, open_scene

NUMBERS = ("B02", "B03", "B04", "B08")
SCALED = ReadOptions.parse(scale=1e-4)
PRODUCT = "S2B_MSIL2A_20230820T094549_N0509_R079_T33TWL"
SPECTRA = {  # blue, green, red, nir
    "plants": (0.04, 0.06, 0.03, 0.35),
    "water": (0.03, 0.02, 0.004, 0.002),
    "sand": (0.17, 0.25, 0.34, 0.40),
    "snow": (0.95, 0.96, 0.93, 0.68),
    "cloud": (1.10, 1.02, 0.95, 0.88),
}


def create_surface(name, shape=(36, 48)):
    shading = np.random.default_rng(0).uniform(0.85, 1.15, shape)
    return np.array(SPECTRA[name])[:, None, None] * shading


def get_offset(path, options=None):
    return open_scene(path, options).bands["blue"].offset


def write_sentinel_variants(root, raw):
    for band, layer in zip(BANDS, raw, strict=True):
        write(root / "files" / f"{band}.tif", layer)
    (root / "files/item.json").write_text(json.dumps({"s2:product_uri": PRODUCT}))
    (root / "with-item.json").write_text(json.dumps({"s2:processing_baseline": "05.09"}))
    return [
        (root / "files", SCALED),
        (root / "files", None),
        (write(root / "with-item.tif", raw, BANDS), SCALED),
        (write(root / "numbers.tif", raw, NUMBERS), SCALED),
        (write(root / "float-counts.tif", raw.astype("f4"), NUMBERS), SCALED),
        (write(root / "floats.tif", raw / 1e4, NUMBERS), None),
        (write(root / "tagged.tif", raw, NUMBERS, 1e-4), None),
        (write(root / f"{PRODUCT}.tif", raw, BANDS), None),
        (write(root / "b2.tif", raw, ("B2", "B3", "B4", "B8")), ReadOptions(BANDS, (1e-4,))),
    ]


def test_sentinels_offset_is_never_left_in_silently(tmp_path):
    for path, options in write_sentinel_variants(tmp_path, encode_counts(1e-4, -0.1)):
        with pytest.raises(CloudtagError, match=r"--offset -0\.1"):
            open_scene(path, options)
        options = options or ReadOptions()
        assert_reads_as_the_ground(
            open_scene(path, ReadOptions(options.bands, options.scale, (-0.1,)))
        )


def test_dark_pixels_show_that_the_offset_is_out(tmp_path):
    for path, options in write_sentinel_variants(tmp_path, encode_counts(1e-4)):
        assert_reads_as_the_ground(open_scene(path, options))


@pytest.mark.parametrize("name", SPECTRA)
def test_sound_scenes_of_one_surface_are_read(tmp_path, name):
    raw = encode_counts(1e-4, 0, create_surface(name))
    assert get_offset(write(tmp_path / "a.tif", raw, BANDS), SCALED) == 0
    assert get_offset(write(tmp_path / "b.tif", raw, NUMBERS, 1e-4)) == 0
    assert get_offset(write(tmp_path / "c.tif", create_surface(name), NUMBERS)) == 0
    assert get_offset(write(tmp_path / "d.tif", raw, NUMBERS), ReadOptions.parse("", 1e-4, 0)) == 0
    overcorrected = encode_counts(1e-4, -0.1, create_surface(name) - 0.012)
    assert get_offset(write(tmp_path / "e.tif", overcorrected, NUMBERS, 1e-4, -0.1)) == -0.1


def test_the_sample_covers_the_scene_and_ignores_fill(tmp_path):
    image = create_surface("cloud", (1100, 1100))
    image[:, :200] = create_surface("plants", (200, 1100))  # far from the middle
    assert get_offset(write(tmp_path / "a.tif", (image * 1e4).astype("u2"), NUMBERS), SCALED) == 0
    sliver = np.zeros((4, 1100, 1100), "u2")
    sliver[..., :60] = create_surface("plants", (1100, 60)) * 1e4 + 1000
    sliver[..., 60:64] = 300  # fill, blended in by resampling
    with pytest.raises(CloudtagError, match="--offset"):
        open_scene(write(tmp_path / "b.tif", sliver, NUMBERS), SCALED)


def test_tags_that_were_applied_already_are_ignored(tmp_path):
    ground = create_surface("water")
    for raw in (encode_counts(1e-4, 0, ground), ground):
        scene = open_scene(write(tmp_path / "a.tif", raw, BANDS, 1e-4, -0.1))
        np.testing.assert_allclose(scene.read("red")[0], ground[2, 0], atol=1e-4)
        assert "already" in scene.notes[0]


@pytest.mark.parametrize(("scale", "offset", "haze"), [(1e-4, -0.1, 0.03), (2.75e-5, -0.2, 0)])
def test_a_doubtful_offset_tag_is_refused_until_an_offset_is_given(tmp_path, scale, offset, haze):
    raw = encode_counts(
        scale, 0, create_surface("plants") + haze * np.array([1, 0.5, 1, 1])[:, None, None]
    )
    path = write(tmp_path / "a.tif", raw, BANDS, scale, offset)
    with pytest.raises(CloudtagError, match="--offset 0 if so"):
        open_scene(path)
    for given in (0, offset):
        assert get_offset(path, ReadOptions.parse(offset=given)) == given


def test_a_converted_product_may_have_lost_its_offset(tmp_path):
    directory = products.write_sentinel2(tmp_path)
    for file in directory.rglob("*.jp2"):
        file.unlink()
    for label, band in zip(NUMBERS, encode_counts(1e-4, 0, create_surface("water")), strict=True):
        write(directory / f"GRANULE/T33_{label}_10m.tif", band, **UTM)
    xml = directory / "MTD_MSIL2A.xml"
    xml.write_text(re.sub(r">-1\d+<", ">-1000<", xml.read_text()))
    assert get_offset(directory) == 0


@pytest.mark.parametrize(("scale", "offset"), [(2e-5, -0.1), (2.75e-5, -0.2)])
@pytest.mark.parametrize("name", ["plants", "sand", "snow"])
def test_landsat_counts_under_a_wrong_scaling_are_refused(tmp_path, name, scale, offset):
    raw = encode_counts(scale, offset, create_surface(name))
    for path, options in [
        (write(tmp_path / "a.tif", raw, BANDS), SCALED),
        (tmp_path / "a.tif", ReadOptions.parse(scale=1e-4, offset=0)),
        (tmp_path / "a.tif", ReadOptions.parse(scale=scale)),
        (write(tmp_path / "b.tif", raw, BANDS, 1e-4), None),
    ]:
        with pytest.raises(CloudtagError, match=rf"\.tif.*--offset {offset}"):
            open_scene(path, options)
    assert get_offset(tmp_path / "a.tif", ReadOptions.parse(scale=scale, offset=offset)) == offset


def test_bytes_under_a_scale_for_16_bits_are_refused(tmp_path):
    with pytest.raises(CloudtagError, match=r"8-bit.*--scale"):
        open_scene(write(tmp_path / "a.tif", (GROUND * 255).astype("u1"), BANDS), SCALED)


@pytest.mark.parametrize("scale", [None, 1e-4])
@pytest.mark.parametrize("tag", [None, -0.3])
def test_an_offset_option_corrects_a_tagged_file(tmp_path, scale, tag):
    path = write(tmp_path / "a.tif", encode_counts(1e-4, -0.1), BANDS, 1e-4, tag)
    assert_reads_as_the_ground(open_scene(path, ReadOptions.parse(scale=scale, offset=-0.1)))


@pytest.mark.parametrize("offset", [0, -0.1])
def test_options_for_other_files_leave_sound_metadata_alone(tmp_path, offset):
    tagged = write(tmp_path / "a.tif", encode_counts(2.75e-5, -0.2), BANDS, 2.75e-5, -0.2)
    made = (
        make(tmp_path)
        for make in (products.write_sentinel2, products.write_landsat, products.write_hls)
    )
    for path in (tagged, *made):
        scene = open_scene(path, ReadOptions.parse(scale=1e-4, offset=offset))
        assert_reads_as_the_ground(scene)
        assert all("win over --scale" in note for note in scene.notes)


def test_assumptions_are_noted_and_metadata_is_not(tmp_path):
    assert not open_scene(write(tmp_path / "a.tif", encode_counts(1e-4), BANDS, 1e-4)).notes
    assert not open_scene(products.write_landsat(tmp_path)).notes
    assert open_scene(write(tmp_path / "b.tif", encode_counts(1e-4), NUMBERS), SCALED).notes == (
        "the band numbers are taken as those of Sentinel-2",
        "the scale comes from --scale",
        "the offset is taken as 0",
    )


@pytest.mark.parametrize("scale", [1e-4, "1e-4", [1e-4], (1e-4,), np.array([1e-4])])
def test_options_may_be_numbers_and_lists(scale):
    assert ReadOptions.parse(list(BANDS), scale, 0) == ReadOptions(BANDS, (1e-4,), (0.0,))
