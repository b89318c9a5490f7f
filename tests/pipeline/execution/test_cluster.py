"""A real scheduler and two workers on loopback give the masks of a local run."""

import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import requests
from helpers import run
from requests.adapters import HTTPAdapter, Retry

LUIGID = Path(sys.executable).with_name("luigid")


def read_layers(root):
    directories = (root / name for name in ("masks", "classes", "probability"))
    return {
        path.relative_to(root): path.read_bytes() for f in directories for path in f.glob("*.tif")
    }


def test_masks_equal_a_local_runs_although_a_worker_is_killed(trained, project, cluster):
    address, client, worker = cluster
    for directory in ("work", "masks", "classes", "probability"):
        shutil.rmtree(project.root / "out" / directory)
    with project.start_run("--cluster", address) as (process, stream):
        while not any(project.root.glob("out/work/maps/.*")) and process.is_alive():
            time.sleep(0.01)
        while sum(map(bool, client.processing().values())) < 2 and process.is_alive():
            time.sleep(0.01)
        assert process.is_alive()
        worker.kill()
        output = stream.read()
        process.join()
    assert process.exitcode == 0, output
    assert read_layers(project.root / "out") == read_layers(trained.root / "out")

    options = "--scenes", "scenes", "--model", "out/models/refiner.safetensors"
    for out, cluster_options in (("here", ()), ("there", ("--cluster", address))):
        code, output = run(
            "PredictMasks", *options, "--out", out, *cluster_options, cwd=project.root
        )
        assert code == 0, output
    assert read_layers(project.root / "here") == read_layers(project.root / "there") != {}

    def count_loads():
        from cloudtag.pipeline.execution.model_cache import _load_cached

        return _load_cached.cache_info().misses

    # The starting model, the scene net and the adapted model, once each.
    assert list(client.run(count_loads).values()) == [3]


def test_unreachable_scheduler_is_named(project, monkeypatch):
    monkeypatch.setattr("cloudtag.pipeline.execution.cluster._CONNECT_TIMEOUT", 0.2)
    with socket.socket() as unused:  # bound but not listening, so it refuses every connection
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        output = project.build("--cluster", address, "--seed", 1, code=1)
    assert f"{address}: no dask scheduler answers" in output


def test_a_central_luigi_scheduler(project, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    options = ["--address", "127.0.0.1", "--port", port, "--state-path", tmp_path / "state"]
    (tmp_path / "luigi.cfg").write_text("[scheduler]\nstable_done_cooldown_secs = 0\n")
    tasks = f"http://127.0.0.1:{port}/api/task_list"
    with subprocess.Popen([LUIGID, *options], cwd=tmp_path, stderr=subprocess.DEVNULL) as luigid:
        try:
            session = requests.Session()
            session.mount(
                "http://", HTTPAdapter(max_retries=Retry(60, backoff_factor=0.02, backoff_max=1))
            )
            assert not session.get(tasks).json()["response"]
            # The second time, the scheduler remembers the very same task as done.
            for scene in "ab":
                (project.root / f"out/masks/{scene}.tif").unlink()
                project.build("--scheduler-host", "127.0.0.1", "--scheduler-port", port)
                assert (project.root / f"out/masks/{scene}.tif").exists()
            statuses = {
                (t["name"], t["status"]) for t in session.get(tasks).json()["response"].values()
            }
        finally:
            luigid.kill()
    assert {("BuildPseudoLabels", "DONE"), ("cloudtag.WriteLayers", "DONE")} <= statuses
