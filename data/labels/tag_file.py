"""Change single rows of a tag file, and leave every other byte as the user saved it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from cloudtag.data.errors import TagError
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.tables import Row, Table
from cloudtag.data.labels.table_file import Change, TableFile
from cloudtag.data.labels.tags import (
    AUTO,
    COLUMNS,
    CONFIRMED,
    build_tag_row,
    is_contradictory,
    parse_row,
)
from cloudtag.data.labels.tiles import Tile, TileTag


class TileKey(NamedTuple):
    """A scene's name, and a box that is clipped to that scene."""

    scene: str
    box: Box


@dataclass(frozen=True)
class TagEntry:
    """A tile's tag in the file.

    Attributes:
        tag: The tag.
        is_auto: Whether no person has accepted it.
        is_confirmed: Whether the user has checked it again, so that it always wins.
    """

    tag: TileTag
    is_auto: bool = False
    is_confirmed: bool = False


TagChange = Change[TileKey, TagEntry]


class TagFile(TableFile[TileKey, TagEntry]):
    """The CSV of tags at `path`, for the scenes in `grids`."""

    _OPTION = "tags"
    _REQUIRED_COLUMNS = COLUMNS
    _COLUMNS = COLUMNS
    _LABEL_COLUMN = "tag"
    _ANY_LABEL = TileTag.CLEAR

    def _parse_cells(self, cells: Mapping[str, str], table: Table) -> tuple[TileKey, TagEntry]:
        name, tile, source = parse_row(cells, self._names, self._grids)
        return TileKey(name, tile.box), TagEntry(tile.tag, source == AUTO, source == CONFIRMED)

    def _resolve_duplicate(self, first: TagEntry, second: TagEntry) -> TagEntry:
        return first if second.is_auto or first.is_confirmed else second

    def _format_cells(self, key: TileKey, entry: TagEntry, row: Row | None) -> Mapping[str, str]:
        tile = Tile(key.box, entry.tag)
        self._validate_consistency(key.scene, tile)
        cells = {"tag": entry.tag} if row else build_tag_row(key.scene, tile)
        source = CONFIRMED if entry.is_confirmed else AUTO if entry.is_auto else ""
        has_source = "source" in self._table.header and not (row and _has_custom_source(row))
        changes = {"source": source} if has_source or entry.is_confirmed else {}
        if row and changes and _has_custom_source(row):
            changes["previous_source"] = row.cells["source"]
        return {name: str(value) for name, value in cells.items()} | changes

    def _has_notes(self, row: Row) -> bool:
        return self._table.has_other_text(row, (*COLUMNS, "source")) or _has_custom_source(row)

    def _validate_consistency(self, scene: str, tile: Tile) -> None:
        for key, entry in self._entries.items():
            is_other = key.scene == scene and key.box != tile.box and not entry.is_auto
            if is_other and is_contradictory(tile, Tile(key.box, entry.tag)):
                raise TagError(
                    f"{self.path}: '{tile.tag}' would contradict '{entry.tag}' on line "
                    f"{self._rows[key][0].lines.stop}. Correct or delete that row first."
                )


def _has_custom_source(row: Row) -> bool:
    return row.cells.get("source", "").casefold() not in ("", AUTO, CONFIRMED)
