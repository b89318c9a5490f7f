"""Turn the scenes that a Python program holds into the text that a task takes."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cloudtag.data.errors import SceneError
from cloudtag.data.io.files import compute_fingerprint, write_json
from cloudtag.data.io.locations import is_url, parse_location, register_distinct_urls, register_url
from cloudtag.data.scenes.discovery import RECORDS_DIRECTORY
from cloudtag.data.scenes.stac.documents import create_items, serialize_item


def create_scenes_argument(scenes: object, out: Path) -> str:
    """Return what to give as `--scenes`, `--truth` or `--masks`.

    Args:
        scenes: A path, URL, glob or `pystac.Item`; several of those; a catalogue; or a search.
        out: Several scenes are saved as a list under this directory, without the signatures of
            their URLs, which only this process then knows.
    """
    entries = _list_entries(scenes)
    if not entries:
        raise SceneError("The list of scenes is empty. Widen the search, or check the pattern.")
    if len(entries) == 1 and isinstance(entries[0], str | os.PathLike):
        return os.fspath(entries[0])
    listed = [
        _format_location(x) if isinstance(x, str | os.PathLike) else serialize_item(x)
        for x in entries
    ]
    create_items(entry for entry in listed if isinstance(entry, dict))  # checks the assets' URLs
    register_distinct_urls(x for x in listed if isinstance(x, str) and is_url(x))
    content = _redact_json(listed)
    file = (
        out.expanduser().absolute()
        / RECORDS_DIRECTORY
        / "lists"
        / f"{compute_fingerprint(content)}.json"
    )
    if not file.exists():  # a new modification time would make a finished run look stale
        write_json(file, content)
    return str(file)


def _list_entries(scenes: Any) -> list[Any]:
    fields = scenes if isinstance(scenes, dict) else getattr(scenes, "extra_fields", {})
    is_page = "features" in fields or isinstance(getattr(scenes, "items", None), list)
    if is_page and any(link.get("rel") == "next" for link in fields.get("links") or ()):
        warnings.warn(
            "The ItemCollection is one page of a search, and only its own items are used. For all "
            "pages, give the search itself.",
            stacklevel=1,
        )
    if isinstance(scenes, dict):
        return list(scenes.get("features", [scenes]))
    if hasattr(scenes, "item_collection"):  # a search of pystac-client
        return list(scenes.item_collection())
    if hasattr(scenes, "get_items"):
        return list(scenes.get_items(recursive=True))
    is_several = isinstance(scenes, Iterable) and not isinstance(scenes, str)
    return list(scenes) if is_several else [scenes]


def _format_location(path: str | os.PathLike[str]) -> str:
    return path if isinstance(path, str) and is_url(path) else str(parse_location(path))


def _redact_json(content: object) -> object:
    """Return JSON without the passwords and queries of its URLs."""
    if isinstance(content, dict):
        return {key: _redact_json(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [_redact_json(value) for value in content]
    if not isinstance(content, str) or "://" not in content.partition(" ")[0]:
        return content
    return register_url(content) if is_url(content) else content.partition("?")[0]
