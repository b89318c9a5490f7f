"""The server of the pages. It listens on loopback, and requires a token."""

import secrets
import uuid

import msgspec
from flask import (
    Flask,
    Response,
    abort,
    after_this_request,
    jsonify,
    redirect,
    request,
    send_from_directory,
)
from werkzeug.exceptions import HTTPException
from xstatic.pkg import leaflet

from cloudtag.data.errors import CloudtagError
from cloudtag.data.labels.polygon_files import PolygonFiles
from cloudtag.review.pictures import VIEWS
from cloudtag.review.tagging.changes import ChangeCounter
from cloudtag.review.tagging.page_state import PageState
from cloudtag.review.tagging.point_routes import create_point_routes
from cloudtag.review.tagging.points import PointSession
from cloudtag.review.tagging.route_support import require_view
from cloudtag.review.tagging.runs import Runner
from cloudtag.review.tagging.session import TaggingSession
from cloudtag.review.tagging.sheet_routes import create_sheet_routes
from cloudtag.review.tagging.status_routes import create_status_routes
from cloudtag.review.tagging.tiles import find_infrared_band
from cloudtag.review.tagging.viewer import Viewer
from cloudtag.review.tagging.viewer_routes import create_viewer_routes

HOST = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_app(
    viewer: Viewer,
    polygons: PolygonFiles,
    runner: Runner,
    page_state: PageState,
    sessions: tuple[TaggingSession, PointSession] | None,
    token: str,
) -> Flask:
    """Return the WSGI application of the pages.

    Args:
        viewer: The source of map tiles.
        polygons: The corrections.
        runner: Runs the labelling.
        page_state: Stores the selected view.
        sessions: The tags and the points, or None to serve only the viewer.
        token: The secret that every request must carry, as a query parameter or in a cookie.
    """
    app = Flask(__name__)
    app.config.update(TRUSTED_HOSTS=[HOST, "localhost"], MAX_CONTENT_LENGTH=2**24)
    app.jinja_env.globals["has_tags"] = bool(sessions)
    session_id = uuid.uuid4().hex  # keeps a browser from showing another server's cached images
    changes = ChangeCounter(viewer.tiles)
    tags = sessions[0] if sessions else None
    app.register_blueprint(create_viewer_routes(viewer, polygons, changes, tags))
    app.register_blueprint(create_status_routes(viewer.tiles.masks, changes, runner, sessions))
    if sessions:
        app.register_blueprint(create_sheet_routes(sessions[0]))
        app.register_blueprint(create_point_routes(sessions[1]))
    else:
        app.add_url_rule("/", "home", lambda: redirect("/viewer"))

    @app.before_request
    def require_same_origin() -> None:
        if request.origin not in (None, f"http://{request.host}"):
            abort(403, "Cross-origin requests are refused.")

    @app.before_request
    def require_token() -> None:
        # Cookies are not specific to a port, so each server needs a cookie name of its own.
        cookie_name = f"cloudtag-{request.host.rpartition(':')[2]}"

        def is_valid(candidate: str) -> bool:
            return secrets.compare_digest(candidate.encode(), token.encode())

        def set_cookie(response: Response) -> Response:
            response.set_cookie(cookie_name, token, httponly=True, samesite="Strict")
            return response

        if is_valid(request.args.get("token", "")):
            after_this_request(set_cookie)
        elif not is_valid(request.cookies.get(cookie_name, "")):
            abort(403, "The token is missing or outdated. Open the URL that cloudtag printed.")

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.get("/session")
    def get_session() -> Response:
        view = page_state.view if page_state.view in VIEWS else "true"
        infrared = sorted(set(map(find_infrared_band, viewer.tiles.scenes.values())), reverse=True)
        return jsonify(sessionId=session_id, view=view, infrared=infrared)

    @app.post("/view")
    def save_view() -> Response:
        page_state.update(view=require_view(request.get_json()["view"]))
        return jsonify()

    @app.get("/leaflet/<name>")
    def get_leaflet_file(name: str) -> Response:
        return send_from_directory(leaflet.BASE_DIR, name)

    @app.errorhandler(HTTPException)
    def format_http_error(error: HTTPException) -> tuple[Response, int]:
        if request.accept_mimetypes.best == "text/html":  # a page, not a script's request
            return Response(error.description, mimetype="text/plain"), error.code or 400
        return jsonify(error=error.description), error.code or 400

    @app.errorhandler(CloudtagError)
    @app.errorhandler(OSError)
    def format_user_error(error: Exception) -> tuple[Response, int]:
        return jsonify(error=str(error)), 409

    @app.errorhandler(KeyError)
    @app.errorhandler(TypeError)
    @app.errorhandler(ValueError)
    @app.errorhandler(msgspec.ValidationError)
    def format_request_error(error: Exception) -> tuple[Response, int]:
        return jsonify(error=f"The request is malformed ({error!r}). Reload the page."), 400

    return app
