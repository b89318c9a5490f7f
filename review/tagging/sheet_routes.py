"""The routes for tags: sheets of tiles, their images, and saving."""

from collections.abc import Iterable, Mapping
from typing import Any

from flask import Blueprint, Response, abort, jsonify, render_template, request

from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.tag_file import TagChange, TagEntry, TileKey
from cloudtag.data.labels.tiles import TileTag
from cloudtag.review.tagging.route_support import (
    require_scene,
    require_view,
    serialize_card,
    serialize_saved_tag,
)
from cloudtag.review.tagging.session import SHEET_SIZE, TaggingSession, build_saved_card


def create_sheet_routes(session: TaggingSession) -> Blueprint:
    """Return the routes that read and change the tags of `session`."""
    routes = Blueprint("sheets", __name__)

    def parse_key(tile: Mapping[str, Any]) -> TileKey:
        name = str(tile["scene"])
        box = Box.create_square(*(int(tile[key]) for key in ("y", "x", "size")))
        return TileKey(name, box & require_scene(session.tiles, name).grid.bounds)

    def parse_keys(tiles: Iterable[Mapping[str, Any]]) -> set[TileKey]:
        return {parse_key(tile) for tile in tiles if tile["scene"] in session.tiles.scenes}

    def require_tile(tile: Mapping[str, Any]) -> TileKey:
        if not session.has_tile(key := parse_key(tile)):
            abort(404, "No such tile in this run. Reload the page.")
        return key

    def get_run_version() -> str:
        return session.tiles.masks.get_run().version

    @routes.get("/")
    @routes.get("/saved")
    def get_sheets_page() -> str:
        return render_template("sheets.html", tag_path=session.file.path)

    @routes.post("/sheet")
    def get_sheet() -> Response:
        """Return the next sheet, without the tiles that were `passed`."""
        version = get_run_version()
        cards = session.build_sheet(parse_keys(request.get_json()["passed"]))
        return jsonify(tiles=list(map(serialize_card, cards)), runVersion=version)

    @routes.post("/saved-sheet")
    def get_saved_sheet() -> Response:
        """Return the saved tags from `start` on, after those in `passed` that are still listed."""
        query = request.get_json()
        saved = session.get_saved_tags()
        keys = [
            key
            for key, x in saved.items()
            if query["scene"] in ("", key.scene)
            and query["tag"] in ("", x.entry.tag, x.is_disputed and "disputed")
        ]
        keys = keys[::-1] if query.get("order") == "newest" else sorted(keys)
        start = int(query.get("start", 0)) + len(parse_keys(query.get("passed", ())) & set(keys))
        start = max(start if start < len(keys) else len(keys) - SHEET_SIZE, 0)
        cards = (build_saved_card(key, saved[key]) for key in keys[start : start + SHEET_SIZE])
        return jsonify(
            tiles=list(map(serialize_card, cards)),
            start=start,
            total=len(keys),
            scenes=sorted({key.scene for key in saved}),
        )

    @routes.post("/tags")
    def save_tags() -> Response:
        changes = [
            TagChange(require_tile(x), _parse_entry(x["before"]), _parse_entry(x["after"]))
            for x in request.get_json()["changes"]
        ]
        results = [
            {"isChanged": is_changed, "saved": serialize_saved_tag(saved)}
            for is_changed, saved in session.save_changes(changes)
        ]
        return jsonify(results=results, runVersion=get_run_version())

    @routes.get("/tile")
    def get_tile_image() -> Response:
        has_context = "context" in request.args
        view = require_view(request.args["view"])
        return Response(
            session.tiles.render_tile(require_tile(request.args), view, has_context),
            mimetype="image/png" if has_context else "image/jpeg",
            headers={"Cache-Control": "private, max-age=3600"},
        )

    return routes


def _parse_entry(state: Mapping[str, Any] | None) -> TagEntry | None:
    if not state:
        return None
    return TagEntry(TileTag(state["tag"]), bool(state["auto"]), bool(state.get("confirmed")))
