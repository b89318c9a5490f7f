"""No mask is lost in a loop of runs, no bad file stops a batch, and assumptions are shown."""

import csv
import json
import os
import re
import shutil
import sys
from dataclasses import replace

import markupsafe
import numpy as np
import products
import pytest
import rasterio.shutil
from helpers import BANDS, read, run, run_command, write

import cloudtag
from cloudtag.data.scenes.values import RadiometryType
from cloudtag.engine.model_file import read_model, write_model

GROUND = np.float32([0.08, 0.08, 0.06, 0.3])[:, None, None] * np.ones((40, 40), np.float32)
CLOUD = np.full_like(GROUND, 0.6)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="others refuse such file names")


@pytest.fixture
def predict(trained, tmp_path):
    def predict(scenes, *more, code=0):
        model = trained.root / "out/models/refiner.safetensors"
        options = "--scenes", scenes, "--model", model, "--out", "out", *more
        actual, output = run("PredictMasks", *options, cwd=tmp_path)
        assert actual == code, output
        return output

    return predict


def read_rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_statuses(directory):
    return [(row["scene"], row["status"]) for row in read_rows(directory / "summary.csv")]


def test_another_scene_of_the_same_name_never_replaces_a_mask(predict, tmp_path):
    write(tmp_path / "2023/scene.tif", CLOUD, BANDS)
    write(tmp_path / "2024/scene.tif", GROUND, BANDS)
    write(tmp_path / "2024/other.tif", GROUND, BANDS)
    predict("2023")
    shutil.move(tmp_path / "2023", tmp_path / "moved")
    assert "another scene of that name" in predict("2024", code=1)
    assert read(tmp_path / "out/masks/scene.tif").all()
    assert read_statuses(tmp_path / "out") == [
        ("other", "ok"),
        ("scene", "ok"),
        ("scene", "skipped"),
    ]
    predict("moved")  # the same content
    write(tmp_path / "moved/scene.tif", GROUND, BANDS)
    predict("moved")  # the same path
    assert not read(tmp_path / "out/masks/scene.tif").any()


def test_a_labelling_run_backs_up_layers_on_a_name_collision(project):
    shutil.copy(project.root / "scenes/a.tif", project.root / "scenes/extra.tif")
    project.build()
    (project.root / "scenes").rename(project.root / "later")
    write(project.root / "later/extra.tif", GROUND, BANDS)
    project.build("--scenes", "later")
    np.testing.assert_array_equal(
        project.read_layer("extra", "kept/masks"), project.read_layer("a")
    )


def test_masks_outlive_their_downloads(predict, tmp_path):
    for name, image, more in (("a", CLOUD, ()), ("b", GROUND, ()), ("c", CLOUD, ("--buffer", 1))):
        predict(write(tmp_path / f"{name}.tif", image, BANDS), *more)
        (tmp_path / f"{name}.tif").unlink()
        (tmp_path / "bad.tif").write_bytes(b"cut short")
        predict("bad.tif", code=1)
    summary = [row for row in read_rows(tmp_path / "out/summary.csv") if row["scene"] != "bad"]
    assert [float(row["cloud_cover"]) for row in summary] == [1, 0, 1]
    assert ["earlier run" in row["assumptions"] for row in summary] == [True, True, False]
    assert len(list(tmp_path.glob("out/[mcp]*/*.tif"))) == 9
    assert not (tmp_path / "out/kept").exists()


def mask_in_loop(root, *arguments):
    return run_command("mask", *arguments, "--out", "out", cwd=root)[0]


@pytest.mark.parametrize("order", ["ab", "ba", "abc", "bac"])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_skipped_scene_stays_listed_until_it_is_masked(tmp_path, order, is_deleted):
    for name in order:
        file = write(tmp_path / f"in/{name}.tif", GROUND, BANDS)
        if name == "b":
            file.write_bytes(b"truncated")
        assert mask_in_loop(tmp_path, "in" if is_deleted else file) == (name == "b")
        if is_deleted:
            file.unlink()
    expected = [(name, "skipped" if name == "b" else "ok") for name in sorted(order)]
    assert read_statuses(tmp_path / "out") == expected
    assert "<li><b>b</b>" in (tmp_path / "out/report.html").read_text("utf-8")
    directory = "retry" if is_deleted else "in"
    assert mask_in_loop(tmp_path, write(tmp_path / directory / "b.tif", GROUND, BANDS)) == 0
    assert read_statuses(tmp_path / "out") == [(name, "ok") for name in sorted(order)]


def test_each_name_collision_in_a_loop_has_a_row(tmp_path):
    for year in (2023, 2024, 2025):
        write(tmp_path / f"{year}/a.tif", GROUND * year / 2023, BANDS)
    assert [mask_in_loop(tmp_path, year) for year in ("2023", "2024", "2025", "2023")] == [
        0,
        1,
        1,
        0,
    ]
    assert read_statuses(tmp_path / "out") == [("a", "ok"), ("a", "skipped"), ("a", "skipped")]


def test_a_wrong_option_does_not_change_the_summary(tmp_path):
    file = write(tmp_path / "a.tif", GROUND, BANDS)
    assert mask_in_loop(tmp_path, file) == 0
    expected = (tmp_path / "out/summary.csv").read_text()
    assert mask_in_loop(tmp_path, file, "--scale", "1e-9") == 1
    assert (tmp_path / "out/summary.csv").read_text() == expected


@pytest.mark.parametrize("is_deleted", [False, True])
def test_masks_of_another_threshold_stay_under_their_own(tmp_path, is_deleted):
    for name, threshold in (("a", "0.3"), ("b", "0.6"), ("c", "0.7")):
        file = write(tmp_path / f"{name}.tif", CLOUD, BANDS)
        assert mask_in_loop(tmp_path, file, "--threshold", threshold) == 0
        if is_deleted:
            file.unlink()
    summary = read_rows(tmp_path / "out/summary.csv")
    assert [float(row["threshold"]) for row in summary] == [0.3, 0.6, 0.7]
    assert not (tmp_path / "out/kept").exists()
    report = (tmp_path / "out/report.html").read_text("utf-8")
    assert re.findall(r"a threshold of (0\.\d+)", report) == ["0.3", "0.6"]


@on_linux
def test_bad_files_are_named_and_the_others_masked(predict, tmp_path):
    good = write(tmp_path / "scenes/good.tif", GROUND, BANDS)
    for name in (os.fsdecode(b"caf\xe9.tif"), "x" * 251 + ".tif"):
        shutil.copy(good, good.with_name(name))
    write(tmp_path / "scenes/void.tif", GROUND * np.nan, BANDS)
    output = predict("scenes", code=1)
    assert all(text in output for text in ("caf\\udce9.tif", "limit of 243 bytes", "void.tif"))
    assert [name for name, status in read_statuses(tmp_path / "out") if status == "ok"] == ["good"]
    assert len(read_statuses(tmp_path / "out")) == 4
    assert [path.name for path in tmp_path.glob("out/masks/*.tif")] == ["good.tif"]


def test_a_damaged_scene_does_not_stop_an_uncalibrated_run(trained, tmp_path, weights):
    scene = cloudtag.open_scene(trained.root / "scenes/a.tif")
    counts = (np.stack([scene.read(band) for band in BANDS]) * 900 + 40).astype(np.uint16)
    write(tmp_path / "scenes/good.tif", counts, BANDS)
    rasterio.shutil.copy(tmp_path / "scenes/good.tif", tmp_path / "scenes/cut.tif", driver="COG")
    os.truncate(tmp_path / "scenes/cut.tif", 20_000)
    options = "--uncalibrated", "--weights", weights, "--scene-steps", 1, "--refine", 0
    code, output = run("BuildPseudoLabels", "--scenes", "scenes", *options, cwd=tmp_path)
    assert code == 1, output
    assert read_statuses(tmp_path / "cloudtag-out") == [("cut", "skipped"), ("good", "ok")]


def test_assumptions_show_in_the_summary_and_the_report(trained, tmp_path):
    card, arrays = read_model(trained.root / "out/models/refiner.safetensors")
    write_model(tmp_path / "model", replace(card, values=RadiometryType.TOP, resolution=30), arrays)
    products.write_sentinel2(tmp_path / "scenes")
    counts = (GROUND * 1e4).astype(np.uint16)
    counts[:, :, :20] = 65535
    write(tmp_path / "scenes/plain.tif", counts)
    options = "--model", "model", "--bands", ",".join(BANDS), "--scale", 0.0001
    assert run("PredictMasks", "--scenes", "scenes", *options, cwd=tmp_path)[0] == 0
    product, plain = (
        row["assumptions"] for row in read_rows(tmp_path / "cloudtag-out/summary.csv")
    )
    assert "surface reflectance is masked by a model of top of atmosphere" in product
    assert all(text in plain for text in ("65535", "--bands", "--scale"))
    report = (tmp_path / "cloudtag-out/report.html").read_text("utf-8")
    assert markupsafe.escape(product) in report and "65535" in report


def test_a_contradicted_tags_cloud_is_that_of_the_mask(project):
    project.build("--threshold", 0.9, "--buffer", 6)
    listed = read_rows(project.root / "out/contradicted-tags.csv")
    for row in listed:
        x, y, size = (int(row[key]) for key in ("x", "y", "size"))
        mask = project.read_layer(row["scene"])[y : y + size, x : x + size]
        assert float(row["cloud_cover"]) == mask.mean()
    assert any(float(row["cloud_cover"]) for row in listed)


def test_evaluate_finishes_the_others_and_names_a_wrong_coding_once(tmp_path):
    for name in "abcd":
        write(tmp_path / f"masks/{name}.tif", np.uint8([[0, 1]]))
        write(tmp_path / f"truth/{name}.tif", np.uint8([[128, 192]]))
    options = "Evaluate", "--masks", "masks", "--truth", "truth", "--coding"
    code, output = run(*options, "binary", cwd=tmp_path)
    assert (code, output.count("fit --coding"), "biome" in output) == (1, 1, True)
    (tmp_path / "truth/b.tif").write_bytes(b"cut short")
    write(tmp_path / "truth/c.tif", np.uint8([[128, 7]]))
    code, output = run(*options, "biome", cwd=tmp_path)
    metrics = json.loads((tmp_path / "cloudtag-out/metrics.json").read_text())
    assert (code, "b.tif" in output, "c.tif" in output) == (1, True, True)
    assert (list(metrics["scenes"]), list(metrics["skipped"])) == (["a", "d"], ["b", "c"])


def test_a_dataset_takes_no_option_that_it_would_ignore(predict, tmp_path):
    for name, scale in (("a", 1e-4), ("b", 1e-3)):
        counts = (GROUND / scale).round().astype(np.uint16)
        predict(write(tmp_path / f"scenes/{name}.tif", counts, BANDS), "--scale", scale)
    options = "ExportDataset", "--scenes", "scenes", "--labels", "out"
    assert "unrecognized arguments" in run(*options, "--resolution", 10, cwd=tmp_path)[1]
    assert run(*options, cwd=tmp_path)[0] == 0
    blues = [read(chip)[0, 0] for chip in tmp_path.glob("cloudtag-out/train/images/*")]
    assert blues == pytest.approx([0.08, 0.08])
