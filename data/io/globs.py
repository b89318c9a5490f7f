"""Expand a pattern such as `scenes/**/S2*.zip`, on disk or on S3."""

import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from cloudtag.data.io.locations import Location, is_web_path

_WILDCARD = re.compile(r"[*?\[]")


def is_glob(path: Location) -> bool:
    """Return whether `path` is a pattern. A file that has such a name is not."""
    if is_web_path(path) or not _WILDCARD.search(str(path)) or path.exists():
        return False
    return any(map(_WILDCARD.search, _split_pattern(path)[1]))


def expand_glob(pattern: Location, is_searched: Callable[[Location], bool]) -> list[Location]:
    """Return the paths that match a pattern.

    Args:
        pattern: A path with `*`, `?`, `[...]` or `**`. Wildcards skip hidden names.
        is_searched: Whether a wildcard may match a directory.
    """
    base, parts = _split_pattern(pattern)
    return sorted(set(_match_parts(base, parts, is_searched)), key=str)


def _split_pattern(pattern: Location) -> tuple[Location, list[str]]:
    """Return the deepest existing directory, whatever its name holds, and the parts after it."""
    parts: list[str] = []
    while pattern != pattern.parent and not pattern.is_dir():
        parts.insert(0, pattern.name)
        pattern = pattern.parent
    return pattern, parts


def _match_parts(
    directory: Location, parts: Sequence[str], is_searched: Callable[[Location], bool]
) -> Iterator[Location]:
    part, *rest = parts
    if part == "**" and rest:
        yield from _match_parts(directory, rest, is_searched)
    for path in directory.iterdir():
        if not fnmatchcase(path.name, part) or (path.name[0] == "." and part[0] != "."):
            continue
        is_directory = path.is_dir()
        if is_directory and not is_searched(path):
            continue
        if not rest:
            yield path
        elif is_directory and part != "**":
            yield from _match_parts(path, rest, is_searched)
        elif is_directory and not (isinstance(path, Path) and path.is_symlink()):  # links may loop
            yield from _match_parts(path, parts, is_searched)
