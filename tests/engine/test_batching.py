"""Dynamic batching, with a CPU standing in for the device."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from cloudtag.data.errors import ModelError
from cloudtag.engine.batching import Batcher
from cloudtag.engine.gpu import may_use_gpu

CPU = torch.device("cpu")
IMAGES = [np.full((1, 2, 2 + number % 2), number, np.float32) for number in range(12)]


def record_batch_sizes(capacity):
    sizes = []

    def forward(batch):
        while not sizes and len(batcher._queue) < len(IMAGES):
            time.sleep(0.001)
        if len(batch) > capacity:
            raise torch.OutOfMemoryError
        sizes.append(len(batch))
        return 2 * batch

    batcher = Batcher(forward, CPU, torch.float16)
    with ThreadPoolExecutor(len(IMAGES)) as pool:
        results = list(pool.map(batcher, IMAGES))
    assert [result.tolist() for result in results] == [(2 * image).tolist() for image in IMAGES]
    return sizes


def test_waiting_windows_of_one_shape_are_one_batch():
    assert len(record_batch_sizes(capacity=99)) <= 3


def test_a_full_device_lowers_the_batch():
    assert sum(record_batch_sizes(capacity=1)) == len(IMAGES)


def test_a_window_that_cannot_fit_names_the_remedy():
    def forward(_):
        raise torch.OutOfMemoryError

    with pytest.raises(ModelError, match="--device cpu"):
        Batcher(forward, CPU, torch.float16)(IMAGES[0])


def test_an_overflow_of_float16_is_recomputed_in_float32():
    image = np.full((1, 1, 1), 1000, np.float32)
    assert Batcher(lambda batch: batch @ batch, CPU, torch.float16)(image).item() == 1e6


def test_a_driver_is_a_sign_of_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert [may_use_gpu(name) for name in ("auto", "cpu", "cuda:0")] == [False, False, True]
    (tmp_path / "nvidia-smi").touch(0o755)
    assert may_use_gpu("auto")
