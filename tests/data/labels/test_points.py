import json

import pytest
from helpers import UTM
from hypothesis import given
from hypothesis import strategies as st
from rasterio import warp
from rasterio.crs import CRS

from cloudtag.data.errors import TagError
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.rasters import Grid
from cloudtag.data.labels.point_file import PointChange, PointFile
from cloudtag.data.labels.points import (
    Point,
    PointKey,
    PointLabel,
    Split,
    read_points,
    select_test_points,
    select_training_points,
)
from cloudtag.data.labels.tag_file import TagChange, TagEntry, TagFile, TileKey
from cloudtag.data.labels.tags import read_confirmed_tags
from cloudtag.data.labels.tiles import Tile, TileTag

GRID = Grid(60, 80, CRS.from_string(UTM["crs"]), UTM["transform"])
GRIDS = {"a": GRID, "=b": Grid(9, 9)}
HEADER = "scene,x,y,label,split,weight\n"
EXPECTED = {"a": [Point(1, 2, PointLabel.CLOUD), Point(79, 59, PointLabel.THIN, Split.TEST, 2.5)]}


def read_text(tmp_path, text, encoding="utf-8"):
    (tmp_path / "points.csv").write_text(text, encoding)
    return read_points(tmp_path / "points.csv", GRIDS)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (HEADER + "a,79,59,thin,test,2.5\na,1,2,cloud,,\n", "utf-8"),
        (
            "Points\nWeight;Label;Y;X;Scene;Split\n2,5;Thin cloud;59,0;79;A.tif;TEST\n\n"
            ";thick;2;1;a;Training\n;thick;2;1;a",
            "utf-16",
        ),
    ],
)
def test_points_are_read_as_spreadsheets_save_them(tmp_path, text, encoding):
    assert read_text(tmp_path, text, encoding) == EXPECTED


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,80,0,cloud", "line 3: the point at x=80, y=0 lies outside"),
        ("a,1.5,0,cloud", "x is '1.5'"),
        ("a,1,0,cloudy", "unknown label 'cloudy'; the nearest is 'cloud'"),
        ("a,1,0,cloud,val", "unknown split 'val'"),
        ("a,1,0,cloud,test,0", "weight is '0'"),
        ("a,1,0,cloud,test,nan", "weight is 'nan'"),
        ('a,1,0,cloud,test,"1,234"', "may separate thousands"),
        ("c,1,0,cloud", "unknown scene 'c'"),
        ("a,5,5,cloud,test", "line 3: 'cloud' contradicts 'clear' on line 2"),
    ],
)
def test_invalid_rows_are_named(tmp_path, row, message):
    with pytest.raises(TagError, match=message):
        read_text(tmp_path, f"{HEADER}a,5,5,clear\n{row}")


@pytest.mark.parametrize("column", ["spilt", "weights"])
def test_a_misspelt_optional_column_is_not_ignored(tmp_path, column):
    with pytest.raises(TagError, match=f"the column '{column}' is not"):
        read_text(tmp_path, f"scene,x,y,label,height,{column}\na,1,1,clear,9,test")


def test_test_points_and_unsure_points_never_train(tmp_path):
    rows = "a,1,1,clear\na,1,1,clear,test\na,2,2,unsure\na,3,3,shadow\na,4,4,cannot tell,test"
    points = read_text(tmp_path, HEADER + rows)
    assert select_training_points(points) == {"a": [Point(3, 3, PointLabel.SHADOW)]}
    assert [point.x for point in select_test_points(points)["a"]] == [1, 4]


def test_a_gis_layer_equals_the_csv(tmp_path):
    def create_feature(column, row, **properties):
        x, y = GRID.transform @ (column, row)
        (longitude,), (latitude,) = warp.transform(GRID.crs, "EPSG:4326", [x], [y])
        geometry = {"type": "Point", "coordinates": [longitude, latitude]}
        return {"type": "Feature", "geometry": geometry, "properties": properties}

    features = [
        create_feature(1, 2, Label="cloud", tag="other"),
        create_feature(79.9, 59.5, label="thin", split="test", weight=2.5),
    ]
    path = tmp_path / "points.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    assert read_points(path, GRIDS) == EXPECTED


_POINTS = st.builds(
    Point,
    st.integers(0, 2),
    st.just(3),
    st.sampled_from(PointLabel),
    st.sampled_from(Split),
    st.floats(1e-6, 1e9) | st.just(1.234),
)


@given(st.lists(st.tuples(_POINTS, st.booleans()), max_size=5), st.sampled_from(",;"))
def test_edits_are_read_back_and_keep_other_rows(tmp_path_factory, edits, delimiter):
    path = tmp_path_factory.mktemp("points") / "points.csv"
    original_row = "a,7,7,clear,a note\r\n".replace(",", delimiter)
    path.write_bytes(("scene,x,y,label\r\n".replace(",", delimiter) + original_row).encode())
    point_file = PointFile(path, GRIDS)
    expected = dict(point_file.get_entries())
    for point, is_deleted in edits:
        key = PointKey("=b", point.x, point.y)
        change = PointChange(key, expected.pop(key, None), None if is_deleted else point)
        point_file.apply_changes([change])
        point_file.apply_changes([change])  # as after a lost response
        expected |= {} if is_deleted else {key: point}
    stored = read_points(path, GRIDS)
    assert {PointKey(name, p.x, p.y): p for name in stored for p in stored[name]} == expected
    assert point_file.get_entries() == expected
    assert original_row.encode() in path.read_bytes()


@pytest.mark.parametrize("text", ["tag\na,0,0,8,clear", "tag,source\na,0,0,8,clear,survey"])
def test_a_confirmation_is_stored_in_the_tag_file(tmp_path, text):
    path = tmp_path / "tags.csv"
    path.write_text(f"scene,x,y,size,{text}\na,8,0,8,cloudy\n")
    key = TileKey("a", Box(0, 0, 8, 8))
    confirmed = TagEntry(TileTag.CLEAR, is_confirmed=True)
    TagFile(path, GRIDS).apply_changes([TagChange(key, TagEntry(TileTag.CLEAR), confirmed)])
    assert read_confirmed_tags(path, GRIDS) == {"a": [Tile(key.box, TileTag.CLEAR)]}
    assert TagFile(path, GRIDS).get_entries()[key] == confirmed
    assert ("survey" in path.read_text()) == ("survey" in text)
