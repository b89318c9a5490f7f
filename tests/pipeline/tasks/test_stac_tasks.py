"""The tasks on STAC items, on disk and at signed URLs on loopback."""

import csv

import items
import numpy as np
import pystac
import pytest
from helpers import read, run
from items import (
    SECRET,
    build_catalogue,
    build_collection,
    relink_assets,
    save_json,
    write_earth_search_item,
)

from cloudtag.data.scenes.listing import create_scenes_argument
from cloudtag.pipeline import PredictMasks


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return items.extract_stored_model(tmp_path_factory.mktemp("model"))


def predict_masks(root, model, scenes):
    options = "--scenes", scenes, "--model", model, "--out", "out", "--log-level", "DEBUG"
    code, output = run("PredictMasks", *options, cwd=root)
    assert SECRET not in output
    assert_no_secret_in(root / "out")
    return code, output


def assert_no_secret_in(out):
    files = [file for file in out.rglob("*") if file.is_file()]
    assert files
    assert not [file for file in files if SECRET.encode() in file.read_bytes()]


def test_bad_items_are_explained_while_the_others_are_masked(model, tmp_path):
    root = tmp_path / "site"
    local, signed, expired, no_red = (write_earth_search_item(root, name) for name in "abcd")
    del no_red["assets"]["red"]
    with items.serve_signed_directory(root) as site:
        relink_assets(signed, root, site, f"?sig={SECRET}")
        relink_assets(expired, root, site, f"?sig=old-{SECRET}")
        search = save_json(
            tmp_path / "search.json", build_collection(local, signed, expired, no_red)
        )
        code, output = predict_masks(tmp_path, model, search)
    assert code == 1
    assert "cannot be reached (403" in output
    rows = {x["scene"]: x for x in csv.DictReader((tmp_path / "out/summary.csv").open())}
    assert [rows[name]["status"] for name in "abcd"] == ["ok", "ok", "skipped", "skipped"]
    assert f"{site}/c/" in rows["c"]["reason"]
    assert "search.json#d: no red band" in rows["d"]["reason"]
    np.testing.assert_array_equal(*(read(tmp_path / f"out/probability/{x}.tif") for x in "ab"))


def test_a_catalogue_on_a_server_is_masked_again_only_after_a_change(model, tmp_path):
    root = tmp_path / "site"
    item = relink_assets(write_earth_search_item(root, "a"), root, "..", f"?sig={SECRET}")
    save_json(root / "items/a", item)
    save_json(root / "catalog.json", build_catalogue(item=["items/a"]))
    with items.serve_signed_directory(root) as site:
        for is_done in (False, True):
            code, output = predict_masks(tmp_path, model, f"{site}/catalog.json?sig={SECRET}")
            assert (code, "Nothing to do" in output) == (0, is_done), output
        before = read(tmp_path / "out/probability/a.tif")
        write_earth_search_item(root, "a", ground=np.full((4, 36, 48), 0.5))
        assert predict_masks(tmp_path, model, f"{site}/catalog.json?sig={SECRET}")[0] == 0
    assert (read(tmp_path / "out/probability/a.tif") != before).any()


def test_signed_items_from_python_leave_no_secret(model, tmp_path, caplog):
    caplog.set_level("DEBUG")
    root = tmp_path / "site"
    out = tmp_path / "out"
    with items.serve_signed_directory(root) as site:
        item = pystac.Item.from_dict(
            relink_assets(write_earth_search_item(root, "a"), root, site, f"?sig={SECRET}")
        )
        item.set_self_href(f"{site}/items/a?key={SECRET}")
        task = PredictMasks(scenes=create_scenes_argument([item], out), model=model, out=out)
        task.run()
        assert task.complete()
    assert list(task.output().masks) == ["a"]
    logged = [record.getMessage() for record in caplog.records]
    assert any("/a/blue.tif" in line for line in logged)
    assert not [line for line in (*logged, repr(task)) if SECRET in line]
    assert_no_secret_in(out)
