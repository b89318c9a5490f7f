"""Starting, following and cancelling runs through the server, without a browser."""

import json
import os
import shlex
import signal
import time
from contextlib import contextmanager
from urllib.parse import urljoin

import numpy as np
import pytest
import requests
from browser import start_server
from helpers import BANDS, write

import cloudtag
from cloudtag.pipeline.state.lock import is_locked, lock_directory
from cloudtag.pipeline.state.progress import Progress, track_stage

OPTIONS = "--scenes", "scenes", "--tags", "tags.csv"


class Client:
    def __init__(self, session, url):
        self._session = session
        self._url = url

    def get(self, path):
        return self._session.get(urljoin(self._url, path)).json()

    def post(self, path, **content):
        response = self._session.post(urljoin(self._url, path), json=content)
        assert response.ok, response.text
        return response.json()

    def wait_for_activity(self, state, text=""):
        deadline = time.monotonic() + 300
        while time.monotonic() < deadline:
            activity = self.get("status")["activity"]
            if activity["state"] == state and text in activity["message"]:
                return activity
            assert activity["state"] != "failed" or state == "running", activity
            time.sleep(0.1)
        raise TimeoutError(activity)

    def get_label_arguments(self):
        return shlex.split(self.get("status")["commands"]["label"])[2:]


@contextmanager
def connect_client(root, *options):
    with start_server(*options, cwd=root) as url, requests.Session() as session:
        session.trust_env = False  # no proxy
        session.get(url)
        yield Client(session, url)


def read_results(root):
    files = [*root.glob("out/[cmp]*/*"), root / "out/run.json"]
    return {file: file.read_bytes() for file in files}


def test_a_cancelled_killed_or_failed_run_says_so_and_loses_nothing(project):
    root = project.root
    results = read_results(root)
    tile = {"scene": "clear", "x": 0, "y": 0, "size": 32, "before": None}
    with connect_client(root, *OPTIONS) as client:
        assert client.get("status")["commands"]["label"].endswith(
            "--scene-steps 2 --refine-steps 2"
        )
        client.post("tags", changes=[tile | {"after": {"tag": "clear", "auto": False}}])
        for _ in range(2):  # the second request must not start another
            client.post("run", action="start")
        client.wait_for_activity("running", "Stage")
        client.post("tags", changes=[tile | {"x": 32, "after": {"tag": "clear", "auto": False}}])
        client.post("run", action="cancel")
        client.wait_for_activity("stopped")
        assert not is_locked(root / "out")

        client.post("run", action="start")
        client.wait_for_activity("running", "Stage")
        os.kill(Progress.read(root / "out").process_id, signal.SIGKILL)
        client.wait_for_activity("failed", "killed by signal 9")

        (root / "corrections").mkdir()
        (root / "corrections/a.geojson").write_text("{")
        client.post("run", action="start")
        client.wait_for_activity("failed", "a.geojson: cannot be read")
        assert not client.get("status")["commands"]["is_up_to_date"]
    assert read_results(root) == results
    assert (root / "tags.csv").read_text().split()[-2:] == [
        "clear,0,0,32,clear",
        "clear,32,0,32,clear",
    ]


def test_a_run_from_a_terminal_is_followed_and_can_be_cancelled(small):
    directory = small.root / "elsewhere"
    with connect_client(small.root, *OPTIONS) as client:
        with lock_directory(directory), track_stage(directory, small.root / "other", "Map", 1, 3):
            assert client.get("status")["activity"]["state"] == "idle"
        with (
            pytest.raises(cloudtag.CloudtagError),
            lock_directory(directory),
            track_stage(directory, small.root / "scenes", "MapScenes", 1, 3),
        ):
            activity = client.wait_for_activity("running", "Stage 2 of 4: Map scenes")
            raise cloudtag.CloudtagError("the cause")
        assert activity["fraction"] == 0.25
        client.wait_for_activity("failed", "the cause")

        with small.start_run("--scene-steps", 10**6) as (process, _):
            client.wait_for_activity("running", "Stage")
            client.post("run", action="cancel")
            process.join()
        assert process.exitcode
        client.wait_for_activity("stopped")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (("--scenes", "scenes", "--tags", "new.csv"), "scenes --out cloudtag-out"),
        (
            ("--scenes", "scenes/a.tif", "--tags", "tags.csv", "--out", "out"),
            "scenes/a.tif --tags tags.csv --out out-2",
        ),
        (
            ("--scenes", "scenes", "--tags", "new.csv", "--out", "out", "--offset=-0.1"),
            "scenes --offset=-0.1 --out out --scene-steps 2 --refine-steps 2",
        ),
    ],
)
def test_a_run_is_replaced_only_by_one_of_its_own_scenes_and_tags(trained, options, expected):
    with connect_client(trained.root, *options) as client:
        assert client.get_label_arguments() == expected.split()


def test_the_next_run_keeps_the_options_of_the_last(project):
    file = project.root / "out/run.json"
    record = json.loads(file.read_text())
    record["settings"] |= {"resolution": 60.0, "threshold": 0.4, "retrain": True, "retired": 1}
    file.write_text(json.dumps(record))
    with connect_client(project.root, *OPTIONS) as client:
        arguments = " ".join(client.get_label_arguments())
    assert "--resolution 60.0" in arguments and "--threshold 0.4" in arguments
    assert "--retrain" not in arguments and "--retired" not in arguments


def test_the_grid_stays_after_a_restart_with_only_an_edge_tile(tmp_path):
    write(tmp_path / "scenes/a.tif", np.full((4, 1020, 1020), 0.1, np.float32), BANDS)
    (tmp_path / "tags.csv").write_text("scene,x,y,size,tag\na,960,960,60,clear\n")
    tile = {"scene": "a", "x": 1000, "y": 1000, "size": 20, "before": None}
    sizes = []
    for options in ((), ("--tile-size", 100), ()):
        with connect_client(tmp_path, *OPTIONS, *options) as client:
            sizes.append(client.get("scene?scene=a")["tileSize"])
            if options:
                client.post("tags", changes=[tile | {"after": {"tag": "clear", "auto": False}}])
    assert sizes == [64, 100, 100]
