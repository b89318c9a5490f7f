import json
from dataclasses import replace

import numpy as np
import pyogrio
import pytest
import shapely
from affine import Affine
from helpers import UTM, write
from rasterio.crs import CRS

from cloudtag.data.errors import CloudtagError, MaskError
from cloudtag.data.io.rasters import Grid
from cloudtag.data.labels.corrections import CorrectionReader, read_corrections
from cloudtag.data.labels.polygon_files import Polygon, PolygonFiles

MAPPED = Grid(40, 60, CRS.from_user_input(UTM["crs"]), UTM["transform"])
GRIDS = {
    "UTM": MAPPED,
    "degrees": Grid(40, 60, CRS.from_epsg(4326), Affine(1e-4, 0, 179.997, 0, -1e-4, 61)),
    "no EPSG code": replace(MAPPED, crs=CRS.from_proj4("+proj=sinu +R=6371007.181")),
    "rotated": replace(MAPPED, transform=UTM["transform"] @ Affine.rotation(30)),
    "no CRS": replace(MAPPED, crs=None),
    "no coordinates": Grid(40, 60),
}
EDGE = [[500_100, 4_999_900], [500_200, 4_999_800]]
SQUARE = Polygon("cloud", [[[(20.0, 5.0), (60.0, 5.0), (60.0, 15.0), (20.0, 15.0), (20.0, 5.0)]]])


def open_files(root, grids, scene_paths=None, is_default=False):
    return PolygonFiles(CorrectionReader(root, grids, scene_paths or {}, is_default))


def read_cloud(files, scene):
    grid = files.reader.grids[scene]
    return (
        read_corrections(files.reader.root, files.reader.grids)[scene].encode_percents(
            grid, grid.bounds
        )[0]
        == 100
    )


@pytest.mark.parametrize(
    ("scene", "kind"),
    [("lake", kind) for kind in GRIDS]
    + [(name, "UTM") for name in ("2024-05-01T10:00:00", "007", "é" * 123, ".a.b")],
)
def test_a_run_reads_the_pixels_that_were_drawn(tmp_path, scene, kind):
    files = open_files(tmp_path / "new", dict.fromkeys((scene, "same footprint"), GRIDS[kind]))
    saved = files.replace(scene, None, SQUARE)
    assert saved.parts == SQUARE.parts
    assert files.read_polygons(scene) == ([saved], [])
    assert files.read_polygons("same footprint") == ([], [])
    expected = np.zeros((40, 60), bool)
    expected[5:15, 20:] = True
    np.testing.assert_array_equal(read_cloud(files, scene), expected)
    files.replace(scene, saved, None)
    assert read_corrections(files.reader.root, files.reader.grids) == {}


@pytest.mark.parametrize("options", [{}, {"RFC7946": "YES"}])
def test_what_a_gis_has_added_stays(tmp_path, options):
    files = open_files(tmp_path, {"lake": MAPPED})
    path = files.get_path("lake")
    for polygon in (SQUARE, replace(SQUARE, tag="thick")):
        files.replace("lake", None, polygon)
    meta, _, shapes, columns = pyogrio.raw.read(path)
    fields = (
        [*columns, np.array(["für Mai", "b"], object)],
        ["scene", "scene_path", "Class", "note"],
    )
    pyogrio.raw.write(path, shapes, *fields, crs=meta["crs"], geometry_type="Polygon", **options)
    before, area = json.loads(path.read_bytes()), read_cloud(files, "lake")

    (first, _), _ = files.read_polygons("lake")
    changed = files.replace("lake", first, replace(first, tag="thin"))
    before["features"][0]["properties"]["Class"] = "thin"
    assert json.loads(path.read_bytes()) == before
    with pytest.raises(MaskError, match="changed elsewhere"):
        files.replace("lake", first, None)
    files.replace("lake", changed, None)
    files.replace("lake", None, changed)
    assert json.loads(path.read_bytes())["features"] == before["features"][::-1]
    files.replace("lake", None, SQUARE)
    np.testing.assert_array_equal(read_cloud(files, "lake"), area)


def test_repeating_an_addition_or_a_change_has_no_effect(tmp_path):
    files = open_files(tmp_path, {"lake": MAPPED})
    saved = files.replace("lake", None, SQUARE)
    assert files.replace("lake", None, SQUARE) == saved
    changed = [files.replace("lake", saved, replace(saved, tag="thin")) for _ in range(2)]
    assert changed == files.read_polygons("lake")[0] * 2


@pytest.mark.parametrize("text", ["{", "[]", '{"features": null}'])
def test_a_damaged_file_is_named_and_unchanged(tmp_path, text):
    files = open_files(tmp_path, {"lake": MAPPED})
    files.get_path("lake").write_text(text)
    with pytest.raises(CloudtagError, match=r"lake\.drawn\.geojson: cannot be read as GeoJSON"):
        files.replace("lake", None, SQUARE)
    assert files.get_path("lake").read_text() == text


def test_a_polygon_with_no_area_is_not_saved(tmp_path):
    line = Polygon("cloud", [[[(0, 0), (5, 5), (9, 9), (0, 0)]]])
    with pytest.raises(MaskError, match="covers no part"):
        open_files(tmp_path, {"lake": MAPPED}).replace("lake", None, line)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("file_name", ["lake.drawn.geojson", "other.geojson"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"geometry": None}, "missing or unfinished"),
        ({"geometry": {"type": "Polygon", "coordinates": []}}, "missing or unfinished"),
        ({"geometry": {"type": "Polygon", "coordinates": [EDGE]}}, "missing or unfinished"),
        ({"geometry": {"type": "Point", "coordinates": EDGE[0]}}, "a Point with no area"),
        ({"geometry": {"type": "LineString", "coordinates": EDGE}}, "a LineString with no area"),
        ({"properties": None}, "unknown tag ''"),
        ({"properties": {"tag": 3}}, "unknown tag '3'"),
    ],
)
def test_the_viewer_and_the_run_name_an_invalid_feature(tmp_path, file_name, changes, message):
    files = open_files(tmp_path, {"lake": MAPPED})
    files.replace("lake", None, SQUARE)
    document = json.loads(files.get_path("lake").read_bytes())
    document["features"].append(invalid := document["features"][0] | changes)
    path = files.get_path("lake").rename(tmp_path / file_name)
    path.write_text(json.dumps(document))

    (polygon,), (error,) = files.read_polygons("lake")
    assert shapely.Polygon(polygon.parts[0][0]).equals(shapely.Polygon(SQUARE.parts[0][0]))
    assert f"{file_name}, feature 1 of" in error
    assert message in error
    with pytest.raises(MaskError) as raised:
        read_corrections(tmp_path, {"lake": MAPPED}, is_default=True)
    assert str(raised.value) == error
    files.replace("lake", None, replace(SQUARE, tag="thin"))
    assert len(files.read_polygons("lake")[0]) == 2
    assert invalid in json.loads(path.read_bytes())["features"]


@pytest.mark.parametrize("other_name", ["lake", "forest"])
def test_the_default_directory_may_hold_other_scenes_corrections(tmp_path, other_name, caplog):
    root = tmp_path / "corrections"
    may, june = tmp_path / "may.tif", tmp_path / "june.tif"
    may.touch()
    open_files(root, {other_name: MAPPED}, {other_name: may}).replace(other_name, None, SQUARE)
    write(root / "desert.tif", np.uint8([[1]]))
    (root / "settings.json").write_text("[]")
    arguments = root, {"lake": MAPPED}, {"lake": june}
    assert read_corrections(*arguments, is_default=True) == {}
    assert "are skipped: 3" in caplog.text
    assert open_files(*arguments, is_default=True).read_polygons("lake") == ([], [])
    with pytest.raises(MaskError, match="named like no scene"):
        read_corrections(*arguments)


def test_polygons_follow_a_scene_that_has_moved(tmp_path):
    root, grids = tmp_path / "corrections", {"lake": MAPPED}
    open_files(root, grids, {"lake": tmp_path / "old/lake.tif"}).replace("lake", None, SQUARE)
    corrections = read_corrections(root, grids, {"lake": tmp_path / "new/lake.tif"}, True)
    assert len(corrections["lake"].shapes) == 1


def test_a_polygon_that_a_gis_has_split_at_the_antimeridian_keeps_its_pixels(tmp_path):
    files = open_files(tmp_path, {"lake": GRIDS["degrees"]})
    files.replace("lake", None, SQUARE)
    expected = read_cloud(files, "lake")
    spans = (179.999, 180), (-180, -179.997)
    parts = [shapely.box(west, 60.9985, east, 60.9995) for west, east in spans]
    geometry = shapely.MultiPolygon(parts).__geo_interface__
    feature = {"type": "Feature", "properties": {"tag": "cloud"}, "geometry": geometry}
    files.get_path("lake").write_text(json.dumps(feature))
    np.testing.assert_array_equal(read_cloud(files, "lake"), expected)
