"""Products, pictures and uncalibrated counts, from file to mask."""

import json
import shutil
import sys

import numpy as np
import products
import pytest
import rasterio
from helpers import BANDS, read, run, write

import cloudtag
from cloudtag.data.synthetic import demo


def test_products_are_labelled_on_their_own_grids_with_out_among_them(project):
    scenes = project.root / "scenes"
    product_paths = [
        products.pack_directory(products.write_sentinel2(scenes), "zip"),
        products.pack_directory(products.write_landsat(scenes), "tar"),
        products.write_planet(scenes),
        products.pack_directory(products.write_gaofen(scenes), "gztar"),
    ]
    shutil.move(project.root / "out", scenes / "out")
    for sidecar in ("a.tif.aux.xml", ".DS_Store", "out/notes.txt", "out/masks/mine.tif"):
        (scenes / sidecar).write_text("<PAMDataset/>")
    options = "--out", "scenes/out", "--scale", 0.0001
    project.build(*options)
    assert "Nothing to do" in project.build(*options)
    assert (scenes / "out/masks/mine.tif").read_text() == "<PAMDataset/>"
    for path in product_paths:
        scene = cloudtag.open_scene(path, cloudtag.ReadOptions(scale=(1e-4,)))
        with rasterio.open(scenes / f"out/masks/{scene.name}.tif") as mask:
            np.testing.assert_array_equal(mask.read(1) == 255, products.FILL)
            assert mask.crs == scene.grid.crs
            assert mask.crs or mask.rpcs.line_num_coeff == products.RPCS.line_num_coeff


def test_scenes_that_turn_bad_leave_no_current_mask(project):
    scenes = project.root / "scenes"
    for name in ("cut", "twin"):
        shutil.copy(scenes / "a.tif", scenes / f"{name}.tif")
    project.build()
    (scenes / "cut.tif").write_bytes((scenes / "a.tif").read_bytes()[:9000])
    shutil.copy(scenes / "a.tif", scenes / "twin.tiff")
    write(scenes / "photo.tif", np.full((3, 9, 9), 99, np.uint8))
    shutil.rmtree(products.write_sentinel2(scenes) / "GRANULE")
    last_lines = project.build(code=1).split("ERROR")[-1]
    for text in ("cut.tif", "the same name", "holds display values", "SAFE: no blue"):
        assert text in last_lines
    assert sorted(path.stem for path in project.get_modification_times("masks/*.tif")) == [
        *"abc",
        "clear",
    ]


def test_uncalibrated_counts_keep_one_stretch_from_tags_to_prediction(tmp_path, weights):
    raw = [
        np.nan_to_num(demo.generate_cloudy_scene(seed, 256)[0] * 900 + 40).astype(np.uint16)
        for seed in (0, 2)
    ]
    write(tmp_path / "scenes/a.tif", raw[0], BANDS)
    write(tmp_path / "new/b.tif", raw[1], BANDS)
    write(tmp_path / "new/reflectance.tif", raw[1] / 1000, BANDS)
    (tmp_path / "tags.csv").write_text("scene,x,y,size,tag\na,,,,cloudy\n")  # no clear tag at all
    options = ["--scenes", "scenes", "--tags", "tags.csv", "--weights", weights, "--scene-steps", 1]
    options += ["--refine", 0]
    assert "--uncalibrated" in run("BuildPseudoLabels", *options, cwd=tmp_path)[1]
    (tmp_path / "masks").mkdir()
    demo.write_truth(tmp_path / "masks/a.tif", demo.generate_cloudy_scene(0, 256)[1])
    code, output = run("BuildPseudoLabels", *options, "--uncalibrated", cwd=tmp_path)
    assert code == 0, output
    options[2:4] = "--masks", "masks"
    extra = "--coding", "binary", "--steps", 1, "--uncalibrated"
    assert run("TrainSegmenter", *options, *extra, cwd=tmp_path)[0] == 0
    file = tmp_path / "cloudtag-out/models/fast.safetensors"
    model = cloudtag.load_model(file)
    assert (
        model.card.stretch
        == json.loads((tmp_path / "cloudtag-out/run.json").read_text())["stretch"]
    )
    code, output = run(
        "PredictMasks", "--scenes", "new", "--model", file, "--out", "p", cwd=tmp_path
    )
    assert code == 1
    assert "reflectance.tif: holds reflectance, but the model is for uncalibrated" in output
    percent = (model.predict(raw[1], BANDS).probability.astype(float) * 100).astype(np.uint8)
    np.testing.assert_array_equal(read(tmp_path / "p/probability/b.tif"), percent)
    with pytest.raises(cloudtag.CloudtagError, match="raw counts"):
        model.predict(raw[1] / 1000, BANDS)


def test_inspection_shows_how_scenes_will_be_read_and_writes_nothing(tmp_path):
    directory = products.write_landsat(tmp_path / "scenes")
    (tmp_path / "tags.csv").write_text(f"scene,x,y,size,tag\n{directory.name},0,0,16,clear\n")
    options = "--scenes", "scenes", "--tags", "tags.csv"
    code, output = run("InspectScenes", *options, cwd=tmp_path)
    assert code == 0
    row = " ".join(output.splitlines()[1].split())
    assert "Landsat OLI_TIRS L1 48 x 36 10 m top of atmosphere 4e-05, -0.2" in row
    assert row.endswith("blue,green,red,nir 1 0 0")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["scenes", "tags.csv"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("[BuildPseudoLabels]\nsede = 1", "nearest is 'seed'"),
        ("[BuildPsuedoLabels]\nseed = 1", "Write [Build"),
    ],
)
def test_a_mistyped_config_is_rejected_before_any_work(tmp_path, config, message):
    (tmp_path / "luigi.cfg").write_text(config)
    code, output = run("BuildPseudoLabels", cwd=tmp_path, fork=True)
    assert code != 0
    assert message in output
    assert not (tmp_path / "cloudtag-out").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_input_past_a_limit_is_refused_under_a_memory_cap(tmp_path):
    scenes = tmp_path / "scenes"
    capped = {"limits": {"RLIMIT_DATA": 2**30}, "cwd": tmp_path}
    capped["OPENBLAS_NUM_THREADS"] = "1"  # each of its threads reserves memory
    directory = products.write_sentinel2(scenes)
    with (directory / "MTD_MSIL2A.xml").open("r+b") as xml:
        xml.truncate(2**32)
    band = '<VRTRasterBand dataType="Float32"/>'
    for name, size, count in (("wide", 10**6, 4), ("deep", 9, 5000)):
        dimensions = f'rasterXSize="{size}" rasterYSize="{size}"'
        (scenes / f"{name}.vrt").write_text(f"<VRTDataset {dimensions}>{band * count}</VRTDataset>")
    output = run("InspectScenes", "--scenes", "scenes", **capped)[1]
    assert all(f"limit of {what}" in output for what in ("16 MiB", "100000 px", "1000."))
    write(tmp_path / "a.tif", products.GROUND, BANDS)
    (tmp_path / "tags.csv").write_text("scene,x,y,size,tag\n" + "a,0,0,9,clear\n" * 600_000)
    output = run("InspectScenes", "--scenes", "a.tif", "--tags", "tags.csv", **capped)[1]
    assert "limit of 500000 rows" in output
