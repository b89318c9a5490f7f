"""The masks of hard scenes, all labelled in one run by a model that never saw them."""

import csv
import json
import re
import shutil
from urllib.parse import unquote

import lakes
import numpy as np
import pytest
import rasterio
from helpers import BANDS, UTM, compute_f1, read, run, write

import cloudtag
from cloudtag.data.synthetic import demo
from cloudtag.data.synthetic.painting import Painter

CLOUD = np.array([0.62, 0.6, 0.6, 0.63], np.float32)[:, None, None]
SLANT = np.tri(300, 517, -120, dtype=bool)


def create_ground(size=517):
    return demo.generate_landscape(np.random.default_rng(7), size)


def create_hard_scenes():
    clear = create_ground()[:, :300]
    half_water, corner, small = clear.copy(), clear.copy(), clear.copy()
    half_water[:, :, 260:] = np.array([0.085, 0.06, 0.04, 0.02])[:, None, None]
    corner[:, -24:, -24:] = small[:, 100:160, 200:260] = CLOUD
    wide = np.tile(clear, (1, 1, 5))[:, :, :2200]
    Painter(BANDS, np.random.default_rng(3), field_count=2).paint_cumulus(wide)
    return {
        "half-water": half_water,
        "dim": clear * 0.3,
        "overcast": np.broadcast_to(CLOUD, (4, 300, 1300)),
        "corner": corner,
        "small-flat": small,
        "clear-border": np.where(SLANT, 0, clear),
        "overcast-border": np.where(SLANT, np.nan, CLOUD),
        "one-pixel": CLOUD,
        "wide": wide,
        "=1+1 <b>x": clear[:, :40, :40],
    }


@pytest.fixture(scope="module", params=["trained", "imagenet_project"])
def original(request):
    """A finished run of each labelling method."""
    return request.getfixturevalue(request.param)


def label_hard_scenes(original, tmp_path_factory):
    project = original.copy_to(tmp_path_factory.mktemp("hard") / "project")
    for name, image in create_hard_scenes().items():
        write(project.root / f"scenes/{name}.tif", image.astype(np.float32), BANDS)
    with rasterio.open(project.root / "scenes/a.tif") as scene:
        counts = scene.read()
    write(project.root / "scenes/floats.tif", (counts * 0.0001).astype(np.float32), BANDS)
    write(project.root / "scenes/offset.tif", counts + 1000, BANDS, 0.0001, -0.1)
    for name, band in zip(BANDS, counts, strict=True):
        write(project.root / f"scenes/directory/{name}.tif", band, scale=0.0001, **UTM)
    project.build()
    return project


@pytest.fixture(scope="module")
def adapted(trained, tmp_path_factory):
    return label_hard_scenes(trained, tmp_path_factory)


@pytest.fixture(scope="module")
def from_imagenet(imagenet_project, tmp_path_factory):
    return label_hard_scenes(imagenet_project, tmp_path_factory)


@pytest.fixture(params=["adapted", "from_imagenet"])
def labelled(request):
    """The hard scenes, added to the run of each labelling method."""
    return request.getfixturevalue(request.param)


def test_the_masks_clearly_beat_the_spectral_rules_at_their_best_thresholds(original):
    names = ["a", "b", "c", "clear"]
    scenes = [cloudtag.open_scene(original.root / f"scenes/{name}.tif") for name in names]
    blue, green, red = (np.stack([scene.read(band) for scene in scenes]) for band in BANDS[:3])
    truth = [read(original.root / f"truth/{name}.tif") == 1 for name in "abc"]
    truth = np.stack([*truth, np.zeros_like(truth[0])])
    masks = np.stack([original.read_layer(name) == 1 for name in names])
    haze, thickness = blue - 0.5 * red, 2 * blue - 0.95 * green
    assert lakes.compute_best_f1(haze, truth) < 0.6
    assert lakes.compute_best_f1(thickness, truth) < 0.78
    assert compute_f1(masks, truth) > 0.8
    assert masks[3].mean() < 0.02
    for scene in (0, 1):  # even if the rule has a threshold for each scene
        assert (
            compute_f1(masks[scene], truth[scene])
            > lakes.compute_best_f1(haze[scene], truth[scene]) + 0.15
        )


def test_evaluate_scores_the_masks(trained, tmp_path):
    code, output = run(
        "Evaluate", "--masks", "out/classes", "--truth", "truth", "--coding", "binary",
        "--out", tmp_path, cwd=trained.root,
    )  # fmt: skip
    masks = np.stack([trained.read_layer(name) == 1 for name in "abc"])
    truth = np.stack([read(trained.root / f"truth/{name}.tif") == 1 for name in "abc"])
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    rows = list(csv.DictReader((tmp_path / "metrics.csv").open()))
    assert code == 0
    assert metrics["pooled"]["f1"] == float(rows[-1]["cloud_dice"]) == compute_f1(masks, truth)
    assert f"{metrics['scenes']['b']['f1']:.4f}" in output


def test_added_scenes_need_no_training(trained, labelled):
    skipped = {"TrainSceneNet", "TrainRefiner"}
    if "--weights" in labelled.get_arguments():
        skipped.add("PredictStart")  # that method has no starting model
    assert skipped == trained.get_executed_stages() - labelled.get_executed_stages()


@pytest.mark.parametrize("scene", ["half-water", "dim", "clear-border"])
def test_a_cloudless_scene_stays_cloudless(adapted, scene):
    assert (adapted.read_layer(scene) == 1).mean() < 0.002


@pytest.mark.parametrize("scene", ["overcast", "overcast-border", "one-pixel"])
def test_an_overcast_scene_stays_overcast(labelled, scene):
    assert set(np.unique(labelled.read_layer(scene, "classes"))) - {255} == {1}


def test_small_clouds_are_found_whole(from_imagenet):
    assert from_imagenet.read_layer("corner")[-16:, -16:].all()
    assert from_imagenet.read_layer("small-flat")[108:152, 208:252].all()
    assert from_imagenet.read_layer("small-flat")[80:180, 180:280].sum() < 66**2


def test_a_small_cloud_is_not_enlarged(adapted):
    assert 0 < adapted.read_layer("small-flat").sum() < 66**2


@pytest.mark.parametrize("kind", ["masks", "classes", "probability"])
def test_nodata_stays_exactly_where_it_was(labelled, kind):
    for scene in ("clear-border", "overcast-border"):
        np.testing.assert_array_equal(labelled.read_layer(scene, kind) == 255, SLANT)


@pytest.mark.parametrize("scene", ["floats", "offset", "directory"])
def test_the_way_a_scene_is_stored_changes_nothing(labelled, scene):
    np.testing.assert_array_equal(labelled.read_layer(scene), labelled.read_layer("a"))


def test_masks_lie_on_the_scenes_grid(labelled):
    with rasterio.open(labelled.root / "out/masks/directory.tif") as mask:
        assert (mask.crs, mask.transform) == (UTM["crs"], UTM["transform"])


def test_the_chunk_size_changes_nothing(labelled, tmp_path):
    other = labelled.copy_to(tmp_path / "other")
    shutil.rmtree(other.root / "out/work")
    (other.root / "out/probability/wide.tif").unlink()
    other.build("--chunk-size", 2048)
    assert {"Ingest", "MapScenes"} <= other.get_executed_stages()
    np.testing.assert_array_equal(
        other.read_layer("wide", "probability"), labelled.read_layer("wide", "probability")
    )


def test_the_summary_and_the_report_tell_the_truth_as_text(adapted):
    rows = {row["scene"]: row for row in csv.DictReader((adapted.root / "out/summary.csv").open())}
    assert float(rows["a"]["cloud_cover"]) == adapted.read_layer("a").mean()
    assert list(rows["a"])[-2:] == ["shadow_cover", "date"]
    assert float(rows["a"]["shadow_cover"]) == (adapted.read_layer("a", "classes") == 3).mean() > 0
    assert float(rows["clear-border"]["nodata_share"]) == pytest.approx(SLANT.mean())
    assert "'=1+1 <b>x" in rows
    report = (adapted.root / "out/report.html").read_text("utf-8")
    assert "=1+1 &lt;b&gt;x" in report
    sources = {unquote(source) for source in re.findall(r'src="(?!data:)(.*?)"', report)}
    assert sources == {f"report/{path.name}" for path in adapted.get_modification_times("report/*")}
    assert len(sources) == len(rows)
