"""A last-in, first-out job queue for the visible map tiles. Jobs expire unless resubmitted."""

import threading
import time
from collections.abc import Callable, Iterable

from cloudtag.review.tagging.shutdown import delay_exit

_THREAD_COUNT = 2
_EXPIRY_SECONDS = 3.0  # the page requests the tiles that are still visible again


class JobQueue:
    """Runs the most recently submitted job. No job starts while `priority_queue` has any."""

    def __init__(self, priority_queue: "JobQueue | None" = None) -> None:
        self._priority_queue = priority_queue
        self._condition = threading.Condition()
        self._pending: dict[Callable[[], None], float] = {}  # with the time of submission
        self._running: set[Callable[[], None]] = set()
        for _ in range(_THREAD_COUNT):
            threading.Thread(target=self._run_worker, daemon=True).start()

    def run_jobs(self, jobs: Iterable[Callable[[], None]], timeout: float) -> None:
        """Submit `jobs`, which must not raise, and wait for them for up to `timeout` seconds."""
        submitted = list(jobs)
        with self._condition:
            for job in reversed(submitted):
                if job not in self._running:
                    self._pending.pop(job, None)
                    self._pending[job] = time.monotonic()
            self._condition.notify_all()
            self._condition.wait_for(
                lambda: not any(job in self._pending or job in self._running for job in submitted),
                timeout,
            )

    def wait_until_idle(self) -> None:
        """Block until no job is pending or running."""
        with self._condition:
            self._condition.wait_for(lambda: not (self._pending or self._running))

    def _run_worker(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._pending)
            if self._priority_queue:
                self._priority_queue.wait_until_idle()
            with self._condition:
                if not self._pending:
                    continue
                job, submission_time = self._pending.popitem()
                self._running.add(job)
            if time.monotonic() - submission_time < _EXPIRY_SECONDS:
                with delay_exit():
                    job()
            with self._condition:
                self._running.remove(job)
                self._condition.notify_all()
