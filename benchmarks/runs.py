"""Run the command as a user does, and score what it wrote."""

import argparse
import csv
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cloudtag.data.io.files import read_json, write_json
from cloudtag.data.io.rasters import open_raster
from cloudtag.review.evaluation.comparison import compare_mask, compute_metrics

# A child's peak memory starts at its parent's, so the parent must be a small process.
_STOPWATCH = """
import resource, subprocess, sys, time
started = time.perf_counter()
code = subprocess.call(sys.argv[1:], stdout=sys.stderr)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(code)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    gibibytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gibibytes:.2f} GiB"


def label_once(scenes: Path, out: Path, *options: object) -> Cost:
    """Label the scenes unless that has been done, and return what it cost then."""
    record = out.with_suffix(".cost.json")
    if not (record.exists() and out.exists()):
        write_json(
            record, asdict(run("BuildPseudoLabels", "--scenes", scenes, "--out", out, *options))
        )
    return Cost(**read_json(record))


def run(*arguments: object) -> Cost:
    return measure_process(
        Path(sys.executable).with_name("luigi"), "--module", "pipeline", *arguments
    )


def measure_process(*command: object) -> Cost:
    """Return the wall time and the peak memory of a whole process."""
    wrapped_command = [sys.executable, "-S", "-c", _STOPWATCH, *map(str, command)]
    process = subprocess.run(wrapped_command, stdout=subprocess.PIPE, text=True, check=False)
    if process.returncode:
        raise SystemExit(f"Failed: {' '.join(wrapped_command[4:])}")
    seconds, peak = map(float, process.stdout.split())
    return Cost(seconds, peak * (1 if sys.platform == "darwin" else 1024) / 2**30)


def split_by_tags(sparcs: Path) -> tuple[list[str], list[str]]:
    """Return the names of the tagged scenes, and of the others."""
    with (sparcs / "tags.csv").open() as file:
        tagged = {row["scene"] for row in csv.DictReader(file)}
    return sorted(tagged), sorted({path.stem for path in sparcs.glob("scenes/*.tif")} - tagged)


def copy_scenes(sparcs: Path, names: Iterable[str], directory: Path) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    for name in names:
        shutil.copyfile(sparcs / "scenes" / f"{name}.tif", directory / f"{name}.tif")
    return directory


def read_band(path: Path) -> np.ndarray:
    with open_raster(path) as dataset:
        return np.asarray(dataset.read(1))


def compute_pooled_scores(
    out: Path, truth: Path, coding: str, scenes: Iterable[str], layer: str = "masks"
) -> dict[str, Any]:
    pairs = {name: (out / layer / f"{name}.tif", truth / f"{name}.tif") for name in scenes}
    return dict(
        compute_metrics({n: compare_mask(pair, coding) for n, pair in pairs.items()}, coding)[
            "pooled"
        ]
    )


@contextmanager
def parse_command_line(
    description: str, **defaults: str | list[str]
) -> Iterator[tuple[argparse.Namespace, Path]]:
    """Yield the options and a working directory. `defaults` are options, with their defaults."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "data", type=Path, help="the directory that holds sparcs/ and the other sets"
    )
    parser.add_argument("--keep", type=Path, help="keep the runs here, and reuse finished ones")
    for name, default in defaults.items():
        count = "*" if isinstance(default, list) else None
        parser.add_argument(
            f"--{name.replace('_', '-')}", default=default, nargs=count, help="default: %(default)s"
        )
    options = parser.parse_args()
    options.data = options.data.absolute()
    with tempfile.TemporaryDirectory() as scratch:
        work = (options.keep or Path(scratch)).absolute()
        work.mkdir(parents=True, exist_ok=True)
        yield options, work


def format_table(header: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> str:
    def format_cell(value: object) -> str:
        return f"{value:.3f}" if isinstance(value, float) else str(value)

    lines = [header, ("---",) * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(format_cell, line))} |" for line in lines) + "\n"
