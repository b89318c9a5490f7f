"""A rerun redoes exactly what depends on a change."""

import os
import shutil
import signal

import numpy as np
import rasterio
from helpers import BANDS, parse_imported_modules, run, write

from cloudtag.data.synthetic import demo

MODEL = "out/models/scene-net.safetensors"
QUICK = ("--scene-steps", 1, "--refine", 0)


def test_a_finished_run_does_nothing_and_loads_no_heavy_library(trained):
    before = trained.get_modification_times()
    code, output = run(
        "BuildPseudoLabels", *trained.get_arguments(), cwd=trained.root, PYTHONPROFILEIMPORTTIME="1"
    )
    imported = parse_imported_modules(output)
    assert (code, trained.get_modification_times()) == (0, before)
    assert "Nothing to do" in output
    assert "luigi" in imported
    assert not imported & {"torch", "rasterio", "dask", "zarr"}


def test_changes_of_form_redo_no_stage(project):
    header, *rows = (project.root / "tags.csv").read_text().splitlines()
    (project.root / "tags.csv").write_text("\n".join([header, *reversed(rows)]).replace(",", ";"))
    os.utime(project.root / "scenes/a.tif")
    shutil.rmtree(project.root / "out/work")
    project.build("--scale", 0.5)
    assert project.get_executed_stages() == set()


def test_the_order_of_chosen_bands_redoes_no_stage(small):
    small.build(*QUICK, "--use-bands", "blue,green,red")
    small.build(*QUICK, "--use-bands", "red,green,blue")
    assert small.get_executed_stages() == set()


def test_a_threshold_redoes_only_the_last_stage(project):
    before = project.read_layer("b")
    project.build("--threshold", 0.9)
    assert project.get_executed_stages() == {"WriteLayers"}
    assert project.read_layer("b").sum() < before.sum()


def test_an_untagged_scene_comes_changes_and_goes_alone(project):
    before = project.get_modification_times("m*/*")
    path = project.root / "scenes/new.tif"
    for seed in (3, 6):
        image, cloud = demo.generate_cloudy_scene(seed, 256)
        demo.write_scene(path, image)
        project.build()
        assert (project.read_layer("new") == cloud).mean() > 0.85
    path.unlink()
    assert "kept" in project.build()
    assert project.get_modification_times("m*/*") == before
    assert (project.root / "out/kept/masks/new.tif").exists()


def test_a_deleted_or_repainted_layer_comes_back(project):
    mask, classes = project.read_layer("a"), project.read_layer("b", "classes")
    (project.root / "out/classes/b.tif").unlink()
    write(project.root / "out/masks/a.tif", 1 - mask)
    assert "kept/masks/a.tif" in project.build()
    assert project.get_executed_stages() == {"WriteLayers"}
    np.testing.assert_array_equal(project.read_layer("a"), mask)
    np.testing.assert_array_equal(project.read_layer("b", "classes"), classes)
    np.testing.assert_array_equal(project.read_layer("a", "kept/masks"), 1 - mask)


def test_bad_scenes_are_named_and_the_others_finished(project):
    scenes = project.root / "scenes"
    shutil.copy(scenes / "a.tif", scenes / "good.tif")
    values = np.random.default_rng(0).random((4, 300, 300), np.float32)
    write(scenes / "few.tif", values[:2], BANDS[:2])
    write(scenes / "dark.tif", values / 10_000, BANDS)
    with rasterio.open(scenes / "cut.tif", "w", "COG", 300, 300, 4, dtype="float32") as cut:
        cut.write(values)
        cut.descriptions = BANDS
    os.truncate(scenes / "cut.tif", 50_000)
    for _ in range(2):
        last_lines = project.build(code=1).split("ERROR")[-1]
        assert all(text in last_lines for text in ("cut.tif", "few.tif: no red", "dark.tif"))
        assert "TrainSceneNet" not in project.get_executed_stages()
    assert "cut,skipped" in (project.root / "out/summary.csv").read_text()
    assert sorted(path.stem for path in project.get_modification_times("masks/*.tif")) == [
        *"abc",
        "clear",
        "good",
    ]


def test_what_training_depends_on_retrains_and_the_seed_decides(small):
    def train_model(*options):
        small.build(*QUICK, *options)
        assert "TrainSceneNet" in small.get_executed_stages()
        return (small.root / MODEL).read_bytes()

    first = train_model()
    # --workers runs in another process, whose sets have another order.
    assert train_model("--retrain", "--workers", 2) == first
    tags = small.root / "tags.csv"
    tags.write_text(tags.read_text().replace("cloudy", "overcast", 1))
    retagged = train_model()
    assert "Ingest" not in small.get_executed_stages()
    assert len({first, retagged, train_model("--seed", 1)}) == 3
    assert "WriteLayers" in small.get_executed_stages()


def test_a_second_run_is_refused_and_a_killed_one_is_finished(trained, project):
    for directory in ("work", "masks"):
        shutil.rmtree(project.root / "out" / directory)
    with project.start_run() as (first, stream):
        next(line for line in stream if "Scene maps" in line)
        os.kill(first.pid, signal.SIGSTOP)
        assert "another run" in project.build(code=1)
    project.build()
    np.testing.assert_array_equal(project.read_layer("c"), trained.read_layer("c"))
