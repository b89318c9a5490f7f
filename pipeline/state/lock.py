"""Mutual exclusion of runs in one output directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from cloudtag.data.errors import Option, OptionError
from cloudtag.data.scenes.discovery import RECORDS_DIRECTORY

PROGRESS_FILE = Path(RECORDS_DIRECTORY, "progress.json")
"""If it exists, the current or the last holder of the lock wrote it."""

_LOCK_FILE = Path(RECORDS_DIRECTORY, "lock")
_TIMEOUT = 0.2  # seconds; `is_locked` holds the lock briefly


def create_in_use_error(directory: Path) -> OptionError:
    """Return the error for an output `directory` that another run has locked."""
    message = f"{directory}: another run is writing here. Wait for it, or choose another "
    return OptionError(message, Option("out"), ".")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Lock the output `directory`, or raise. The system releases the lock of a killed process."""
    (directory / RECORDS_DIRECTORY).mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / _LOCK_FILE).acquire(timeout=_TIMEOUT)
    except filelock.Timeout:
        raise create_in_use_error(directory) from None
    with lock:
        (directory / PROGRESS_FILE).unlink(missing_ok=True)
        yield


def is_locked(directory: Path) -> bool:
    """Return whether a run holds the lock of the output `directory`."""
    try:
        with filelock.FileLock(directory / _LOCK_FILE, timeout=0):
            return False
    except filelock.Timeout:
        return True
