"""Results that are computed on a background thread, and polled for."""

import logging
import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Generic, TypeVar

from cloudtag.data.errors import CloudtagError
from cloudtag.review.tagging.shutdown import delay_exit

Key = TypeVar("Key", bound=Hashable)
Result = TypeVar("Result")

_log = logging.getLogger("cloudtag")


class BackgroundCache(Generic[Key, Result]):
    """Thread-safe. A job that cannot read its input is logged, and gets the result `fallback`."""

    def __init__(self, fallback: Result) -> None:
        self._fallback = fallback
        self._results: dict[Key, Result] = {}
        self._thread_lock = threading.Lock()

    def get_results(
        self, jobs: Mapping[Key, Callable[[], Result]], timeout: float = 0
    ) -> dict[Key, Result]:
        """Start the `jobs` that have no result, and return the results after `timeout` seconds."""
        missing = {key: job for key, job in jobs.items() if key not in self._results}
        if missing and self._thread_lock.acquire(blocking=False):
            thread = threading.Thread(target=self._run_jobs, args=[missing], daemon=True)
            thread.start()
            thread.join(timeout)
        return {key: self._results[key] for key in jobs if key in self._results}

    def _run_jobs(self, jobs: Mapping[Key, Callable[[], Result]]) -> None:
        try:
            for key, job in jobs.items():
                try:
                    with delay_exit():
                        self._results[key] = job()
                except (CloudtagError, OSError) as error:
                    _log.warning("Left out: %s", error)
                    self._results[key] = self._fallback
        finally:
            self._thread_lock.release()
