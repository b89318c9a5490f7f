import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import lakes
import pytest
from distributed import Client
from helpers import read, run, start_task

from cloudtag.data.io.tables import format_csv
from cloudtag.data.synthetic import demo


@dataclass
class Project:
    """A user's directory, with scenes/, tags.csv and, after a run, out/."""

    root: Path
    options: tuple = ("--scene-steps", 2, "--refine-steps", 2)

    def get_arguments(self, *extra):
        return ["--scenes", "scenes", "--tags", "tags.csv", "--out", "out", *self.options, *extra]

    def build(self, *extra, code=0, **process):
        actual, output = run(
            "BuildPseudoLabels", *self.get_arguments(*extra), cwd=self.root, **process
        )
        assert actual == code, output
        return output

    def start_run(self, *extra):
        arguments = self.get_arguments("--progress", *extra)  # the bars name the stages
        return start_task("BuildPseudoLabels", *arguments, cwd=self.root)

    def read_layer(self, scene, kind="masks"):
        return read(self.root / "out" / kind / f"{scene}.tif")

    def get_executed_stages(self):
        seconds = json.loads((self.root / "out/run.json").read_text())["seconds"]
        return set(seconds) - {"SurveyInputs"}

    def get_modification_times(self, pattern="**/*"):
        files = (path for path in (self.root / "out").glob(pattern) if path.is_file())
        return {path: path.stat().st_mtime_ns for path in files}

    def copy_to(self, root):
        return Project(shutil.copytree(self.root, root), self.options)


@pytest.fixture(scope="session")
def trained(create_shared_path):
    """A finished run of the default method on four tagged scenes. Do not modify it."""
    return Project(create_shared_path("trained", lambda root: _write_and_label(Project(root))))


@pytest.fixture(scope="session")
def imagenet_project(create_shared_path, weights):
    """The same scenes, labelled from backbone weights alone. Do not modify it."""
    options = "--weights", weights, "--scene-steps", 40, "--refine-steps", 60
    root = create_shared_path("imagenet", lambda root: _write_and_label(Project(root, options)))
    return Project(root, options)


def _write_and_label(project):
    (project.root / "scenes").mkdir(parents=True)
    rows = []
    for seed, name in enumerate("abc"):
        image, cloud = lakes.create_cloudy_scene(seed, 512)
        if name == "c":  # some overcast tiles, without which a short training misses stratus
            image[:, -192:, :192], cloud[-192:, :192] = 0.6, True
        demo.write_scene(project.root / f"scenes/{name}.tif", image)
        demo.write_truth(project.root / f"truth/{name}.tif", cloud)
        rows += demo.derive_tag_rows(name, cloud, 32)
    demo.write_scene(project.root / "scenes/clear.tif", lakes.create_frozen_scene(9, 512))
    rows.append({"scene": "clear", "tag": "clear"})
    (project.root / "tags.csv").write_text(format_csv(rows))
    project.build()


@pytest.fixture
def project(trained, tmp_path):
    return trained.copy_to(tmp_path / "project")


@pytest.fixture(scope="session")
def new_project(tmp_path_factory):
    """Return a function that makes a project with one small tagged scene, and no run yet."""

    def create_project():
        root = tmp_path_factory.mktemp("small")
        image, cloud = demo.generate_cloudy_scene(0, 256)
        (root / "scenes").mkdir()
        demo.write_scene(root / "scenes/a.tif", image)
        (root / "tags.csv").write_text(format_csv(demo.derive_tag_rows("a", cloud, 32)))
        return Project(root)

    return create_project


@pytest.fixture
def small(new_project):
    """A project with one small scene and no run."""
    return new_project()


@pytest.fixture
def cluster(tmp_path):
    dask = Path(sys.executable).with_name("dask")
    scheduler_file = tmp_path / "scheduler.json"
    quiet = {"stderr": subprocess.DEVNULL, "cwd": tmp_path}
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    local += ["--scheduler-file", scheduler_file]
    processes = [subprocess.Popen([dask, "scheduler", "--port", "0", *local], **quiet)]
    worker = [dask, "worker", "--no-nanny", "--nthreads", "1", *local]
    threads = os.environ | {"OMP_NUM_THREADS": "2"}  # the run itself must bring them down to one
    processes += [subprocess.Popen(worker, env=threads, **quiet) for _ in range(2)]
    try:
        with Client(scheduler_file=scheduler_file, set_as_default=False) as client:
            client.wait_for_workers(2, 120)
            yield json.loads(scheduler_file.read_text())["address"], client, processes[1]
    finally:
        for process in processes:
            process.kill()
            process.wait()
