"""Run the tasks of one scene on a pool of threads."""

from collections.abc import Callable
from concurrent.futures import Executor, wait
from typing import Any, Protocol


class Compute(Protocol):
    def __call__(self, *work: Any, progress_fraction: float = 1.0) -> tuple[Any, ...]:
        """Compute dask objects or call functions: `progress_fraction` of a scene's work."""


def compute_inline(*work: Any, progress_fraction: float = 1.0) -> tuple[Any, ...]:
    """A `Compute` in the calling thread, for a scene that is too small to share."""
    if not any(hasattr(task, "__dask_graph__") for task in work):
        return tuple(task() for task in work)

    import dask  # slow to import, and most predictions do without it

    return tuple(dask.compute(*work, scheduler="synchronous"))


def compute_on_threads(
    pool: Executor, advance: Callable[[float], object], *work: Any, progress_fraction: float = 1.0
) -> tuple[Any, ...]:
    """A `Compute` on `pool`, which reports progress to `advance`. Functions start in order."""
    if not any(hasattr(task, "__dask_graph__") for task in work):
        futures = [pool.submit(task) for task in work]
        results = []
        try:
            for future in futures:
                results.append(future.result())
                advance(progress_fraction / len(futures))
        finally:
            # After a failure the caller deletes its files, so none may be written later.
            wait([future for future in futures if not future.cancel()])
        return tuple(results)

    import dask  # slow to import, and most predictions do without it

    def report_progress(_key: Any, _result: Any, _graph: Any, state: Any, _worker: Any) -> None:
        advance(
            progress_fraction
            / sum(len(state[k]) for k in ("ready", "waiting", "running", "finished"))
        )

    callbacks = [(None, None, None, report_progress, None)]
    return tuple(dask.compute(*work, scheduler="threads", pool=pool, callbacks=callbacks))
