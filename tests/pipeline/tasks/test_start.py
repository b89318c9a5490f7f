"""Labelling runs that start from the ready model, or from a model of the user's."""

import json
import shutil

import cv2
import lakes
import numpy as np
import pytest
from helpers import compute_f1, read, run, write

import cloudtag
from cloudtag.data.io.tables import format_csv
from cloudtag.data.synthetic import demo

STEPS = "--scene-steps", 20, "--refine-steps", 40


def create_salt_flat(seed):
    """Return a cloudy scene with white ground, as soft-edged as cloud, and its cloud."""
    image, cloud = demo.generate_cloudy_scene(seed, 384)
    salt = (
        cv2.GaussianBlur(np.float32(lakes.create_frozen_scene(seed, 384)[0] > 0.35), (0, 0), 4)
        * ~cloud
    )
    return image + (np.float32([0.5, 0.5, 0.42, 0.5])[:, None, None] - image) * salt, cloud


def run_labelling(root, *extra, code=0):
    actual, output = run("BuildPseudoLabels", "--scenes", "scenes", *extra, cwd=root)
    assert actual == code, output
    return output


@pytest.fixture(scope="module")
def adapted(tmp_path_factory, stored_model):
    (root := tmp_path_factory.mktemp("adapted")).joinpath("scenes").mkdir()
    image, cloud = create_salt_flat(9)
    demo.write_scene(root / "scenes/a.tif", image)
    (root / "tags.csv").write_text(format_csv(demo.derive_tag_rows("a", cloud, 32)))
    run_labelling(root, "--tags", "tags.csv", "--start", stored_model, *STEPS)
    return root


def test_tags_improve_their_scene_and_cloud_of_other_kinds_is_not_forgotten(adapted, stored_model):
    model = cloudtag.load_model(adapted / "cloudtag-out/models/refiner.safetensors")

    def measure_f1_gain(image, cloud):
        masks = (
            x.predict(image, demo.BANDS).mask == 1
            for x in (cloudtag.load_model(stored_model), model)
        )
        before, after = (compute_f1(mask, cloud) for mask in masks)
        return after - before

    assert measure_f1_gain(*create_salt_flat(9)) > 0.1  # all cumulus
    assert measure_f1_gain(*create_salt_flat(1)) > -0.02  # all cirrus
    assert model.bands == ("blue", "green", "red")


def test_with_no_tags_nothing_is_trained_and_the_masks_are_the_ready_models(adapted, tmp_path):
    shutil.copytree(adapted / "scenes", tmp_path / "scenes")
    assert "Starting from the ready model" in run_labelling(tmp_path)
    out = tmp_path / "cloudtag-out"
    assert not json.loads((out / "run.json").read_text())["refiner"]["steps"]
    assert "cloudy,auto" in (out / "auto-tags.csv").read_text()
    ready = cloudtag.mask(tmp_path / "scenes", out=tmp_path / "ready")
    np.testing.assert_array_equal(read(out / "masks/a.tif"), read(ready.masks["a"]))


def test_a_run_goes_on_from_the_users_own_model(adapted, tmp_path):
    shutil.copytree(adapted / "scenes", tmp_path / "scenes")
    run_labelling(tmp_path, "--start", adapted / "cloudtag-out/models/refiner.safetensors")
    masks = (read(root / "cloudtag-out/masks/a.tif") for root in (adapted, tmp_path))
    np.testing.assert_array_equal(*masks)
    assert "give ready, imagenet or a model" in run_labelling(tmp_path, "--start", "redy", code=1)


def test_without_a_red_band_it_starts_from_imagenet_and_says_so(adapted, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    write(
        tmp_path / "scenes/a.tif", create_salt_flat(0)[0][:2].astype(np.float32), ("blue", "green")
    )
    options = "--scenes", "scenes", "--tags", adapted / "tags.csv"
    _, output = run("BuildPseudoLabels", *options, cwd=tmp_path)
    assert "Starting from ImageNet, since the ready model needs red" in output
    assert "pass it as --weights" in output  # the tests are offline
