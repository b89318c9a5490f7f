"""The pixels that the features of an area file select."""

import json
import os
import zipfile

import numpy as np
import pytest
import shapely
from affine import Affine
from helpers import UTM, write
from hypothesis import given
from hypothesis import strategies as st
from rasterio import warp
from rasterio.crs import CRS

from cloudtag import CloudtagError
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.rasters import Grid
from cloudtag.data.labels import vector_files
from cloudtag.data.labels.areas import Area
from cloudtag.data.labels.rasterization import rasterize_separately, rasterize_union

GRID = Grid(60, 80, CRS.from_string(UTM["crs"]), UTM["transform"])
MERCATOR_180 = 20037508.342789244
ANTIMERIDIAN_GRIDS = {
    "east": ("EPSG:4326", Affine(1e-3, 0, 179.96, 0, -1e-3, -16.77)),
    "west": ("EPSG:4326", Affine(1e-3, 0, -180.04, 0, -1e-3, -16.77)),
    "UTM": ("EPSG:32760", Affine(100, 0, 815_800, 0, -100, 8_143_100)),
    "Mercator": ("EPSG:3857", Affine(100, 0, MERCATOR_180 - 4000, 0, -100, -1_894_500)),
}


def save_features(path, *geometries, crs="EPSG:4326", feature_type="Feature"):
    features = [{"type": feature_type, "geometry": x.__geo_interface__} for x in geometries]
    crs_member = {"type": "name", "properties": {"name": crs}}
    path.write_text(json.dumps({"crs": crs_member, "features": features}))
    return path


def save_on_grid(path, *geometries, **options):
    """Save `geometries`, which are in the pixels of GRID."""
    matrix = GRID.transform.to_shapely()
    on_map = (shapely.affinity.affine_transform(geometry, matrix) for geometry in geometries)
    return save_features(path, *on_map, crs=UTM["crs"], **options)


def select_pixels(path, grid=GRID):
    return Area.read(path).clip_to(grid).rasterize(grid.bounds)


@given(
    st.lists(st.tuples(st.integers(0, 40), st.integers(0, 20)), min_size=2, max_size=4),
    st.sampled_from([shapely.MultiPolygon, shapely.GeometryCollection]),
)
def test_overlapping_parts_are_united(tmp_path, corners, collection_type):
    expected = np.zeros((60, 80), bool)
    for x, y in corners:
        expected[y : y + 30, x : x + 30] = True
    parts = collection_type([shapely.box(x, y, x + 30, y + 30) for x, y in corners])
    area = Area.read(save_on_grid(tmp_path / "a.json", parts)).clip_to(GRID)
    np.testing.assert_array_equal(area.rasterize(GRID.bounds), expected)
    assert area.fractions == pytest.approx([1])


@pytest.mark.parametrize("grid_name", ANTIMERIDIAN_GRIDS)
@pytest.mark.parametrize(
    ("crs", "spans"),
    [
        ("EPSG:4326", [(179.98, 180), (-180, -179.98)]),
        ("EPSG:4326", [(179.98, 180.02)]),
        ("EPSG:4326", [(-180.02, -179.98)]),
        ("EPSG:4326", [(179.98, -179.98)]),
        ("EPSG:3857", [(179.98, 180), (-180, -179.98)]),
        ("EPSG:3857", [(179.98, 180.02)]),
    ],
)
def test_an_area_may_cross_the_antimeridian(tmp_path, grid_name, crs, spans):
    grid_crs, transform = ANTIMERIDIAN_GRIDS[grid_name]
    grid = Grid(60, 80, CRS.from_string(grid_crs), transform)
    south, north = warp.transform("EPSG:4326", crs, [0, 0], [-16.81, -16.79])[1]
    scale = MERCATOR_180 / 180 if crs == "EPSG:3857" else 1
    parts = [shapely.box(west * scale, south, east * scale, north) for west, east in spans]
    path = save_features(tmp_path / "a.json", shapely.MultiPolygon(parts), crs=crs)
    area = Area.read(path).clip_to(grid)

    rows, columns = np.indices((60, 80)).reshape(2, -1) + 0.5
    xs, ys = np.array(warp.transform(grid.crs, "EPSG:4326", *(transform @ (columns, rows))))
    expected = (np.abs(xs % 360 - 180) < 0.02) & (np.abs(ys + 16.8) < 0.01)
    assert expected.sum() >= 800
    np.testing.assert_array_equal(area.rasterize(grid.bounds).ravel(), expected)
    assert area.fractions == pytest.approx([1])


@pytest.mark.parametrize("bounds", [(-170, -60, 170, 80), (-180, 40, 180, 50), (-100, 40, 100, 50)])
def test_a_wide_box_does_not_cross_the_antimeridian(tmp_path, bounds):
    assert select_pixels(save_features(tmp_path / "a.json", shapely.box(*bounds))).all()


def test_a_scene_may_contain_a_pole(tmp_path):
    grid = Grid(60, 80, CRS.from_epsg(3031), Affine(1000, 0, -40_000, 0, -1000, 30_000))
    path = save_features(tmp_path / "a.json", shapely.box(-180, -90, 180, -80))
    assert select_pixels(path, grid).all()


@pytest.mark.parametrize("feature_type", ["feature", "FEATURE", None])
def test_no_feature_is_dropped_for_its_type(tmp_path, feature_type):
    boxes = shapely.box(0, 0, 10, 10), shapely.box(20, 0, 30, 5)
    path = save_on_grid(tmp_path / "a.json", *boxes, feature_type=feature_type)
    path.write_text(path.read_text().replace("Polygon", "polygon"))
    assert select_pixels(path).sum() == 150


@pytest.mark.parametrize("member", ["doc.kml", "files/My fields.KML"])
def test_kmz_is_read(tmp_path, member):
    corners = np.array(shapely.box(10, 10, 30, 20).exterior.coords).T
    points = zip(*warp.transform(GRID.crs, "EPSG:4326", *(GRID.transform @ corners)), strict=True)
    with zipfile.ZipFile(path := tmp_path / "a.kmz", "w") as archive:
        archive.writestr("icon.png", "")
        archive.writestr(
            member,
            '<kml xmlns="http://www.opengis.net/kml/2.2"><Document><Placemark><name>Field</name>'
            "<Polygon><outerBoundaryIs><LinearRing><coordinates>"
            + " ".join(f"{x},{y},0" for x, y in points)
            + "</coordinates></LinearRing></outerBoundaryIs></Polygon>"
            "</Placemark></Document></kml>",
        )
    assert Area.read(path).names == ["Field"]
    assert select_pixels(path).sum() == 200


def test_each_feature_is_measured_across_blocks(tmp_path):
    classes = np.random.default_rng(0).choice(np.uint8([0, 1, 2, 3, 255]), (20, 2100))
    spans = [(0, 5), (2040, 2060), (2048, 2100)]
    path = save_on_grid(tmp_path / "a.json", *(shapely.box(x, 0, end, 20) for x, end in spans))
    rows = Area.read(path).measure_cover("a", write(tmp_path / "a.tif", classes, **UTM))
    for row, span in zip(rows, spans, strict=True):
        values = classes[:, slice(*span)]
        assert row["cloud_cover"] == pytest.approx(np.isin(values[values < 255], (1, 2)).mean())
        assert row["nodata_share"] == pytest.approx((values == 255).mean())


def test_too_many_features_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(vector_files, "MAX_ROWS", 2)
    with pytest.raises(CloudtagError, match="past the limit of 2 features"):
        Area.read(save_on_grid(tmp_path / "a.json", *[shapely.Point(1, 1)] * 3))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b'{"features": [{"geometry": null}]}', "feature 0 of a: its geometry is miss"),
        ("a.json", '{"name": "é", "features": []}'.encode("cp1252"), "encoding is not UTF-8"),
        ("a.json", b'{"crs": {"properties": {"name": "x"}}, "features": []}', "unknown CRS"),
        ("a.kmz", b"no archive", "cannot be read as a vector layer"),
        (os.fsdecode(b"caf\xe9.gpkg"), b"", r"caf\\udce9.*UTF-8"),
    ],
)
def test_an_invalid_file_is_named_with_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(CloudtagError, match=message):
        Area.read(tmp_path / name)


def test_a_trailing_comma_is_accepted(tmp_path):
    path = save_on_grid(tmp_path / "a.json", shapely.box(0, 0, 10, 10))
    text = path.read_text().replace('"geometry"', r'"properties": {"name": "\",]",}, "geometry"')
    path.write_text(text.removesuffix("]}") + ",\n]}")
    assert Area.read(path).names == ['",]']


VERTICES = st.lists(st.tuples(st.integers(0, 120), st.integers(0, 120)), min_size=3, max_size=3)
GEOMETRY_TYPES = st.sampled_from([shapely.Polygon, shapely.LineString, shapely.MultiPoint])


@given(st.lists(st.tuples(GEOMETRY_TYPES, VERTICES), min_size=1, max_size=8))
def test_a_geometry_has_the_same_pixels_alone_and_in_a_batch(specifications):
    geometries = np.array([kind(np.array(vertices) / 2) for kind, vertices in specifications])
    results = list(rasterize_separately(geometries, bounds := Box(0, 0, 61, 61)))
    assert sorted(index for index, _, _ in results) == list(range(len(geometries)))
    for index, box, mask in results:
        expected = rasterize_union(geometries[[index]], bounds)[box.slices]
        np.testing.assert_array_equal(mask, expected)
