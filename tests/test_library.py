"""What a service relies on: types, errors, threads, a quiet stderr and the light install."""

import io
import os
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import distributions, version
from pathlib import Path

import pytest
from helpers import BANDS, UTM, write
from packaging.requirements import Requirement

import cloudtag
from cloudtag import keywords, pipeline
from cloudtag.data import errors
from cloudtag.data.resources import create_progress_bar, get_thread_count, limit_resources
from cloudtag.data.synthetic import demo
from cloudtag.pixel_nets.registry import READY_MODEL
from cloudtag.pixel_nets.runtime import StoredNetwork

ROOT = Path(__file__).parents[1]
USER_SCRIPT = """
import cloudtag

results = cloudtag.label("scenes", "tags.csv", points="points.csv", threads=2, progress=False)
cloudtag.mask(results.masks, results.model, shadow_buffer=3, scale=[1e-4, 2e-4])
cloudtag.label("scenes", treshold=0.4)
cloudtag.train("scenes", steps="many")
"""
RUN_WITHOUT_PACKAGES = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1].split(",")))  # importing these now fails
from cloudtag.__main__ import main
print(main(["mask", "a.tif", "b.tif", "--stac", "--buffer=2"]), main(["label", "a.tif"]))
"""
MODULE_NAMES = {
    "huggingface-hub": "huggingface_hub",
    "onnx-ir": "onnx_ir",
    "xstatic-leaflet": "xstatic",
}


@pytest.fixture
def scene(tmp_path):
    return write(tmp_path / "a.tif", demo.generate_cloudy_scene(0, 128)[0][:4], BANDS, **UTM)


def test_the_version_and_each_error_class_are_public():
    assert cloudtag.__version__ == version("cloudtag")
    classes = [x for x in vars(errors).values() if isinstance(x, type) and issubclass(x, Exception)]
    assert [getattr(cloudtag, x.__name__) for x in classes] == classes


@pytest.mark.parametrize(
    ("task", "types", "positional"),
    [
        (pipeline.PredictMasks, keywords.MaskKeywords, "model"),
        (pipeline.BuildPseudoLabels, keywords.LabelKeywords, "tags"),
        (pipeline.TrainSegmenter, keywords.TrainKeywords, "tags"),
    ],
)
def test_each_option_has_a_typed_keyword(task, types, positional):
    options = set(task.get_param_names(True)) - {"scenes", "out", "no_progress", positional}
    assert set(types.__annotations__) == options


def test_mypy_refuses_a_misspelt_keyword_and_a_wrong_type(site, tmp_path):
    (tmp_path / "script.py").write_text(USER_SCRIPT)
    # Only the signatures matter, so the modules behind them are not analysed.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nfollow_imports = skip\n[mypy-cloudtag,cloudtag.tasks,cloudtag.keywords]\n"
        "follow_imports = silent\n"
    )
    command = [sys.executable, "-m", "mypy", "script.py", "--cache-dir", os.devnull]
    environment = os.environ | {"MYPYPATH": str(site)}
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    first, second = (line for line in process.stdout.splitlines() if ": error: " in line)
    assert first.startswith('script.py:6: error: Unexpected keyword argument "treshold"')
    assert second.startswith('script.py:7: error: Argument "steps"')


def test_the_light_wheel_masks_quietly_and_names_the_remedy_for_labelling(site, scene, tmp_path):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(command, cwd=ROOT / "light", check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")

    def list_files(directory):
        return {x.relative_to(directory) for x in directory.rglob("*.*") if x.suffix != ".pyc"}

    def list_dependencies(directory):
        (distribution,) = distributions(path=[str(directory)])
        return {Requirement(x).name for x in distribution.requires if "extra ==" not in x}

    assert list_files(tmp_path / "site") == list_files(site)
    omitted = list_dependencies(site) - list_dependencies(tmp_path / "site")
    assert "torch" in omitted
    extras = ["distributed", "fsspec", "pystac", "requests", "xarray"]
    modules = ",".join(MODULE_NAMES.get(name, name) for name in [*omitted, *extras])
    shutil.copy(scene, tmp_path / "b.tif")
    command = [sys.executable, "-W", "error", "-c", RUN_WITHOUT_PACKAGES, modules]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.stdout.endswith("0 1\n"), process.stderr
    (message,) = process.stderr.splitlines()
    assert "Install cloudtag in full" in message
    assert (tmp_path / "cloudtag-out/masks/a.tif").exists()


@pytest.mark.parametrize(
    ("is_terminal", "is_notebook", "progress", "is_shown"),
    [
        (False, False, None, False),
        (True, False, None, True),
        (False, True, None, True),
        (True, True, False, False),
        (False, False, True, True),
    ],
)
def test_progress_bars_need_a_terminal_or_a_notebook(
    monkeypatch, is_terminal, is_notebook, progress, is_shown
):
    monkeypatch.setattr(sys, "stderr", stderr := io.StringIO())
    stderr.isatty = lambda: is_terminal
    if is_notebook:
        monkeypatch.setitem(sys.modules, "ipykernel", object())
    with limit_resources(progress=progress):
        list(create_progress_bar(range(3), "Counting"))
    assert bool(stderr.getvalue()) is is_shown


def test_threads_limits_a_call_and_a_luigi_task_and_is_then_lifted(scene, tmp_path, monkeypatch):
    counts = []
    run_network = StoredNetwork.run

    def record_thread_count(network, *inputs):
        counts.append(get_thread_count())
        return run_network(network, *inputs)

    monkeypatch.setattr("cv2.getNumberOfCPUs", lambda: 8)
    monkeypatch.setattr(StoredNetwork, "run", record_thread_count)
    model = shutil.copy(READY_MODEL, tmp_path)  # not one that is cached, with the original method
    cloudtag.mask(scene, model, tmp_path / "call", threads=1)
    pipeline.PredictMasks(scenes=scene, model=model, out=tmp_path / "task", threads=3).run()
    cloudtag.load_model().predict(demo.generate_cloudy_scene(0, 64)[0][:4], BANDS, threads=2)
    assert (counts, get_thread_count()) == ([1, 3, 2], 8)
