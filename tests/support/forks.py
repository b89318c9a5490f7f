"""Run `luigi` or `cloudtag` in forks of a process that has imported the heavy libraries.

Importing them takes longer than most commands of the tests. A fork has its own working directory,
environment, arguments and output, and it imports Luigi and the tasks itself. It does not see
settings that a library reads from the environment on import: those need a new interpreter.
"""

import gc
import multiprocessing
import os
import resource
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

TIMEOUT = 1500
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "cloudtag.data.scenes.readers",
        "cloudtag.pixel_nets.model",
        "cloudtag.pixel_nets.training",
        "cloudtag.review.report.pages",
        "cloudtag.scene_nets.training",
        "flask",
        "onnxruntime",
        "pytest",
        "requests",
        "scipy.linalg",
        "shapely",
        "tenacity",
        "zarr",
    ]
)


def _run_in_fork(arguments, cwd, environment, limits, output):
    gc.freeze()  # or the collector would visit, and so copy, all that was imported
    gc.set_threshold(100_000)
    sys.dont_write_bytecode = False  # or each fork might compile the tasks again
    signal.alarm(TIMEOUT)
    multiprocessing.set_start_method(None, force=True)  # --workers gets the platform's default
    sys.stdout, sys.stderr = (os.fdopen(os.dup2(output.fileno(), fd), "w", 1) for fd in (1, 2))
    for name, limit in limits.items():
        resource.setrlimit(getattr(resource, name), (limit, limit))
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = arguments
    if Path(arguments[0]).name == "cloudtag":
        from cloudtag.__main__ import main

        sys.exit(main())
    from luigi.cmdline import luigi_run

    luigi_run(arguments[1:])


@contextmanager
def start_fork(arguments, cwd, limits=None):
    """Yield the process and a stream of its output. It is killed if it outlives the block."""
    reader, writer = _FORKS.Pipe(duplex=False)
    process = _FORKS.Process(
        target=_run_in_fork, args=(arguments, cwd, dict(os.environ), limits or {}, writer)
    )
    with writer:
        process.start()
    with reader, open(reader.fileno(), errors="replace", closefd=False) as output:
        try:
            yield process, output
        finally:
            process.kill()
            process.join()
