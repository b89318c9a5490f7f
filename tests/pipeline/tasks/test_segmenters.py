"""Training, prediction and export, as a user runs them."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from affine import Affine
from helpers import BANDS, compute_f1, parse_imported_modules, read, run, write

import cloudtag
from cloudtag.data.synthetic import demo
from cloudtag.pixel_nets.registry import import_network_class

MODEL = "out/models/fast.safetensors"


def run_training(project, *extra, code=0):
    arguments = project.get_arguments("--steps", 2, *extra)
    actual, output = run("TrainSegmenter", *arguments, cwd=project.root)
    assert actual == code, output
    return output


@pytest.fixture(scope="module")
def segmented(trained, tmp_path_factory):
    project = trained.copy_to(tmp_path_factory.mktemp("segmented") / "project")
    demo.write_scene(project.root / "scenes/d.tif", demo.generate_cloudy_scene(3, 256)[0])
    project.output = run_training(project, "--workers", 2)
    return project


@pytest.fixture(scope="module")
def model(segmented):
    return cloudtag.load_model(segmented.root / MODEL)


@pytest.fixture(scope="module")
def unseen():
    image, cloud = demo.generate_cloudy_scene(4, 384)
    return image.astype(np.float32), cloud


def run_prediction(segmented, directory, *extra, scenes="scenes"):
    return run(
        "PredictMasks", "--scenes", scenes, "--model", segmented.root / MODEL, *extra, cwd=directory
    )


def test_training_labels_what_is_new_reports_honestly_and_is_not_repeated(segmented):
    assert (segmented.root / "out/masks/d.tif").exists()
    record = json.loads((segmented.root / "out/models/fast.json").read_text())
    assert record["held_out"] == ["d"]
    assert "not accuracy" in segmented.output
    assert record["model"]["classes"] == ["clear", "thick", "thin", "shadow"]
    assert len((segmented.root / "out/models/fast.loss.csv").read_text().splitlines()) == 3
    assert not list(segmented.root.glob("out/work/training-*"))
    before = segmented.get_modification_times()
    assert "Nothing to do" in run_training(segmented)
    assert segmented.get_modification_times() == before
    (segmented.root / "scenes/a.tif").touch()
    assert "Training" not in run_training(segmented)


def test_the_task_python_and_onnx_give_one_good_mask(
    segmented, model, unseen, tmp_path, cached_tracing
):
    image = unseen[0][:, :301, :333]
    cloud = unseen[1][:301, :333]
    write(tmp_path / "scenes/new.tif", image[::-1], demo.BANDS[::-1])
    assert run_prediction(segmented, tmp_path)[0] == 0
    mask = read(tmp_path / "cloudtag-out/masks/new.tif")
    valid = mask != 255
    assert compute_f1(mask == 1, cloud & valid) > 0.7
    assert cloud[mask == 1].mean() > 0.9
    result = model.predict(image, bands=[band.upper() for band in demo.BANDS])
    np.testing.assert_array_equal(result.mask, mask)
    np.testing.assert_array_equal(result.classes, read(tmp_path / "cloudtag-out/classes/new.tif"))
    assert "Nothing to do" in run_prediction(segmented, tmp_path)[1]
    assert run("ExportModel", "--model", segmented.root / MODEL, cwd=tmp_path)[0] == 0
    session = onnxruntime.InferenceSession(tmp_path / "cloudtag-out/fast.onnx")
    filled = np.nan_to_num(image, nan=0.1)
    inputs = session.get_modelmeta().custom_metadata_map["bands"].split(",")
    layers = dict(zip(demo.BANDS, filled, strict=True))
    tensor = np.stack([layers.get(band, np.full_like(filled[0], -1)) for band in inputs])
    probabilities = session.run(None, {"reflectance": tensor[None]})[0][0]
    np.testing.assert_array_equal(
        probabilities[1:3].sum(0) >= 0.5, model.predict(filled, demo.BANDS).mask
    )


def test_odd_scenes_are_masked_and_unusable_ones_named(segmented, unseen, tmp_path):
    image = np.nan_to_num(unseen[0], nan=0.1)
    write(tmp_path / "scenes/dot.tif", np.full((4, 1, 1), 0.6, np.float32), demo.BANDS)
    write(
        tmp_path / "scenes/ground.tif", np.float32([0.085, 0.075, 0.05, 0.28])[:, None, None], BANDS
    )
    write(tmp_path / "scenes/few.tif", image[:2], BANDS[:2])
    write(tmp_path / "scenes/dark.tif", image / 10_000, demo.BANDS)
    code, output = run_prediction(segmented, tmp_path)
    assert code == 1
    assert "Needed: blue, green, red. Found: blue, green." in output
    assert "dark.tif: no reflectance reaches" in output
    assert read(tmp_path / "cloudtag-out/masks/dot.tif").item() == 1
    assert read(tmp_path / "cloudtag-out/masks/ground.tif").item() == 0


def test_a_finer_scene_is_masked_at_the_models_resolution(imagenet_project, unseen, tmp_path):
    file = imagenet_project.root / "out/models/refiner.safetensors"
    model = cloudtag.load_model(file)
    assert model.card.resolution == 30  # that of its training scenes
    image = unseen[0].copy()
    image[:, :50, :70] = np.nan
    fine = image.repeat(3, 1).repeat(3, 2)
    write(
        tmp_path / "fine.tif", fine, demo.BANDS, crs="EPSG:32633", transform=Affine.scale(10, -10)
    )
    assert run("PredictMasks", "--scenes", "fine.tif", "--model", file, cwd=tmp_path)[0] == 0
    mask = read(tmp_path / "cloudtag-out/masks/fine.tif")
    np.testing.assert_array_equal(mask == 255, np.isnan(fine[0]))
    assert (mask[1::3, 1::3] == model.predict(image, demo.BANDS).mask).mean() > 0.999


def test_no_earlier_masks_are_lost(segmented, tmp_path):
    for name in "ab":
        assert (
            run_prediction(segmented, tmp_path, scenes=segmented.root / f"scenes/{name}.tif")[0]
            == 0
        )
    assert {path.stem for path in tmp_path.glob("cloudtag-out/masks/*.tif")} == {"a", "b"}
    assert len((tmp_path / "cloudtag-out/summary.csv").read_text().splitlines()) == 3
    before = segmented.get_modification_times("[!.]*/*")
    code, output = run_prediction(segmented, segmented.root, "--out", "out")
    assert (code, segmented.get_modification_times("[!.]*/*")) == (1, before)
    assert "holds masks from BuildPseudoLabels" in output


def test_fast_needs_no_torch(segmented, tmp_path):
    options = "--scenes", "scenes/d.tif", "--model", MODEL, "--out", tmp_path
    code, output = run("PredictMasks", *options, cwd=segmented.root, PYTHONPROFILEIMPORTTIME="1")
    assert code == 0
    assert {"onnxruntime", "torch"} & parse_imported_modules(output) == {"onnxruntime"}
    script = (
        "import sys, numpy, cloudtag\n"
        f"model = cloudtag.load_model({str(segmented.root / MODEL)!r})\n"
        "model.predict(numpy.full((len(model.bands), 9, 9), 0.1), model.bands)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_arrays_get_the_checks_of_files(model, unseen):
    image = np.nan_to_num(unseen[0], nan=0.1)
    for invalid in (
        image * 10_000,
        image / 10_000,
        (image * 255).astype(np.uint8),
        image.T,
        image[0],
    ):
        with pytest.raises(cloudtag.CloudtagError, match="The array"):
            model.predict(invalid, demo.BANDS)
    with pytest.raises(cloudtag.CloudtagError, match="Needed: blue"):
        model.predict(image[:2], BANDS[:2])
    masks = []
    for fill in (np.nan, -9999, 0, np.ma.masked):
        holed = np.ma.array(image, copy=True)
        holed[:, :40] = fill
        masks.append(model.predict(holed, demo.BANDS).mask)
    assert (masks[0][:40] == 255).all()
    assert all((mask == masks[0]).all() for mask in masks)


def test_the_scene_net_is_not_taken_for_a_segmenter(segmented):
    with pytest.raises(cloudtag.CloudtagError, match="that TrainSegmenter wrote"):
        cloudtag.load_model(segmented.root / "out/models/scene-net.safetensors")


def test_own_masks_decide_the_classes(trained, tmp_path, monkeypatch):
    network_type = import_network_class("ecd-net")
    small_batches = replace(network_type.recipe.cpu, side=32, crops=2)
    monkeypatch.setattr(network_type, "recipe", replace(network_type.recipe, cpu=small_batches))
    shutil.copytree(trained.root / "scenes", tmp_path / "scenes")
    write(tmp_path / "masks/A.tif", np.resize(np.uint8([0, 64, 128, 192, 255]), (512, 512)))
    options = ["--scenes", "scenes", "--masks", "masks", "--net", "ECD-Net", "--steps", 1]
    assert "--coding is missing" in run("TrainSegmenter", *options, cwd=tmp_path)[1]
    code, output = run("TrainSegmenter", *options, "--coding", "biome", cwd=tmp_path)
    assert code == 0, output
    assert "Scenes with no mask, which are left out: 3" in output
    card = cloudtag.load_model(tmp_path / "cloudtag-out/models/ecd-net.safetensors").card
    assert card.classes == ("clear", "thick", "thin", "shadow")


def test_nan_leaves_no_model(trained, tmp_path, weights):
    from safetensors.numpy import load_file, save_file

    arrays = load_file(weights)
    save_file(
        arrays | {"stem.bn.weight": arrays["stem.bn.weight"] * np.nan}, tmp_path / "w.safetensors"
    )
    inputs = "--scenes", trained.root / "scenes", "--tags", trained.root / "tags.csv"
    code, output = run("BuildPseudoLabels", *inputs, "--weights", "w.safetensors", cwd=tmp_path)
    assert code == 1
    assert "the loss became nan" in output
    assert not list(tmp_path.glob("cloudtag-out/models/*"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--net", "unet"), "Use one of fast"),
        (("--masks", "truth", "--coding", "binary"), "only one of them"),
        (("--net", "dual-path", "--backbone", "vgg11"), "takes resnet18"),
    ],
)
def test_invalid_input_is_named_before_any_work(trained, options, message):
    assert message in run_training(trained, *options, code=1)
