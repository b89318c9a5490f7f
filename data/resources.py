"""The limits of a call on threads and progress bars."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from cloudtag.data.shared_context import share_context

if TYPE_CHECKING:
    from tqdm import tqdm

_WAIT_POLICY = "OMP_WAIT_POLICY"

# Process-wide, like the libraries' own thread pools: of concurrent calls, the lowest limit applies.
_thread_limits: list[int] = []
_shows_progress: ContextVar[bool | None] = ContextVar("shows_progress", default=None)


@contextmanager
def limit_resources(threads: int | None = None, progress: bool | None = None) -> Iterator[None]:
    """Apply a call's options to the work within.

    Args:
        threads: The upper limit of `get_thread_count`. None or 0 sets no limit.
        progress: Whether progress bars are shown. None leaves that to `create_progress_bar`.
    """
    with ExitStack() as stack:
        stack.enter_context(_prefer_passive_waiting())
        if progress is not None:
            stack.callback(_shows_progress.set, _shows_progress.get())
            _shows_progress.set(progress)
        if threads:
            _thread_limits.append(threads)
            stack.callback(_thread_limits.remove, threads)
            stack.enter_context(limit_library_threads())
        yield


@share_context
def _prefer_passive_waiting() -> Iterator[None]:
    """Make torch's OpenMP threads sleep while they wait, if torch is first imported within.

    By default they spin, and beside other work a training step then takes 16 times as long.
    """
    is_configured = _WAIT_POLICY in os.environ
    os.environ.setdefault(_WAIT_POLICY, "PASSIVE")
    yield
    if not is_configured:
        os.environ.pop(_WAIT_POLICY, None)


def get_thread_count() -> int:
    """Return the number of worker threads: the usable cores, within any `limit_resources`."""
    import cv2  # slow to import; it knows the affinity and the container's quota

    return min([cv2.getNumberOfCPUs(), *_thread_limits])


@share_context
def limit_library_threads() -> Iterator[None]:
    """Limit OpenCV and BLAS to one thread each, for a caller that runs its own threads."""
    import cv2
    from threadpoolctl import threadpool_limits

    original_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    with threadpool_limits(1, "blas"):
        yield
    cv2.setNumThreads(original_count)


def create_progress_bar(items: Iterable[Any] | None, title: str, **options: Any) -> "tqdm[Any]":
    """Return a progress bar on stderr. By default it is shown only in a terminal or a notebook.

    Args:
        items: What the bar iterates over, or None for a bar that the caller updates.
        title: The text before the bar.
        **options: Further keywords of `tqdm`.
    """
    from tqdm import tqdm

    is_shown = _shows_progress.get()
    if is_shown is None:
        is_notebook = "ipykernel" in sys.modules
        is_shown = is_notebook or bool(sys.stderr and sys.stderr.isatty())
    return tqdm(items, title, mininterval=2, disable=not is_shown, **options)
