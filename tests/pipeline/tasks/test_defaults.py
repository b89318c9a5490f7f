"""Successive commands with default options or one --out lose no work and ignore none."""

import json
import shutil
from functools import cache, partial

import numpy as np
import pytest
from affine import Affine
from helpers import BANDS, UTM, read, read_rows, write

import cloudtag
from cloudtag.data.grid.windows import Box
from cloudtag.data.synthetic import demo
from cloudtag.pipeline.state.layout import DEMO_SCENES, REFINER, SCENE_NET
from cloudtag.pipeline.steps import demo as demo_step
from cloudtag.pipeline.tasks.label import BuildPseudoLabels

create_scene = cache(partial(demo.generate_cloudy_scene, size=128))


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """The working directory, in which `first/` and `second/` hold different scenes named `a`."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("first", "second")):
        (tmp_path / name).mkdir()
        demo.write_scene(tmp_path / name / "a.tif", create_scene(seed)[0])
    return tmp_path


@pytest.fixture
def small_demo(monkeypatch):
    """Shrink the demo to two small scenes, and return options that train for one step."""
    monkeypatch.setattr(demo, "generate_cloudy_scene", create_scene)
    monkeypatch.setattr(demo_step, "DEMO_SCENES", DEMO_SCENES[:2])
    return {"scene_steps": 1, "refine": 0}


def read_files(directory, pattern="**/*"):
    files = filter(lambda path: path.is_file(), directory.glob(pattern))
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def test_a_model_is_replaced_only_by_one_for_the_same_scenes(workspace):
    output_directory = workspace / "o"
    cloudtag.train("first", out="o")
    shutil.move("first", "moved")
    cloudtag.train("moved", out="o", seed=1)
    assert not (output_directory / "kept").exists()

    expected = read_files(output_directory, "models/*")
    assert {SCENE_NET, REFINER, "models/fast.safetensors", "models/fast.json"} <= set(expected)
    cloudtag.train("second", out="o")
    assert read_files(output_directory / "kept", "models/*") == expected
    assert read_files(output_directory, "models/*").keys() == expected.keys()


def test_a_polygon_in_the_default_directory_reaches_the_next_run(workspace):
    before = read(cloudtag.label("first", refine=0).masks["a"])
    box = Box.create_square(10, 10, 20)
    assert not before[box.slices].all()
    grid = cloudtag.open_scene("first/a.tif").grid
    corners = [(10, 10), (30, 10), (30, 30), (10, 30), (10, 10)]
    polygon = {"type": "Polygon", "coordinates": [[grid.transform * x for x in corners]]}
    feature = {"type": "Feature", "properties": {"tag": "cloud"}, "geometry": polygon}
    crs = {"type": "name", "properties": {"name": str(grid.crs)}}
    (workspace / "corrections").mkdir()
    content = {"type": "FeatureCollection", "crs": crs, "features": [feature]}
    (workspace / "corrections/a.geojson").write_text(json.dumps(content))
    before[box.slices] = 1
    np.testing.assert_array_equal(read(cloudtag.label("first", refine=0).masks["a"]), before)


def test_labelling_moves_the_predicted_masks_in_the_default_directory_to_kept(workspace):
    expected = cloudtag.mask("first").masks["a"].read_bytes()
    assert cloudtag.label("second", refine=0).masks["a"].read_bytes() != expected
    assert (workspace / "cloudtag-out/kept/masks/a.tif").read_bytes() == expected
    with pytest.raises(cloudtag.CloudtagError, match="holds masks from BuildPseudoLabels"):
        cloudtag.mask("first")


def test_the_demo_leaves_earlier_results_unchanged(workspace, small_demo):
    output_directory = workspace / "cloudtag-out"
    cloudtag.mask("first")
    expected = read_files(output_directory, "[mr]*/*") | read_files(output_directory, "*")
    results = cloudtag.label("", **small_demo)
    assert results.report == output_directory / "demo/report.html"
    assert list(results.masks) == list(DEMO_SCENES[:2])
    assert expected.items() <= read_files(output_directory).items()
    assert BuildPseudoLabels(**small_demo).complete()


def test_masking_supersedes_the_demo(workspace, small_demo):
    assert cloudtag.label("", **small_demo).report == workspace / "cloudtag-out/report.html"
    assert list(cloudtag.mask("first").masks) == ["a"]
    assert (workspace / "cloudtag-out/kept/masks/demo-1.tif").exists()


def test_a_loaded_model_is_accepted_like_its_file():
    model = cloudtag.load_model()
    expected = read(cloudtag.mask("first", out="file").probability["a"])
    results = cloudtag.mask("first", model=model, out="object")
    assert results.model == model.path
    np.testing.assert_array_equal(read(results.probability["a"]), expected)
    results = cloudtag.label("first", out="labelled", start=model)
    np.testing.assert_array_equal(read(results.probability["a"]), expected)


def test_an_object_that_is_no_path_is_refused_by_its_keyword():
    with pytest.raises(cloudtag.CloudtagError, match="tags= must be a path, got a dict"):
        cloudtag.label("first", tags={"a": "clear"})


@pytest.mark.parametrize("task", [cloudtag.mask, cloudtag.label])
def test_very_coarse_pixels_are_masked_only_if_the_resolution_is_given(workspace, task):
    image = create_scene(0)[0].astype(np.float32)
    grid = UTM | {"transform": Affine(3000, 0, 300_000, 0, -3000, 5_000_000)}
    scene = write(workspace / "coarse.tif", image, BANDS, **grid)
    with pytest.raises(cloudtag.CloudtagError, match="3000 m wide"):
        task(scene)
    (row,) = read_rows(task(scene, resolution=3000).summary)
    assert "is applied to 3000 m" in row["assumptions"]
