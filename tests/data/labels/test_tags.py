import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloudtag.data.errors import TagError
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.rasters import Grid
from cloudtag.data.io.tables import format_csv
from cloudtag.data.labels.tags import COLUMNS, read_tags
from cloudtag.data.labels.tiles import Tile, TileTag

SCENES = {"Zürich": Grid(300, 517), "b.v2": Grid(100, 100)}
ROWS = [("Zürich", 0, 0, 256, "clear"), ("Zürich", 512, 256, 256, "cloudy")]
ROWS += [("b.v2", "", "", "", "overcast")]
EXPECTED = {
    "Zürich": [
        Tile(Box(0, 0, 256, 256), TileTag.CLEAR),
        Tile(Box(256, 512, 300, 517), TileTag.CLOUDY),
    ],
    "b.v2": [Tile(SCENES["b.v2"].bounds, TileTag.OVERCAST)],
}


@given(
    rows=st.permutations([*ROWS, ROWS[0], ("",) * 5]),
    order=st.permutations(range(6)),
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    spell=st.sampled_from([str, str.upper, " {} ".format]),
    number=st.sampled_from(["{}", "{}.0", "{},00", "{:.2E}"]),
    extension=st.sampled_from(["", ".tif"]),
    title=st.booleans(),
)
def test_a_spreadsheets_file_equals_a_clean_one(
    tmp_path, rows, order, delimiter, encoding, newline, spell, number, extension, title
):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=newline)
    writer.writerows([["My tags, 2nd try"], []] if title else [])
    for row in [COLUMNS, *rows]:
        cells = [number.format(cell) if isinstance(cell, int) else cell for cell in row]
        cells[0] += extension if row in ROWS else ""
        cells.append("a note" if row[0] else "")
        writer.writerow(spell(cells[index]) for index in order)
    (tmp_path / "tags.csv").write_bytes(text.getvalue().encode(encoding))
    assert read_tags(tmp_path / "tags.csv", SCENES) == EXPECTED


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("Zurich,0,0,64,clear", "unknown scene 'Zurich'; the nearest is 'Zürich'"),
        ("b.v2,0,0,64,clody", "unknown tag 'clody'; the nearest is 'cloudy'"),
        ("b.v2,100,0,64,clear", "outside its scene, where x runs to 99"),
        ("b.v2,-1,0,64,clear", "x is '-1'"),
        ("b.v2,1.000,0,64,clear", "x is '1.000'"),
        ("b.v2,0,0,,clear", "size is ''"),
        ("b.v2,0,0,0,clear", "size is 0"),
        ("Zürich,64,64,64,cloudy", "'cloudy' contradicts 'clear' on line 2"),
        ("Zürich,250,250,64,overcast", "'overcast' contradicts 'clear' on line 2"),
    ],
)
def test_an_error_is_named_with_its_line(tmp_path, row, message):
    path = tmp_path / "tags.csv"
    path.write_text(f"scene,x,y,size,tag\nZürich,0,0,256,clear\n\n{row}\n", "utf-8")
    with pytest.raises(TagError, match=f"tags.csv, line 4: .*{message}"):
        read_tags(path, SCENES)


def test_a_cloudy_scene_may_hold_clear_and_overcast_tiles(tmp_path):
    path = tmp_path / "tags.csv"
    path.write_text("scene,x,y,size,tag\nb.v2,,,,cloudy\nb.v2,0,0,50,clear\nb.v2,50,0,50,overcast")
    assert len(read_tags(path, SCENES)["b.v2"]) == 3


@given(st.binary(max_size=60) | st.text(',;\n"\0b.v2 01clear', max_size=40).map(str.encode))
def test_random_bytes_give_a_tag_error(tmp_path, content):
    (tmp_path / "tags.csv").write_bytes(b"scene,x,y,size,tag\n" + content)
    with pytest.raises(TagError, match=r"tags\.csv"):
        read_tags(tmp_path / "tags.csv", SCENES)


def test_written_text_is_no_formula():
    assert format_csv([{"scene": "=1+1", "kappa": -0.5}]) == "scene,kappa\n'=1+1,-0.5\n"
