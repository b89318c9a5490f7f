import io
import os
import shutil
import tarfile
import zipfile
from functools import partial

import numpy as np
import products
import pytest
import rasterio
import rasterio.shutil
from helpers import BANDS, UTM, write
from hypothesis import given
from hypothesis import strategies as st
from products import GROUND, assert_reads_as_the_ground, encode_counts, pack_directory

from cloudtag import CloudtagError, ReadOptions, open_scene
from cloudtag.data.io.sources import Source
from cloudtag.data.scenes import product
from cloudtag.data.scenes.calibration import read_calibration
from cloudtag.data.scenes.discovery import find_scenes
from cloudtag.data.scenes.metadata import read_groups
from cloudtag.data.scenes.sun import Sun
from cloudtag.data.scenes.values import compute_stretch

TOP, SURFACE = "top of atmosphere", "surface"
WRITERS = {
    "S2 L2A": (products.write_sentinel2, SURFACE),
    "S2 L1C": (partial(products.write_sentinel2, level="1C"), TOP),
    "S2 L1C before offsets": (partial(products.write_sentinel2, level="1C", offsets=False), TOP),
    "L8 L1": (products.write_landsat, TOP),
    "L8 L2": (partial(products.write_landsat, level="L2SP", form="xml"), SURFACE),
    "L5 L2": (partial(products.write_landsat, sensor="TM", level="L2SP", form="json"), SURFACE),
    "L7 L1": (partial(products.write_landsat, sensor="ETM"), TOP),
    "Planet 4": (products.write_planet, TOP),
    "Planet 8": (partial(products.write_planet, bands=8), TOP),
    "Planet 8 SR": (partial(products.write_planet, bands=8, is_surface=True), SURFACE),
}


@pytest.mark.parametrize("form", ["directory", "zip", "tar", "gztar"])
@pytest.mark.parametrize("family", WRITERS)
def test_a_product_is_read_by_its_metadata_without_unpacking(tmp_path, family, form):
    make, values = WRITERS[family]
    directory = make(tmp_path)
    path = (
        directory if form == "directory" else pack_directory(directory, form, is_flat=form == "tar")
    )
    scene = open_scene(path, ReadOptions.parse(scale="0.5"))
    assert_reads_as_the_ground(scene)
    assert (scene.values, scene.name) == (values, directory.name.removesuffix(".SAFE"))
    assert find_scenes(tmp_path) == find_scenes(path) == {scene.name: [path]}
    assert list(tmp_path.iterdir()) == [path]


def test_a_coarser_sentinel_band_gets_its_own_offset(tmp_path):
    np.testing.assert_allclose(open_scene(products.write_sentinel2(tmp_path)).read("swir1")[0], 0.2)


@pytest.mark.parametrize(
    ("camera", "ending", "bands"),
    [("GF1_WFV3", "", 4), ("GF2_PMS1", "-MSS1", 4), ("GF6_WFV", "-1", 8)],
)
def test_gaofen_needs_a_calibration_and_keeps_its_rpcs(tmp_path, camera, ending, bands):
    path = pack_directory(
        products.write_gaofen(tmp_path, camera, ending, bands), "gztar", is_flat=True
    )
    with pytest.raises(CloudtagError, match=r"\(\d+ to \d+\).*--calibration.*--uncalibrated"):
        open_scene(path)
    rows = "".join(f"{path.name.upper()};{band.title()};0,0001;\n" for band in BANDS)
    (tmp_path / "gains.csv").write_text(f"Gains\n\nScene;Band;Scale;Offset\n{rows}")
    table = read_calibration(tmp_path / "gains.csv", find_scenes(tmp_path))
    scene = open_scene(path, ReadOptions(calibration=table))
    assert_reads_as_the_ground(scene)
    assert scene.grid.rpcs.long_off == 116


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,bleu,1,0", "line 2: unknown band"),
        ("a,blue,0,0", "line 2: scale is '0'"),
        ("a,blue,1,0\na,blue,2,0", "line 3: blue of a has other values"),
        ("", "no rows"),
        ("a,green,1,0\n**a**,blue,1,0", "while 'a' lacks"),
        ("aa,blue,1,0", "unknown scene 'aa'"),
    ],
)
def test_a_bad_calibration_is_named(tmp_path, row, message):
    (tmp_path / "gains.csv").write_text(f"scene,band,scale,offset\n{row}")
    with pytest.raises(CloudtagError, match=message):
        read_calibration(tmp_path / "gains.csv", ["a"])


def test_a_calibration_wins_over_metadata(tmp_path):
    path = write(tmp_path / "a.tif", encode_counts(1e-4), BANDS, 0.5)
    table = {"a": dict.fromkeys(BANDS, (1e-4, 0))}
    assert_reads_as_the_ground(open_scene(path, ReadOptions(calibration=table)))


def test_the_stretch_does_not_depend_on_the_sensors_calibration(tmp_path):
    images = []
    for scale, offset in ((1e-4, 0), (np.array([2e-5, 3e-5, 4e-5, 5e-5])[:, None, None], -0.1)):
        path = write(tmp_path / "a.tif", encode_counts(scale, offset), BANDS)
        raw = open_scene(path, ReadOptions(uncalibrated=True))
        stretch = compute_stretch(raw.read_decimated(BANDS, 1).reshape(4, -1), BANDS)
        images.append(raw.apply_stretch(stretch).read_decimated(BANDS, 1))
    np.testing.assert_allclose(*images, atol=3e-4)
    assert 0.7 < np.nanmax(images[0]) < 1


@pytest.mark.parametrize("is_nested", [False, True])
def test_products_in_one_directory_are_distinguished(tmp_path, is_nested):
    made = [products.write_planet(tmp_path, name=f"2020010{n}_101010_0f4e") for n in (1, 2)]
    made += [products.write_landsat(tmp_path, row=row) for row in ("001", "002")]
    flat = tmp_path / "scenes" / ("order" * is_nested)
    for directory in made:
        shutil.copytree(directory, flat, dirs_exist_ok=True)
    scenes = find_scenes(tmp_path / "scenes")
    assert len(scenes) == 4
    for name, (path,) in scenes.items():
        assert open_scene(path).name == name
        assert_reads_as_the_ground(open_scene(path))
    with pytest.raises(CloudtagError, match="holds 4 scenes"):
        open_scene(pack_directory(flat, "zip"))


@pytest.mark.parametrize(
    ("baseline", "ending", "offset", "message"),
    [
        ("0209", "tif", 0, None),
        ("0500", "jp2", -0.1, None),
        ("0500", "tif", 0, None),
        ("0500", "tif", -0.1, "--offset"),
    ],
)
def test_sentinel_band_files_follow_their_baseline(tmp_path, baseline, ending, offset, message):
    for label, band in zip(("B02", "B03", "B04", "B08"), encode_counts(1e-4, offset), strict=True):
        (products.write_jp2 if ending == "jp2" else write)(
            tmp_path / f"{label}.{ending}", band, **UTM
        )
    name = f"S2B_MSIL1C_20190101T000000_N{baseline}_R030"
    (tmp_path / "tileInfo.json").write_text(f'{{"productName": "{name}"}}')
    if message:
        with pytest.raises(CloudtagError, match=message):
            open_scene(tmp_path)
    else:
        assert_reads_as_the_ground(open_scene(tmp_path))


@pytest.mark.parametrize("name", ["a.vrt", "a.dat", "a"])
def test_any_raster_of_gdals(tmp_path, name):
    source = write(tmp_path / ".source.tif", encode_counts(1e-4), BANDS, 1e-4, **UTM)
    rasterio.shutil.copy(source, tmp_path / name, driver="VRT" if "vrt" in name else "ENVI")
    assert_reads_as_the_ground(open_scene(*find_scenes(tmp_path)["a"]))


@pytest.mark.parametrize("kind", ["tif", "rgba.tif", "png", "rgba.png", "palette.png"])
def test_pictures_read_alike(tmp_path, kind):
    colours = np.array([[0, 0, 0], [200, 100, 20], [255, 255, 255]], np.uint8)
    picks = np.resize(np.uint8([0, 1, 2]), (1, 8, 9))
    values = picks if "palette" in kind else colours[picks[0]].transpose(2, 0, 1)
    if "rgba" in kind:
        values = np.concatenate([np.maximum(values, 9), 255 * (picks > 0).astype(np.uint8)])
    path = tmp_path / f"a.{kind}"
    with rasterio.open(path, "w", None, 9, 8, len(values), dtype="uint8") as dataset:
        dataset.write(values)
        if "palette" in kind:
            dataset.write_colormap(1, dict(enumerate(map(tuple, colours))))
    scene = open_scene(path)
    assert scene.values == "display"
    for band, byte in (("red", 200), ("blue", 20)):
        np.testing.assert_allclose(
            scene.read(band)[0, :3], [np.nan, 0.03 + 0.55 * byte / 255, 0.58], 1e-6
        )


def test_four_unnamed_byte_bands_are_no_picture(tmp_path):
    with pytest.raises(CloudtagError, match=r"4 bands.*--bands"):
        open_scene(write(tmp_path / "a.tif", (GROUND * 255).astype(np.uint8)))


def test_a_few_impossible_values_are_not_passed_on_in_silence(tmp_path):
    image = GROUND.copy()
    image[0, 0, 0] = 40
    with pytest.warns(UserWarning, match="1 values over 2.5"):
        open_scene(write(tmp_path / "a.tif", image, BANDS)).read("blue")


def test_a_product_without_its_bands_is_refused(tmp_path):
    directory = products.write_sentinel2(tmp_path)
    shutil.rmtree(directory / "GRANULE")
    with pytest.raises(CloudtagError, match=r"SAFE: no blue or green band"):
        open_scene(*next(iter(find_scenes(tmp_path).values())))


@pytest.mark.parametrize("form", ["zip", "tar", "gztar"])
def test_a_truncated_archive_is_refused(tmp_path, form):
    path = pack_directory(products.write_landsat(tmp_path), form)
    os.truncate(path, path.stat().st_size // 3)
    with pytest.raises(CloudtagError, match=path.name):
        open_scene(path).read("nir")


@pytest.fixture(scope="module", params=["S2 L2A", "L8 L1", "L8 L2", "L5 L2", "Planet 4"])
def metadata(request, tmp_path_factory):
    directory = WRITERS[request.param][0](tmp_path_factory.mktemp("damaged"))
    file = next(path for path in directory.iterdir() if path.suffix in (".xml", ".txt", ".json"))
    return file, file.read_bytes()


@given(position=st.floats(0, 0.999), noise=st.binary(max_size=6), is_cut=st.booleans())
def test_damaged_metadata_never_crashes_and_is_never_half_read(metadata, position, noise, is_cut):
    file, whole = metadata
    at = int(position * (len(whole) - 1))
    file.write_bytes(whole[:at] if is_cut else whole[:at] + noise + whole[at + 3 :])
    try:
        open_scene(file.parent)
    except CloudtagError as error:
        assert file.parent.name in str(error)
    else:
        assert not is_cut


NAMES = st.text("ABC_1", min_size=1, max_size=4).map("K{}".format)


@given(
    groups=st.dictionaries(NAMES, st.dictionaries(NAMES, st.text("ab.-1", min_size=1))),
    form=st.sampled_from(["txt", "xml", "json"]),
)
def test_an_mtl_keeps_each_key_in_its_group(tmp_path, groups, form):
    (tmp_path / f"MTL.{form}").write_text(products.format_mtl(groups, form))
    parsed = read_groups(Source(tmp_path / f"MTL.{form}"))
    assert all(parsed[name].items() >= group.items() for name, group in groups.items())


def test_entities_reach_no_other_file(tmp_path):
    directory = products.write_sentinel2(tmp_path)
    (tmp_path / "secret").write_text("10000")
    xml = directory / "MTD_MSIL2A.xml"
    entity = f'<!DOCTYPE a [<!ENTITY x SYSTEM "{(tmp_path / "secret").as_uri()}">]>'
    xml.write_text(entity + xml.read_text().replace(">10000<", ">&x;<"))
    with pytest.raises(CloudtagError, match="not plain XML"):
        open_scene(directory)


@pytest.mark.parametrize("trick", ["climbing", "absolute", "link", "vrt"])
def test_archives_reach_no_other_file(tmp_path, trick):
    outside = write(tmp_path / "outside.tif", GROUND, BANDS)
    rasterio.shutil.copy(outside, tmp_path / "a.vrt", driver="VRT")
    content = (tmp_path / "a.vrt").read_text().replace('VRT="1">', f'VRT="0">{tmp_path}/').encode()
    entry = tarfile.TarInfo(
        {"climbing": "../outside.tif", "absolute": str(outside)}.get(trick, "a.tif")
    )
    if trick == "link":
        entry.type, entry.linkname = tarfile.SYMTYPE, str(outside)
    else:
        entry.size = len(content)
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.addfile(entry, io.BytesIO(content))
    with pytest.raises(CloudtagError, match=r"a\.tar"):
        open_scene(tmp_path / "a.tar")


def test_too_many_files_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(product, "MAX_FILE_COUNT", 50)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for number in range(51):
            archive.writestr(f"{number}.tif", "")
    with pytest.raises(CloudtagError, match="limit of 50 files"):
        open_scene(tmp_path / "a.zip")


@pytest.mark.parametrize("kind", ["alpha", "inner mask", "mask file"])
def test_a_mask_in_an_archive_is_nodata_or_refused(tmp_path, kind):
    values, opacity = np.full((3, 36, 48), 99, np.uint8), np.uint8(255) * ~products.FILL
    if kind == "alpha":
        write(tmp_path / "a/a.tif", np.concatenate([values, opacity[None]]))
    else:
        path = write(tmp_path / "a/a.tif", values)
        with (
            rasterio.Env(GDAL_TIFF_INTERNAL_MASK=kind == "inner mask"),
            rasterio.open(path, "r+") as dataset,
        ):
            dataset.write_mask(opacity)
    archive = pack_directory(tmp_path / "a", "zip")
    if kind == "mask file":
        with pytest.raises(CloudtagError, match=r"a\.tif\.msk\. Unpack"):
            open_scene(archive)
    else:
        np.testing.assert_array_equal(np.isnan(open_scene(archive).read("blue")), products.FILL)


def test_the_suns_angles_are_read_where_a_product_has_them(tmp_path):
    landsat, sentinel = products.write_landsat(tmp_path), products.write_sentinel2(tmp_path)
    assert open_scene(landsat).sun is open_scene(sentinel).sun is None
    mtl = next(landsat.glob("*_MTL.txt"))
    mtl.write_text(mtl.read_text().replace("SUN_ELEVATION", "SUN_AZIMUTH = 140.5\nSUN_ELEVATION"))
    angles = "<ZENITH_ANGLE>60</ZENITH_ANGLE><AZIMUTH_ANGLE>140.5</AZIMUTH_ANGLE>"
    tile = sentinel / "GRANULE/MTD_TL.xml"
    tile.write_text(f"<Tile><Mean_Sun_Angle>{angles}</Mean_Sun_Angle></Tile>")
    assert open_scene(landsat).sun == open_scene(sentinel).sun == Sun(140.5, 30)
    tile.write_text("<Tile")
    assert open_scene(sentinel).sun is None
