"""The encodings of the tables that are read, and the quoting of those that are written."""

import csv
import io

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cloudtag.data.errors import TagError
from cloudtag.data.io.rasters import Grid
from cloudtag.data.io.tables import Table, format_csv
from cloudtag.data.labels.tags import read_tags
from cloudtag.data.scenes.calibration import read_calibration

TEXT = st.text("a ,\t\x01\x85é°€Жع薄云😀\u200b\N{MINUS SIGN}", max_size=30)


def read_lines(path, content):
    path.write_bytes(content)
    return "".join(Table.read(path, ["scene", "note"]).lines)


@given(TEXT, TEXT, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
@example("", "薄云", "utf-8")
@example("薄云", "\N{MINUS SIGN}0.1", "utf-8")
@example("", "encoding: cp1252 é", "utf-8")
def test_unicode_is_read_exactly(tmp_path, title, note, encoding):
    text = f"{title}\nscene,note\na,{note}\n"
    assert read_lines(tmp_path / "a.csv", text.encode(encoding)) == text


@given(st.text(bytes(range(32, 256)).decode("cp1252", "ignore"), max_size=30))
def test_windows_1252_is_read_exactly(tmp_path, note):
    text = f"scene,note\nZürich,{note}\n"
    assert read_lines(tmp_path / "a.csv", text.encode("cp1252")) == text


def test_a_calibration_table_may_have_a_minus_sign(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("scene,band,scale,offset\na,blue,0.0001,\N{MINUS SIGN}0.1\n", "utf-8")
    assert read_calibration(path, ["a"]) == {"a": {"blue": (0.0001, -0.1)}}


@pytest.mark.parametrize("encoding", ["gbk", "shift_jis", "euc_kr", "utf-16-le", "utf-32"])
def test_another_encoding_is_named_as_the_cause(tmp_path, encoding):
    path = tmp_path / "tags.csv"
    path.write_text("scene,x,y,size,tag\n山川、,0,0,9,clear\n", encoding)
    with pytest.raises(TagError, match=r"tags\.csv.*encoding.*UTF-8"):
        read_tags(path, {"山川、": Grid(9, 9)})


@given(st.lists(st.text('a\r\n",', min_size=1, max_size=5), min_size=1, max_size=3))
@example(["a\rb"])
def test_any_name_stays_in_its_row(names):
    text = format_csv([{"feature": name, "cover": None} for name in names])
    rows = list(csv.reader(io.StringIO(text, newline="")))
    assert rows == [["feature", "cover"], *([name, ""] for name in names)]
