"""`cloudtag.mask`, `label` and `train`."""

import logging
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import read

import cloudtag
from cloudtag.pipeline import BuildPseudoLabels
from cloudtag.pipeline.tasks.invocation import create_task


@pytest.fixture
def model(trained):
    return trained.root / "out/models/refiner.safetensors"


def test_mask_says_where_the_results_are_and_which_scenes_it_skipped(trained, model, tmp_path):
    scenes = [shutil.copy(trained.root / "scenes/a.tif", tmp_path), tmp_path / "b.tif"]
    scenes[1].write_text("half a download")
    with pytest.warns(UserWarning, match="b.tif: cannot be read"):
        results = cloudtag.mask(scenes, model, out=tmp_path / "out", buffer=2)
    assert results.masks == {"a": tmp_path / "out/masks/a.tif"}
    assert (list(results.skipped), results.model) == (["b"], model)
    assert "skipped" in results.summary.read_text()
    assert results.report.is_file()

    shutil.copy(trained.root / "scenes/b.tif", scenes[1])
    again = cloudtag.mask(scenes, model, out=tmp_path / "out", buffer=2)
    assert (sorted(again.probability), again.skipped) == (["a", "b"], {})


def test_progress_shows_on_any_thread_and_no_setting_stays(
    trained, model, tmp_path, capsys, monkeypatch
):
    log = logging.getLogger("cloudtag")
    monkeypatch.setattr(log, "propagate", False)  # to pytest's own handlers
    before = log.level, log.handlers[:], signal.getsignal(signal.SIGUSR1)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(
            cloudtag.mask, trained.root / "scenes/a.tif", model, tmp_path, progress=True
        ).result()
    captured = capsys.readouterr()
    assert ("Masking: 100%" in captured.err, captured.out.count("Wrote masks")) == (True, 1)
    assert (log.level, log.handlers, signal.getsignal(signal.SIGUSR1)) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"treshold": 0.4}, "The nearest is threshold"),
        ({"threshold": "high"}, "not a number"),
        ({"buffer": 1.5}, "not a whole number"),
        ({"uncalibrated": "perhaps"}, "uncalibrated"),
        ({"scale": [1e-4, -1]}, "must be above 0"),
        ({"scenes": []}, "empty"),
        ({"scenes": "nowhere"}, "nowhere"),
        ({"scenes": None}, "scenes= is missing"),
        ({"out": __file__}, "Check that path"),
    ],
)
def test_invalid_input_raises(trained, model, tmp_path, options, message):
    usual = {"scenes": trained.root / "scenes", "model": model, "out": tmp_path / "out"}
    with pytest.raises(cloudtag.CloudtagError, match=message):
        cloudtag.mask(**usual | options)


def test_label_and_train_go_on_from_the_finished_work(project, monkeypatch):
    monkeypatch.chdir(project.root)
    arguments = project.get_arguments()
    options = {
        name[2:].replace("-", "_"): x
        for name, x in zip(arguments[::2], arguments[1::2], strict=True)
    }
    shutil.copy("scenes/a.tif", "scenes/new.tif")
    labelled = cloudtag.label(**options)
    assert (read(labelled.masks["new"]) == project.read_layer("a")).all()
    assert labelled.model == project.root / "out/models/refiner.safetensors"

    trained = cloudtag.train(**options, steps=1)
    assert (trained.masks, trained.report) == (labelled.masks, labelled.report)
    assert trained.model == project.root / "out/models/fast.safetensors"
    assert cloudtag.load_model(trained.model).card.network == "fast"


def test_each_call_with_retrain_is_a_new_attempt(monkeypatch, tmp_path):
    attempts = set()
    monkeypatch.setattr(BuildPseudoLabels, "execute", lambda task: attempts.add(task.attempt))
    for _ in range(2):
        create_task(BuildPseudoLabels, {"retrain": True, "out": tmp_path}).run_in_process()
    assert len(attempts) == 2
