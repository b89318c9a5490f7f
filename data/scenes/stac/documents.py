"""Find the items in a STAC document: an item, a collection of items or a static catalogue.

An item's path is that of the document that holds it, then `#` and its scene's name. Documents are
fetched like any other file and not by pystac, whose logs and errors show signed URLs.
"""

import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from cloudtag.data.errors import SceneError
from cloudtag.data.io.files import get_file_signature
from cloudtag.data.io.locations import (
    Location,
    is_url,
    is_web_path,
    parse_location,
    register_distinct_urls,
)
from cloudtag.data.io.remote_paths import RemotePath
from cloudtag.data.io.sources import Source
from cloudtag.data.scenes.families import match_marker
from cloudtag.data.scenes.stac.items import (
    Item,
    Json,
    join_href,
    resolve_href,
    select_raster_assets,
)

MAX_DOCUMENT_BYTES = 512 * 2**20
MAX_PAGE_COUNT = 1000
_REMEDY = "Give an item, an ItemCollection or a catalogue, as pystac saves them"
_DATA_SUFFIX = re.compile(r"(?i)\.(tiff?|jp2|png|jpe?g|zip|tar|t?gz|vrt|img|nc4?|zarr)")
_POST_PAGE = "next-page"  # the name under which a page that needs a POST request is skipped


@dataclass(frozen=True)
class _Document:
    """A parsed document.

    Attributes:
        items: Its items by scene name. A name with several is ambiguous.
        paths: The other scenes that it lists.
        links: The relation (`child`, `item` or `next`) and the target of each link to follow.
        has_post_page: Whether it continues on a page that needs a POST request.
    """

    items: dict[str, list[Item]]
    paths: list[Location]
    links: list[tuple[str, Location]]
    has_post_page: bool


def is_document(path: Location) -> bool:
    """Return whether `path` is named like a JSON file, or like an item or a page of a STAC API."""
    if is_web_path(path) and (path.parent.name == "items" or path.name in ("items", "search")):
        return not _DATA_SUFFIX.fullmatch(path.suffix)
    return path.suffix.casefold() in (".json", ".geojson") and not match_marker(path.name)


def is_stac(path: Location) -> bool:
    """Return whether `path` is a JSON file that holds STAC, and not shapes or other metadata."""
    if not (is_document(path) and path.is_file()):
        return False
    return b"stac_version" in Source(path).read(MAX_DOCUMENT_BYTES).replace(b"\0", b"")  # UTF-16


def is_item_list(document: Location) -> bool:
    """Return whether `document` is a run's own copy of the items that a program gave it."""
    return document.parent.parent.name == ".cloudtag"


def split_item_path(path: Location) -> tuple[Location, str] | None:
    """Return the document and the scene's name, if `path` is that of an item."""
    document_name, _, name = _get_raw_name(path).rpartition("#")
    if not (document_name and name):
        return None
    document = _replace_name(path, document_name)
    if is_web_path(document) and not _DATA_SUFFIX.fullmatch(document.suffix):
        return parse_location(str(document)), name  # a link may give a page any name
    return (document, name) if is_document(document) else None


def find_document_scenes(root: Location) -> tuple[list[Location], list[Location]]:
    """Return the path of each item at, under or after `root`, and any other paths that it lists.

    An item or a page that cannot be read is listed too, so that it alone is skipped.
    """
    item_paths: dict[object, Location] = {}
    other_paths: list[Location] = []
    pending = deque([("child", root, 1)])
    visited = {root}
    while pending:
        relation, path, page_number = pending.popleft()
        if page_number > MAX_PAGE_COUNT:
            raise SceneError(
                f"{root}: past the limit of {MAX_PAGE_COUNT} pages. Narrow the search."
            )
        try:
            document = _read_document(path, get_file_signature(path))
        except SceneError:
            if relation == "child":
                raise
            item_paths[path] = _build_item_path(path, path.stem)
            continue
        for item in (item for same_name in document.items.values() for item in same_name):
            item_paths.setdefault(_build_item_key(item), item.path)  # pages may overlap
        if document.has_post_page:
            item_paths[path] = _build_item_path(path, _POST_PAGE)
        other_paths += document.paths
        for relation, target in document.links:
            if target not in visited:
                visited.add(target)
                pending.append((relation, target, page_number + 1 if relation == "next" else 1))
    return list(item_paths.values()), other_paths


def find_item(path: Location) -> Item | None:
    """Return the item at an item's `path` or in a document of one item, and else None."""
    if is_document(path) and not split_item_path(path) and not path.is_dir():
        paths, _ = find_document_scenes(path)
        if len(paths) != 1:
            raise SceneError(f"{path}: holds {len(paths)} scenes. Open one item at a time.")
        path = paths[0]
    if not (parts := split_item_path(path)):
        return None
    file, name = parts
    document = _read_document(file, get_file_signature(file))
    if name in document.items:
        return document.items[name][0]
    if document.has_post_page:
        raise SceneError(
            f"{file}: its next page needs a POST request, so the items after it are not masked. "
            'Save the whole search with search.item_collection().save_object("found.json").'
        )
    raise SceneError(f"{file}: holds no item {name}. Check its id.")


def create_items(contents: Iterable[Json]) -> list[Item]:
    """Return the items with the `contents` that `serialize_item` gave, which are in no document."""
    base = Path("item.json")
    items = [Item(_build_item_path(base, content["id"]), content, base) for content in contents]
    _register_asset_urls(items)
    return items


def serialize_item(item: object) -> Json:
    """Return the JSON of a `pystac.Item` or of its dict, with absolute assets and one link."""
    try:
        import pystac
    except ModuleNotFoundError:
        raise SceneError(
            f"A {type(item).__name__} as a scene needs the package pystac. Give a path, or install "
            "cloudtag again with its extra [stac] or [all]."
        ) from None
    with translate_stac_errors("The scenes", pystac.STACError, pystac.STACTypeError):
        item = pystac.Item.from_dict(item) if isinstance(item, dict) else item
        if not isinstance(item, pystac.Item):
            raise SceneError(f"A {type(item).__name__} is no scene. Give a path or a pystac.Item.")
        content: Json = item.to_dict(include_self_link=False, transform_hrefs=False)
        href = item.get_self_href()
        content["links"] = [{"rel": "canonical", "href": href}] if href else []
        for key, asset in item.assets.items():
            href = asset.get_absolute_href() or str(Path(asset.href).absolute())
            content["assets"][key]["href"] = href
        return content


@contextmanager
def translate_stac_errors(origin: object, *other_classes: type[Exception]) -> Iterator[None]:
    """Turn malformed STAC's errors and `other_classes` into a `SceneError` that names `origin`."""
    classes: tuple[type[Exception], ...] = LookupError, TypeError, ValueError, AttributeError
    try:
        yield
    except classes + other_classes as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else "a field is wrong"
        raise SceneError(f"{origin}: not valid STAC, since {cause}. {_REMEDY}.") from None


def _register_asset_urls(items: Iterable[Item]) -> None:
    """Let this process open the items' signed assets by their redacted URLs, as recorded."""
    hrefs = {
        (item.content["id"], key): join_href(asset["href"], item.base)
        for item in items
        for key, asset in select_raster_assets(item.content).items()
    }
    register_distinct_urls(href for href in hrefs.values() if re.match("(?i)https?://", href))


@lru_cache(MAX_PAGE_COUNT)
def _read_document(path: Location, file_signature: str) -> _Document:
    if file_signature == "missing":
        raise SceneError(f"{path}: no such file. Check the path, or the link to it.")
    content = _read_json(path)
    with translate_stac_errors(path):
        if isinstance(content, list):
            content = {"features": content}
        is_catalog = content.get("type") in ("Catalog", "Collection")
        entries = [] if is_catalog else content.get("features", [content])
        # An empty page is the last. An item's own `next` is a neighbour in time, and no page.
        is_page = entries and entries[0] is not content
        relations = ("child", "item", "next") if is_catalog else ("next",) if is_page else ()
        links = [link for link in content.get("links") or () if link["rel"] in relations]
        get_links = [link for link in links if link.get("method", "GET").upper() == "GET"]
        hrefs = [entry for entry in entries if isinstance(entry, str)]
        register_distinct_urls(filter(is_url, hrefs))
        items: dict[str, list[Item]] = {}
        for entry in (entry for entry in entries if not isinstance(entry, str)):
            base = path if entry is content else _find_self_link(entry) or path
            item = Item(_build_item_path(path, entry["id"]), entry, base)
            items.setdefault(_sanitize_name(entry["id"]), []).append(item)
        _register_asset_urls(item for same_name in items.values() for item in same_name)
        return _Document(
            items,
            [resolve_href(href, path) for href in hrefs],
            [(link["rel"], resolve_href(link["href"], path)) for link in get_links],
            has_post_page=get_links != links,
        )


def _build_item_key(item: Item) -> tuple[str, str, Location]:
    """Return what is equal for the repetitions of one item."""
    return item.content["id"], json.dumps(item.content["assets"], sort_keys=True), item.base.parent


def _find_self_link(item: Json) -> Location | None:
    """Return where a collection's item came from, since its relative links start there."""
    href = next((link["href"] for link in item.get("links", ()) if link["rel"] == "self"), "")
    return parse_location(href) if is_url(href) or (href and Path(href).is_file()) else None


def _read_json(path: Location) -> Json | list[Json | str]:
    text = Source(path).read(MAX_DOCUMENT_BYTES)
    try:
        content: Json | list[Json | str] = json.loads(text)  # in any Unicode encoding
    except (ValueError, RecursionError) as error:
        raise SceneError(f"{path}: not JSON ({error}). {_REMEDY}.") from None
    return content


def _build_item_path(document: Location, item_id: str) -> Location:
    return _replace_name(document, f"{_get_raw_name(document)}#{_sanitize_name(item_id)}")


def _sanitize_name(item_id: str) -> str:
    """Return an id without the characters that a file name or a URL cannot hold."""
    return re.sub(r"[/\\#?\x00-\x1f]", "_", item_id) or "_"


def _get_raw_name(path: Location) -> str:
    """Return the last part of `path`, with a URL's percent-encoding."""
    return path.key.name if isinstance(path, RemotePath) else path.name


def _replace_name(path: Location, name: str) -> Location:
    """Like `with_name`, but a URL keeps its query."""
    if isinstance(path, RemotePath):
        return replace(path, key=path.key.parent / name, signed="")
    return path.with_name(name)
