"""Many small scenes run in worker processes, with the results and messages of threads."""

import logging
import os

import numpy as np
import pytest
from helpers import BANDS, UTM, read, write

import cloudtag
from cloudtag.data.resources import limit_resources
from cloudtag.data.synthetic import demo
from cloudtag.pipeline.execution import processes
from cloudtag.pipeline.execution.messages import SkippedScenesError
from cloudtag.pipeline.execution.threads import map_parallel
from cloudtag.pipeline.tasks.predict import PredictMasks


@pytest.fixture(autouse=True)
def use_processes(monkeypatch):
    monkeypatch.setattr(processes, "MIN_ITEM_COUNT", 3)
    monkeypatch.setattr(processes, "get_thread_count", lambda: 2)


def test_results_keep_their_order_and_messages_and_errors_reach_the_parent(caplog):
    def get_process_id(item):
        if item < 0:
            raise cloudtag.OptionError("negative item")
        if item == 20:
            logging.getLogger("cloudtag").warning("item %d", item)
        return item, os.getpid()

    items, process_ids = zip(
        *map_parallel("", get_process_id, range(40), may_use_processes=True), strict=True
    )
    assert items == tuple(range(40))
    assert os.getpid() not in process_ids
    assert caplog.messages == ["item 20"]
    with pytest.raises(cloudtag.OptionError, match="negative item"):
        map_parallel("", get_process_id, [1, -1, 2], may_use_processes=True)


def test_processes_write_the_layers_of_threads(tmp_path, monkeypatch):
    for seed in range(3):
        image = demo.generate_cloudy_scene(seed, 64)[0]
        write(tmp_path / f"scenes/{seed}.tif", image, BANDS, **UTM)
    write(tmp_path / "scenes/empty.tif", np.full_like(image, np.nan), BANDS)
    (tmp_path / "scenes/damaged.tif").write_bytes(b"II*")
    for name, count in (("processes", 3), ("threads", 100)):
        monkeypatch.setattr(processes, "MIN_ITEM_COUNT", count)
        with pytest.raises(SkippedScenesError, match="skipped: 2"):
            PredictMasks(scenes=tmp_path / "scenes", out=tmp_path / name).run()
    for seed in range(3):
        first, second = (
            read(tmp_path / x / f"probability/{seed}.tif") for x in ("processes", "threads")
        )
        np.testing.assert_array_equal(first, second)
    assert (tmp_path / "processes/summary.csv").read_text() == (
        tmp_path / "threads/summary.csv"
    ).read_text()


@pytest.mark.parametrize("configured", [None, "ACTIVE"])
def test_openmp_threads_sleep_unless_the_user_says_otherwise(monkeypatch, configured):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    if configured:
        monkeypatch.setenv("OMP_WAIT_POLICY", configured)
    with limit_resources():
        assert os.environ["OMP_WAIT_POLICY"] == (configured or "PASSIVE")
    assert os.environ.get("OMP_WAIT_POLICY") == configured
