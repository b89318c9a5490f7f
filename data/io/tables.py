"""Read and write CSV, in the dialects and encodings that spreadsheets save."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import charset_normalizer

from cloudtag.data.errors import TagError, escape_surrogates

MAX_BYTES = 64 * 2**20
MAX_ROWS = 500_000
_MAX_TITLE_ROWS = 50
_ENCODINGS = {"utf_8": "UTF-8", "utf_16": "UTF-16", "cp1252": "Windows-1252"}


@dataclass(frozen=True)
class Row:
    """A record of a table.

    Attributes:
        lines: Its zero-based line indices, so `lines.stop` is the number of its last line.
        cells: Its stripped text by lower-case column name. The last of equal names is used.
        values: All of its stripped cells, including those under an empty or repeated name.
    """

    lines: range
    cells: dict[str, str]
    values: Sequence[str]


@dataclass(frozen=True)
class Table:
    """A CSV file as it was saved. Its rows begin at the line index `first_row_index`."""

    path: Path
    lines: Sequence[str]
    header: Sequence[str]
    first_row_index: int = 1
    delimiter: str = ","
    encoding: str = "utf_8"

    @classmethod
    def create_empty(cls, path: Path, columns: Sequence[str]) -> "Table":
        """Return a table for `path` that has only the header `columns`."""
        return cls(path, [_format_row(columns)], columns)

    @classmethod
    def read(cls, path: Path, columns: Sequence[str], unique: Sequence[str] = ()) -> "Table":
        """Read the file at `path`, whose header has all `columns`, and none of `unique` twice."""
        text, encoding = _read_text(path)
        lines = io.StringIO(text, newline="").readlines()
        for delimiter in ",;\t|":
            for span, cells in islice(_parse_records(path, lines, delimiter), _MAX_TITLE_ROWS):
                header = [cell.casefold() for cell in cells]
                if set(columns) <= set(header):
                    if repeated := [name for name in (*columns, *unique) if header.count(name) > 1]:
                        raise TagError(
                            f"{path}, line {span.stop}: two columns {repeated[0]!r}. Keep one."
                        )
                    return cls(path, lines, header, span.stop, delimiter, encoding)
        raise TagError(
            f"{path}: no header row with the columns {','.join(columns)}. Add one above the data, "
            "and save the file as CSV with the encoding UTF-8."
        )

    def iterate_rows(self) -> Iterator[Row]:
        """Yield the rows below the header that are not empty."""
        indices = self._column_indices
        for span, cells in _parse_records(self.path, self.lines, self.delimiter):
            # Concatenated files repeat their header, without any columns that were added later.
            names = [cell.casefold() for cell in cells]
            is_header = len(names) > 2 and names == list(self.header[: len(names)])
            if span.stop > self.first_row_index and not is_header:
                values = self._pad_cells(cells)
                yield Row(span, {name: values[index] for name, index in indices.items()}, values)

    def describe_line(self, row: Row) -> str:
        """Return `line N` for a message about `row`, with the encoding if that may be wrong."""
        location = f"line {row.lines.stop}"
        if self.encoding != "cp1252" or "".join(row.values).isascii():
            return location
        return f"{location} (read as Windows-1252; save a file in another encoding as UTF-8)"

    def has_other_text(self, row: Row, columns: Iterable[str]) -> bool:
        """Return whether `row` has text in any cell outside `columns`."""
        excluded = set(map(self._column_indices.get, columns))
        return any(text for index, text in enumerate(row.values) if index not in excluded)

    def encode_with_edits(
        self, edited: Mapping[range, Mapping[str, str] | None], added: Sequence[Mapping[str, str]]
    ) -> bytes:
        """Return the file's bytes, in which all other rows are unchanged.

        A column that the header lacks is appended to it.

        Args:
            edited: New text by column name, for the row at each `Row.lines`. None deletes the row.
            added: Rows to append, as text by column name.
        """
        names = (name for row in (*edited.values(), *added) for name in row or ())
        if missing := [name for name in dict.fromkeys(names) if name not in self.header]:
            return self._append_columns(missing).encode_with_edits(edited, added)
        lines = list(self.lines)
        for span, changes in edited.items():
            text = ""
            if changes is not None:
                record = lines[span.start : span.stop]
                cells = next(csv.reader(record, delimiter=self.delimiter, skipinitialspace=True))
                text = self._format_changed_row(cells, changes)
            lines[span.start : span.stop] = [text] + [""] * (len(span) - 1)
        if added and lines[-1] and not lines[-1].endswith(("\n", "\r")):
            lines[-1] += self._newline
        lines += [self._format_changed_row([], row) for row in added]
        try:
            return "".join(lines).encode(self.encoding)
        except UnicodeEncodeError as error:
            raise TagError(
                f"{self.path}: its encoding cannot represent a scene's name. Save it as UTF-8."
            ) from error

    def _append_columns(self, names: Sequence[str]) -> "Table":
        # Cells to the right of the header are the user's notes, so the new columns follow them.
        width = max((len(row.values) for row in self.iterate_rows()), default=len(self.header))
        cells = [*[""] * (width - len(self.header)), *names]
        lines = list(self.lines)
        header = lines[self.first_row_index - 1].rstrip("\r\n")
        lines[self.first_row_index - 1] = self.delimiter.join([header, *cells]) + self._newline
        return replace(self, lines=lines, header=[*self.header, *cells])

    def _format_changed_row(self, cells: Sequence[str], changes: Mapping[str, str]) -> str:
        values = self._pad_cells(cells)
        for name, index in self._column_indices.items():
            if name in changes:
                values[index] = _escape_formula(changes[name])
        return _format_row(values, self.delimiter, self._newline)

    def _pad_cells(self, cells: Sequence[str]) -> list[str]:
        return [*cells, *[""] * (len(self.header) - len(cells))]

    @property
    def _column_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.header)}

    @property
    def _newline(self) -> str:
        header = self.lines[self.first_row_index - 1]
        return header[len(header.rstrip("\r\n")) :] or "\n"


def _read_text(path: Path) -> tuple[str, str]:
    """Return a file's text, and the encoding in which to write it back."""
    if not path.is_file():
        raise TagError(f"{path}: no such file. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise TagError(f"{path}: past the limit of {MAX_BYTES >> 20} MiB. Keep fewer rows.")
    content = path.read_bytes()
    if max(map(content.count, b"\n\r")) > MAX_ROWS + _MAX_TITLE_ROWS:
        raise TagError(f"{path}: past the limit of {MAX_ROWS} rows. Keep fewer.")
    # A one-byte sample disables the ranking by plausibility, which rejects valid UTF-8. The first
    # encoding that decodes all bytes is chosen: that of a BOM, then UTF-8, then Windows-1252.
    match = charset_normalizer.from_bytes(
        content,
        steps=1,
        chunk_size=1,
        threshold=float("inf"),
        cp_isolation=list(_ENCODINGS),
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise TagError(
            f"{path}: its encoding is none of {', '.join(_ENCODINGS.values())}. Save it as CSV "
            "with the encoding UTF-8."
        )
    return str(match), "utf_8_sig" if match.bom and match.encoding == "utf_8" else match.encoding


def _parse_records(
    path: Path, lines: Sequence[str], delimiter: str
) -> Iterator[tuple[range, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    first_line = 0
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield range(first_line, reader.line_num), cells
            first_line = reader.line_num
    except csv.Error as error:
        raise TagError(f"{path}: not a table ({error}). Save it again as CSV.") from error


def format_csv(rows: Sequence[Mapping[str, object]], columns: Sequence[str] = ()) -> str:
    """Return CSV, in which text that a spreadsheet would run as a formula is escaped.

    Args:
        rows: Each row's values by column name. A missing value gives an empty cell.
        columns: The header. Default: the keys of the first row.
    """
    header = columns or list(rows[0])
    records = ([_escape_formula(row.get(name)) for name in header] for row in rows)
    return escape_surrogates("".join(map(_format_row, [header, *records])))


def format_text_table(rows: Sequence[Mapping[str, str]]) -> str:
    """Return `rows` in aligned columns, with control characters escaped."""
    lines = [list(rows[0]), *([repr(cell)[1:-1] for cell in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _format_row(cells: Sequence[str], delimiter: str = ",", newline: str = "\n") -> str:
    # `csv` quotes only the line breaks that occur in its terminator, so that must be CR LF.
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerow(cells)
    return text.getvalue().removesuffix("\r\n") + newline


def _escape_formula(value: object) -> str:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return "" if value is None else str(value)
