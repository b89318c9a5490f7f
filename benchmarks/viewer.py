"""Time the viewer in Chromium on one large scene, with a run's mask and with the ready model's."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

from playwright.sync_api import Page

from benchmarks.mosaics import write_mosaic
from benchmarks.runs import format_table, parse_command_line, run
from tests.support.browser import build_page_url, launch_chromium, start_server, wait_until_idle

_WINDOW = {"width": 1366, "height": 768}
_CENTRE = 640, 370
_ZOOMS = 7  # from the whole of a 10980 px scene to 8 px of the screen for each of its pixels
_MOVE_DELAY = 0.5  # seconds between moves


def generate_moves(page: Page) -> Iterator[tuple[str, Callable[[], None]]]:
    """Zoom in from the whole scene, pan over new ground at each zoom, and zoom out again."""

    def pan(key: str) -> None:
        for _ in range(2):  # half a window
            page.keyboard.press(key)

    def zoom(by: int) -> None:
        old = page.url.rsplit("=", 1)[1]
        page.mouse.wheel(0, -60 * by)
        page.wait_for_function("old => location.hash.split('=').at(-1) !== old", arg=old)

    page.mouse.move(*_CENTRE)
    for level in range(_ZOOMS):
        yield "zoom", partial(zoom, 1)
        for _ in range(2 if level > 1 else 1):
            yield (
                "pan",
                partial(pan, ("ArrowLeft", "ArrowUp", "ArrowRight", "ArrowDown")[level % 4]),
            )
    for _ in range(_ZOOMS):
        yield "zoom", partial(zoom, -1)


def measure_session(scene: Path, out: Path, timeout: float) -> Iterator[str]:
    """Yield the latencies of the first tile, the whole image, the whole mask, and each move."""
    options = "--scenes", scene, "--tags", out.with_suffix(".csv"), "--out", out
    with launch_chromium() as browser, start_server(*options, cwd=out.parent) as url:
        page = browser.new_page(viewport=_WINDOW)
        started = time.perf_counter()
        page.set_default_timeout(1000 * timeout)
        page.goto(build_page_url(url, "viewer"), wait_until="commit")
        for is_done in (
            "() => document.querySelector('.leaflet-layer:not(.mask) .leaflet-tile-loaded')",
            "() => !document.querySelector('#progress').textContent.startsWith('Reading')",
            "() => document.querySelector('main').ariaBusy === 'false'",
        ):
            page.wait_for_function(is_done)
            yield f"{time.perf_counter() - started:.1f} s"
        time.sleep(_MOVE_DELAY)
        latencies: dict[str, list[float]] = {"pan": [], "zoom": []}
        for kind, move in generate_moves(page):
            started = time.perf_counter()
            move()
            wait_until_idle(page)
            latencies[kind].append(1000 * (time.perf_counter() - started))
            time.sleep(_MOVE_DELAY)
        yield from (f"{median(x):.0f} ms, at most {max(x):.0f} ms" for x in latencies.values())


if __name__ == "__main__":
    with parse_command_line(__doc__, only=["run", "ready"], size="10980") as (options, work):
        scene = work / "large.tif"
        pieces = sorted(options.data.glob("sparcs/scenes/*.tif"))
        if not scene.exists():
            write_mosaic(scene, pieces, int(options.size))
        if "run" in options.only:
            run("PredictMasks", "--scenes", scene, "--out", work / "run")
        rows = [(name, *measure_session(scene, work / name, 600)) for name in options.only]
        header = "Mask", "First picture", "Whole picture", "Whole mask", "Pan", "Zoom"
        print(format_table(header, rows))
