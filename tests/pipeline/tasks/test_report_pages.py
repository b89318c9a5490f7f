"""Searching, enlarging and reading the report and the evaluations, in a real browser."""

import numpy as np
import pytest
from browser import CHROMIUM, launch_chromium
from helpers import BANDS, run, write

from cloudtag.data.synthetic import demo

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
REPORT = "out/report.html"
EVALUATION = "scores/evaluation.html"
POINT_EVALUATION = "point-scores/evaluation.html"
NAMES = [f"scene-{number}" for number in range(9)]


@pytest.fixture(scope="module")
def root(create_shared_path):
    def write_pages(root):
        image, cloud = demo.generate_cloudy_scene(0, 128)
        for index, name in enumerate(NAMES):
            bands = BANDS if index else BANDS[:3]
            write(root / f"scenes/{name}.tif", image[: len(bands), :64, index : index + 64], bands)
            write(root / f"truth/{name}.tif", np.uint8(cloud[:64, index : index + 64]))
        for directory in "scenes", "truth":
            (root / directory / "broken.tif").write_bytes(b"truncated")
        rows = "".join(f"{name},9,9,cloud,test\n{name},50,9,clear,test\n" for name in NAMES)
        (root / "points.csv").write_text(f"scene,x,y,label,split\n{rows}")
        assert run("PredictMasks", "--scenes", "scenes", "--out", "out", cwd=root)[0] == 1
        for options in (
            ("--truth", "truth", "--coding", "binary", "--out", "scores"),
            ("--points", "points.csv", "--out", "point-scores"),
        ):
            assert run("Evaluate", "--masks", "out/classes", *options, cwd=root)[0] == 0

    return create_shared_path("report-pages", write_pages)


@pytest.fixture(scope="module")
def open_page(root):
    """Return a function that opens a page at a width. A script error fails the module."""
    errors = []

    def open_file(name, width=800):
        page.set_viewport_size({"width": width, "height": 600})
        page.goto((root / name).as_uri())
        return page

    with launch_chromium() as browser:
        page = browser.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        yield open_file
    assert not errors


@pytest.mark.parametrize("name", [REPORT, EVALUATION, POINT_EVALUATION])
@pytest.mark.parametrize("width", [800, 1280])
def test_numbers_never_wrap_and_the_page_fits_its_window(open_page, name, width):
    page = open_page(name, width)
    line_counts = page.evaluate(
        r"""() => {
          const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
          const counts = [];
          while (walker.nextNode()) {
            for (const match of walker.currentNode.data.matchAll(/\d+[.,]\d+(?![.\w])/g)) {
              const range = new Range();
              range.setStart(walker.currentNode, match.index);
              range.setEnd(walker.currentNode, match.index + match[0].length);
              counts.push(new Set(Array.from(range.getClientRects(), (box) => box.top)).size);
            }
          }
          return counts;
        }"""
    )
    assert max(line_counts) == 1
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_scene_without_false_colour_says_so(open_page):
    page = open_page(REPORT)
    marked = page.locator("main section", has=page.locator(".true-colour:visible")).locator("h3")
    assert marked.count() == 0
    page.check("#false")
    assert marked.all_text_contents() == ["scene-0"]


@pytest.mark.parametrize("name", [REPORT, EVALUATION])
def test_sorting_or_searching_while_scrolled_shows_the_first_result(open_page, name):
    page = open_page(name)
    for update in lambda: page.select_option("#order", "name"), lambda: page.fill("#search", "sc"):
        page.evaluate("scrollTo(0, 1500)")
        assert page.locator("main").bounding_box()["y"] < 0
        update()
        bar = page.locator(".bar").bounding_box()
        top = page.locator("main section:visible").first.bounding_box()["y"]
        assert top == pytest.approx(bar["y"] + bar["height"], abs=2)


@pytest.mark.parametrize("name", [REPORT, EVALUATION])
def test_a_search_finds_file_names_and_skipped_scenes(open_page, name):
    page = open_page(name)
    for query in "scene-3.tif", "SCENE-3.TIF ", r"C:\data\scene-3.t", "scenes/scene-3.tar.gz":
        page.fill("#search", query)
        assert page.locator("main section:visible h3").all_text_contents() == ["scene-3"]
    page.fill("#search", "broken.tif")
    assert page.inner_text("#omitted-matches").startswith("broken: ")
    assert page.inner_text("#shown") == "1 of 10"


@pytest.mark.parametrize("name", [REPORT, EVALUATION, POINT_EVALUATION])
def test_an_image_is_enlarged_by_mouse_and_by_keyboard(open_page, name):
    page = open_page(name, 1280)
    image = page.locator("main .zoomable").first
    for enlarge in image.click, lambda: image.press("Enter"):
        enlarge()
        heights = [
            x.locator("img").first.bounding_box()["height"] for x in (image, page.locator("dialog"))
        ]
        assert heights[1] > 1.2 * heights[0]
        assert page.inner_text("dialog h2") == page.locator("main h3").first.inner_text()
        page.keyboard.press("Escape")
        assert not page.is_visible("dialog")


def test_the_pages_explain_doubt_and_name_what_was_scored(open_page, root):
    assert "mean distance of its cloud probability" in open_page(REPORT).inner_text("#doubt")
    for name, truth in (
        (EVALUATION, "truth, in the coding binary"),
        (POINT_EVALUATION, "points.csv"),
    ):
        origin = open_page(name).inner_text("#origin")
        for expected in str(root / "out/classes"), "The ready model (SHA-256 ", truth:
            assert expected in origin
