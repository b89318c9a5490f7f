import pytest
from browser import CHROMIUM, create_tab_opener, launch_chromium


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with launch_chromium() as started:
        yield started


@pytest.fixture
def open_tab(browser):
    with create_tab_opener(browser) as opener:
        yield opener
