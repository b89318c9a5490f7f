import csv
import io
import logging
import os
import subprocess
import sys
from contextlib import ExitStack, chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from forks import TIMEOUT, start_fork

from cloudtag.__main__ import main

BANDS = ("blue", "green", "red", "nir")
UTM = {"crs": "EPSG:32633", "transform": Affine(10, 0, 500_000, 0, -10, 5_000_000)}
_COMMANDS = {
    "BuildPseudoLabels": "label",
    "Evaluate": "evaluate",
    "ExportDataset": "export-dataset",
    "ExportModel": "export-model",
    "InspectScenes": "inspect",
    "PredictMasks": "mask",
    "TagTiles": "tag",
    "TrainSegmenter": "train",
}
_LUIGI_OPTIONS = {"--log-level", "--workers", "--scheduler-host"}


def write(path, values, names=None, scale=None, offset=None, **profile):
    values = np.asarray(values)
    values = values[None] if values.ndim == 2 else values
    count, height, width = values.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    shape = {"count": count, "height": height, "width": width, "dtype": values.dtype}
    with rasterio.open(path, "w", driver="GTiff", **shape, **profile) as dataset:
        dataset.write(values)
        if names:
            dataset.descriptions = names
        if scale:
            dataset.scales = [scale] * count
        if offset:
            dataset.offsets = [offset] * count
    return path


def read(path):
    with rasterio.open(path) as dataset:
        return dataset.read(1)


def compute_f1(mask, truth):
    return 2 * (mask & truth).sum() / (mask.sum() + truth.sum())


def parse_imported_modules(output):
    """Return the modules that a process with PYTHONPROFILEIMPORTTIME=1 has listed."""
    return {line.split("|")[-1].strip() for line in output.splitlines()}


def build_luigi_command(task, *arguments):
    luigi = Path(sys.executable).with_name("luigi")
    return [str(luigi), "--module", "pipeline", task, *map(str, arguments)]


def start_task(task, *arguments, cwd, limits=None):
    """Start a task in a fork. The context gives its process and its output, and then kills it."""
    return start_fork(build_luigi_command(task, *arguments), cwd, limits)


def run(task, *arguments, cwd, fork=False, limits=None, fresh=False, **environment):
    """Run a task as a user does, and return its exit code and its output.

    By default it runs in this process, through the `cloudtag` command. Each keyword below selects
    the `luigi` command in another process instead.

    Args:
        task: The task's class name.
        arguments: Its command-line arguments.
        cwd: The working directory.
        fork: Use a fork that has imported the heavy libraries.
        limits: Resource limits by name, such as RLIMIT_FSIZE.
        fresh: Use a new interpreter, which is the slowest.
        environment: Environment variables for a new interpreter.
    """
    if fresh or environment:
        process = subprocess.run(
            [
                *(_build_limit_prefix(limits) if limits else ()),
                *build_luigi_command(task, *arguments),
            ],
            cwd=cwd,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIMEOUT,
        )
        code, output = process.returncode, process.stdout
    elif fork or limits or _LUIGI_OPTIONS & set(arguments):
        with start_task(task, *arguments, cwd=cwd, limits=limits) as (process, stream):
            output = stream.read()
            process.join()
        code = process.exitcode
    else:
        code, output = run_command(_COMMANDS[task], *arguments, cwd=cwd)
    assert "Traceback" not in output, output
    return code, output


def run_command(*arguments, cwd):
    """Run the `cloudtag` command in this process, and return its exit code and its output."""
    output = io.StringIO()
    handler = logging.StreamHandler(output)
    logger = logging.getLogger("cloudtag")
    with chdir(cwd), redirect_stdout(output), redirect_stderr(output), ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        stack.callback(logging.root.removeHandler, handler)
        logger.setLevel(logging.INFO)
        logging.root.addHandler(handler)
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as error:
            code = error.code
    return code, output.getvalue()


def run_successfully(task, *arguments, cwd, **keywords):
    """Call `run`, assert exit code 0, and return the output."""
    code, output = run(task, *arguments, cwd=cwd, **keywords)
    assert code == 0, output
    return output


def read_rows(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def _build_limit_prefix(limits):
    """Return the start of a command that runs the rest under resource limits."""
    lines = [f"resource.setrlimit(resource.{name}, ({n}, {n}))" for name, n in limits.items()]
    script = ["import os, resource, sys", *lines, "os.execv(sys.argv[1], sys.argv[1:])"]
    return [sys.executable, "-c", ";".join(script)]
