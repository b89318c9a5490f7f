"""Thread-safe inference. On a GPU, concurrent calls are batched and use mixed precision."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future

import numpy as np
import torch

from cloudtag.engine.device import create_memory_error

Forward = Callable[[torch.Tensor], torch.Tensor]

_log = logging.getLogger("cloudtag")
_MAX_BATCH_SIZE = 32


def create_runner(forward: Forward, device: torch.device) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from one (bands, H, W) image to its result, which any thread may call."""
    if device.type != "cpu":
        return Batcher(forward, device, torch.float16)

    def run(image: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            return forward(torch.from_numpy(image)[None])[0].numpy()

    return run


class Batcher:
    """Dynamic batching: images that arrive while the device is busy form the next batch."""

    def __init__(self, forward: Forward, device: torch.device, precision: torch.dtype) -> None:
        self._forward = forward
        self._device = device
        self._precision = precision
        self._queue: list[tuple[np.ndarray, Future[np.ndarray]]] = []
        self._queue_lock = threading.Lock()
        self._device_lock = threading.Lock()
        self._batch_size = _MAX_BATCH_SIZE

    def __call__(self, image: np.ndarray) -> np.ndarray:
        result: Future[np.ndarray] = Future()
        with self._queue_lock:
            self._queue.append((image, result))
        while not result.done():
            with self._device_lock:
                if not result.done():
                    self._run_next_batch()
        return result.result()

    def _run_next_batch(self) -> None:
        """Resolve the waiting images of one shape, or halve the batch size if memory runs out."""
        with self._queue_lock:
            shape = self._queue[0][0].shape
            batch = [job for job in self._queue if job[0].shape == shape][: self._batch_size]
        images, results = zip(*batch, strict=True)
        try:
            for result, values in zip(results, self._run_batch(np.stack(images)), strict=True):
                result.set_result(values)
        except Exception as error:  # each waiting thread raises it
            is_out_of_memory = isinstance(error, torch.OutOfMemoryError)
            if is_out_of_memory and len(batch) > 1:
                self._batch_size = len(batch) // 2
                _log.info("%s is short of memory: batches of %d.", self._device, self._batch_size)
                return
            for result in results:
                result.set_exception(
                    create_memory_error(self._device) if is_out_of_memory else error
                )
        with self._queue_lock:
            self._queue = [job for job in self._queue if not job[1].done()]

    @torch.inference_mode()
    def _run_batch(self, images: np.ndarray) -> np.ndarray:
        batch = torch.from_numpy(images).to(self._device)
        with torch.autocast(self._device.type, self._precision):
            values = self._forward(batch).float()
        if not values.isfinite().all():  # float16 overflowed, and NaN would read as nodata
            values = self._forward(batch)
        return values.cpu().numpy()
