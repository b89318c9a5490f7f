"""The band names of Earth Engine, Digital Earth Australia and CBERS."""

import pytest
from helpers import BANDS, UTM, write
from products import GROUND, assert_reads_as_the_ground, encode_counts

from cloudtag import CloudtagError, ReadOptions, open_scene
from cloudtag.data.scenes.bands import find_sensor_by_name, identify_bands
from cloudtag.data.scenes.discovery import find_scenes

SCALED = ReadOptions.parse(scale=1e-4, offset=0)


@pytest.mark.parametrize(
    ("file_name", "labels", "expected"),
    [
        ("", "B2 B3 B4", "blue green red"),
        ("", "B4 B3 B2 B8 QA60", "red green blue nir _"),
        ("", "B1 B2 B3 B4 B8A B11 B12", "coastal blue green red nir swir1 swir2"),
        ("", "SR_B2 SR_B3 SR_B4 SR_B5", "blue green red nir"),
        ("", "SR_B1 SR_B2 SR_B3 SR_B4 SR_B6", "coastal blue green red swir1"),
        ("", "SR_B1 SR_B2 SR_B3 SR_B4 ST_B6", "blue green red nir _"),
        ("LE07_a", "SR_B1 SR_B2 SR_B3 SR_B4", "blue green red nir"),
        ("landsat5", "B1 B2 B3 B4 B5", "blue green red nir swir1"),
        ("LC08_a", "B2 B3 B4 B5", "blue green red nir"),
        # TM's band 2 is green, and b1 to bn only count a raster's layers.
        ("", "SR_B1 SR_B2 SR_B3 SR_B4", "_ _ _ _"),
        ("", "B2 B3 B4 B5 B7", "_ _ _ _ _"),
        ("LC08_a", "b1 b2 b3 b4", "_ _ _ _"),
        ("S2A_a", "B1 B2 B3 B4", "_ _ _ _"),
        ("S2A_a", "Band1 Band2 Band3 Band4", "_ _ _ _"),
        ("", " ".join(f"B{n + 1}" for n in range(12)), "_ " * 12),
        ("", "nbart_blue nbart_nir nbart_swir_1 nbart_swir_2", "blue nir swir1 swir2"),
        ("", "nbart_nir_1 nbart_nir_2 nbart_swir_2 nbart_swir_3", "nir _ swir1 swir2"),
        ("", "nbar_coastal_aerosol nbar_green nbar_swir_2", "coastal green _"),
        ("S2A_a", "nbart_red nbart_red_edge_1 nbart_swir_2", "red _ swir1"),
    ],
)
def test_labels_name_their_bands(file_name, labels, expected):
    names = identify_bands(labels.split(), find_sensor_by_name(file_name))
    assert [name or "_" for name in names] == expected.split()


@pytest.mark.parametrize(
    "labels",
    [
        ("B2", "B3", "B4", "B8A"),
        ("SR_B2", "SR_B3", "SR_B4", "SR_B5"),
        ("nbart_blue", "nbart_green", "nbart_red", "nbart_nir_1"),
        [f"B{n}, central wavelength {n}00 nm" for n in (2, 3, 4, 8)],
    ],
)
def test_a_stack_is_read_by_its_descriptions(tmp_path, labels):
    assert_reads_as_the_ground(
        open_scene(write(tmp_path / "a.tif", encode_counts(1e-4), labels, 1e-4))
    )


@pytest.mark.parametrize(
    ("prefix", "first_number", "bands"),
    [
        ("CBERS_4_AWFI_20200101_146_129_L4_BAND", 13, ()),
        ("CBERS_4A_MUX_20200101_146_129_L4_BAND", 5, ()),
        ("CBERS_4A_WPM_20200101_146_129_L4_BAND", 1, ()),
        ("AMAZONIA_1_WFI_20220101_036_018_L4_BAND", 1, ()),
        ("LC08_L2SP_100001_SR_B", 2, ()),
        ("renamed_BAND", 13, BANDS),
    ],
)
def test_numbered_band_files_are_one_scene(tmp_path, prefix, first_number, bands):
    for number, band in enumerate(encode_counts(1e-4), first_number):
        write(tmp_path / f"scene/{prefix}{number}.tif", band, **UTM)
    for root in (tmp_path, tmp_path / "scene"):
        assert find_scenes(root) == {"scene": [tmp_path / "scene"]}
    options = ReadOptions.parse(bands, 1e-4, 0)
    assert_reads_as_the_ground(open_scene(tmp_path / "scene", options))


def test_a_camera_without_blue_is_refused(tmp_path):
    for number, band in enumerate(GROUND[:3], 2):
        write(tmp_path / f"CBERS_4_PAN10M_20200101_146_129_L4_BAND{number}.tif", band, **UTM)
    with pytest.raises(CloudtagError, match="no file is named for blue"):
        open_scene(tmp_path, SCALED)
