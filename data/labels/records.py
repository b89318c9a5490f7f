"""What tag files and point files share: their formats, their cells and their error lists."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import StrEnum
from pathlib import Path
from typing import TypeVar

from cloudtag.data.errors import TagError

VECTOR_SUFFIXES = (".geojson", ".json", ".gpkg", ".shp")
REMOVED = "removed"
"""As a tag or a label, it marks a row that is kept only for the user's notes."""

_MAX_REPORTED_ERRORS = 10

Choice = TypeVar("Choice", bound=StrEnum)
Parsed = TypeVar("Parsed")
Record = tuple[str, Callable[[], Parsed]]
"""The location of a row or a feature in its file, and a function that parses it."""


class RecordErrors:
    """Collects the errors in the file at `path`, so that one message lists several."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._messages: list[str] = []

    def parse_records(self, records: Iterable[Record[Parsed]]) -> Iterator[tuple[str, Parsed]]:
        """Yield the location and the parsed value of each valid one of `records`."""
        for location, parse in records:
            try:
                yield location, parse()
            except TagError as error:
                self.add(location, str(error))

    def add(self, location: str, message: str) -> None:
        """Record `message` about the record at `location`. Raise once the list is full."""
        self._messages.append(f"{self._path}, {location}: {message}")
        if len(self._messages) == _MAX_REPORTED_ERRORS:
            self.raise_if_any()

    def raise_if_any(self) -> None:
        """Raise a TagError that lists the recorded errors, if there are any."""
        if self._messages:
            raise TagError("\n".join(self._messages)) from None


def is_vector_file(path: Path) -> bool:
    """Return whether `path` is read as a GIS layer, and not as CSV."""
    return path.suffix.casefold() in VECTOR_SUFFIXES


def parse_choice(
    text: str, choices: type[Choice], column: str, synonyms: Mapping[str, Choice] | None = None
) -> Choice:
    """Return the member of `choices` that `text` spells, in any case.

    Args:
        text: The cell's text.
        choices: The valid values.
        column: The cell's column, for the message.
        synonyms: Other accepted spellings, in lower case.
    """
    members = {choice.value: choice for choice in choices}
    key = " ".join(text.casefold().replace("_", " ").split())
    if choice := members.get(key) or (synonyms or {}).get(key):
        return choice
    (nearest,) = difflib.get_close_matches(key, members, 1, 0)
    *others, last = members
    raise TagError(
        f"unknown {column} {text!r}; the nearest is {nearest!r}. Write {', '.join(others)} or "
        f"{last}, or delete the row."
    )


def parse_pixel_count(text: str, column: str, alternative: str = "") -> int:
    """Return the non-negative integer in `text`.

    Args:
        text: The cell's text.
        column: The cell's column, for the message.
        alternative: A further remedy, with which the message ends.
    """
    is_number = re.fullmatch(r"\+?\d{1,9}([.,]\d*)?([eE]\+?0?\d)?", text)
    is_ambiguous = re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text)  # 1.000 may be a thousand
    if is_number and not is_ambiguous and (value := float(text.replace(",", "."))).is_integer():
        return int(value)
    raise TagError(
        f"{column} is {text!r}. Write a non-negative integer number of pixels, in plain "
        f"digits{alternative}."
    )
