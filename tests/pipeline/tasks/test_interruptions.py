"""After any interruption, the rerun equals a clean run. That run has scenes of two pixel sizes."""

import shutil

import numpy as np
import pytest
import rasterio
from affine import Affine
from helpers import BANDS, write

# A training is logged after step 6, and an adaptation has two phases.
OPTIONS = ("--resolution", 30, "--scene-steps", 7, "--refine-steps", 14)
STAGES = ("Reading scenes", "Training the scene net", "Scene maps", "Training the second pass")
STAGES += ("Redrawing", "Writing masks")
SCALE = 2**-13  # so that the float32 mean of nine equal values is exact
FILE_SIZE_LIMITS = {"Reading scenes": 2**16, "Training the scene net": 2**20}


def read_results(project):
    files = (
        path for path in project.get_modification_times("[!.]*/[!.]*") if path.parent.name != "work"
    )
    return {path.relative_to(project.root): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def finished(new_project):
    project = new_project()
    with rasterio.open(project.root / "scenes/a.tif") as scene:
        fine = scene.read().repeat(3, 1).repeat(3, 2)
        crs = scene.crs
    georeference = {"crs": crs, "transform": Affine.scale(10, -10)}
    coarse = {"crs": crs, "transform": Affine.scale(30, -30)}
    write(project.root / "scenes/a.tif", fine[:, ::3, ::3], BANDS, SCALE, **coarse)
    write(project.root / "scenes/fine.tif", fine, BANDS, SCALE, **georeference)
    fine[:, :100, :200] = 0
    write(project.root / "scenes/holed.tif", fine, BANDS, SCALE, **georeference)
    with (project.root / "tags.csv").open("a") as tags:
        tags.write("fine,650,650,300,cloudy\n")
    project.build(*OPTIONS)
    return project


def test_a_finer_scene_is_labelled_at_the_resolution_and_written_on_its_grid(finished):
    percent = finished.read_layer("fine", "probability")[1::3, 1::3]
    np.testing.assert_array_equal(percent, finished.read_layer("a", "probability"))
    is_nodata = finished.read_layer("holed") == 255
    assert is_nodata[:100, :200].all()
    assert is_nodata.sum() == 100 * 200


def test_a_kill_in_each_kind_of_stage_and_a_full_disk(finished, tmp_path):
    project = finished.copy_to(tmp_path / "project")
    clean = read_results(finished)
    shutil.rmtree(project.root / "out")
    for stage in STAGES:
        if limit := FILE_SIZE_LIMITS.get(stage):
            assert "free space" in project.build(*OPTIONS, code=1, limits={"RLIMIT_FSIZE": limit})
            assert not read_results(project)
        with project.start_run(*OPTIONS) as (_, stream):
            received = b""
            while stage.encode() not in received and (chunk := stream.buffer.read1()):
                received += chunk
        assert stage.encode() in received
        assert read_results(project).items() <= clean.items()
    project.build(*OPTIONS)
    assert read_results(project) == clean


def test_a_full_disk_while_a_layer_is_written(finished, tmp_path):
    project = finished.copy_to(tmp_path / "project")
    (project.root / "out/probability/fine.tif").unlink()
    assert "free space" in project.build(*OPTIONS, code=1, limits={"RLIMIT_FSIZE": 2**17})
    assert read_results(project).items() < read_results(finished).items()
    project.build(*OPTIONS)
    assert read_results(project) == read_results(finished)
