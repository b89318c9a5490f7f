"""The viewer, in a real browser."""

import csv
import json
import shutil
from urllib.parse import parse_qsl, urlsplit

import cv2
import numpy as np
import pyogrio
import pytest
from browser import (
    click_at,
    click_element,
    press_keys,
    project_to_screen,
    start_server,
    wait_until_idle,
)
from helpers import BANDS, UTM, read_rows, write
from playwright.sync_api import expect

from cloudtag.data.labels.codings import CLEAR, SHADOW, THICK, THIN
from cloudtag.data.synthetic import demo
from cloudtag.review import pictures

OPTIONS = "--scenes", "scenes", "--tags", "tags.csv", "--out", "out", "--corrections", "fixes"


def get_view(page):
    return dict(parse_qsl(urlsplit(page.evaluate("location.href")).fragment))


def drag(page, start, end):
    page.mouse.move(*project_to_screen(page, *start))
    page.mouse.down()
    page.mouse.move(*project_to_screen(page, *end), steps=3)
    page.mouse.up()
    wait_until_idle(page)


def capture_square(page, left, top, size):
    """Return a square of the scene as the screen shows it, as (H, W, RGB)."""
    (x, y), (right, _) = (
        project_to_screen(page, left, top),
        project_to_screen(page, left + size, top),
    )
    content = page.screenshot(clip={"x": x, "y": y, "width": right - x, "height": right - x})
    return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)[..., ::-1].astype(int)


def read_polygons(file):
    features = json.loads(file.read_text("utf-8"))["features"]
    return [(x["properties"]["tag"], x["geometry"]["coordinates"][0][:-1]) for x in features]


def test_with_default_options_polygons_reach_the_next_run_and_the_run_the_viewer(project, open_tab):
    project.build("--refine", 0)  # the second pass would learn from them, and redraw all
    before = {name: project.read_layer(name, "classes") for name in ("a", "b", "clear")}
    expected = before["clear"].copy()
    with start_server("--scenes", "scenes", "--tags", "tags.csv", cwd=project.root) as url:
        page = open_tab(url, "viewer#scene=clear&x=100&y=100&zoom=2")
        press_keys(page, "t")
        click_at(page, (50, 60), (120, 60), (120, 80), (70, 80), (70, 130), (50, 130), (50, 60))
        expected[60:80, 50:120] = expected[80:130, 50:70] = THIN
        press_keys(page, "s")
        click_at(page, (90, 100), (140, 100), (140, 110), (90, 110))
        press_keys(page, "Enter")
        expected[100:110, 90:140] = SHADOW
        project.build("--refine", 0)

        expect(page.locator("[data-value=previous-difference]")).to_be_visible()
        wait_until_idle(page)
        page.mouse.move(*project_to_screen(page, 60.5, 70.5))
        assert page.inner_text("#origin") == "The mask of the last run, in out"
        assert page.inner_text("#pixel") == "x 60, y 70: thin cloud, probability 100 %"
    assert (before["clear"] != expected).sum() > 2000
    for name, classes in (before | {"clear": expected}).items():
        np.testing.assert_array_equal(project.read_layer(name, "classes"), classes)


def test_the_scenes_their_masks_and_their_tags(project, open_tab):
    rows = "scene,x,y,size,tag\na,128,192,64,cloudy\n"
    (project.root / "out/contradicted-tags.csv").write_text(rows)
    (project.root / "tags.csv").write_text(rows + "a,0,0,64,clear\n")
    with (project.root / "out/summary.csv").open() as file:
        summary = list(csv.DictReader(file))
    classes, percent = (project.read_layer("a", kind) for kind in ("classes", "probability"))
    cloud = np.isin(classes, (THICK, THIN))
    is_mixed = np.abs(cv2.blur(cloud.astype(np.float32), (16, 16)) - 0.5)[32:-32, 32:-32]
    y, x = (int(index) + 32 for index in np.unravel_index(is_mixed.argmin(), is_mixed.shape))
    slices = np.s_[y - 8 : y + 8, x - 8 : x + 8]

    with start_server(*OPTIONS, cwd=project.root) as url:
        page = open_tab(url, f"viewer#scene=a&x={x}&y={y}&zoom=3")
        for column in ("doubt", "cloud_cover"):
            page.select_option("#sort", column)
            order = sorted(summary, key=lambda row: -float(row[column]))
            assert page.locator("#scenes b").all_inner_texts() == [row["scene"] for row in order]
        page.select_option("#sort", "name")
        page.fill("#search", "C")
        assert page.locator("#scenes b").all_inner_texts() == ["c", "clear"]
        page.locator("#search").blur()

        press_keys(page, "h")
        plain = capture_square(page, x - 8, y - 8, 16)
        press_keys(page, "h", "g")
        outline = (capture_square(page, x - 8, y - 8, 16) != plain).any(axis=-1)
        assert outline.any() and not outline[4::8, 4::8].any()
        screenshots = {}
        for style, word in (("fill", "cloud"), ("classes", "thin cloud"), ("probability", "100 %")):
            press_keys(page, "m")
            screenshots[style] = capture_square(page, x - 8, y - 8, 16)
            assert word in page.inner_text("#legend")
        tinted = {
            style: (screenshot != plain).any(axis=-1) for style, screenshot in screenshots.items()
        }
        np.testing.assert_array_equal(tinted["fill"], cloud[slices].repeat(8, 0).repeat(8, 1))
        np.testing.assert_array_equal(tinted["classes"][::8, ::8], classes[slices] != CLEAR)
        colours = pictures.render_heatmap(percent[slices] / 100)
        assert (
            np.abs(screenshots["probability"][::8, ::8] - colours).max() < 42
        )  # it is translucent

        press_keys(page, "g", "n")
        assert (get_view(page)["x"], get_view(page)["y"]) == ("160", "224")
        assert "The run disagrees" in page.inner_text("#hint")
        assert page.locator("#map .contradicted").count() == 1
        press_keys(page, "1")
        assert page.locator("#map .contradicted").count() == 0
        press_keys(page, "n")
        x, y = (int(get_view(page)[axis]) for axis in "xy")
        doubt = cv2.blur(np.minimum(percent, 100 - percent).astype(np.float32), (96, 96))
        assert doubt[y, x] > 0.99 * doubt[48:-47:32, 48:-47:32].max()
        press_keys(page, "f")
        click_at(page, (300, 400))
        press_keys(page, "3")
        click_at(page, (30, 30))
        press_keys(page, "0")
        tags = (project.root / "tags.csv").read_text().split()[1:]
        assert tags == ["a,128,192,64,clear", "a,256,384,64,overcast"]
        click_element(page, "#scenes >> text=clear")
        press_keys(page, "Backspace", "Backspace", "Backspace")
        assert get_view(page)["scene"] == "a"
        assert page.locator("#map .contradicted").count() == page.locator(".tagged").count() == 1
        page.click("text=Tag tiles")
        expect(page.locator("#sheet figure")).to_have_count(20)


def test_a_large_scene_is_shown_whole_and_down_to_the_pixel(tmp_path, open_tab):
    rng = np.random.default_rng(0)
    image = np.full((4, 300, 8300), 1000, np.uint16)
    image[:, :, 8000:] = rng.integers(500, 6000, (4, 300, 300))
    write(tmp_path / "scenes/wide.tif", image, BANDS, scale=1e-4, tiled=True)
    bands = dict(zip(BANDS, (image * 1e-4).astype(np.float32), strict=True))
    with start_server(*OPTIONS, cwd=tmp_path) as url:
        page = open_tab(url, "viewer")
        press_keys(page, "h")
        width = project_to_screen(page, 8300, 0)[0] - project_to_screen(page, 0, 0)[0]
        assert 0.95 < width / page.locator("#map").bounding_box()["width"] <= 1
        assert (
            np.abs(
                capture_square(page, 4000, 64, 128) - pictures.render_true_colour(bands)[0, 0]
            ).max()
            <= 2
        )
        page.mouse.move(*project_to_screen(page, 8150, 150))
        for zoom in range(-2, 3):
            page.mouse.wheel(0, -60)
            page.wait_for_url(f"**zoom={zoom}")
        drag(page, (8150, 150), (8050, 160))
        for render in pictures.VIEWS.values():  # across the edge between two map tiles
            expected = render({name: band[140:172, 8176:8208] for name, band in bands.items()})
            error = capture_square(page, 8176, 140, 32) - expected.repeat(4, 0).repeat(4, 1)
            assert np.abs(error).max() < 8  # one step of the colour scale
            press_keys(page, "l")


def test_polygons_are_edited_deleted_and_undone_on_a_scene_with_no_coordinates(tmp_path, open_tab):
    name = "<img src=x onerror=f()> & é#1"
    write(tmp_path / f"scenes/{name}.tif", np.full((4, 100, 120), 0.1, np.float32), BANDS)
    file, gis_file = (tmp_path / f"fixes/{name}{end}.geojson" for end in (".drawn", ""))
    ring = [[90, -70], [110, -70], [110, -90], [90, -70]]
    feature = {
        "properties": {"class": "Thin"},
        "geometry": {"type": "Polygon", "coordinates": [ring]},
    }
    gis_file.parent.mkdir()
    gis_file.write_text(text := json.dumps({"features": [feature, feature | {"geometry": None}]}))
    with start_server(*OPTIONS, cwd=tmp_path) as url:
        page = open_tab(url, "viewer")
        assert page.inner_text("#scenes b") == page.inner_text("#scene-name") == name
        press_keys(page, "-")
        click_at(page, (105, 75))
        assert f"says thin. It is in {gis_file.name}" in page.inner_text("#hint")
        assert "feature 1 of" in page.inner_text("#problem")
        click_element(page, "#problem button")
        press_keys(page, "Delete")

        click_element(page, "button:has-text('Shadow')")
        click_at(page, (10, -9), (50, 10), (77, 77))
        press_keys(page, "Backspace")
        page.mouse.dblclick(*project_to_screen(page, 10, 50))
        wait_until_idle(page)
        states = [[], read_polygons(file)]
        assert states[1] == [("shadow", [[10, 0], [50, -10], [10, -50]])]
        press_keys(page, "Escape")
        click_at(page, (20, 20))
        drag(page, (10, 0), (10, 10))
        states.append(read_polygons(file))
        drag(page, (30, 30), (50, 50))
        states.append(read_polygons(file))
        assert states[3] == [("shadow", [[10, -10], [50, -10], [50, -50], [10, -50]])]
        page.mouse.click(*project_to_screen(page, 10, 10), button="right")
        wait_until_idle(page)
        states.append(read_polygons(file))
        page.select_option("#polygon-tag", "clear")
        wait_until_idle(page)
        states.append(read_polygons(file))
        assert states[5] == [("clear", [[50, -10], [50, -50], [10, -50]])]
        press_keys(page, "Delete")
        assert read_polygons(file) == []
        page.reload()
        wait_until_idle(page)
        for state in reversed(states):
            press_keys(page, "Backspace")
            assert read_polygons(file) == state
        press_keys(page, "Control+y", "Control+y")
        assert read_polygons(file) == states[2]
        assert page.locator("#map .correction").count() == 2

        shutil.copy(gis_file, file)
        press_keys(page, "Delete")
        assert "Nothing was changed." in page.inner_text("#problem")
    assert gis_file.read_text() == file.read_text() == text


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The directory of two mapped scenes with no run, and a server that the tests share."""
    root = tmp_path_factory.mktemp("viewer")
    for seed, name in enumerate("ab"):
        write(
            root / f"scenes/{name}.tif", demo.generate_cloudy_scene(seed, 256)[0][:4], BANDS, **UTM
        )
    with start_server(*OPTIONS, cwd=root) as url:
        yield root, url


@pytest.fixture
def root(server):
    (server[0] / "tags.csv").write_text("scene,x,y,size,tag\n")
    shutil.rmtree(server[0] / "fixes", ignore_errors=True)
    return server[0]


@pytest.fixture
def page(server, root, open_tab):
    return open_tab(server[1], "viewer#scene=a")


def draw_triangle(page, left, top):
    press_keys(page, "c")
    click_at(page, (left, top), (left + 50, top), (left, top + 50))
    press_keys(page, "Enter")


def count_polygons(root):
    return len(read_polygons(root / "fixes/a.drawn.geojson"))


def test_undo_goes_on_after_a_gis_has_saved_the_polygons(root, page):
    for left in (10, 80, 150):
        draw_triangle(page, left, 10)
    file = root / "fixes/a.drawn.geojson"
    meta, _, shapes, columns = pyogrio.raw.read(file)
    kept = [0, 2]  # the GIS deletes the second polygon, adds a field, and converts to degrees
    columns = [*(column[kept] for column in columns), np.array(["first", "third"], object)]
    options = {"crs": meta["crs"], "geometry_type": "Polygon", "RFC7946": "YES"}
    pyogrio.raw.write(file, shapes[kept], columns, [*meta["fields"], "note"], **options)
    for expected_count, is_skipped in ((1, False), (1, True), (0, True)):
        press_keys(page, "Backspace")
        assert count_polygons(root) == expected_count
        assert ("That step was skipped" in page.inner_text("#problem")) == is_skipped
    press_keys(page, *["Control+y"] * 3)
    features = json.loads(file.read_text())["features"]
    assert [x["properties"].get("note") for x in features] == ["first", None, "third"]


def test_only_delete_deletes_a_polygon_and_only_what_is_in_view(root, page):
    draw_triangle(page, 10, 10)
    press_keys(page, "Escape")
    click_at(page, (20, 20))
    press_keys(page, "2")
    assert [row["tag"] for row in read_rows(root / "tags.csv")] == ["cloudy"]
    click_at(page, (20, 20))
    press_keys(page, "0")
    assert (count_polygons(root), read_rows(root / "tags.csv")) == (1, [])
    click_at(page, (20, 20))
    press_keys(page, *["ArrowRight"] * 4, "Delete", "2")
    assert (count_polygons(root), read_rows(root / "tags.csv")) == (1, [])
    press_keys(page, "f", "Delete")
    assert count_polygons(root) == 0


def test_a_draft_outlives_a_move_to_a_doubtful_region_whose_tag_is_saved(root, page):
    press_keys(page, "c")
    click_at(page, (10, 10), (60, 10))
    press_keys(page, "n")
    assert "unsure here" in page.inner_text("#hint")
    view = get_view(page)
    press_keys(page, "2")
    (row,) = read_rows(root / "tags.csv")
    centre = [str(int(row[axis]) + int(row["size"]) // 2) for axis in "xy"]
    assert (row["tag"], centre) == ("cloudy", [view["x"], view["y"]])
    for name in "ba":
        click_element(page, f"#scenes [data-value={name}]")
    page.reload()
    wait_until_idle(page)
    click_at(page, (10, 60))
    press_keys(page, "Enter")
    corners = [list(UTM["transform"] @ corner) for corner in ((10, 10), (60, 10), (10, 60))]
    assert read_polygons(root / "fixes/a.drawn.geojson") == [("cloud", corners)]


def test_the_readout_follows_keys_and_a_change_of_scene(page):
    position = project_to_screen(page, 100.5, 100.5)
    page.mouse.move(*position)
    readouts = [page.inner_text("#pixel")]
    for keys in (["ArrowRight"], ["+"], ["f"]):
        press_keys(page, *keys)
        readouts.append(page.inner_text("#pixel"))
    assert readouts[0].startswith("x 100, y 100: ") and readouts[0] == readouts[3]
    assert len(set(readouts)) == 3
    page.fill("#search", "b")
    press_keys(page, "Enter")
    readout = page.inner_text("#pixel")
    page.mouse.move(0, 0)
    assert not page.inner_text("#pixel")
    page.mouse.move(*position)
    assert page.inner_text("#pixel") == readout


def test_a_save_that_is_repeated_after_a_lost_response_gives_one_polygon(root, page):
    page.route("**/polygons", lambda route: (route.fetch(), route.abort()), times=1)
    draw_triangle(page, 10, 10)
    assert "may not have been saved" in page.inner_text("#problem")
    press_keys(page, "Enter")
    assert count_polygons(root) == page.locator("#map .correction").count() == 1
    press_keys(page, "Backspace")
    assert count_polygons(root) == 0


@pytest.mark.parametrize(
    ("link", "selector"), [("viewer", "#map .selected-tile"), ("/", "#sheet figure")]
)
def test_a_page_goes_on_once_a_typo_is_mended(server, root, open_tab, link, selector):
    (root / "tags.csv").write_text(text := "scene,x,y,size,tag\na,0,0,64,fog\n")
    page = open_tab(server[1], link)
    assert "line 2" in page.inner_text("#problem")
    click_element(page, "#problem button")
    (root / "tags.csv").write_text(text := text.replace("fog", "clear"))
    press_keys(page, "n")
    assert page.locator(selector).count() > 0
    assert "Cannot read" not in page.inner_text("#problem")
    assert (root / "tags.csv").read_text() == text


@pytest.mark.parametrize("link", ["/", "saved", "points", "viewer"])
def test_each_page_fits_a_window_of_800_px(server, root, open_tab, link):
    page = open_tab(server[1], link)
    page.set_viewport_size({"width": 800, "height": 650})
    excess = "all => all.map(x => x.scrollWidth - x.clientWidth)"
    assert not any(page.locator("html, header, aside, button").evaluate_all(excess))
    box = page.locator("main").bounding_box()
    assert min(box["width"], box["height"]) > 330
