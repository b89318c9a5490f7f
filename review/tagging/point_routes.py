"""The routes for points: the next ones to label, their images, and saving."""

import msgspec
from flask import Blueprint, Response, abort, jsonify, render_template, request

from cloudtag.data.labels.points import PointKey, PointLabel, Split
from cloudtag.review.tagging.points import PointSession


class _OfferedPoint(msgspec.Struct):
    scene: str
    x: int
    y: int
    split: Split

    @property
    def key(self) -> PointKey:
        return PointKey(self.scene, self.x, self.y)


class _LabelChange(_OfferedPoint):
    before: PointLabel | None
    after: PointLabel | None


def create_point_routes(session: PointSession) -> Blueprint:
    """Return the routes that offer and label the points of `session`."""
    routes = Blueprint("points", __name__)

    def require_offered(point: _OfferedPoint) -> PointKey:
        if not session.is_offered(point.key, point.split):
            abort(404, "No such point on offer. Reload the page.")
        return point.key

    def serialize_queue(split: Split) -> list[dict[str, object]]:
        return [key._asdict() | {"split": split} for key in session.get_queue(split)]

    @routes.get("/points")
    def get_points_page() -> str:
        return render_template("points.html", point_path=session.path)

    @routes.post("/next-points")
    def list_next_points() -> Response:
        split = Split(request.get_json()["split"])
        session.fill_queue(split)
        return jsonify(queue=serialize_queue(split))

    @routes.post("/point-label")
    def save_point_label() -> Response:
        change = msgspec.convert(request.get_json(), _LabelChange)
        key = require_offered(change)
        saved = session.save_label(key, change.split, change.before, change.after)
        return jsonify(saved=saved, queue=serialize_queue(change.split))

    @routes.get("/point-image")
    def get_point_image() -> Response:
        key = require_offered(msgspec.convert(request.args.to_dict(), _OfferedPoint, strict=False))
        headers = {"Cache-Control": "private, max-age=3600"}
        return Response(session.render_point(key), mimetype="image/png", headers=headers)

    return routes
