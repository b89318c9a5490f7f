"""Find the STAC item that a scene came from."""

from collections.abc import Iterable
from contextlib import suppress

from cloudtag.data.errors import SceneError
from cloudtag.data.io.locations import Location, is_url, redact_location
from cloudtag.data.scenes.stac.documents import (
    find_item,
    is_item_list,
    is_stac,
    split_item_path,
    translate_stac_errors,
)


def find_source_href(path: Location, side_files: Iterable[Location]) -> str | None:
    """Return a link to the scene's item, or else to its document. It has no password or query.

    Args:
        path: The scene's path.
        side_files: Files beside the scene's rasters, one of which may be its item.
    """
    with suppress(SceneError), translate_stac_errors(path):  # the item may be gone by now
        item_path = path if split_item_path(path) else next(filter(is_stac, side_files), None)
        if not (item_path and (item := find_item(item_path))):
            return None
        document = (split_item_path(item.path) or [item.path])[0]
        links = item.content.get("links") or ()
        hrefs = [link["href"] for link in links if link["rel"] in ("self", "canonical")]
        fallbacks = [*hrefs[:1]] if is_item_list(document) else [str(document)]
        for href in (*filter(is_url, hrefs), *fallbacks):
            return redact_location(href).partition("?")[0] if "://" in href else href
    return None
