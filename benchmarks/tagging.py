"""Time the tagging page in Chromium, and its server on ten times the work."""

import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import requests

from benchmarks.mosaics import write_crops, write_mosaic
from benchmarks.runs import format_table, parse_command_line
from benchmarks.sparcs import Sparcs
from tests.support.browser import build_page_url, launch_chromium, start_server, wait_until_idle

_SHEETS = 10
_SHEET_DELAY = 1.0  # seconds spent on a sheet; a person takes far longer
_IS_NEW_SHEET = """old => document.querySelector("figure")?.title !== old
    && document.querySelectorAll("figure[data-image=load]").length === 20"""


def measure_session(scenes: Path, tags: Path) -> str:
    """Accept some sheets, and return the latencies."""
    tags.unlink(missing_ok=True)
    latencies = []
    with launch_chromium() as browser:
        page = browser.new_page()
        started = time.perf_counter()
        with start_server("--scenes", scenes, "--tags", tags, cwd=tags.parent) as url:
            page.goto(url)
            page.wait_for_function(_IS_NEW_SHEET, arg="")
            first = time.perf_counter() - started
            for _ in range(_SHEETS):
                time.sleep(_SHEET_DELAY)
                wait_until_idle(page)
                title = page.get_attribute("figure", "title")
                pressed = time.perf_counter()
                page.keyboard.press("Enter")
                page.wait_for_function(_IS_NEW_SHEET, arg=title)
                latencies.append(1000 * (time.perf_counter() - pressed))
    return f"{first:.1f} s; then {median(latencies):.0f} ms, at most {max(latencies):.0f} ms"


def measure_speed(sparcs: Sparcs, work: Path) -> Iterator[tuple[object, ...]]:
    yield (
        "First sheet, and the next: 64 scenes",
        measure_session(sparcs.root / "scenes", work / "idle.csv"),
    )
    write_mosaic(work / "large.tif", sorted(sparcs.root.glob("scenes/*.tif")), 10980)
    yield "The same: one 10980² scene", measure_session(work / "large.tif", work / "idle.csv")


def measure_growth(sparcs: Sparcs, work: Path) -> Iterator[tuple[object, ...]]:
    pieces = sorted(sparcs.root.glob("scenes/*.tif"))
    for size in (3472, 10980):
        yield (
            f"Sheets on one {size}² scene",
            _measure_sheets(write_mosaic(work / "one.tif", pieces, size)),
        )
    for count in (60, 600):
        scenes = write_crops(work / f"crops-{count}", pieces, count, 512)
        yield f"Sheets on {count} scenes of 512²", _measure_sheets(scenes)


def _measure_sheets(scenes: Path) -> str:
    """Return the time from the command to its first sheet, and its peak memory after five."""
    luigi = Path(sys.executable).with_name("luigi")
    command = [luigi, "--module", "pipeline", "TagTiles", "--scenes", scenes, "--port", "0"]
    started = time.perf_counter()
    passed = []
    times = []
    command += ["--tags", "unused.csv", "--tile-size", "256"]
    with subprocess.Popen(command, cwd=scenes.parent, stdout=subprocess.PIPE, text=True) as server:
        url = next(m[0] for line in server.stdout if (m := re.search(r"http\S+", line)))
        for _ in range(5):
            passed += requests.post(build_page_url(url, "sheet"), json={"passed": passed}).json()[
                "tiles"
            ]
            times.append(time.perf_counter() - started)
        peak = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[0]
        server.terminate()
    return f"{times[0]:.1f} s to the first, {int(peak) >> 10} MiB"


if __name__ == "__main__":
    parts = {"speed": measure_speed, "growth": measure_growth}
    with parse_command_line(__doc__, only=list(parts)) as (options, work):
        sparcs = Sparcs(options.data / "sparcs")
        rows = [row for name in options.only for row in parts[name](sparcs, work)]
        print(format_table(("The tagging page", "Measured"), rows))
