"""Start the tagging server, and a real browser."""

import re
import shutil
from contextlib import contextmanager
from urllib.parse import urljoin, urlsplit

from helpers import start_task
from playwright.sync_api import sync_playwright

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        # Compositing in software is faster than an emulated GPU.
        arguments = ["--disable-gpu", "--disable-software-rasterizer"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=arguments)
        yield browser
        browser.close()


@contextmanager
def start_server(*arguments, cwd, task="TagTiles"):
    """Yield the printed URL, with its token. The server is killed at the end, with no cleanup."""
    with start_task(task, "--port", 0, *arguments, cwd=cwd) as (_, output):
        matches = (re.search(r"Open (http\S+)", line) for line in output)
        yield next(filter(None, matches))[1]


def build_page_url(url, link):
    """Return the URL of `link`, which has no query, with the token of the server's `url`."""
    return urlsplit(urljoin(url, link))._replace(query=urlsplit(url).query).geturl()


@contextmanager
def create_tab_opener(browser):
    """Yield a function that opens a link of a server in a small window, and waits for its images.

    A script error, or a request to another server, fails the test at the end.
    """
    context = browser.new_context(viewport={"width": 1366, "height": 650})
    errors = []

    def open_tab(url, link="/"):
        page = context.new_page()
        origin = urljoin(url, "/")
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: request.url.startswith(origin) or errors.append(request))
        page.goto(build_page_url(url, link))
        wait_until_idle(page)
        return page

    yield open_tab
    context.close()
    assert not errors


def wait_until_idle(page):
    """Wait until every key has been handled, and every image is displayed."""
    page.wait_for_function("() => document.querySelector('main').ariaBusy === 'false'")


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    wait_until_idle(page)


def click_element(page, selector):
    page.click(selector)
    wait_until_idle(page)


def project_to_screen(page, x, y):
    """Return where a point of the scene is in the window."""
    script = """async ([x, y]) => {
        const { map } = await import("/static/viewer/map.js");
        const corner = map.getContainer().getBoundingClientRect();
        const point = map.latLngToContainerPoint([y, x]);
        return [corner.x + point.x, corner.y + point.y];
    }"""
    return page.evaluate(script, [x, y])


def click_at(page, *points):
    for point in points:
        page.mouse.click(*project_to_screen(page, *point))
    wait_until_idle(page)


def get_shown_point(page):
    """Return the scene, the column and the row of the point on the page for points."""
    scene, x, y = re.match(r"(.*), x (\d+), y (\d+)", page.inner_text("#where")).groups()
    return scene, int(x), int(y)


def answer_point(page, choose_key):
    """Press `choose_key(scene, x, y)` for the point on the screen, and return that point."""
    point = get_shown_point(page)
    press_keys(page, choose_key(*point))
    return point
