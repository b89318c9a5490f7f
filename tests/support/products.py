"""Small products of each family, all of which hold the same reflectance."""

import json
import shutil

import numpy as np
import rasterio
from affine import Affine
from helpers import BANDS, UTM, write
from rasterio.rpc import RPC

GROUND = np.random.default_rng(0).uniform(0.01, 0.6, (4, 36, 48)).round(4)
FILL = np.tri(36, 48, -24, dtype=bool)
RPCS = RPC(
    0,
    1,
    40,
    1,
    [1] + [0] * 19,
    [0, 0, -1] + [0] * 17,
    18,
    18,
    116,
    1,
    [1] + [0] * 19,
    [0, 1] + [0] * 18,
    24,
    24,
)


def encode_counts(scale, offset=0.0, ground=GROUND):
    return np.where(FILL, 0, ((ground - offset) / scale).round()).astype(np.uint16)


def write_jp2(path, values, **profile):
    path.parent.mkdir(parents=True, exist_ok=True)
    shape = values.shape[1], values.shape[0], 1
    with rasterio.open(
        path, "w", "JP2OpenJPEG", *shape, dtype="uint16", reversible=True, quality=100, **profile
    ) as dataset:
        dataset.write(values, 1)


def write_sentinel2(root, level="2A", offsets=True):
    directory = root / f"S2B_MSIL{level}_20200101T000000_N0{500 if offsets else 209}_R1_T33UUU.SAFE"
    tag, prefix = ("BOA_ADD_OFFSET", "BOA_") if level == "2A" else ("RADIO_ADD_OFFSET", "")
    shifts = [-1000 - 10 * band_id if offsets else 0 for band_id in range(13)]
    images, coarse = (
        directory / "GRANULE/G/IMG_DATA",
        UTM | {"transform": UTM["transform"] @ Affine.scale(2)},
    )
    for label, band_id, band in zip(
        ("B02", "B03", "B04", "B08"), (1, 2, 3, 7), GROUND, strict=True
    ):
        name = f"R10m/T33_2020_{label}_10m.jp2" if level == "2A" else f"T33_2020_{label}.jp2"
        write_jp2(images / name, encode_counts(1e-4, shifts[band_id] / 1e4, band), **UTM)
    decoy = np.full((18, 24), 3110, np.uint16)
    for name in (
        "R20m/T33_2020_B02_20m",
        "T33_2020_B8A",
        "T33_2020_B11",
        "../QI_DATA/MSK_DETFOO_B02",
    ):
        write_jp2(images / f"{name}.jp2", decoy, **coarse)
    listed = "".join(f'<{tag} band_id="{n}">{shift}</{tag}>' for n, shift in enumerate(shifts))
    (directory / f"MTD_MSIL{level}.xml").write_text(
        f'<n1:Product xmlns:n1="urn:s2"><AOT_QUANTIFICATION_VALUE>1000</AOT_QUANTIFICATION_VALUE>'
        f"<{prefix}QUANTIFICATION_VALUE>10000</{prefix}QUANTIFICATION_VALUE>{listed * offsets}"
        "</n1:Product>"
    )
    return directory


def format_mtl(groups, form):
    if form == "json":
        return json.dumps({"LANDSAT_METADATA_FILE": groups})
    opening, entry, closing = {
        "txt": ("GROUP = {}\n", '  {0} = "{1}"\n', "END_GROUP = {}\n"),
        "xml": ("<{}>", "<{0}>{1}</{0}>", "</{}>"),
    }[form]

    def format_group(name, content):
        inner = (
            format_group(k, v) if isinstance(v, dict) else entry.format(k, v)
            for k, v in content.items()
        )
        return opening.format(name) + "".join(inner) + closing.format(name)

    return format_group("LANDSAT_METADATA_FILE", groups)


def write_landsat(root, sensor="OLI_TIRS", level="L1TP", form="txt", row="001"):
    name = f"LC08_{level}_100{row}_20200101_02_T1"
    numbers = range(2, 6) if sensor.startswith("OLI") else range(1, 5)
    files = {f"FILE_NAME_BAND_{n}": f"{name}_{'SR_' * (level == 'L2SP')}B{n}.TIF" for n in numbers}
    raw = (
        encode_counts(2.75e-5, -0.2) if level == "L2SP" else encode_counts(4e-5, -0.2)
    )  # sin 30 is a half
    for file, band in zip(files.values(), raw, strict=True):
        write(root / name / file, band, **UTM)
    write(root / name / f"{name}_GM_B2.TIF", raw[3], **UTM)

    def list_factors(scale, offset):
        kinds = {"MULT": scale, "ADD": offset}
        return {f"REFLECTANCE_{kind}_BAND_{n}": kinds[kind] for kind in kinds for n in numbers}

    groups = {
        "PRODUCT_CONTENTS": {"PROCESSING_LEVEL": level, **files},
        "IMAGE_ATTRIBUTES": {"SENSOR_ID": sensor, "SUN_ELEVATION": 30},
        "LEVEL2_SURFACE_REFLECTANCE_PARAMETERS": list_factors(2.75e-5, -0.2),
        "LEVEL1_PROCESSING_RECORD": {"PROCESSING_LEVEL": "L1TP", **dict.fromkeys(files, "other")},
        "LEVEL1_RADIOMETRIC_RESCALING": list_factors(2e-5, -0.1),
    }
    (root / name / f"{name}_MTL.{form}").write_text(format_mtl(groups, form))
    return root / name


def write_planet(root, bands=4, is_surface=False, name="20200101_101010_0f4e"):
    scales = np.linspace(2e-5, 3e-5, bands)
    ground = GROUND if bands == 4 else np.stack([x for band in GROUND for x in (band * 0.5, band)])
    stem = f"{name}_3B_AnalyticMS{'_SR' * is_surface}{'_8b' * (bands == 8)}"
    raw = encode_counts(1e-4 if is_surface else scales[:, None, None], 0, ground)
    write(root / name / f"{stem}.tif", raw, ("red", "green", "blue", "nir") * (bands // 4), **UTM)
    for decoy in ("3B_AnalyticMS_DN_udm", "3B_udm2"):
        write(root / name / f"{name}_{decoy}.tif", FILL.astype(np.uint8), **UTM)
    entries = "".join(
        f"<ps:bandSpecificMetadata><ps:bandNumber>{n}</ps:bandNumber><ps:reflectanceCoefficient>"
        f"{scale}</ps:reflectanceCoefficient></ps:bandSpecificMetadata>"
        for n, scale in enumerate(scales, 1)
    )
    xml = root / name / f"{name}_3B_AnalyticMS_metadata.xml"
    xml.write_text(f'<ps:Scene xmlns:ps="urn:ps">{entries}</ps:Scene>')
    return root / name


def write_gaofen(root, camera="GF2_PMS1", ending="-MSS1", bands=4):
    """Its scale is 0.0001, which no file states."""
    name = f"{camera}_E116.5_N39.4_20200101_L1A0001234567"
    raw = np.concatenate([encode_counts(1e-4)] * (bands // 4))
    write(root / name / f"{name}{ending}.tiff", raw, rpcs=RPCS, PROFILE="BASELINE")
    write(root / name / f"{name}-PAN1.tiff", raw[0])
    for sidecar in (root / name).glob("*.aux.xml"):
        sidecar.unlink()  # so that the RPCs come from the .RPB alone
    return root / name


def write_hls(root, kind="L30", day=105):
    """Its swir1 is 0.2. The other bands that are not the ground's hold a decoy."""
    nir, swir1, other = ("B05", "B06", "B11") if kind == "L30" else ("B08", "B11", "B06")
    layers = dict(zip(("B02", "B03", "B04", nir), encode_counts(1e-4), strict=True))
    layers |= {swir1: 2000} | dict.fromkeys((other, "B10", "Fmask", "SZA"), 3110)
    for label, band in layers.items():
        path = root / f"hls/HLS.{kind}.T33TWL.2022{day}T105000.v2.0.{label}.tif"
        write(path, np.where(FILL, -9999, np.int16(band)), nodata=-9999, **UTM)
        with rasterio.open(path, "r+") as dataset:
            dataset.update_tags(MEAN_SUN_AZIMUTH_ANGLE=140, MEAN_SUN_ZENITH_ANGLE=30)
    return root / "hls"


def pack_directory(directory, form, is_flat=False):
    """Replace a directory by an archive."""
    paths = (directory, ".") if is_flat else (directory.parent, directory.name)
    archive = shutil.make_archive(directory, form, *paths)
    shutil.rmtree(directory)
    return directory.with_name(archive.rpartition("/")[2])


def assert_reads_as_the_ground(scene):
    image = np.stack([scene.read(band) for band in BANDS])
    np.testing.assert_allclose(image, np.where(FILL, np.nan, GROUND), atol=3e-5)
