"""The tasks inside a user's own Luigi pipeline."""

import copy
from dataclasses import replace

import luigi
import numpy as np
import pytest
from helpers import read

from cloudtag import pipeline
from cloudtag.pipeline.options import CloudtagOptions


class WriteReport(luigi.Task):
    """It has the name of one of our stages, as a user's task may."""

    options = luigi.DictParameter()

    def requires(self):
        return pipeline.PredictMasks(**self.options)

    def output(self):
        return luigi.LocalTarget(f"{self.options['out']}.txt")

    def run(self):
        with self.output().open("w") as file:
            for scene, mask in self.input().masks.items():
                print(scene, read(mask).sum(), file=file)


def build(task):
    return luigi.build([task], local_scheduler=True)


def test_a_users_task_reads_the_masks_that_it_requires(trained, tmp_path):
    model, out = trained.root / "out/models/refiner.safetensors", tmp_path / "out"
    options = {"scenes": str(trained.root / "scenes"), "model": str(model), "out": str(out)}
    task = WriteReport(options)
    assert not task.input().exists()
    assert build(task)
    expected = [f"{path.stem} {read(path).sum()}" for path in sorted(out.glob("masks/*.tif"))]
    assert (tmp_path / "out.txt").read_text().splitlines() == expected
    assert len(expected) == 4
    assert (task.input().exists(), task.input().path) == (True, str(out / "run.json"))
    (out / "classes/a.tif").unlink()
    assert not task.input().exists()


def test_one_labelling_task_follows_its_inputs_from_build_to_build(project, monkeypatch):
    monkeypatch.chdir(project.root)
    arguments = [str(word) for word in project.get_arguments()]
    options = {
        name[2:].replace("-", "_"): x
        for name, x in zip(arguments[::2], arguments[1::2], strict=True)
    }
    task = pipeline.BuildPseudoLabels.from_str_params(options)
    assert build(task)
    mask = project.read_layer("a")
    (project.root / "scenes/new.tif").write_bytes(b"half a download")
    assert not build(task)
    assert list(task.output().skipped) == ["new"]
    (project.root / "scenes/new.tif").write_bytes((project.root / "scenes/a.tif").read_bytes())
    assert build(task)
    np.testing.assert_array_equal(read(task.output().masks["new"]), mask)

    targets = replace(task.method.targets, shadow_from=0.9)
    assert task.complete()
    monkeypatch.setattr(CloudtagOptions, "method", replace(task.method, targets=targets))
    assert not task.complete()


@pytest.mark.parametrize("name", pipeline.__all__)
def test_asking_whether_a_task_is_complete_changes_nothing(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = getattr(pipeline, name)()
    before = copy.copy(vars(task))
    assert isinstance(task.output(), luigi.Target)
    assert not task.complete()
    assert (vars(task), list(tmp_path.iterdir())) == (before, [])
