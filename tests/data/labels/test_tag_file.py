import pytest

from cloudtag.data.errors import TagError
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.rasters import Grid
from cloudtag.data.io.tables import Table
from cloudtag.data.labels.tag_file import TagChange, TagEntry, TagFile, TileKey
from cloudtag.data.labels.tags import read_tags
from cloudtag.data.labels.tiles import Tile, TileTag

SCENES = dict.fromkeys(("Zürich", "=1+1"), Grid(100, 100))
FIRST, SECOND = (TileKey("Zürich", Box.create_square(0, left, 50)) for left in (0, 50))
CLEAR, CLOUDY = TagEntry(TileTag.CLEAR), TagEntry(TileTag.CLOUDY)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tags.csv"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(("delimiter", "newline"), [(",", "\n"), (";", "\r\n"), ("\t", "\r")])
def test_only_the_changed_row_changes_and_undo_restores_the_bytes(
    path, encoding, delimiter, newline
):
    def encode_table(tag, *extra_rows):
        rows = [
            "Tags für Mai",
            "",
            "Note,Scene,X,Y,Size,TAG",
            f'"a\nb",Zürich,0,0,50,{tag}',
            ",,",
            ",another scene,0,0,9,clear",
            *extra_rows,
        ]
        return (newline.join(rows) + newline).replace(",", delimiter).encode(encoding)

    path.write_bytes(encode_table("clear"))
    file = TagFile(path, SCENES)
    file.apply_changes([TagChange(FIRST, CLEAR, CLOUDY), TagChange(SECOND, None, CLEAR)])
    assert path.read_bytes() == encode_table("cloudy", ",Zürich,50,0,50,clear")
    file.apply_changes([TagChange(FIRST, CLOUDY, CLEAR), TagChange(SECOND, CLEAR, None)])
    assert path.read_bytes() == encode_table("clear")


def test_a_new_file_keeps_names_as_text_and_reads_back(path):
    path.write_text("scene,x,y,size,tag")
    edge = Box(64, 64, 100, 100)
    TagFile(path, SCENES).apply_changes(
        [TagChange(TileKey(name, edge), None, CLEAR) for name in SCENES]
    )
    assert "\n'=1+1,64,64,36,clear\n" in path.read_text("utf-8")
    assert read_tags(path, SCENES) == {name: [Tile(edge, TileTag.CLEAR)] for name in SCENES}


def test_another_writers_tag_is_not_overruled(path):
    one, other = TagFile(path, SCENES), TagFile(path, SCENES)
    one.apply_changes([TagChange(FIRST, None, CLOUDY)])
    other.apply_changes([TagChange(FIRST, None, CLEAR), TagChange(SECOND, None, CLEAR)])
    assert one.get_entries() == {FIRST: CLOUDY, SECOND: CLEAR}


def test_an_edit_in_the_middle_of_a_save_is_kept(path, monkeypatch):
    encode_with_edits = Table.encode_with_edits

    def encode_after_other_write(*arguments):
        if not path.exists():
            path.write_text("scene,x,y,size,tag\nZürich,0,0,50,cloudy\n", "utf-8")
        return encode_with_edits(*arguments)

    monkeypatch.setattr(Table, "encode_with_edits", encode_after_other_write)
    file = TagFile(path, SCENES)
    file.apply_changes([TagChange(SECOND, None, CLEAR)])
    assert file.get_entries() == {FIRST: CLOUDY, SECOND: CLEAR}


@pytest.mark.parametrize(
    ("row", "message"), [("Zürich,,,,clear", "contradict"), ("Zürich,0,0,50,claer", "line 2")]
)
def test_a_file_that_cannot_take_the_tag_is_unchanged(path, row, message):
    file = TagFile(path, SCENES)
    path.write_text(text := f"scene,x,y,size,tag\n{row}\n", "utf-8")
    with pytest.raises(TagError, match=message):
        file.apply_changes([TagChange(SECOND, None, CLOUDY)])
    assert path.read_text("utf-8") == text


def test_automatic_tags_are_overridden_and_can_be_accepted(path):
    rows = ["Zürich,0,0,50,clear,auto", "Zürich,0,0,20,cloudy,", "Zürich,50,0,50,clear,AUTO"]
    path.write_text("\n".join(["scene,x,y,size,tag,source", *rows]), "utf-8")
    assert [tile.box.right for tile in read_tags(path, SCENES)["Zürich"]] == [20, 100]
    TagFile(path, SCENES).apply_changes(
        [TagChange(SECOND, TagEntry(TileTag.CLEAR, is_auto=True), CLEAR)]
    )
    assert path.read_text("utf-8").endswith("Zürich,50,0,50,clear,\n")


def test_a_removed_tag_is_gone_but_its_notes_stay(path):
    rows = ["Zürich,0,0,50,clear,,haze?", "Zürich,50,0,50,clear,auto,", "Zürich,0,50,9,cloudy,,"]
    path.write_text("\n".join(["scene,x,y,size,tag,source,note", *rows, ""]), "utf-8")
    file = TagFile(path, SCENES)
    file.apply_changes(
        [
            TagChange(FIRST, CLEAR, None),
            TagChange(SECOND, TagEntry(TileTag.CLEAR, is_auto=True), None),
        ]
    )
    assert path.read_text("utf-8").split()[1:] == ["Zürich,0,0,50,removed,,haze?", rows[2]]
    assert len(file.get_entries()) == len(read_tags(path, SCENES)["Zürich"]) == 1
    file.apply_changes([TagChange(FIRST, None, CLEAR)])
    assert path.read_text("utf-8").split()[1:] == [rows[0], rows[2]]


@pytest.mark.parametrize(
    ("extra_header", "extra_cells"),
    [
        (",", ",haze?"),
        (",,", ",haze?,"),
        (",note,Note", ",haze?,"),
        (",source,source", ",haze?,"),
        ("", ",,haze?"),
        (",note", ",薄云"),
    ],
)
def test_notes_under_any_heading_survive_removal_and_undo(path, extra_header, extra_cells):
    text = f"scene,x,y,size,tag{extra_header}\nZürich,0,0,50,clear{extra_cells}\n"
    path.write_text(text, "utf-8")
    file = TagFile(path, SCENES)
    file.apply_changes([TagChange(FIRST, CLEAR, None)])
    assert path.read_text("utf-8") == text.replace("clear", "removed")
    assert not file.get_entries()
    file.apply_changes([TagChange(FIRST, None, CLEAR)])
    assert path.read_text("utf-8") == text
