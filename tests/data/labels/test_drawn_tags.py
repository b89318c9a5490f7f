import numpy as np
import pyogrio
import pytest
import shapely
from helpers import UTM
from hypothesis import example, given
from hypothesis import strategies as st
from rasterio import warp
from rasterio.crs import CRS

from cloudtag.data.errors import TagError
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.rasters import Grid
from cloudtag.data.labels.drawn_tags import convert_to_boxes
from cloudtag.data.labels.tags import read_tags
from cloudtag.data.labels.tiles import Tile, TileTag
from cloudtag.pipeline import BuildPseudoLabels

GRID = Grid(600, 800, CRS.from_string(UTM["crs"]), UTM["transform"])


def write_features(path, shapes, crs="EPSG:4326", layer="tags", **fields):
    """Save shapes that are given in GRID's pixels."""

    def project_points(points):
        return np.column_stack(warp.transform(GRID.crs, crs, *(GRID.transform @ tuple(points.T))))

    wkb = shapely.to_wkb(shapely.transform(shapes, project_points))
    columns = [np.array(values, object) for values in fields.values()]
    pyogrio.raw.write(
        path, wkb, columns, list(fields), layer=layer, geometry_type="Unknown", crs=crs
    )
    return path


@pytest.mark.parametrize(("name", "crs"), [("a.geojson", "EPSG:4326"), ("a.gpkg", "EPSG:3857")])
def test_drawn_tags_equal_typed_ones(tmp_path, name, crs):
    shapes = [shapely.box(0, 0, 256, 256), shapely.Point(400, 100), shapely.Point(600, 400)]
    path = write_features(
        tmp_path / name, shapes, crs, Tag=["Clear", "cloudy ", "overcast"], size=[None, None, "100"]
    )
    rows = "a,0,0,256,clear\na,368,68,64,cloudy\na,550,350,100,overcast"
    (tmp_path / "a.csv").write_text(f"scene,x,y,size,tag\n{rows}")
    scenes = {"a": GRID, "no map": Grid(9, 9)}
    assert read_tags(path, scenes) == read_tags(tmp_path / "a.csv", scenes)


def test_all_layers_count_and_a_field_picks_the_scene(tmp_path):
    for layer, scene in (("first", "a"), ("second", "B.tif")):
        path = write_features(
            tmp_path / "a.gpkg", [shapely.Point(32, 32)], layer=layer, tag=["clear"], scene=[scene]
        )
    tiles = [Tile(Box.create_square(0, 0, 64), TileTag.CLEAR)]
    assert read_tags(path, {"a": GRID, "b": GRID}) == {"a": tiles, "b": tiles}


@pytest.mark.parametrize(
    ("shape", "fields", "scenes", "message"),
    [
        (shapely.Point(9, 9), {"tag": ["claer"]}, "a", "feature 0.*nearest is 'clear'"),
        (shapely.Point(9, 9), {"tag": ["clear"]}, "ab", "lies in a and b.*field 'scene'"),
        (shapely.Point(-99, 9), {"tag": ["clear"]}, "a", "lies in no scene"),
        (shapely.Point(9, 9), {"kind": ["clear"]}, "a", "no feature has a field 'tag'"),
        (shapely.LineString([(1, 1), (90, 90)]), {"tag": ["clear"]}, "a", "too thin"),
    ],
)
def test_an_error_is_named(tmp_path, shape, fields, scenes, message):
    with pytest.raises(TagError, match=message):
        read_tags(
            write_features(tmp_path / "a.geojson", [shape], **fields), dict.fromkeys(scenes, GRID)
        )


@given(st.integers(0, 800), st.integers(0, 600), st.integers(80, 300))
@example(0, 0, 80)
def test_a_polygons_tag_applies_to_its_tiles_which_cover_most_of_it(x, y, radius):
    centre = shapely.Point(x, y)
    ring = (centre.buffer(radius) - centre.buffer(radius / 4)) & shapely.box(0, 0, 800, 600)
    squares = [
        shapely.box(b.left, b.top, b.right, b.bottom)
        for b in convert_to_boxes(ring, True, 0, GRID.bounds)
    ]
    assert ring.buffer(1).covers(shapely.union_all(squares))
    assert sum(square.area for square in squares) > 0.7 * ring.area
    (around,) = convert_to_boxes(ring, False, 0, GRID.bounds)
    assert shapely.box(around.left, around.top, around.right, around.bottom).buffer(1).covers(ring)


def test_a_tag_edited_in_a_shapefiles_table_is_a_change(tmp_path):
    def create_task():
        return BuildPseudoLabels(scenes=str(tmp_path / "scene.tif"), tags=str(path))

    (tmp_path / "scene.tif").touch()
    path = write_features(tmp_path / "tags.shp", [shapely.Point(32, 32)], tag=["cloudy"])
    before, table = create_task().compute_input_key(), path.with_suffix(".dbf")
    table.write_bytes(table.read_bytes().replace(b"cloudy", b"clear "))
    assert read_tags(path, {"a": GRID})["a"][0].tag is TileTag.CLEAR
    assert create_task().compute_input_key() != before
