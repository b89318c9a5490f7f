"""Run many small jobs in worker processes, since threads would spend their time on the GIL."""

import atexit
import gc
import logging
import multiprocessing
import pickle
import queue
import signal
import tempfile
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import wait
from functools import lru_cache
from logging.handlers import QueueHandler
from pathlib import Path
from typing import Any, TypeVar

from cloudtag.data.io.handles import close_idle_datasets
from cloudtag.data.resources import get_thread_count, limit_resources
from cloudtag.engine.memory import reuse_large_blocks

Item = TypeVar("Item")
Result = TypeVar("Result")

MIN_ITEM_COUNT = 150
"""Fewer jobs do not repay the start of the workers."""

_BATCH_SIZE = 16
_IDLE_TIMEOUT = 10  # seconds for which a worker waits for the next stage
_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS")}
_log = logging.getLogger("cloudtag")


def should_use_processes(item_count: int) -> bool:
    """Whether worker processes are allowed, and quicker than threads for `item_count` jobs."""
    is_daemon = multiprocessing.current_process().daemon  # it may have no children
    return item_count >= MIN_ITEM_COUNT and get_thread_count() > 1 and not is_daemon


def map_in_processes(
    function: Callable[[Item], Result], items: Sequence[Item]
) -> Generator[Result, None, None]:
    """Yield the result of `function` for each of `items` in order, and log the workers' messages.

    `function` may be a closure. Each worker gets one copy of it, so it must change no shared state.
    """
    import cloudpickle  # both are seldom needed
    import loky

    executor = loky.get_reusable_executor(
        get_thread_count(), timeout=_IDLE_TIMEOUT, initializer=_set_up_worker, env=_ONE_THREAD
    )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "function.pickle")
        path.write_bytes(cloudpickle.dumps(function))
        futures = [
            executor.submit(_run_batch, path, items[start : start + _BATCH_SIZE])
            for start in range(0, len(items), _BATCH_SIZE)
        ]
        try:
            for future in futures:
                results, records = future.result()
                for record in records:
                    if _log.isEnabledFor(record.levelno):
                        _log.handle(record)
                yield from results
        finally:
            # After a failure or Ctrl-C the caller releases its lock, so no job may write later.
            wait([future for future in futures if not future.cancel()])


def _set_up_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent cancels the remaining jobs
    reuse_large_blocks()
    atexit.register(gc.freeze)
    _log.setLevel(logging.INFO)
    _log.propagate = False


@lru_cache(1)
def _load_function(path: Path) -> Any:
    function = pickle.loads(path.read_bytes())
    gc.freeze()  # or each full collection would visit the whole plan
    return function


def _run_batch(path: Path, items: Sequence[Any]) -> tuple[list[Any], list[logging.LogRecord]]:
    function = _load_function(path)
    records = queue.SimpleQueue[logging.LogRecord]()
    _log.handlers = [QueueHandler(records)]
    with limit_resources(threads=1, progress=False):
        results = list(map(function, items))
    close_idle_datasets()
    return results, [records.get() for _ in range(records.qsize())]
