"""The viewer's routes: the list of scenes, map tiles, uncertain regions and polygons."""

import zlib
from collections import Counter
from dataclasses import asdict

import msgspec
import numpy as np
from flask import Blueprint, Response, abort, jsonify, render_template, request

from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.codings import CLEAR, NODATA, SHADOW, THICK, THIN
from cloudtag.data.labels.polygon_files import Polygon, PolygonFiles
from cloudtag.data.labels.tag_file import TileKey
from cloudtag.review import pictures
from cloudtag.review.tagging.changes import ChangeCounter, get_mask_layers
from cloudtag.review.tagging.masks import MaskStatistics
from cloudtag.review.tagging.pyramid import MAP_TILE_SIZE, get_max_step
from cloudtag.review.tagging.route_support import (
    require_scene,
    require_view,
    serialize_box,
    serialize_card,
)
from cloudtag.review.tagging.scene_statistics import StatisticsCollector
from cloudtag.review.tagging.session import SavedTag, TaggingSession, build_saved_card
from cloudtag.review.tagging.tiles import find_infrared_band
from cloudtag.review.tagging.viewer import PENDING, Viewer


class _PolygonChange(msgspec.Struct):
    scene: str
    before: Polygon | None
    after: Polygon | None


def create_viewer_routes(
    viewer: Viewer, polygons: PolygonFiles, changes: ChangeCounter, session: TaggingSession | None
) -> Blueprint:
    """Return the viewer's routes.

    Args:
        viewer: The source of map tiles.
        polygons: The corrections.
        changes: Counts what the last run changed.
        session: The tags, or None if there is no tag file.
    """
    routes = Blueprint("viewer", __name__)
    tiles = viewer.tiles
    masks = tiles.masks
    collector = StatisticsCollector(tiles, viewer.is_in_use)

    def get_saved_tags() -> dict[TileKey, SavedTag]:
        return session.get_saved_tags() if session else {}

    def parse_map_tile() -> tuple[str, Box, int]:
        bounds = require_scene(tiles, name := request.args["scene"]).grid.bounds
        step, column, row = (int(request.args[key]) for key in ("step", "column", "row"))
        if not (0 < step <= get_max_step(bounds) and step.bit_count() == 1):
            abort(404, "No such zoom level.")
        box = Box.create_square(row, column, 1).convert_to_pixels(
            MAP_TILE_SIZE
        ) & bounds.convert_to_cells(step)
        if not box.area:
            abort(404, "No such tile in this scene.")
        return name, box, step

    @routes.get("/viewer")
    def get_viewer_page() -> str:
        return render_template("viewer.html")

    @routes.get("/legend")
    def get_legend() -> Response:
        codes = {"clear": CLEAR, "thick": THICK, "thin": THIN, "shadow": SHADOW, "nodata": NODATA}
        tints = {name: pictures.TINTS.get(code) for name, code in codes.items()}
        tints["nodata"] = pictures.CLASS_COLOURS[NODATA]
        ramp = pictures.render_heatmap(np.linspace(0, 1, 101)[None])[0].tolist()
        return jsonify(codes=codes | {"pending": PENDING}, tints=tints, ramp=ramp)

    @routes.get("/scenes")
    def list_scenes() -> Response:
        disputed = Counter(key.scene for key, x in get_saved_tags().items() if x.is_disputed)
        statistics = collector.get_statistics()
        changed = changes.get_counts()
        rows = [
            asdict(values or MaskStatistics())
            | {"name": name, "disputed": disputed[name], "changed": changed.get(name)}
            for name, values in statistics.items()
        ]
        return jsonify(scenes=rows, pending=[*statistics.values(), *changed.values()].count(None))

    @routes.get("/scene")
    def get_scene() -> Response:
        bounds = require_scene(tiles, name := request.args["scene"]).grid.bounds
        scene_polygons, errors = polygons.read_polygons(name)
        saved = get_saved_tags()
        return jsonify(
            name=name,
            width=bounds.right,
            height=bounds.bottom,
            maxStep=get_max_step(bounds),
            tileSize=tiles.tile_size,
            infrared=find_infrared_band(tiles.scenes[name]),
            layers={
                layer: {"producer": mask.producer, "key": mask.key, "run": mask.run_directory}
                for layer, mask in get_mask_layers(masks, name).items()
            },
            tags=[serialize_card(build_saved_card(x, saved[x])) for x in saved if x.scene == name],
            polygons=scene_polygons,
            corrections=str(polygons.reader.root),
            errors=errors,
        )

    @routes.get("/image")
    def get_image_tile() -> Response:
        name, box, step = parse_map_tile()
        image, fraction = viewer.render_image(name, box, step, require_view(request.args["view"]))
        # JPEG would blur the single pixels that a user zooms in to see, and PNG is slow.
        suffix, mimetype = (".bmp", "image/bmp") if step == 1 else (".jpg", "image/jpeg")
        content = pictures.encode_image(image, suffix)
        return Response(content, mimetype=mimetype, headers=_build_tile_headers(fraction))

    @routes.get("/mask")
    def get_mask_tile() -> Response:
        """Return the bytes of the two planes of a `layer`, each MAP_TILE_SIZE + 2 pixels wide."""
        name, box, step = parse_map_tile()
        mask = get_mask_layers(masks, name).get(request.args.get("layer", "current"))
        if not mask:
            abort(404, "This scene has no such mask. Reload the page.")
        layers, fraction = viewer.read_mask(name, mask, box, step)
        headers = _build_tile_headers(fraction) | {"Content-Encoding": "deflate"}
        compressor = zlib.compressobj(1, strategy=zlib.Z_RLE)
        content = compressor.compress(layers.data) + compressor.flush()
        return Response(content, mimetype="application/octet-stream", headers=headers)

    @routes.get("/uncertain")
    def list_uncertain_regions() -> Response:
        require_scene(tiles, name := request.args["scene"])
        mask = masks.get_mask(name)
        boxes, fraction = viewer.find_uncertain_regions(name, mask) if mask else ([], 1)
        if session:
            session.register_tiles(TileKey(name, box) for box in boxes)
        return jsonify(regions=list(map(serialize_box, boxes)), readyFraction=fraction)

    @routes.post("/polygons")
    def save_polygon() -> Response:
        change = msgspec.convert(request.get_json(), _PolygonChange)
        require_scene(tiles, change.scene)
        # A GIS may have added fields to the polygon, which a later redo or undo must restore.
        before = change.before and polygons.find_saved(change.scene, change.before)
        return jsonify(
            before=before, after=polygons.replace(change.scene, change.before, change.after)
        )

    return routes


def _build_tile_headers(ready_fraction: float) -> dict[str, str]:
    return {"Ready-Fraction": str(ready_fraction), "Cache-Control": "no-store"}
