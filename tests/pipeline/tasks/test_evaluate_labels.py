"""Evaluate, with points or tags as the truth."""

import json
import shutil

import numpy as np
import pytest
from affine import Affine
from helpers import BANDS, UTM, read_rows, run, write

from cloudtag.data.synthetic import demo
from cloudtag.pipeline.execution import processes

POINTS = "scene,x,y,label,split,weight\n" + "\n".join(
    [
        "a,1,1,cloud,test,3",
        "a,2,1,clear,test,1",
        "a,30,1,thin,test,2",
        "a,31,1,shadow,test,4",
        "a,32,1,unsure,test,7",
        "a,33,1,cloud,train,",
    ]
)


@pytest.fixture
def root(tmp_path):
    """Another tool's mask, whose left half is cloud as 255, and the points of its scene."""
    write(tmp_path / "masks/a.tif", np.uint8([[255, 0]]).repeat(20, 0).repeat(20, 1), **UTM)
    (tmp_path / "points.csv").write_text(POINTS)
    return tmp_path


def evaluate(root, *options, code=0):
    actual, output = run("Evaluate", "--masks", "masks", "--out", "out", *options, cwd=root)
    assert actual == code, output
    return output, json.loads((root / "out/metrics.json").read_text()) if code == 0 else None


@pytest.mark.parametrize("option", ["--points", "--truth"])
def test_test_points_give_weighted_scores_with_intervals(root, option):
    output, metrics = evaluate(root, option, "points.csv", "--coding", "binary")
    scores = [metrics["pooled"][key] for key in ("precision", "recall", "f1")]
    assert scores == pytest.approx([3 / 4, 3 / 5, 2 / 3])
    interval = metrics["accuracy"]["run"]["f1"]
    assert "Accuracy from 4 test points" in output
    assert f"0.667 ({interval['low']:.3f} to {interval['high']:.3f})" in output
    assert [row["agreeing"] for row in read_rows(root / "out/metrics.csv")] == ["2", "2"]
    (root / "points.csv").write_text("scene,x,y,label\na,1,1,cloud")
    output, metrics = evaluate(root, option, "points.csv", "--coding", "binary")
    assert (metrics["pooled"]["f1"], "Agreement with 1 training point," in output) == (1, True)


@pytest.mark.parametrize("option", ["--tags", "--truth"])
def test_tags_give_agreement(root, option):
    rows = "a,0,0,10,overcast\na,20,0,10,clear\na,10,10,10,clear\na,15,0,10,cloudy"
    (root / "tags.csv").write_text(f"scene,x,y,size,tag\n{rows}")
    output, metrics = evaluate(root, option, "tags.csv", "--coding", "binary")
    agreements = {tag: row["agreement"] for tag, row in metrics["tags"].items()}
    assert agreements == {"clear": 0.5, "cloudy": 1, "overcast": 1}
    assert (metrics["pooled"]["agreement"], "not an accuracy" in output) == (0.75, True)


def test_a_coarser_mask_is_read_on_the_grid_of_the_scenes(root):
    write(root / "scenes/a.tif", np.zeros((3, 20, 40), np.uint8), **UTM)
    coarse = UTM | {"transform": UTM["transform"] @ Affine.scale(2)}
    write(root / "masks/a.tif", np.uint8([[9, 4]]).repeat(10, 0).repeat(10, 1), **coarse)
    options = "--points", "points.csv", "--coding", "scl"
    assert "give --scenes" in evaluate(root, *options, code=1)[0]
    assert evaluate(root, *options, "--scenes", "scenes")[1]["pooled"]["recall"] == 3 / 5


def test_ambiguous_input_is_refused(root):
    assert "--coding binary if it is cloud" in evaluate(root, "--points", "points.csv", code=1)[0]
    assert "only one" in evaluate(root, "--points", "points.csv", "--truth", "masks", code=1)[0]


def test_worker_processes_give_the_results_of_threads(root, monkeypatch):
    image = demo.generate_cloudy_scene(0, 64)[0]
    for name in "abc":
        write(root / f"scenes/{name}.tif", image, BANDS)
    assert run("PredictMasks", "--scenes", "scenes", "--out", "run", cwd=root)[0] == 0
    shutil.copytree(root / "run/masks", root / "truth")
    (root / "truth/c.tif").write_bytes(b"truncated")
    monkeypatch.setattr(processes, "get_thread_count", lambda: 2)
    results = []
    for out, minimum in ("processes", 1), ("threads", 100):
        monkeypatch.setattr(processes, "MIN_ITEM_COUNT", minimum)
        for task, code, *options in (
            ("Evaluate", 1, "--masks", "run/masks", "--truth", "truth", "--coding", "binary"),
            ("Evaluate", 0, "--masks", "run/masks", "--points", "points.csv"),
            ("ExportDataset", 0, "--scenes", "scenes", "--labels", "run"),
        ):
            directory = root / out / options[2].strip("-")
            assert run(task, *options, "--out", directory, cwd=root)[0] == code
        files = (x for x in (root / out).rglob("*.*") if ".cloudtag" not in x.parts)
        results.append({x.relative_to(root / out): x.read_bytes() for x in files})
    assert results[0] == results[1]
    assert len(results[0]) > 20
