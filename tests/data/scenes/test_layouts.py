import os

import numpy as np
import products
import pytest
import rasterio.shutil
from helpers import BANDS, UTM, write
from products import GROUND, assert_reads_as_the_ground, encode_counts, pack_directory

from cloudtag import CloudtagError, ReadOptions, open_scene
from cloudtag.data.scenes.bands import identify_bands
from cloudtag.data.scenes.discovery import find_scenes
from cloudtag.data.scenes.sun import Sun
from cloudtag.data.scenes.watched_files import list_watched_files

SCALED = ReadOptions.parse(scale=1e-4)
DECOY = np.full(GROUND.shape[1:], 3110, np.uint16)


def open_only_scene(root, options=None):
    ((path,),) = find_scenes(root).values()
    return open_scene(path, options)


@pytest.mark.parametrize(
    ("numbers", "bands"),
    [
        ("B02 B03 B04 B08", "blue green red nir"),
        ("B02 B03 B04 B11", "blue green red swir1"),
        ("B01 B02 B03 B8A B12", "coastal blue green nir swir2"),
        ("B02 B03 B04 B05 B06 B07", "blue green red"),
        ("B01 B02 B03 B04 B05 B06 B07 B09 B10 B11", "blue green red"),
        ("B01 B02 B03 B04", ""),
        ("B01 B02 B03 B04 B05 B06 B07", ""),
        ("B01 B02 B03 B04 B05 B06 B07 B08", ""),
        ("B02 B03 B04 B08 B12 B17", ""),
    ],
)
def test_numbers_name_only_the_bands_that_they_must_be(numbers, bands):
    assert list(filter(None, identify_bands(numbers.split()))) == bands.split()


@pytest.mark.parametrize("kind", ["L30", "S30"])
def test_hls_granules_in_one_directory(tmp_path, kind):
    for day in (105, 106):
        directory = products.write_hls(tmp_path, kind, day)
    scenes = find_scenes(tmp_path)
    assert sorted(scenes) == [f"HLS.{kind}.T33TWL.2022{day}T105000.v2.0" for day in (105, 106)]
    assert scenes == find_scenes(directory)
    for (path,) in scenes.values():
        scene = open_scene(path)
        assert_reads_as_the_ground(scene)
        np.testing.assert_allclose(scene.read("swir1")[0], 0.2)
        assert (scene.values, scene.sun, scene.notes) == ("surface", Sun(140, 60), ())


def test_an_hls_stack(tmp_path):
    raw, labels = [*encode_counts(1e-4), DECOY, DECOY], ("B02", "B03", "B04", "B05", "B10", "B11")
    scene = open_scene(write(tmp_path / "HLS.L30.T33TWL.tif", raw, labels))
    assert_reads_as_the_ground(scene)
    assert tuple(scene.bands) == BANDS


@pytest.mark.parametrize("prefix", ["MOD09GA.A2020001.sur_refl_b", "B"])
def test_modis_numbers_are_not_sentinels(tmp_path, prefix):
    for number, band in enumerate([*encode_counts(1e-4)[[2, 3, 0, 1]], DECOY], 1):
        write(tmp_path / f"{prefix}{number:02}.tif", band)
    if prefix == "B":
        with pytest.raises(CloudtagError, match="--bands a name for each of the 5"):
            open_only_scene(tmp_path, SCALED)
    options = ReadOptions.parse("red,nir,blue,green,_", 1e-4) if prefix == "B" else SCALED
    assert_reads_as_the_ground(open_only_scene(tmp_path, options))


def test_the_bands_option_beats_a_guess_from_numbers(tmp_path):
    labels, raw = ("B02", "B03", "B04", "B08"), encode_counts(1e-4)[::-1]
    for label, band in zip(labels, raw, strict=True):
        write(tmp_path / f"files/{label}.tif", band)
    for path in (tmp_path / "files", write(tmp_path / "a.tif", raw, labels)):
        assert_reads_as_the_ground(open_scene(path, ReadOptions.parse(BANDS[::-1], 1e-4)))


@pytest.mark.parametrize(("dataset", "nir"), [("Sentinel-2_L2A", "B08"), ("Landsat_8-9_L2", "B05")])
def test_copernicus_browser_downloads(tmp_path, dataset, nir):
    for day, raw in enumerate([encode_counts(1e-4) / np.float32(1e4), encode_counts(1 / 65535)], 1):
        stem = f"2024-06-0{day}-00_00_2024-06-0{day}-23_59_{dataset}"
        write(tmp_path / f"{stem}_True_color.tiff", raw[:3])
        for label, band in zip(("B02", "B03", "B04", nir), raw, strict=True):
            write(tmp_path / f"{stem}_{label}_(Raw).tiff", [band, band > 0][:day])
    first, second = find_scenes(tmp_path).values()
    for (path,) in (first, second):
        assert_reads_as_the_ground(open_scene(path))


@pytest.mark.parametrize("form", ["directory", "zip"])
def test_resolution_directories(tmp_path, form):
    tile = tmp_path / "0"
    for label, band in zip(("B02", "B03", "B04", "B08"), encode_counts(1e-4, -0.1), strict=True):
        products.write_jp2(tile / f"R10m/{label}.jp2", band, **UTM)
    for name in ("R20m/B02", "R20m/B8A", "R20m/B11", "R60m/B03", "qi/CLD_20m"):
        products.write_jp2(tile / f"{name}.jp2", DECOY, **UTM)
    (tile / "tileInfo.json").write_text('{"productName": "S2B_MSIL2A_20230101T000000_N0509_R1"}')
    assert tile / "R20m/B11.jp2" in list_watched_files(tile)
    scene = open_only_scene(tile if form == "directory" else pack_directory(tile, form))
    assert_reads_as_the_ground(scene)
    assert (scene.name, scene.values, "swir1" in scene.bands) == ("0", "surface", True)


def test_nir_is_preferred_to_nir08_unless_bands_says_otherwise(tmp_path):
    path = write(tmp_path / "a.tif", [DECOY, *encode_counts(1e-4)], ("nir08", *BANDS), 1e-4)
    assert_reads_as_the_ground(open_scene(path))
    assert open_scene(path, ReadOptions.parse("nir,blue,green,red,_")).bands["nir"].index == 1


@pytest.mark.parametrize(
    ("name", "driver"), [("a.img", "HFA"), ("a.img", "ENVI"), ("a.dat", "ENVI"), ("a.bil", "EHdr")]
)
@pytest.mark.parametrize("form", ["zip", "gztar"])
def test_other_formats_in_an_archive(tmp_path, name, driver, form):
    source = write(tmp_path / ".source.tif", encode_counts(1e-4), **UTM)
    (tmp_path / "a").mkdir()
    rasterio.shutil.copy(source, tmp_path / "a" / name, driver=driver)
    archive = pack_directory(tmp_path / "a", form)
    assert_reads_as_the_ground(open_scene(archive, ReadOptions.parse(BANDS, 1e-4)))


@pytest.mark.parametrize("store", ["a.zarr", "a/b.zarr"])
def test_a_zarr_store_without_metadata_is_named(tmp_path, store):
    (tmp_path / store / "b02").mkdir(parents=True)
    (tmp_path / store / "b02/0.0").touch()
    for root in (tmp_path, tmp_path / store):
        with pytest.raises(CloudtagError, match="zarr: cannot be read as Zarr"):
            open_only_scene(root)


def test_odd_names_stop_no_other_scene(tmp_path):
    latin, long = os.fsdecode(b"caf\xe9.tif"), "x" * 251 + ".tif"
    for name in (latin, long, "y" * 255, "a.tif"):
        write(tmp_path / ".new.tif", encode_counts(1e-4), BANDS, 1e-4).rename(tmp_path / name)
    scenes = find_scenes(tmp_path)
    assert sorted(scenes) == ["a", r"caf\udce9", long[:-4]]
    assert all(list_watched_files(path) for (path,) in scenes.values())
    assert_reads_as_the_ground(open_scene(tmp_path / long))
    with pytest.raises(CloudtagError, match=r"caf.*\.tif.*UTF-8"):
        open_scene(tmp_path / latin)
    for function in (find_scenes, open_scene):
        with pytest.raises(CloudtagError, match="zzz"):
            function(tmp_path / ("z" * 300))
