"""Reach a dask.distributed cluster that shares the run's storage."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cloudtag.data.errors import OptionError
from cloudtag.data.io.locations import clear_metadata_cache
from cloudtag.data.scenes.discovery import RECORDS_DIRECTORY

if TYPE_CHECKING:
    from distributed import Client

_log = logging.getLogger("cloudtag")
_CONNECT_TIMEOUT = 5
_MAX_CONCURRENT_SCENES = 128
_PIXELS_PER_THREAD = 16 * 2**20  # a scene's last steps have only a few tasks


@contextmanager
def connect_client(address: str) -> Iterator["Client"]:
    """Yield a client of the dask scheduler at `address`."""
    try:
        from distributed import Client
    except ModuleNotFoundError as error:
        raise OptionError(
            "--cluster needs the package distributed. Install cloudtag again with its extra "
            "[cluster] or [all]."
        ) from error
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OptionError(
            f"--cluster {address}: no dask scheduler answers there. Give the address that `dask "
            "scheduler` printed, such as tcp://host:8786, or leave --cluster out."
        ) from error
    with client:
        yield client


def compute_on_cluster(
    client: "Client", advance: Callable[[float], object], *work: Any, progress_fraction: float = 1.0
) -> tuple[Any, ...]:
    """A `Compute` on a cluster.

    Args:
        client: The cluster's client.
        advance: Called with the progress when all of `work` is done.
        *work: Dask collections or functions.
        progress_fraction: Their fraction of a scene's work.
    """
    import dask

    collections = [task if dask.is_dask_collection(task) else dask.delayed(task)() for task in work]
    results = tuple(dask.compute(*collections, scheduler=client.get))
    advance(progress_fraction)
    return results


def count_concurrent_scenes(client: "Client", pixels: Collection[int]) -> int:
    """Return how many scenes keep the cluster busy. More would only hold more scratch files.

    Args:
        client: The cluster's client.
        pixels: The pixel count of each scene.
    """
    thread_count = sum(client.nthreads().values())
    task_count = max(sum(pixels) // max(len(pixels), 1) // _PIXELS_PER_THREAD, 1)
    return min(max(2 * thread_count // task_count, 4), _MAX_CONCURRENT_SCENES)


def require_cluster(address: str, out: Path) -> None:
    """Raise an `OptionError` if a cluster cannot do a run's work, and clear its caches.

    Args:
        address: The dask scheduler's address, or "" for no cluster.
        out: The output directory, which every worker must see.
    """
    if not address:
        return
    with connect_client(address) as client:
        if not client.nthreads():
            _log.info("Waiting for a worker to join %s.", address)
            client.wait_for_workers(1)

        def inspect_worker() -> tuple[str, bool]:
            try:
                return version("cloudtag"), (out / RECORDS_DIRECTORY).is_dir()
            except ModuleNotFoundError:
                return "none", False

        for worker, (release, has_output_directory) in client.run(inspect_worker).items():
            if release != version("cloudtag"):
                raise OptionError(
                    f"The worker {worker} has cloudtag {release}. Install "
                    f"{version('cloudtag')} there."
                )
            if not has_output_directory:
                raise OptionError(
                    f"The worker {worker} cannot see {out}. Put --scenes and --out on storage that "
                    "all workers have at the same path."
                )
        client.run(clear_metadata_cache)  # a worker outlives a run, and scenes may have changed
