"""Files that 0.1.0 wrote keep working. README.md says how they were made."""

import json
import shutil

import numpy as np
import onnxruntime
import requests
from browser import build_page_url, start_server
from helpers import BANDS, read, read_rows, run, run_successfully, write

import cloudtag
from cloudtag.data.labels.tags import build_tag_row, read_tags

ARCHIVE = "0.1.0.tar.xz"
MODEL = "out/models/refiner.safetensors"


def read_files(directory, pattern):
    return {path.name: path.read_bytes() for path in directory.glob(pattern)}


def test_the_tags_read_the_same(root):
    grids = {name: cloudtag.open_scene(root / f"scenes/{name}.tif").grid for name in "ab"}
    tags = read_tags(root / "tags.csv", grids)
    rows = [build_tag_row(name, tile) for name in tags for tile in tags[name]]
    lines = [",".join(map(str, row.values())) for row in rows]
    assert sorted(lines) == sorted((root / "tags.csv").read_text().splitlines()[1:])


def test_the_model_predicts_the_stored_mask_and_exports(root):
    scene = cloudtag.open_scene(root / "new/c.tif")
    image = np.stack([scene.read(band) for band in BANDS])
    percent = read(root / "predicted/probability/c.tif")
    result = cloudtag.load_model(root / MODEL).predict(image, BANDS)
    # Percents are rounded down, and another CPU may round a few pixels the other way.
    np.testing.assert_allclose(100 * result.probability, percent + 0.5, atol=0.6)
    assert (result.mask == read(root / "predicted/masks/c.tif")).mean() > 0.999
    assert (result.classes == read(root / "predicted/classes/c.tif")).mean() > 0.999

    run_successfully("ExportModel", "--model", MODEL, "--out", "exported", cwd=root)
    session = onnxruntime.InferenceSession(root / "exported/fast.onnx")
    cloud = session.run(None, {"reflectance": image[None]})[0][0, 1:3].sum(0)
    np.testing.assert_allclose(100 * cloud, percent + 0.5, atol=0.6)


def test_the_model_says_that_it_cannot_start_a_training(root):
    options = "--scenes", "scenes", "--tags", "tags.csv", "--start", MODEL
    code, output = run("BuildPseudoLabels", *options, cwd=root)
    assert code == 1
    assert "0.1.0, which can mask scenes but cannot start a training" in output


def test_the_run_gives_the_same_dataset_and_scores(root):
    shutil.copytree(root / "set", root / "stored")
    options = "--scenes", "scenes", "--labels", "out", "--chip-size", 192
    for out in ("new-set", "set"):
        run_successfully("ExportDataset", *options, "--out", out, cwd=root)
        assert read_rows(root / out / "chips.csv") == read_rows(root / "stored/chips.csv")
        for chip in root.glob("stored/train/*/*.tif"):
            exported = root / out / chip.relative_to(root / "stored")
            np.testing.assert_array_equal(read(exported), read(chip))
        manifest = json.loads((root / out / "manifest.json").read_text())
        assert manifest["made_by"]["versions"]["cloudtag"] == "0.1.0"

    stored = json.loads((root / "out/metrics.json").read_text())["pooled"]
    options = "--masks", "out/masks", "--truth", "truth", "--coding", "binary"
    for out in ("scores", "out"):
        run_successfully("Evaluate", *options, "--out", out, cwd=root)
        assert (
            json.loads((root / out / "metrics.json").read_text())["pooled"].items()
            >= stored.items()
        )


def test_the_run_proposes_tags(root):
    options = "--scenes", "scenes", "--tags", "more.csv", "--out", "out"
    with start_server(*options, cwd=root) as url, requests.Session() as session:
        session.trust_env = False  # no proxy
        tiles = session.post(build_page_url(url, "sheet"), json={"passed": []}).json()["tiles"]
    assert {tile["why"] for tile in tiles} == {"Proposed by the last run"}


def test_labelling_again_keeps_the_old_models_the_scores_and_an_edited_mask(root):
    out = root / "out"
    models, scores = read_files(out, "models/*"), read_files(out, "metrics.*")
    edited = 1 - read(out / "masks/a.tif")
    write(out / "masks/a.tif", edited)
    options = "--scenes", "scenes", "--tags", "tags.csv", "--out", "out"
    options += "--scene-steps", 1, "--refine", 0
    run_successfully("BuildPseudoLabels", *options, cwd=root)
    assert [(row["scene"], row["status"]) for row in read_rows(out / "summary.csv")] == [
        ("a", "ok"),
        ("b", "ok"),
    ]
    assert read_files(out, "masks/*.tif").keys() == {"a.tif", "b.tif"}
    assert read_files(out, "kept/masks/*.tif").keys() == {"a.tif"}
    np.testing.assert_array_equal(read(out / "kept/masks/a.tif"), edited)
    assert (read_files(out, "metrics.*"), read_files(out, "kept/metrics.*")) == ({}, scores)
    assert read_files(out, "models/*") | read_files(out, "kept/models/*") == models
    assert "Nothing to do" in run_successfully("BuildPseudoLabels", *options, cwd=root)


def test_predicting_again_leaves_the_masks_of_scenes_that_are_gone(root):
    out = root / "predicted"
    layers = {path: path.read_bytes() for path in out.glob("*/c.tif")}
    (row,) = read_rows(out / "summary.csv")
    shutil.rmtree(root / "new")
    run_successfully("PredictMasks", "--scenes", "scenes", "--model", MODEL, "--out", out, cwd=root)
    rows = {row["scene"]: row for row in read_rows(out / "summary.csv")}
    assert rows.keys() == {"a", "b", "c"}
    assert rows["c"].items() >= row.items()
    assert (rows["c"]["shadow_cover"], float(rows["a"]["shadow_cover"]) >= 0) == ("", True)
    assert {path: path.read_bytes() for path in out.glob("*/c.tif")} == layers
    assert not (out / "kept").exists()
