"""Run work on local threads or on a dask cluster, with one thread inside each library."""

import os
import platform
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from typing import TypeVar

import cv2
from threadpoolctl import threadpool_limits

from cloudtag.data.errors import SceneError
from cloudtag.data.grid.compute import Compute, compute_inline, compute_on_threads
from cloudtag.data.io.handles import close_idle_datasets
from cloudtag.data.resources import create_progress_bar, get_thread_count, limit_library_threads
from cloudtag.engine.gpu import may_use_gpu
from cloudtag.engine.memory import release_unused_memory
from cloudtag.pipeline.execution.cluster import (
    compute_on_cluster,
    connect_client,
    count_concurrent_scenes,
)
from cloudtag.pipeline.execution.messages import BAR, show_progress
from cloudtag.pipeline.execution.processes import map_in_processes, should_use_processes

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_SMALL_SCENE_PIXELS = 1024**2
"""Such a scene is one task, and its scratch rasters fit in memory."""


def map_parallel(
    title: str,
    function: Callable[[Item], Result],
    items: Sequence[Item],
    cluster: str = "",
    may_use_processes: bool = False,
) -> list[Result]:
    """Return the result of a function for each item, in order.

    Args:
        title: The progress bar's title.
        function: Called with each item.
        items: The items.
        cluster: A dask scheduler's address, or "" for local threads.
        may_use_processes: Whether `function` and its results can be pickled, it changes no shared
            state, and it needs little memory. Many items then run in worker processes.
    """
    if may_use_processes and not cluster and should_use_processes(len(items)):
        with closing(map_in_processes(function, items)) as results:
            return [next(results) for _ in show_progress(items, title)]
    with ExitStack() as stack:
        pool: Executor = ThreadPoolExecutor(get_thread_count())
        stack.callback(partial(pool.shutdown, cancel_futures=True))
        if cluster and items:
            pool = stack.enter_context(connect_client(cluster)).get_executor(pure=False)
        futures = [pool.submit(function, item) for item in items]
        return [future.result() for future in show_progress(futures, title)]


def _limit_worker_threads(client_process: tuple[str, int]) -> None:
    """Limit a worker's libraries as dask's nanny does: more threads change the rounding of sums.

    Args:
        client_process: The client's host name and process id. A worker in it is left unchanged.
    """
    if (platform.node(), os.getpid()) != client_process:
        os.environ.update({f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS")})
        cv2.setNumThreads(1)
        threadpool_limits(1)


def _run_job_inline(job: Callable[[str, Compute], object], name: str) -> str:
    """Run `job` for the scene `name`, and return the message of its `SceneError`, or ""."""
    try:
        job(name, compute_inline)
    except SceneError as error:
        return str(error)
    return ""


def run_scene_jobs(
    title: str,
    pixels: Mapping[str, int],
    job: Callable[[str, Compute], object],
    cluster: str = "",
    may_use_processes: bool = False,
) -> dict[str, str]:
    """Run a job for each scene, and return the message of each `SceneError` by scene name.

    Scenes run concurrently and share one pool, so many small scenes and a single large one both
    keep every core busy.

    Args:
        title: The progress bar's title.
        pixels: The pixel count of each scene, by name.
        job: Called with a scene's name and the `Compute` for its windows.
        cluster: A dask scheduler's address, or "" for local threads.
        may_use_processes: Whether `job` can be pickled and changes no shared state. Many small
            scenes then run in worker processes, unless those would have to share a GPU.
    """
    errors = {}
    small = [name for name, count in pixels.items() if count <= MAX_SMALL_SCENE_PIXELS]
    if (
        may_use_processes
        and not cluster
        and should_use_processes(len(small))
        and not may_use_gpu("auto")
    ):
        results = map_parallel(title, partial(_run_job_inline, job), small, may_use_processes=True)
        errors = {name: error for name, error in zip(small, results, strict=True) if error}
        pixels = {name: count for name, count in pixels.items() if count > MAX_SMALL_SCENE_PIXELS}
        if not pixels:
            return errors
    with ExitStack() as stack:
        stack.callback(release_unused_memory)
        stack.callback(close_idle_datasets)
        stack.enter_context(limit_library_threads())
        bar = stack.enter_context(
            create_progress_bar(None, title, total=sum(pixels.values()), bar_format=BAR)
        )
        client = stack.enter_context(connect_client(cluster)) if cluster else None
        if client:
            client.run(_limit_worker_threads, (platform.node(), os.getpid()))
        scene_pool = ThreadPoolExecutor(
            count_concurrent_scenes(client, pixels.values()) if client else get_thread_count() + 1
        )
        window_pool = ThreadPoolExecutor(get_thread_count())
        for pool in (scene_pool, window_pool):
            stack.callback(pool.shutdown, cancel_futures=True)  # so that Ctrl-C stops the work

        run = (
            partial(compute_on_cluster, client)
            if client
            else partial(compute_on_threads, window_pool)
        )

        def create_compute(pixel_count: int) -> Compute:
            return partial(run, lambda fraction: bar.update(int(pixel_count * fraction)))

        futures = {
            name: scene_pool.submit(job, name, create_compute(pixels[name])) for name in pixels
        }
        for name, future in futures.items():
            try:
                future.result()
            except SceneError as error:
                errors[name] = str(error)
        bar.update(sum(pixels.values()) - bar.n)
    return errors
