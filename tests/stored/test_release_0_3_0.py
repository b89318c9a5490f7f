"""Files that 0.3.0 wrote keep working. README.md says how they were made."""

import json
import shutil

import msgspec
import numpy as np
import onnxruntime
import pytest
from helpers import BANDS, read, read_rows, run_successfully, write

import cloudtag
from cloudtag.data.labels.corrections import CorrectionReader
from cloudtag.data.labels.polygon_files import PolygonFiles
from cloudtag.engine.model_file import FORMAT_VERSION, read_model, write_model
from cloudtag.pipeline.state.completion import Completion
from cloudtag.pipeline.state.outputs import Outputs
from cloudtag.pipeline.state.records import MaskMetadata, ModelMetadata, RunRecord
from cloudtag.pipeline.state.stale_evaluation import ScoredMasks
from cloudtag.review.report.sheets import Sheet

ARCHIVE = "0.3.0.tar.xz"
MODEL = "out/models/refiner.safetensors"
LABELLING = "--scenes", "scenes", "--tags", "tags.csv", "--scene-steps", 1, "--refine-steps", 1


def assert_contains(actual, stored):
    """Assert that JSON data has every stored value. It may have additional keys."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_contains(actual[key], value)
    elif isinstance(stored, list):
        for item, value in zip(actual, stored, strict=True):
            assert_contains(item, value)
    else:
        assert actual == stored


def convert_to_json(record):
    return json.loads(msgspec.json.encode(record))


def read_files(directory, pattern):
    return {path.relative_to(directory): path.read_bytes() for path in directory.glob(pattern)}


@pytest.mark.parametrize("run", ["out", "predicted"])
def test_the_run_record_is_read_completely(root, run):
    stored = json.loads((root / run / "run.json").read_text())
    for scene in stored["scenes"].values():
        del scene["is_clipped"], scene["shadow_shift"]  # these are read from the mask's receipt
    assert_contains(convert_to_json(RunRecord.read(root / run)), stored)


@pytest.mark.parametrize(
    ("run", "name", "record_type"),
    [
        ("out", "masks/a.tif", MaskMetadata),
        ("out", "report/a.jpg", Sheet),
        ("out", "models/scene-net.safetensors", ModelMetadata),
        ("out", "models/refiner.safetensors", ModelMetadata),
        ("out", "metrics.csv", ScoredMasks),
        ("out", "run.json", Completion),
        ("predicted", "masks/c.tif", MaskMetadata),
        ("set", "manifest.json", Completion),
    ],
)
def test_a_receipt_is_read_completely(root, run, name, record_type):
    receipt = json.loads((root / run / f".cloudtag/receipts/{name}.json").read_text())
    record = Outputs(root / run).read_metadata(name, record_type)
    assert_contains(convert_to_json(record), receipt["versions"][0]["facts"])


def test_the_model_card_is_read_completely(root):
    stored = json.loads((root / "out/models/fast.json").read_text())["model"]
    assert stored["format_version"] == 2
    assert_contains(convert_to_json(read_model(root / "out/models/fast.safetensors")[0]), stored)


def test_the_model_gives_the_stored_layers(root):
    result = cloudtag.mask(root / "new", root / MODEL, root / "again")
    # Another CPU may round a few pixels the other way.
    for layer in ("masks", "classes", "probability"):
        stored = read(root / f"predicted/{layer}/c.tif")
        assert (read(getattr(result, layer)["c"]) == stored).mean() > 0.999


def test_the_exported_model_gives_the_stored_probability(root, cached_tracing):
    run_successfully("ExportModel", "--model", MODEL, "--out", "exported", cwd=root)
    scene = cloudtag.open_scene(root / "new/c.tif")
    visible = [scene.read(band) for band in BANDS[:3]]
    image = np.stack([*visible, np.full_like(visible[0], -1)])  # -1 marks swir1 as absent
    session = onnxruntime.InferenceSession(root / "exported/fast.onnx")
    cloud = session.run(None, {"reflectance": image[None]})[0][0, 1:3].sum(0)
    percent = read(root / "predicted/probability/c.tif")  # rounded down
    np.testing.assert_allclose(100 * cloud, percent + 0.5, atol=0.6)


def test_the_model_starts_a_training_to_which_the_corrections_apply(root):
    options = "--start", MODEL, "--corrections", "corrections", "--out", "next"
    run_successfully("BuildPseudoLabels", *LABELLING, *options, cwd=root)
    assert json.loads((root / "next/run.json").read_text())["refiner"]["steps"] == 1
    assert (read(root / "next/masks/b.tif") == read(root / "out/masks/b.tif")).mean() > 0.99
    classes = read(root / "next/classes/a.tif")
    assert np.isin(classes[20:30, 10:50], (1, 2)).all()
    assert (classes[100:150, 100:160] == 0).all()
    assert (classes[10:40, 150:180] == 2).all()
    assert (classes[160:180, 60:90] == 3).all()


def test_the_viewer_reads_the_polygons(root):
    grids = {"a": cloudtag.open_scene(root / "scenes/a.tif").grid}
    polygons, errors = PolygonFiles(CorrectionReader(root / "corrections", grids)).read_polygons(
        "a"
    )
    assert not errors
    assert [polygon.tag for polygon in polygons] == ["cloud", "clear", "shadow", "thin"]
    ((shell, hole),) = polygons[0].parts
    assert set(shell) == {(10, 20), (50, 20), (50, 60), (10, 60)}
    assert set(hole) == {(20, 30), (30, 30), (30, 40), (20, 40)}


def test_the_run_gives_the_same_chips_and_scores(root):
    options = "--scenes", "scenes", "--labels", "out", "--chip-size", 192, "--out", "new-set"
    run_successfully("ExportDataset", *options, cwd=root)
    chips = read_rows(root / "new-set/chips.csv")
    for chip, stored in zip(chips, read_rows(root / "set/chips.csv"), strict=True):
        assert chip.items() >= stored.items()
        for column in ("image", "mask", "classes"):
            expected = read(root / "set" / stored[column])
            np.testing.assert_array_equal(read(root / "new-set" / chip[column]), expected)

    options = "--masks", "out/masks", "--truth", "truth", "--coding", "binary", "--out", "scores"
    run_successfully("Evaluate", *options, cwd=root)
    actual, stored = (
        json.loads((root / x / "metrics.json").read_text()) for x in ("scores", "out")
    )
    assert_contains(actual["pooled"], stored["pooled"])


def test_labelling_other_scenes_loses_no_model_mask_or_score(root):
    out = root / "out"
    write(out / "masks/a.tif", 1 - read(out / "masks/a.tif"))
    patterns = "models/*.safetensors", "masks/*", "classes/*", "metrics.*"
    stored = {content for x in patterns for content in read_files(out, x).values()}
    run_successfully("BuildPseudoLabels", "--scenes", "new", "--out", "out", cwd=root)
    assert stored <= {path.read_bytes() for path in out.rglob("*") if path.is_file()}
    assert [row["scene"] for row in read_rows(out / "summary.csv")] == ["c"]


def test_predicting_again_keeps_the_masks_of_scenes_that_are_gone(root):
    out = root / "predicted"
    layers = read_files(out, "*/c.tif")
    (stored_row,) = read_rows(out / "summary.csv")
    shutil.rmtree(root / "new")
    run_successfully("PredictMasks", "--scenes", "scenes", "--model", MODEL, "--out", out, cwd=root)
    rows = {row["scene"]: row for row in read_rows(out / "summary.csv")}
    assert rows.keys() == {"a", "b", "c"}
    assert rows["c"].items() >= stored_row.items()
    assert read_files(out, "*/c.tif") == layers
    assert not (out / "kept").exists()


def test_a_model_that_is_written_again_states_the_current_format(root, tmp_path):
    write_model(tmp_path / "model", *read_model(root / MODEL))
    assert read_model(tmp_path / "model")[0].format_version == FORMAT_VERSION
