"""The stages of a labelling run, called in this process with frozen inputs."""

import csv
import json
from dataclasses import fields, replace

import numpy as np
import pytest
import rasterio
from helpers import read

import cloudtag
from cloudtag.data.io.tables import format_csv
from cloudtag.data.synthetic import demo
from cloudtag.engine.model_file import GRAPH, read_model
from cloudtag.fusion.settings import MethodSettings
from cloudtag.pipeline import BuildPseudoLabels
from cloudtag.pipeline.config import LabellingConfig
from cloudtag.pipeline.state.layout import CONTRADICTED, LAYERS, REFINER, SCENE_NET
from cloudtag.pipeline.steps.labelling import stages
from cloudtag.pipeline.steps.labelling.run import LabellingRun
from cloudtag.pipeline.steps.labelling.survey import survey_inputs
from cloudtag.pipeline.tasks import stages as stage_tasks

MISLABELLED = {"scene": "a", "x": 192, "y": 192, "size": 64, "tag": "clear"}


def create_config(root, extra_tags=()):
    """Write a scene with cumulus and a large opaque cloud, and tags that omit the latter."""
    image, cloud = demo.generate_cloudy_scene(0, 256)
    image[:, 160:, 160:] = 0.6
    (root / "scenes").mkdir(parents=True)
    demo.write_scene(root / "scenes/a.tif", image)
    with rasterio.open(root / "scenes/a.tif", "r+") as scene:
        scene.set_band_description(4, "swir1")
    rows = [row for row in demo.derive_tag_rows("a", cloud, 64) if int(row["y"]) < 128]
    rows.append({**MISLABELLED, "x": 128, "tag": "cloudy"})
    (root / "tags.csv").write_text(format_csv([*rows, *extra_tags]))
    paths = {"scenes": root / "scenes", "tags": root / "tags.csv", "out": root / "out"}
    return BuildPseudoLabels(**paths, device="cpu", scene_steps=1).build_config(LabellingConfig)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    config = create_config(tmp_path_factory.mktemp("labelled"), [MISLABELLED])
    stages.label_scenes(config, "key")
    return config


def test_a_rejected_tag_is_listed_with_its_reason(finished):
    with (finished.output_directory / CONTRADICTED).open() as file:
        statuses = {(row["x"], row["y"]): row["status"] for row in csv.DictReader(file)}
    assert statuses["192", "192"].startswith("set aside: ")


def test_a_rejected_tag_trains_neither_network(finished, tmp_path):
    without_tag = create_config(tmp_path)
    stages.label_scenes(without_tag, "key")
    for name in (SCENE_NET, REFINER):
        expected = read_model(without_tag.output_directory / name)[1]
        actual = read_model(finished.output_directory / name)[1]
        for array in (array for array in expected if GRAPH not in array):
            np.testing.assert_array_equal(actual[array], expected[array], array)


def test_an_adapted_run_has_the_layers_that_its_model_predicts(finished, tmp_path):
    cloudtag.mask(finished.scene_root, finished.output_directory / REFINER, tmp_path)
    for name in (f"{layer}/a.tif" for layer in LAYERS):
        np.testing.assert_array_equal(read(finished.output_directory / name), read(tmp_path / name))


def test_the_table_gives_the_luigi_tasks_and_the_recorded_durations(finished):
    names = [task.__name__ for task in (stage_tasks.SurveyInputs, *stage_tasks.STAGE_TASKS)]
    assert all(getattr(stage_tasks, name).task_family == f"cloudtag.{name}" for name in names)
    record = json.loads((finished.output_directory / "run.json").read_text())
    assert set(record["seconds"]) == set(names) - {"WriteReport"}


@pytest.mark.parametrize("store", ["thickness", "fusion", "first", "shadows", "second"])
@pytest.mark.parametrize("start", ["ready", "imagenet"])
def test_the_key_of_a_store_covers_each_section_that_its_stage_reads(finished, store, start):
    sections = {field.name for field in fields(MethodSettings)}
    accessed = set()

    class RecordingSettings(MethodSettings):
        def __getattribute__(self, name):
            accessed.add(name)
            return super().__getattribute__(name)

    plan = survey_inputs(finished, "key")
    config = replace(finished, start_file=finished.start_file if start == "ready" else None)
    run = LabellingRun(config, plan, stages.STAGES)
    run.method = RecordingSettings()
    index = [stage.store for stage in stages.STAGES].index(store)
    directory = run.get_store_path(store, "a")
    directory.rename(directory.with_suffix(f".{start}"))
    stages.STAGES[index].execute(run, ["a"])
    assert directory.is_dir()
    keyed = {section for stage in stages.STAGES[: index + 1] for section in stage.sections}
    assert accessed & sections <= keyed


def test_a_refiner_that_records_a_resolution_still_reads_the_grid_of_the_stores(finished):
    run = LabellingRun(finished, survey_inputs(finished, "key"), stages.STAGES)
    model = cloudtag.load_model()
    model = replace(model, card=replace(model.card, resolution=90))
    expected = run.get_stores("a").tiling.bounds
    assert run.create_predictor(model, "a").working_bounds != expected
    assert run.create_store_predictor(model, "a").working_bounds == expected
