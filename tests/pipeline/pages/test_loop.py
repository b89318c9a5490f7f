"""The whole loop in a real browser: tag, label points, run, see the gain, repair."""

import json
import re
import shlex

import numpy as np
from browser import (
    answer_point,
    click_at,
    click_element,
    press_keys,
    project_to_screen,
    start_server,
    wait_until_idle,
)
from helpers import read, read_rows, run_command
from playwright.sync_api import expect

from cloudtag.data.labels.codings import CLEAR, SHADOW, THICK, THIN
from cloudtag.data.synthetic import demo
from cloudtag.review.accuracy.estimates import format_interval

RUN_TIMEOUT = 300_000  # milliseconds
CLASS_NAMES = {CLEAR: "clear", THICK: "thick cloud", THIN: "thin cloud", SHADOW: "shadow"}


def read_readout(page, x, y):
    wait_until_idle(page)
    page.mouse.move(*project_to_screen(page, x + 0.5, y + 0.5))
    return page.inner_text("#pixel").partition(": ")[2]


def draw_shadow_square(page):
    """Repair the pixels [20:60, 20:60]."""
    press_keys(page, "s")
    click_at(page, (20, 20), (60, 20), (60, 60), (20, 60))
    press_keys(page, "Enter", "Escape")


def test_from_scenes_to_repaired_masks_with_an_accuracy_in_one_command(tmp_path, open_tab):
    scenes = "<b>it's $(here) & there"
    (tmp_path / scenes).mkdir()
    image, cloud = demo.generate_cloudy_scene(0, 256)
    demo.write_scene(tmp_path / scenes / "a.tif", image)
    (tmp_path / "luigi.cfg").write_text("[BuildPseudoLabels]\nscene_steps = 2\nrefine_steps = 2\n")
    options = "--scenes", scenes, "--tags", "tags.csv", "--tile-size", 32
    with start_server(*options, cwd=tmp_path) as url:
        page = open_tab(url)
        expect(page.locator("#next-step")).to_contain_text("more training points")
        press_keys(page, "Enter")
        expect(page.locator("#next-step")).to_contain_text("Tag ")
        for split, count in (("train", 3), ("test", 8)):
            points_page = open_tab(url, "points")
            click_element(points_page, f"[data-value={split}]")
            for _ in range(count):
                answer_point(points_page, lambda _, x, y: "2" if cloud[y, x] else "1")
            points_page.close()
        viewer = open_tab(url, "viewer")
        draw_shadow_square(viewer)
        expect(viewer.locator("#accuracy")).to_have_text(re.compile(r"^F1: starting model [^,]*$"))
        command = viewer.text_content("#label-command")
        files = ["--tags", "tags.csv", "--points", "points.csv", "--out", "cloudtag-out"]
        assert shlex.split(command) == ["cloudtag", "label", scenes, *files]

        viewer.click("#run")
        expect(viewer.locator("#run-message")).to_contain_text("Stage", timeout=RUN_TIMEOUT)
        viewer.reload()
        expect(viewer.locator("#run-progress")).to_be_visible()
        expect(viewer.locator("#run")).to_be_visible(timeout=RUN_TIMEOUT)
        expect(viewer.locator("#run-message")).to_have_text("The masks are up to date.")
        accuracy = json.loads((tmp_path / "cloudtag-out/accuracy.json").read_text())
        start, run = (format_interval(accuracy[name]["f1"]) for name in ("start", "run"))
        expect(viewer.locator("#accuracy")).to_have_text(
            f"F1: starting model {start}, last run {run}."
        )
        expect(viewer.locator("#origin")).to_have_text("The mask of the last run, in cloudtag-out")
        assert read_readout(viewer, 30, 30).startswith("shadow")
        exit_code, output = run_command(
            *shlex.split(command)[1:], "--scene-steps", 2, "--refine-steps", 2, cwd=tmp_path
        )
        assert exit_code == 0 and "Nothing to do" in output

        press_keys(page, "Enter")
        expect(page.locator("#run-message")).to_have_text("")
    assert accuracy["point_count"] == 8
    assert (read(tmp_path / "cloudtag-out/classes/a.tif")[20:60, 20:60] == SHADOW).all()


def test_the_viewer_shows_what_a_run_from_a_terminal_changed(project, open_tab):
    run_command("mask", "scenes/a.tif", "--out", "start", cwd=project.root)
    start = read(project.root / "start/classes/a.tif")
    before = {name: project.read_layer(name, "classes") for name in ("a", "b", "c", "clear")}
    with start_server("--scenes", "scenes", "--tags", "tags.csv", cwd=project.root) as url:
        page = open_tab(url, "viewer#scene=a&x=60&y=60&zoom=2")
        assert "Repairs also train" in page.inner_text("#repair-note")
        draw_shadow_square(page)
        project.build()
        counts = [int((project.read_layer(x, "classes") != old).sum()) for x, old in before.items()]
        expect(page.locator("#changes")).to_contain_text(f"changed {sum(counts):,} pixels")
        expect(page.locator("#scenes [data-value=a]")).to_contain_text(f"{counts[0]:,} px changed")
        assert "--scene-steps 2 --refine-steps 2" in page.text_content("#label-command")

        y, x = (
            np.argwhere((start != SHADOW)[20:60, 20:60] & (before["a"] != SHADOW)[20:60, 20:60])[0]
            + 20
        )
        for origin, readout in (
            ("The mask of the ready model", f"{CLASS_NAMES[start[y, x]]}, probability"),
            ("The last run against the ready model", f"shadow, was {CLASS_NAMES[start[y, x]]}"),
            (
                "The last run against the previous run",
                f"shadow, was {CLASS_NAMES[before['a'][y, x]]}",
            ),
        ):
            press_keys(page, "d")
            assert page.inner_text("#origin") == origin
            assert read_readout(page, int(x), int(y)).startswith(readout)
        script = """canvas => canvas.getContext("2d").getImageData(0, 0, 512, 512).data
            .filter((value, index) => index % 4 === 3 && value).length"""
        page.goto(page.url.replace("zoom=2", "zoom=0"))
        page.wait_for_function("() => !location.hash.includes('zoom=2')")
        page.reload()
        wait_until_idle(page)
        click_element(page, "[data-value=previous-difference]")
        assert page.locator("#map .mask canvas").evaluate(script) == counts[0] > 0


def test_tags_from_this_tab_that_a_run_contradicts_come_first(small, open_tab):
    run_command("mask", "scenes", "--out", "out", cwd=small.root)
    (small.root / "tags.csv").unlink()
    with start_server("--scenes", "scenes", "--tags", "tags.csv", cwd=small.root) as url:
        page = open_tab(url)
        press_keys(page, "Enter")
        assert page.inner_text("#sheet").startswith("No tiles are left")

        def finish_run(row, status):
            header = "scene,x,y,size,tag,cloud_cover,status"
            cells = ",".join(row[name] for name in ("scene", "x", "y", "size", "tag"))
            (small.root / "out/contradicted-tags.csv").write_text(
                f"{header}\n{cells},0.37,{status}"
            )
            (small.root / "out/run.json").touch()
            finding = "The last run disagrees with this tag: it finds 37.0 % cloud"
            return f"a, x {row['x']}, y {row['y']}. {finding}"

        rows = read_rows(small.root / "tags.csv")
        title = finish_run(rows[3], "used")
        expect(page.locator("#sheet figure")).to_have_attribute("title", f"{title}.")
        assert "37.0 % cloud" in page.inner_text("#sheet mark")
        assert page.get_attribute("#next-step", "data-step") == "contradicted"
        wait_until_idle(page)

        press_keys(page, "l")  # the user is at work, so the sheet stays until it is accepted
        title = finish_run(rows[5], "set aside: <b>why</b>")
        expect(page.locator("#problem")).to_contain_text("The next sheet starts with")
        press_keys(page, "Enter")
        expected = f"{title}, and the tag was set aside: <b>why</b>."
        assert page.get_attribute("#sheet figure", "title") == expected


def test_view_needs_no_tag_file(small, open_tab):
    (small.root / "tags.csv").unlink()
    with start_server("--scenes", "scenes", cwd=small.root, task="ViewMasks") as url:
        page = open_tab(url)
        assert page.inner_text("#origin") == "The mask of the ready model"
        click_at(page, (100, 100))
        press_keys(page, "l", "2", "n", "2")
        assert not page.inner_text("#problem")
        assert page.locator("nav, [data-for=tile]:visible").count() == 0
        assert [path.name for path in small.root.iterdir()] == ["scenes"]
        press_keys(page, "f")
        draw_shadow_square(page)
        assert page.text_content("#label-command") == "cloudtag label scenes --out cloudtag-out"
    assert (small.root / "corrections/a.drawn.geojson").is_file()
