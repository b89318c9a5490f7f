"""The tagging sheets, in a real browser."""

import csv
import re
import time
from urllib.parse import urljoin

import cv2
import numpy as np
import pytest
from browser import click_element, press_keys, start_server, wait_until_idle
from helpers import BANDS, write
from playwright.sync_api import expect

import cloudtag
from cloudtag.data.labels.tags import read_tags
from cloudtag.data.synthetic import demo
from cloudtag.review.pictures import render_false_colour

HEADER = "Scene;X;Y;Size;Tag;Note\n"
USER_ROW = "a;0;0;32;cloudy;mine\n"
OPTIONS = "--scenes", "scenes", "--tags", "tags.csv", "--out", "out"
ROWS = "qwertyu", "asdfghj", "zxcvbn"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Two scenes, a tag file, and a run whose masks give the proposals."""
    directory = tmp_path_factory.mktemp("sheets")
    (directory / "scenes").mkdir()
    for seed, name in enumerate("ab"):
        demo.write_scene(directory / f"scenes/{name}.tif", demo.generate_cloudy_scene(seed, 192)[0])
    (directory / "tags.csv").write_text(HEADER + USER_ROW)
    cloudtag.mask(directory / "scenes", out=directory / "out")
    return directory


@pytest.fixture(scope="module")
def url(root):
    """A server that the tests share. All of its state is in the files that `path` resets."""
    with start_server(*OPTIONS, cwd=root) as server_url:
        yield server_url


@pytest.fixture
def path(root):
    (root / ".tags.csv.page.json").unlink(missing_ok=True)
    (root / "tags.csv").write_text(HEADER + USER_ROW)
    return root / "tags.csv"


def read_added_tags(path):
    """Return the tags that were added to the file."""
    with path.open() as file:
        return [row["Tag"] for row in csv.DictReader(file, delimiter=";")][1:]


def get_titles(page):
    return page.locator("#sheet figure").evaluate_all("cards => cards.map(card => card.title)")


def get_card_selector(index):
    return f"#sheet figure:nth-child({index + 1})"


def test_tag_undo_redo_and_reload_by_keyboard(url, path, open_tab):
    page = open_tab(url)
    first = get_titles(page)
    assert (len(set(first)), read_added_tags(path)) == (20, [])
    press_keys(page, "l", "l", " ", "ArrowRight")
    assert "haze" in page.locator("dialog[open] img").get_attribute("src")
    press_keys(page, " ", "Shift+e", "ArrowRight", "1", "ArrowDown", "2")
    assert read_added_tags(path) == ["overcast", "clear", "cloudy"]
    press_keys(page, "Backspace", "Control+z", "Backspace")
    assert read_added_tags(path) == []
    press_keys(page, "Control+y")
    assert read_added_tags(path) == ["overcast"]
    press_keys(page, "e", "ArrowLeft", "0", "Enter")
    second = get_titles(page)
    assert (len(read_added_tags(path)), read_added_tags(path)[0]) == (19, "cloudy")
    assert not set(first) & set(second)
    page.reload()
    wait_until_idle(page)
    press_keys(page, "Backspace")
    assert (get_titles(page), read_added_tags(path)) == (first, ["cloudy"])
    press_keys(page, "Shift+Backspace")
    assert (get_titles(page), len(read_added_tags(path))) == (second, 19)
    expect(page.locator("#count-clear")).to_have_text(
        re.compile(rf"^{read_added_tags(path).count('clear')}\b")
    )
    assert path.read_text().startswith(HEADER + USER_ROW)
    with start_server(*OPTIONS, cwd=path.parent) as restarted_url:
        assert "view=haze" in open_tab(restarted_url).get_attribute(
            f"{get_card_selector(0)} img", "src"
        )


def test_it_fits_a_small_window_lies_like_the_keyboard_and_needs_no_key(url, path, open_tab):
    page = open_tab(url)
    rows = {}
    for key in page.locator("#sheet kbd").all():
        rows.setdefault(key.bounding_box()["y"], []).append(key.inner_text().lower())
    assert tuple(map("".join, rows.values())) == ROWS
    excess = "all => all.map(x => x.scrollHeight + x.scrollWidth - x.clientHeight - x.clientWidth)"
    assert not any(page.locator("html, main, aside, figure").evaluate_all(excess))

    click_element(page, f"{get_card_selector(3)} [title=Overcast]")
    click_element(page, f"{get_card_selector(3)} img")
    click_element(page, f"{get_card_selector(4)} [aria-label='Leave out']")
    click_element(page, f"{get_card_selector(9)} [title=Enlarge]")
    source = page.get_attribute(f"{get_card_selector(9)} img", "src")
    assert page.get_attribute("dialog[open] img", "src").startswith(source)
    for label in ("Overcast", "Close"):
        click_element(page, f"dialog button:has-text('{label}')")
    assert read_added_tags(path) == ["cloudy", "overcast"]
    for label, count in (("Accept the sheet", 19), ("Undo", 2), ("Redo", 19), ("Haze", 19)):
        click_element(page, f"aside button:has-text('{label}')")
        assert len(read_added_tags(path)) == count
    assert "view=haze" in page.get_attribute(f"{get_card_selector(0)} img", "src")


def test_saved_tags_are_found_by_tag_and_scene_and_changed_or_removed(url, path, open_tab):
    others = [f"b;{x};{y};32;clear;\n" for y in range(0, 128, 32) for x in range(0, 192, 32)]
    path.write_text(HEADER + USER_ROW + "".join(others))
    page = open_tab(url)
    page.click("text=Saved tags")
    expect(page.locator("#range")).to_have_text("1 to 20 of 25")
    page.select_option("#filter-scene", "b")
    wait_until_idle(page)
    press_keys(page, "0", "ArrowRight", "3")
    assert read_added_tags(path) == ["overcast", *["clear"] * 22]
    click_element(page, "aside >> text=Next")
    assert (page.inner_text("#range"), len(get_titles(page))) == ("20 to 23 of 23", 4)
    page.select_option("#filter-scene", "")
    page.select_option("#filter-tag", "cloudy")
    wait_until_idle(page)
    assert get_titles(page) == ["a, x 0, y 0. A saved tag."]
    press_keys(page, "0")
    assert page.inner_text(f"{get_card_selector(0)} .tag") == "left out"
    expect(page.locator("#count-cloudy")).to_have_text(re.compile("^0,"))
    assert path.read_text().startswith(HEADER + USER_ROW.replace("cloudy", "removed"))


def write_clear_tags(path, tile_size):
    """Tag all of scene b as clear, row by row."""
    offsets = range(0, 192, tile_size)
    rows = (f"b;{x};{y};{tile_size};clear;\n" for y in offsets for x in offsets)
    path.write_text(HEADER + USER_ROW + "".join(rows))


def test_typing_in_a_control_changes_no_tag(url, path, open_tab):
    write_clear_tags(path, 32)
    content = path.read_text()
    page = open_tab(url, "saved")
    for name, text, expected in (("scene", "b8094", "b"), ("tag", "clear", "clear")):
        page.focus(f"#filter-{name}")
        page.keyboard.type(text, delay=60)
        press_keys(page, "Backspace")
        assert page.input_value(f"#filter-{name}") == expected
    assert (path.read_text(), page.inner_text("#range")) == (content, "1 to 20 of 36")
    press_keys(page, "Escape", "3")
    assert read_added_tags(path)[0] == "overcast"


def test_the_page_of_saved_tags_survives_a_reload_and_the_newest_can_come_first(
    url, path, open_tab
):
    write_clear_tags(path, 16)
    path.write_text(path.read_text() + "a;64;32;32;clear;\n")
    page = open_tab(url, "saved")
    press_keys(page, *["Enter"] * 5)
    titles = get_titles(page)
    page.reload()
    wait_until_idle(page)
    assert (page.inner_text("#range"), get_titles(page)) == ("101 to 120 of 146", titles)
    page.select_option("#filter-order", "newest")
    wait_until_idle(page)
    page.reload()
    wait_until_idle(page)
    assert [x.split(".")[0] for x in get_titles(page)[:2]] == ["a, x 64, y 32", "b, x 176, y 176"]


def test_no_key_acts_on_a_tile_that_the_enlarged_one_hides(url, path, open_tab):
    page = open_tab(url)
    press_keys(page, "ArrowRight", " ", "q", "Shift+e", "Shift+w")
    assert read_added_tags(path) == ["overcast"]
    assert "overcast" in page.inner_text(f"{get_card_selector(1)} .tag")
    press_keys(page, " ", "Enter", " ", "Backspace")
    assert (read_added_tags(path), page.locator("dialog[open]").count()) == (["overcast"], 0)


def test_an_undo_that_the_file_refuses_is_skipped(url, path, open_tab):
    page = open_tab(url)
    press_keys(page, "3", "ArrowRight", "3", "2")
    scene, x, y = path.read_text().splitlines()[-1].split(";")[:3]
    path.write_text(path.read_text() + f"{scene};{x};{y};8;clear;\n")
    press_keys(page, "Backspace")
    assert page.inner_text("#problem").startswith("That step was skipped.")
    press_keys(page, "Backspace", "Backspace")
    assert read_added_tags(path) == ["cloudy", "clear"]


def test_no_tile_is_tagged_unseen_or_under_another_image(url, path, open_tab):
    page = open_tab(url)
    press_keys(page, "Enter", "Enter")
    assert len(read_added_tags(path)) == 20
    pending_routes, before = [], get_titles(page)
    page.route("**/tile?*", lambda route: pending_routes.append(route))
    press_keys(page, "l")  # so that the next sheet's images are not in the cache
    page.keyboard.press("Enter")
    expect(page.locator(get_card_selector(0))).not_to_have_attribute("title", before[0])
    assert page.locator("#sheet :is(img, .tag):visible").count() == 0
    time.sleep(0.5)
    for key in ("q", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#problem")).to_contain_text("That tile was not tagged")
    broken = page.get_attribute(f"{get_card_selector(5)} img", "src")
    for route in pending_routes:
        route.abort() if route.request.url.endswith(broken) else route.continue_()
    wait_until_idle(page)
    assert len(read_added_tags(path)) == 40
    page.unroute("**/tile?*")
    press_keys(page, "Enter")
    assert len(read_added_tags(path)) == 59


def test_a_message_is_true_and_stays_until_it_can_have_been_read(root, path, open_tab):
    with start_server(*OPTIONS, cwd=root) as url:
        page = open_tab(url)
        page.route("**/sheet", lambda route: route.abort())
        page.reload()  # which forgets the sheet that was prefetched
        wait_until_idle(page)
        press_keys(page, "Enter", "ArrowRight")
        assert len(read_added_tags(path)) == 20
        assert "The sheet was saved, but" in page.inner_text("#problem")
        page.clock.set_fixed_time(time.time() + 60)
        press_keys(page, "ArrowRight")
        assert not page.inner_text("#problem")
        path.write_text(path.read_text() + "a;0;0;9;fog;\n")
        press_keys(page, "Shift+q")
        assert page.inner_text("#problem").startswith("Nothing was changed.")
        click_element(page, "#problem button")
    press_keys(page, "q")
    assert page.inner_text("#problem").startswith("This change may not have been saved")
    assert "The server has stopped" in page.inner_text("#problem")


def test_a_tile_that_another_tab_has_tagged_is_named_and_marked(url, path, open_tab):
    page = open_tab(url)
    first, link = get_titles(page), page.get_attribute(f"{get_card_selector(8)} a", "href")
    tag = "clear" if "cloudy" in page.inner_text(f"{get_card_selector(8)} .tag") else "cloudy"
    other = open_tab(url, link)
    click_element(other, f"#selection [data-value={tag}]")
    press_keys(page, "Enter", "Enter")
    assert (get_titles(page), len(read_added_tags(path)), read_added_tags(path)[0]) == (
        first,
        20,
        tag,
    )
    assert f"tile S ({first[8].split('.')[0]}) is {tag}" in page.inner_text("#problem")
    assert page.locator("#sheet .conflict").count() == 1
    assert "changed elsewhere" in page.inner_text(get_card_selector(8))
    press_keys(page, "Backspace")
    assert read_added_tags(path) == [tag]


def test_false_colour_uses_each_scenes_own_bands(tmp_path, open_tab):
    image = np.ones((4, 64, 64), np.float32) * np.float32([0.05, 0.05, 0.05, 0.6])[:, None, None]
    write(tmp_path / "scenes/infrared.tif", image, BANDS)
    write(tmp_path / "scenes/visible.tif", image[:3], BANDS[:3])
    with start_server("--scenes", "scenes", "--tags", "tags.csv", cwd=tmp_path) as url:
        page, redness = open_tab(url), {}
        press_keys(page, "l")
        hint = page.inner_text("#view-help")
        for index, title in enumerate(get_titles(page)):
            source = page.get_attribute(f"{get_card_selector(index)} img", "src")
            content = np.frombuffer(page.request.get(urljoin(url, source)).body(), np.uint8)
            blue, _, red = cv2.imdecode(content, cv2.IMREAD_COLOR).mean(axis=(0, 1))
            redness[title.split(",")[0]] = red - blue
    assert redness["infrared"] > 100 > 3 > abs(redness["visible"])
    assert "cloud and snow are both white" in hint and "visible bands" in hint
    assert "cyan" not in hint


def test_the_false_colour_legend_has_the_colours_of_ice_cloud_and_nodata(tmp_path, open_tab):
    ice_cloud = dict(zip((*BANDS, "swir1"), (0.7, 0.7, 0.7, 0.7, 0.1), strict=True))
    image = np.float32([*ice_cloud.values()])[:, None, None] * np.ones((64, 64), np.float32)
    write(tmp_path / "scenes/ice.tif", image, tuple(ice_cloud))
    with start_server("--scenes", "scenes", "--tags", "tags.csv", cwd=tmp_path) as url:
        page = open_tab(url)
        press_keys(page, "l")
        assert "ice cloud is cyan, like snow" in page.inner_text("#view-help")
        script = "all => all.map(x => [x.innerText, x.firstChild.style.backgroundColor])"
        legend = dict(page.locator("#view-help span").evaluate_all(script))
    bands = {name: np.float32([[value, np.nan]]) for name, value in ice_cloud.items()}
    colours = [re.findall(r"\d+", legend[name]) for name in ("ice cloud or snow", "no data")]
    np.testing.assert_allclose(np.int64(colours), render_false_colour(bands)[0], atol=25)


def test_a_contradicted_tag_is_listed_until_it_is_changed_or_confirmed(project, open_tab):
    rows = "".join(f"clear,{x},0,64,cloudy\n" for x in (0, 64, 128))
    for name in ("tags.csv", "out/contradicted-tags.csv"):
        (project.root / name).write_text("scene,x,y,size,tag\n" + rows)

    def count_disputed(page):
        return page.locator("#sheet figure:has-text('the run disagrees')").count()

    with start_server(*OPTIONS, cwd=project.root) as url:
        page = open_tab(url)
        page.reload()
        wait_until_idle(page)
        assert count_disputed(page) == count_disputed(open_tab(url)) == 3
        press_keys(page, "q", "ArrowRight", "2", "ArrowRight", "2", "Backspace")
        assert count_disputed(page) == 1
    with start_server(*OPTIONS, cwd=project.root) as url:
        page = open_tab(url)
        assert (count_disputed(page), get_titles(page)[0].split(".")[0]) == (1, "clear, x 128, y 0")
        press_keys(page, "Enter")
        assert count_disputed(open_tab(url)) == 0
    tiles = read_tags(project.root / "tags.csv", dict.fromkeys(["a", "b", "c", "clear"]))
    rows = (project.root / "tags.csv").read_text().splitlines()[1:]
    assert sum(map(len, tiles.values())) == len(rows) == 22
    assert [row.endswith(",confirmed") for row in rows[:4]] == [False, True, True, False]
