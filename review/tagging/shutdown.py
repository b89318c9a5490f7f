"""Let daemon threads finish their current job before the interpreter exits.

A daemon thread that is inside a C++ library, such as ONNX Runtime, would abort the process.
"""

import atexit
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_TIMEOUT = 10.0  # seconds

is_exiting = threading.Event()
_condition = threading.Condition()
_busy_threads: set[int] = set()


@contextmanager
def delay_exit() -> Iterator[None]:
    """Delay the exit until the block ends. Once the exit has begun, the block never starts."""
    with _condition:
        _condition.wait_for(lambda: not is_exiting.is_set())
        _busy_threads.add(threading.get_ident())
    try:
        yield
    finally:
        with _condition:
            _busy_threads.remove(threading.get_ident())
            _condition.notify_all()


@atexit.register
def _wait_for_jobs() -> None:
    with _condition:
        is_exiting.set()
        _condition.wait_for(lambda: not _busy_threads, _TIMEOUT)
