"""A CSV file of labels that a page edits row by row, while other programs may change it."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from cloudtag.data.errors import TagError
from cloudtag.data.io.edits import edit_file
from cloudtag.data.io.files import get_file_signature
from cloudtag.data.io.rasters import Grid
from cloudtag.data.io.tables import Row, Table
from cloudtag.data.labels.records import REMOVED, is_vector_file
from cloudtag.data.labels.scene_names import SceneNames

Key = TypeVar("Key")
Entry = TypeVar("Entry")


@dataclass(frozen=True)
class Change(Generic[Key, Entry]):
    """An edit that applies only if the file still has `before`, so that no other edit is lost."""

    key: Key
    before: Entry | None
    after: Entry | None


class TableFile(ABC, Generic[Key, Entry]):
    """The CSV at `path`, for the scenes in `grids`. An edit leaves all other rows byte for byte.

    It is not thread-safe, but other processes may change the file at any time.
    """

    _OPTION: ClassVar[str]
    _REQUIRED_COLUMNS: ClassVar[Sequence[str]]
    _COLUMNS: ClassVar[Sequence[str]]  # of a new file
    _LABEL_COLUMN: ClassVar[str]
    _ANY_LABEL: ClassVar[str]

    def __init__(self, path: Path, grids: Mapping[str, Grid | None]) -> None:
        if is_vector_file(path):
            option = self._OPTION
            raise TagError(
                f"{path}: the page saves its {option} as CSV. Give --{option} a .csv file."
            )
        self.path = path.resolve()
        self._grids = grids
        self._names = SceneNames(grids)
        self._file_signature = ""
        self.get_entries()

    def get_entries(self) -> Mapping[Key, Entry]:
        """Return the file's entries in the order of its rows, reloaded if it has changed."""
        if (file_signature := get_file_signature(self.path)) != self._file_signature:
            self._load_entries()
            self._file_signature = file_signature
        return self._entries

    def apply_changes(self, changes: Sequence[Change[Key, Entry]]) -> None:
        """Save those of `changes` whose `before` is still in the file."""
        if changes:
            edit_file(self.path, lambda: (self._encode_with_changes(changes), None))
            self._file_signature = ""

    @abstractmethod
    def _parse_cells(self, cells: Mapping[str, str], table: Table) -> tuple[Key, Entry]:
        """Return the key and the entry of a row of `table`, or raise TagError."""

    @abstractmethod
    def _resolve_duplicate(self, first: Entry, second: Entry) -> Entry:
        """Return the entry that counts, of two rows with the same key."""

    @abstractmethod
    def _format_cells(self, key: Key, entry: Entry, row: Row | None) -> Mapping[str, str]:
        """Return the cells that change `row` to `entry`, or all cells if `row` is None."""

    def _has_notes(self, row: Row) -> bool:
        return self._table.has_other_text(row, self._COLUMNS)

    def _load_entries(self) -> None:
        if self.path.exists() and self.path.stat().st_size:
            table = Table.read(self.path, self._REQUIRED_COLUMNS, self._COLUMNS)
        else:
            table = Table.create_empty(self.path, self._COLUMNS)
        entries: dict[Key, Entry] = {}
        rows: dict[Key, list[Row]] = defaultdict(list)
        for row in table.iterate_rows():
            if not self._names.find(row.cells["scene"]):
                continue  # the page may be showing only some of the user's scenes
            # A removed row is indexed too, so that a new entry for its key keeps its notes.
            is_removed = row.cells[self._LABEL_COLUMN].casefold() == REMOVED
            cells = row.cells | {self._LABEL_COLUMN: self._ANY_LABEL} if is_removed else row.cells
            try:
                key, entry = self._parse_cells(cells, table)
            except TagError as error:
                raise TagError(f"{self.path}, {table.describe_line(row)}: {error}") from None
            rows[key].append(row)
            if not is_removed:
                entries[key] = self._resolve_duplicate(entries.get(key, entry), entry)
        self._table = table
        self._rows = dict(rows)
        self._entries = entries

    def _encode_with_changes(self, changes: Sequence[Change[Key, Entry]]) -> bytes | None:
        """Return the file's new content, or None if none of `changes` applies."""
        entries = self.get_entries()
        edited: dict[range, Mapping[str, str] | None] = {}
        added = []
        removed = {self._LABEL_COLUMN: REMOVED}
        for key, change in {change.key: change for change in changes}.items():
            if entries.get(key) != change.before or change.after == change.before:
                continue
            rows = self._rows.get(key, [])
            if change.after is None:
                edited |= {row.lines: removed if self._has_notes(row) else None for row in rows}
            elif rows:
                edited |= {row.lines: self._format_cells(key, change.after, row) for row in rows}
            else:
                added.append(self._format_cells(key, change.after, None))
        return self._table.encode_with_edits(edited, added) if edited or added else None
