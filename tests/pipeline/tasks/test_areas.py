"""--aoi: the same pixels as in the whole scene, and each feature's cloud cover."""

import csv
import json
import shutil
from dataclasses import replace

import items
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from helpers import BANDS, UTM, read, write
from rasterio.crs import CRS
from rasterio.features import geometry_mask
from rasterio.warp import transform_geom

import cloudtag
from cloudtag import CloudtagError, Scene
from cloudtag.data.io.rasters import Grid
from cloudtag.data.labels.areas import Area
from cloudtag.data.synthetic import demo
from cloudtag.pipeline import PredictMasks
from cloudtag.pipeline.state import hashes
from cloudtag.pipeline.steps import predict
from cloudtag.pixel_nets.model import load_model

SIZE = 400
FIELDS = {  # in pixels
    "triangle": shapely.Polygon([(60.23, 50.11), (150.7, 70.3), (80.13, 141.57)]),
    "=half outside": shapely.box(360, 100, 440, 120),
    "beside the swath": shapely.box(5, 380, 25, 395),
    "elsewhere": shapely.box(900, 900, 950, 950),
}


def write_area(path, fields, crs="EPSG:4326"):
    features = []
    for name, shape in fields.items():
        on_map = shapely.affinity.affine_transform(shape, UTM["transform"].to_shapely())
        geometry = transform_geom(UTM["crs"], crs, on_map)
        features.append({"type": "Feature", "properties": {"Name": name}, "geometry": geometry})
    named = {"crs": {"type": "name", "properties": {"name": crs}}}
    return items.save_json(path, items.build_collection(*features) | named)


def read_table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    root = tmp_path_factory.mktemp("areas")
    image = demo.generate_cloudy_scene(4, SIZE)[0].astype(np.float32)
    image[:, 370:, :40] = np.nan
    write(root / "scenes/a.tif", image, BANDS, **UTM)
    far = UTM | {"transform": Affine.translation(50_000, 0) @ UTM["transform"]}
    write(root / "scenes/far.tif", image[:, :64, :64], BANDS, **far)
    return root / "scenes", items.extract_stored_model(root)


@pytest.fixture
def mask(inputs, tmp_path, monkeypatch):
    """Return a function that runs PredictMasks in small windows, and returns its --out."""
    model = load_model(inputs[1])

    def run_prediction(out="out", is_local=True, **options):
        inference = replace(model.inference, window=64, is_local=is_local)
        monkeypatch.setattr(
            predict, "get_cached_model", lambda *_: replace(model, inference=inference)
        )
        options = {"scenes": inputs[0], "model": inputs[1], "out": tmp_path / out} | options
        PredictMasks(**options).run()
        return tmp_path / out

    return run_prediction


@pytest.mark.parametrize(
    "options", [{}, {"buffer": 9}, {"resolution": 23.0}, {"resolution": 7.0}, {"is_local": False}]
)
def test_an_area_gets_the_pixels_of_the_whole_scene(mask, tmp_path, options, monkeypatch):
    whole = mask("whole", **options)
    monkeypatch.setattr(Scene, "is_slow_to_read", "buffer" in options or "resolution" in options)
    out = mask(aoi=write_area(tmp_path / "fields.json", FIELDS, UTM["crs"]), **options)
    inside = geometry_mask(FIELDS.values(), (SIZE, SIZE), Affine.identity(), invert=True)
    for layer in ("classes", "probability"):
        with rasterio.open(out / layer / "a.tif") as dataset:
            window = rasterio.windows.from_bounds(*dataset.bounds, UTM["transform"])
            actual = np.full((SIZE, SIZE), 255)
            actual[window.toslices()] = dataset.read(1)
        np.testing.assert_array_equal(actual, np.where(inside, read(whole / layer / "a.tif"), 255))
    assert len(np.unique(actual)) > 5


def test_the_table_follows_the_features(mask, tmp_path, caplog):
    classes, fields = read(mask("whole") / "classes/a.tif"), write_area(tmp_path / "f.json", FIELDS)
    out = mask(aoi=fields)
    triangle, half, beside = read_table(out / "aoi.csv")
    values = classes[
        geometry_mask([FIELDS["triangle"]], classes.shape, Affine.identity(), invert=True)
    ]
    assert list(triangle) == [
        "scene",
        "feature",
        "cloud_cover",
        "shadow_cover",
        "nodata_share",
        "date",
    ]
    assert (triangle["scene"], triangle["feature"]) == ("a", "triangle")
    expected = np.isin(values, (1, 2)).mean(), (values == 3).mean(), 0
    assert [float(x) for x in list(triangle.values())[2:5]] == pytest.approx(expected)
    assert 0 < expected[0] < 1
    assert half["feature"] == "'=half outside"
    assert float(half["nodata_share"]) == pytest.approx(0.5, abs=0.001)
    assert list(beside.values())[2:] == ["", "", "1.0", ""]
    assert [row["scene"] for row in read_table(out / "summary.csv")] == ["a"]
    assert "such as far" in caplog.text
    assert "such as elsewhere" in caplog.text

    mask(aoi=write_area(fields, {"only nodata": FIELDS["beside the swath"]}))
    assert [row["feature"] for row in read_table(out / "aoi.csv")] == ["only nodata"]
    assert read_table(out / "summary.csv")[0]["nodata_share"] == "1.0"
    mask()
    assert not (out / "aoi.csv").exists()
    np.testing.assert_array_equal(read(out / "classes/a.tif"), classes)


def test_only_the_area_is_read_and_no_scene_is_hashed(mask, inputs, tmp_path, monkeypatch):
    boxes, hashed, read_box, digest = [], [], Scene.read_box, hashes.compute_file_digest
    monkeypatch.setattr(Scene, "read_box", lambda *x: boxes.append(x[2]) or read_box(*x))
    monkeypatch.setattr(
        hashes, "compute_file_digest", lambda file: hashed.append(file) or digest(file)
    )
    mask(aoi=write_area(tmp_path / "f.json", {"corner": shapely.box(10, 10, 30, 30)}))
    assert 0 < max(max(box.bottom, box.right) for box in boxes) < SIZE / 2
    assert hashed == [inputs[1]]


def test_dates_that_are_masked_one_by_one_share_a_table(mask, inputs, tmp_path):
    area = write_area(tmp_path / "f.json", {"triangle": FIELDS["triangle"]})
    for date in ("may", "june"):
        scene = shutil.copy(inputs[0] / "a.tif", tmp_path / f"{date}.tif")
        out = mask(scenes=scene, aoi=area)
        scene.unlink()
    assert [row["scene"] for row in read_table(out / "aoi.csv")] == ["june", "may"]


def test_errors_are_explained(mask, tmp_path):
    area = write_area(tmp_path / "f.json", {"x": FIELDS["elsewhere"]})
    with pytest.raises(CloudtagError, match=r"f\.json: the area lies outside every scene"):
        mask(aoi=area)
    with pytest.raises(CloudtagError, match="has no map coordinates"):
        mask(aoi=area, scenes=write(tmp_path / "plain.tif", np.full((4, 9, 9), 0.1), BANDS))
    with pytest.raises(CloudtagError, match=r"aoi.* is no option"):
        cloudtag.label(tmp_path, aoi=area)
    for text, problem in (
        ("{", "cannot be read"),
        (json.dumps(items.build_collection()), "no features"),
    ):
        area.write_text(text)
        with pytest.raises(CloudtagError, match=problem):
            mask(aoi=area)


def test_shapes_far_smaller_and_larger_than_a_scene(tmp_path):
    small = {"speck": shapely.box(7.1, 3.1, 7.3, 3.3), "point": shapely.Point(20.2, 9.9)}
    area = Area.read(write_area(tmp_path / "small.json", small)).clip_to(
        Grid(36, 48, CRS.from_string(UTM["crs"]), UTM["transform"])
    )
    assert np.argwhere(area.rasterize(Grid(36, 48).bounds)).tolist() == [[3, 7], [9, 20]]
    world = Area.read(
        items.save_json(tmp_path / "all.json", shapely.box(-180, -90, 180, 90).__geo_interface__)
    )
    across_180 = Grid(100, 100, CRS.from_epsg(32601), Affine(1000, 0, 230_000, 0, -1000, 5_700_000))
    for grid in (Grid(36, 48, CRS.from_string(UTM["crs"]), UTM["transform"]), across_180):
        assert world.clip_to(grid).rasterize(grid.bounds).all()
