"""The code of docs/recipes.md, against a STAC API and signed assets on loopback."""

import json
import re
import shlex
import threading
from contextlib import contextmanager
from pathlib import Path

import cubes
import flask
import items
import luigi
import numpy as np
import rasterio.features
from werkzeug.serving import make_server

from cloudtag.__main__ import main

PAGE = (Path(__file__).parents[1] / "docs/recipes.md").read_text()


@contextmanager
def stac_api(features):
    app = flask.Flask(__name__)

    @app.get("/")
    def landing_page():
        page = items.build_catalogue(search=[f"{flask.request.host_url}search"])
        page["links"][0] |= {"type": "application/geo+json", "method": "POST"}
        classes = [f"https://api.stacspec.org/v1.0.0/{name}" for name in ("core", "item-search")]
        return page | {"conformsTo": classes}

    app.post("/search")(lambda: items.build_collection(*features))
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.05]).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()


def run_page(api):
    """Run the page on the test's own catalogue and area, and return its variables."""
    names = {}
    area = rasterio.features.bounds(cubes.build_polygon(4, 4, cubes.SIZE - 4, cubes.SIZE - 4))
    for language, code in re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL):
        code = re.sub(r"area = \(.*\)", f"area = {area}", re.sub(r'https?://[^"\s]+', api, code))
        if language == "python":
            exec(code, names)
        else:
            assert not any(main(shlex.split(line)[1:]) for line in code.splitlines())
    return names


def test_the_recipes(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level("INFO", "cloudtag")
    config = luigi.configuration.LuigiConfigParser()
    config.read_dict({"BuildPseudoLabels": {"scene_steps": 1, "refine_steps": 1}})
    monkeypatch.setattr(luigi.configuration.LuigiConfigParser, "_instance", config)
    Path("field.geojson").write_text(json.dumps(cubes.build_polygon(50, 50, 70, 70)))
    features = cubes.write_dated_items(tmp_path / "site")
    with items.serve_signed_directory(tmp_path / "site") as site, stac_api(features) as api:
        for item in features:
            items.relink_assets(item, tmp_path / "site", site, f"?sig={items.SECRET}")
        variables = run_page(api)
        assert variables["adapted_clouds"].mask.compute().shape == variables["cube"].red.shape
        clear_day = variables["cube"].blue[1].values

    assert np.nanmax(abs(variables["composite"].blue - clear_day)) < 100
    assert variables["composite"].blue.notnull().mean() > 0.99
    assert (variables["cover"] > 0.05).values.tolist() == [True, False, True]
    assert [date.day for date in variables["clear_dates"].date] == [2, 3]
    assert variables["agreement"][1, 1] > 3 * variables["agreement"].get((0, 1), 0)
    assert json.loads(Path("masked/metrics.json").read_text())["pooled"]["f1"] > 0.7
    assert len(variables["adapted"].masks) == 2
    assert not [
        x for x in caplog.records if items.SECRET in x.getMessage() and x.name != "werkzeug"
    ]
