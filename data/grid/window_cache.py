"""A thread-safe LRU cache of the arrays of windows."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

Key = TypeVar("Key", bound=Hashable)


@dataclass
class _Entry:
    size: int
    lock: threading.Lock = field(default_factory=threading.Lock)
    values: np.ndarray | None = None


class WindowCache:
    """Unlike `lru_cache`, it makes concurrent callers share one computation. It pickles empty."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries = OrderedDict[Hashable, _Entry]()
        self._total_size = 0

    def get(
        self, key: Key, compute: Callable[[Key], np.ndarray], capacity: int, size: int = 1
    ) -> np.ndarray:
        """Return `compute(key)`, and keep the latest results whose `size`s fit in `capacity`."""
        with self._lock:
            self._total_size += 0 if key in self._entries else size
            entry = self._entries[key] = self._entries.pop(key, _Entry(size))
            while self._total_size > capacity:
                self._total_size -= self._entries.popitem(last=False)[1].size
        with entry.lock:
            if entry.values is None:
                entry.values = compute(key)
            return entry.values

    def clear(self) -> None:
        """Drop every result."""
        with self._lock:
            self._entries.clear()
            self._total_size = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return WindowCache, ()
