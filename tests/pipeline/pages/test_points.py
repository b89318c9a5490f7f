"""The page for points, in a real browser."""

import numpy as np
import pytest
from browser import answer_point, get_shown_point, press_keys, start_server, wait_until_idle
from helpers import BANDS, read_rows, write
from playwright.sync_api import expect

from cloudtag.review import pictures

IMAGE = np.random.default_rng(0).uniform(0.02, 0.6, (4, 90, 120)).astype(np.float32)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("points")
    write(root / "scenes/a.tif", IMAGE, BANDS)
    with start_server("--scenes", "scenes", "--tags", "lake.csv", cwd=root) as url:
        yield root / "lake-points.csv", url


@pytest.fixture
def path(server):
    server[0].unlink(missing_ok=True)
    return server[0]


def test_each_answer_is_one_key_and_is_saved_with_its_split_and_weight(server, path, open_tab):
    page = open_tab(server[1], "points")
    shown = [answer_point(page, lambda *_, key=key: key) for key in "12340"]
    press_keys(page, "s")
    shown += [answer_point(page, lambda *_: "2") for _ in range(4)]
    rows = read_rows(path)
    assert [(row["scene"], int(row["x"]), int(row["y"])) for row in rows] == shown
    assert [row["label"] for row in rows[:6]] == [
        "clear",
        "cloud",
        "thin",
        "shadow",
        "unsure",
        "cloud",
    ]
    assert [row["split"] for row in rows] == ["train"] * 5 + ["test"] * 4
    weights = [float(row["weight"]) for row in rows]
    assert all(0.15 - 1e-4 <= 1 / x <= 1.15 + 1e-4 for x in weights[:5])  # the sampling rates
    assert min(weights[5:]) > 0
    assert set(weights[5:]) != {1}
    expect(page.locator("#counts")).to_contain_text("5 training, 4 test")

    following = get_shown_point(page)
    page.reload()
    wait_until_idle(page)
    assert get_shown_point(page) == following
    press_keys(page, "Backspace", "Backspace")
    assert (get_shown_point(page), read_rows(path)) == (shown[-2], rows[:-2])
    press_keys(page, "Control+y")
    answer_point(page, lambda *_: "1")
    assert read_rows(path) == [*rows[:-1], rows[-1] | {"label": "clear"}]
    assert get_shown_point(page) == following


def test_the_marked_pixel_is_the_point_in_each_view_and_no_mask_is_sent(server, path, open_tab):
    page = open_tab(server[1], "points")
    requests = []
    page.on("request", lambda request: requests.append(request.url.split("/")[3].split("?")[0]))
    press_keys(page, "s")
    _, x, y = get_shown_point(page)
    script = """all => all.map(x =>
        [...x.getContext("2d").getImageData(x.width / 2, x.height / 2, 1, 1).data.slice(0, 3)])"""
    bands = dict(zip(BANDS, IMAGE[:, y : y + 1, x : x + 1], strict=True))
    expected = [render(bands)[0, 0] for render in pictures.VIEWS.values() for _ in range(2)]
    np.testing.assert_allclose(page.locator("canvas").evaluate_all(script), expected, atol=1)
    assert set(requests) <= {"next-points", "point-image", "status", "static"}


def test_no_point_is_answered_unseen_or_overwritten(server, path, open_tab):
    page, other = (open_tab(server[1], "points") for _ in range(2))
    pending_routes = []
    page.route("**/point-label", lambda route: pending_routes.append(route), times=1)
    for key in "21":
        page.keyboard.press(key)
    while not pending_routes:
        page.wait_for_timeout(10)
    pending_routes[0].continue_()
    wait_until_idle(page)
    assert "was not yet shown" in page.inner_text("#problem")
    press_keys(other, "4")
    assert "Changed elsewhere" in other.inner_text("#problem")
    assert [row["label"] for row in read_rows(path)] == ["cloud"]
