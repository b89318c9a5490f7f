"""With no run, the pages show the ready model's masks and proposals."""

import csv
from urllib.parse import urljoin

import numpy as np
import pytest
import requests
from browser import build_page_url, press_keys, start_server
from helpers import BANDS, read, write

import cloudtag
from cloudtag.data.synthetic import demo
from cloudtag.fusion.settings import TagSettings
from cloudtag.fusion.tile_cover import TileCover

OPTIONS = "--scenes", "scenes", "--tags", "tags.csv", "--tile-size", 96, "--out", "no-run"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A scene, its masks from PredictMasks in `predicted`, and a scene with no red band."""
    root = tmp_path_factory.mktemp("ready")
    image = demo.generate_cloudy_scene(2, 576)[0]
    (root / "scenes").mkdir()
    demo.write_scene(root / "scenes/a.tif", image)
    cloudtag.mask(root / "scenes", out=root / "predicted")
    write(root / "scenes/no-red.tif", image[:2, :96, :96], BANDS[:2])
    return root


def test_the_sheets_offer_the_tag_that_is_short_and_rules_serve_other_scenes(root):
    percent = read(root / "predicted/probability/a.tif")
    # Cloudy tiles are plentiful. These small tags cover no tile of the grid.
    rows = (f"no-red,{x},{y},8,cloudy" for x in range(0, 96, 8) for y in range(0, 96, 8))
    (root / "tags.csv").write_text("\n".join(["scene,x,y,size,tag", *rows]))
    with start_server(*OPTIONS, cwd=root) as url, requests.Session() as session:
        session.trust_env = False  # no proxy

        def fetch_tiles():
            first = session.post(build_page_url(url, "sheet"), json={"passed": []}).json()["tiles"]
            return (
                first
                + session.post(build_page_url(url, "sheet"), json={"passed": first}).json()["tiles"]
            )

        fetch_tiles()  # after which the order is chosen among all, however slow the machine
        tiles = fetch_tiles()
    reasons = {tile["scene"]: tile["why"] for tile in tiles}
    assert reasons == {"a": "Proposed by the ready model", "no-red": "Proposed by rules"}
    clear_count = sum(tile["proposal"] == "clear" for tile in tiles)
    assert 0 < clear_count < len(tiles)
    assert not any(tile["proposal"] == "cloudy" for tile in tiles[:clear_count])
    tiles = [tile for tile in tiles if tile["scene"] == "a"]
    covers = [
        TileCover.measure([percent[t["y"] :, t["x"] :][:96, :96]], TagSettings()) for t in tiles
    ]
    assert [tile["proposal"] for tile in tiles] == [cover.tag for cover in covers]
    assert len(covers) == 36


def test_the_viewer_shows_what_predict_masks_writes(root, open_tab):
    layers = np.stack([read(root / f"predicted/{x}/a.tif") for x in ("classes", "probability")])
    with (root / "predicted/summary.csv").open() as file:
        cover = float(next(csv.DictReader(file))["cloud_cover"])
    with start_server(*OPTIONS, cwd=root) as url:
        page = open_tab(url, "viewer#scene=a")
        assert page.inner_text("#origin") == "The mask of the ready model"
        for column, part in enumerate(np.split(layers[:, :512], [512], axis=2)):
            content = page.request.get(
                urljoin(url, f"mask?scene=a&step=1&column={column}&row=0")
            ).body()
            shown = np.frombuffer(content, np.uint8).reshape(2, 514, 514)[:, 1:513, 1:513]
            np.testing.assert_array_equal(shown[..., : part.shape[2]], part)
        page.wait_for_selector(f"#scenes >> text=cloud {100 * cover:.1f} %")
        press_keys(page, "n")
        assert "unsure here" in page.inner_text("#hint")
        page.click("#scenes >> text=no-red")
        page.wait_for_selector("#origin >> text=No mask")
