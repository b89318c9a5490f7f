"""Override a process-wide setting temporarily, from any number of threads at once."""

import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import wraps
from typing import Any, TypeVar

Value = TypeVar("Value")


def share_context(
    generator: Callable[[], Iterator[Value]],
) -> Callable[[], AbstractContextManager[Value]]:
    """Like `contextmanager`, but nested and concurrent entries share one run of `generator`.

    The first entry runs it up to its `yield`, and the last exit runs the rest. If each thread saved
    and restored the setting itself, one could save another's override and restore it permanently.

    Args:
        generator: Applies the setting, yields, and restores it. No exception is thrown into it.
    """
    lock = threading.Lock()
    stack = ExitStack()
    entries: list[Value] = []

    @contextmanager
    @wraps(generator)
    def enter_context() -> Iterator[Value]:
        with lock:
            value = entries[0] if entries else stack.enter_context(contextmanager(generator)())
            entries.append(value)
        try:
            yield value
        finally:
            with lock:
                entries.pop()
                if not entries:
                    stack.close()

    return enter_context


@contextmanager
def ignore_warnings(category: type[Warning], modules: str) -> Iterator[None]:
    """Ignore `category` from the modules that match the regex `modules`, in all threads.

    `warnings.catch_warnings` would discard the filters that other threads add meanwhile.
    """
    filters: Any = warnings.filters
    filters.insert(0, entry := ("ignore", None, category, re.compile(modules), 0))
    try:
        yield
    finally:
        with suppress(ValueError):  # after `warnings.resetwarnings`
            filters.remove(entry)
