"""Validation and serialization that the routes share."""

from flask import abort

from cloudtag.data.grid.windows import Box
from cloudtag.data.scenes.scene import Scene
from cloudtag.review.pictures import VIEWS
from cloudtag.review.tagging.session import Card, SavedTag
from cloudtag.review.tagging.tiles import TileSource


def require_scene(tiles: TileSource, name: str) -> Scene:
    """Return the scene `name` of `tiles`, or abort the request."""
    if name not in tiles.scenes:
        abort(404, "No such scene in this run. Reload the page.")
    return tiles.scenes[name]


def require_view(name: str) -> str:
    """Return `name` if it is one of VIEWS, or abort the request."""
    if name not in VIEWS:
        abort(404, "No such view.")
    return name


def serialize_box(box: Box) -> dict[str, object]:
    """Return `box` as the pages represent a tile."""
    return {"x": box.left, "y": box.top, "size": max(box.shape)}


def serialize_card(card: Card) -> dict[str, object]:
    """Return `card` as a JSON object."""
    return serialize_box(card.key.box) | {
        "scene": card.key.scene,
        "saved": serialize_saved_tag(card.saved),
        "proposal": card.proposal,
        "why": card.reason,
    }


def serialize_saved_tag(saved: SavedTag | None) -> dict[str, object] | None:
    """Return `saved` as a JSON object."""
    if not saved:
        return None
    return {
        "tag": saved.entry.tag,
        "auto": saved.entry.is_auto,
        "confirmed": saved.entry.is_confirmed,
        "disputed": saved.is_disputed,
        "finding": saved.finding,
    }
