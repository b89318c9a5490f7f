"""A pool of open rasters, so that GDAL decodes a block only once for all windows that share it."""

import itertools
import os
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from cloudtag.data.grid.window_cache import WindowCache

_MAX_IDLE_COUNT = 64

decoded_blocks = WindowCache()
"""Blocks that are slow to decode. Unlike a dataset's own cache, it is shared between threads."""

_lock = threading.Lock()
_idle: list[tuple[Hashable, int, Any]] = []  # a key, a serial number and a dataset
_serial_numbers = itertools.count()


@contextmanager
def borrow_dataset(key: Hashable, open_dataset: Callable[[], Any]) -> Iterator[Any]:
    """Yield a dataset for one thread's use. The oldest is preferred, for its cached blocks.

    Args:
        key: Equal for datasets that are interchangeable.
        open_dataset: Called if no idle dataset has that key.
    """
    key = key, os.getpid()  # a forked process would share the file's position
    with _lock:
        entry = min((x for x in _idle if x[0] == key), key=lambda x: x[1], default=None)
        if entry:
            _idle.remove(entry)
    entry = entry or (key, next(_serial_numbers), open_dataset())
    yield entry[2]  # after an exception it does not return to the pool
    with _lock:
        _idle.append(entry)
    close_idle_datasets(_MAX_IDLE_COUNT)


def close_idle_datasets(keep_count: int = 0) -> None:
    """Close all but the last `keep_count` idle datasets, and so GDAL's caches of their URLs."""
    if not keep_count:
        decoded_blocks.clear()
    with _lock:
        while len(_idle) > keep_count:
            _idle.pop(0)[2].close()
