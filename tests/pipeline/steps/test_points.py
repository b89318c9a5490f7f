"""Labelling runs with points, confirmed tags and held-out evidence, called in this process."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import read, read_rows

import cloudtag
from cloudtag.data.io.tables import format_csv
from cloudtag.data.synthetic import demo
from cloudtag.fusion.settings import MethodSettings
from cloudtag.pipeline import BuildPseudoLabels
from cloudtag.pipeline.config import LabellingConfig
from cloudtag.pipeline.state.layout import ACCURACY, CONTRADICTED, REFINER, REJECTED_REFINER
from cloudtag.pipeline.steps.labelling import training
from cloudtag.pipeline.steps.labelling.stages import label_scenes

IMAGE, CLOUD = demo.generate_cloudy_scene(0, 192)
METHOD = MethodSettings()
# Small batches, and a rate at which a few steps suffice.
QUICK = replace(
    METHOD,
    adaptation=replace(
        METHOD.adaptation,
        crop_size=64,
        part_size=3,
        tag_mistake_rate=0,
        point_mistake_rate=0,
        point_rate_weight=1,
        schedule=replace(METHOD.adaptation.schedule, learning_rate=3e-3),
    ),
)


def create_rows(truth, split, count):
    """Return points of the scene `a`, of which half are cloud in `truth`."""
    rng = np.random.default_rng(split == "test")
    return [
        {"scene": "a", "x": x, "y": y, "label": label, "split": split}
        for label, mask in (("cloud", truth), ("clear", ~truth))
        for y, x in rng.choice(np.argwhere(mask), count // 2, replace=False).tolist()
        if (x + y) % 2 == (split == "test")
    ]


def run_labelling(root, points=(), tags=(), **options):
    """Label the scene with the rows `points` and `tags`, and return the stages that ran."""
    if not (root / "scenes").exists():
        (root / "scenes").mkdir()
        demo.write_scene(root / "scenes/a.tif", IMAGE)
    for name, rows in (("points", points), ("tags", tags)):
        if rows:
            options[name] = root / f"{name}.csv"
            options[name].write_text(format_csv(rows))
    task = BuildPseudoLabels(scenes=root / "scenes", out=root / "out", device="cpu", **options)
    label_scenes(replace(task.build_config(LabellingConfig), method=QUICK), "key")
    return set(json.loads((root / "out/run.json").read_text())["seconds"])


def read_accuracy(root):
    return json.loads((root / "out" / ACCURACY).read_text())


INVERTED = create_rows(~CLOUD, "train", 120)
TEST_POINTS = create_rows(CLOUD, "test", 120)


@pytest.fixture(scope="module")
def inverted(tmp_path_factory):
    """A run on training points that state the opposite of the truth."""
    run_labelling(root := tmp_path_factory.mktemp("inverted"), INVERTED, refine_steps=25)
    cloudtag.mask(root / "scenes", out=root / "ready")
    return root


def test_points_alone_train_and_the_change_is_recorded(inverted):
    start, mask = (read(inverted / name / "masks/a.tif") == 1 for name in ("ready", "out"))
    assert (mask == ~CLOUD).mean() > (start == ~CLOUD).mean() + 0.2
    change = read_accuracy(inverted)["changes"]["a"]
    assert change["added"] == pytest.approx((mask & ~start).mean(), abs=1e-3)
    assert change["removed"] == pytest.approx((start & ~mask).mean(), abs=1e-3)
    assert not (inverted / "out/auto-tags.csv").exists()


@pytest.mark.parametrize("has_work", [True, False])
def test_test_points_train_nothing_and_keep_the_start_if_it_is_better(
    inverted, tmp_path, monkeypatch, has_work
):
    root = shutil.copytree(inverted, tmp_path / "copy")
    out = root / "out"
    trained = (out / REFINER).read_bytes()
    if not has_work:
        shutil.rmtree(out / "work")
    monkeypatch.delattr("cloudtag.pixel_nets.adaptation.adapt_network")
    monkeypatch.delattr(training, "fit_scene_net")
    run_labelling(root, INVERTED + TEST_POINTS, refine_steps=25)
    accuracy = read_accuracy(root)
    assert "held-out points fell" in accuracy["kept_start"]
    assert accuracy["run"] == accuracy["start"]
    assert (out / REJECTED_REFINER).read_bytes() == trained
    cloudtag.mask(root / "scenes", out / REFINER, root / "again")
    for name in ("out", "again"):
        layers = (read(root / x / "probability/a.tif") for x in (name, "ready"))
        np.testing.assert_array_equal(*layers)
    run_labelling(root, INVERTED, refine_steps=25)
    assert (out / REFINER).read_bytes() == trained
    assert not (out / REJECTED_REFINER).exists()


def test_new_training_points_reuse_the_first_pass(inverted, tmp_path):
    root = shutil.copytree(inverted, tmp_path / "copy")
    stages = run_labelling(root, INVERTED[1:], refine_steps=1)
    assert stages == {"SurveyInputs", "TrainRefiner", "RedrawMasks", "WriteLayers"}


def test_with_only_test_points_the_start_is_measured(tmp_path):
    run_labelling(tmp_path, TEST_POINTS)
    accuracy = read_accuracy(tmp_path)
    assert accuracy["point_count"] == len(TEST_POINTS)
    assert accuracy["run"] == accuracy["start"]
    assert not accuracy["kept_start"]


def test_points_alone_train_both_networks_from_imagenet(tmp_path, weights):
    def train_models(points):
        run_labelling(tmp_path, points, weights=weights, scene_steps=1, refine_steps=5)
        return [path.read_bytes() for path in sorted(tmp_path.glob("out/models/*"))]

    points = create_rows(CLOUD, "train", 40)
    scene_net, refiner = train_models(points + TEST_POINTS)[::-1]
    assert read_accuracy(tmp_path)["start"] is None
    # A subclass is nothing to the scene net, so only the refiner's own loss can learn it.
    shadows = [x | {"label": "shadow"} if x["label"] == "clear" else x for x in points]
    new_scene_net, new_refiner = train_models(shadows)[::-1]
    assert new_scene_net == scene_net
    assert new_refiner != refiner


def test_a_confirmed_tag_wins_and_tags_are_held_out(tmp_path):
    tags = [x | {"source": ""} for x in demo.derive_tag_rows("a", CLOUD, 32)]
    wrong = next(x for x in tags if x["tag"] == "clear")
    wrong["tag"] = "overcast"
    pixels = tuple(slice(int(wrong[axis]), int(wrong[axis]) + 32) for axis in "yx")

    def is_listed():
        rows = read_rows(tmp_path / "out" / CONTRADICTED)
        return (str(wrong["x"]), str(wrong["y"])) in {(row["x"], row["y"]) for row in rows}

    run_labelling(tmp_path, tags=tags, scene_steps=1)
    assert read_accuracy(tmp_path)["held_out_tags"]["count"] == len(tags) // 5
    assert is_listed()
    wrong["source"] = "confirmed"
    run_labelling(tmp_path, tags=tags, scene_steps=1)
    assert (read(tmp_path / "out/masks/a.tif")[pixels] == 1).all()
    assert not is_listed()
