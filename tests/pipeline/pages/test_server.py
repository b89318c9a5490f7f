"""The server of TagTiles, without a browser."""

import json
import re
from urllib.parse import urlencode, urljoin, urlsplit

import pytest
import requests
from browser import start_server
from helpers import run

from cloudtag import CloudtagError
from cloudtag.pipeline import TagTiles

OPTIONS = "--scenes", "scenes", "--tags", "tags.csv", "--out", "out"
TAGS = "scene,x,y,size,tag\nclear,64,0,64,cloudy\n"
POLYGON = {"tag": "cloud", "parts": [[[[0, 0], [9, 0], [9, 9], [0, 0]]]]}
MAP_TILE = "scene=a&step=1&column=0&row=0&view=true"
TILE = {"scene": "a", "x": 0, "y": 0, "size": 64}
POINT = {"scene": "a", "x": 0, "y": 0, "split": "test"}  # which the server has not drawn
ROUTES = {
    "/tags": {"changes": [TILE | {"before": None, "after": {"tag": "clear", "auto": False}}]},
    "/polygons": {"scene": "a", "before": None, "after": POLYGON},
    "/view": {"view": "haze"},
    "/sheet": {"passed": []},
    "/run": {"action": "cancel"},
    "/next-points": {"split": "train"},
    "/saved-sheet": {"scene": "", "tag": ""},
    "/tile?scene=a&x=0&y=0&size=64&view=true": None,
    **dict.fromkeys(
        ("/", "/saved", "/viewer", "/points", "/status", "/session", "/scenes", "/legend")
    ),
    **dict.fromkeys(("/leaflet/leaflet.css", "/static/icon.svg")),
    **{f"/{name}?{MAP_TILE}": None for name in ("scene", "image", "mask", "uncertain")},
}


@pytest.fixture(scope="module")
def server(trained, tmp_path_factory):
    """The project's directory, and the URL of a server that the tests share."""
    root = trained.copy_to(tmp_path_factory.mktemp("server") / "project").root
    for name in ("tags.csv", "out/contradicted-tags.csv"):
        (root / name).write_text(TAGS)
    with start_server(*OPTIONS, cwd=root) as url:
        yield root, url


def send_request(url, path, content=None, query=None, **headers):
    """Send a request with the `query` of the printed `url`, or with another."""
    with requests.Session() as session:
        session.trust_env = False  # no proxy
        return session.request(
            "POST" if content else "GET",
            urljoin(url, "/") + path[1:],
            params=urlsplit(url).query if query is None else query,
            data=content and json.dumps(content),
            headers={"Content-Type": "application/json"} | headers,
        )


def test_disputed_tags_come_first(server):
    first, second, *_ = send_request(server[1], "/sheet", {"passed": []}).json()["tiles"]
    assert (first["scene"], first["x"], first["saved"]["tag"]) == ("clear", 64, "cloudy")
    assert second["why"] == "Proposed by the last run"


@pytest.mark.parametrize(("path", "content"), ROUTES.items())
def test_each_route_needs_the_token_and_the_servers_own_origin(server, path, content):
    assert_guarded(server, path, content)
    assert send_request(server[1], path, content).status_code == 200


def test_labelling_a_point_and_starting_a_run_need_them_too(server):
    url = server[1]
    point = send_request(url, "/next-points", {"split": "test"}).json()["queue"][0]
    change = point | {"before": None, "after": "cloud"}
    for path, content in ((f"/point-image?{urlencode(point)}", None), ("/point-label", change)):
        assert_guarded(server, path, content)
        assert send_request(url, path, content).status_code == 200
    assert_guarded(server, "/run", {"action": "start"})
    assert send_request(url, "/status").json()["activity"]["state"] == "idle"


def assert_guarded(server, path, content):
    root, url = server
    port = urlsplit(url).port
    files = {file: file.read_bytes() for file in root.glob("*") if file.is_file()}
    entries = set(root.iterdir())
    for query in ("", "token=", "token=é", urlsplit(url).query[:-1]):
        assert send_request(url, path, content, query).status_code == 403
    assert send_request(url, path, content, "", Cookie=f"cloudtag-{port}=0").status_code == 403
    assert send_request(url, path, content, Origin="http://elsewhere.example").status_code == 403
    assert send_request(url, path, content, Host=f"elsewhere.example:{port}").status_code == 400
    assert set(root.iterdir()) == entries
    assert {file: file.read_bytes() for file in files} == files


def test_the_token_is_exchanged_for_a_cookie(server):
    url = server[1]
    assert re.fullmatch(r"token=[0-9a-f]{48}", urlsplit(url).query)
    cookie, *attributes = send_request(url, "/").headers["Set-Cookie"].split("; ")
    assert {"HttpOnly", "SameSite=Strict"} <= set(attributes)
    assert send_request(url, "/session", query="", Cookie=cookie).status_code == 200
    assert "Set-Cookie" not in send_request(url, "/", query="").headers


@pytest.mark.parametrize(
    ("path", "content", "status"),
    [
        ("/polygons", {"scene": "../a", "before": None, "after": POLYGON}, 404),
        ("/polygons", {"scene": "a", "before": None, "after": {"tag": 1}}, 400),
        ("/tags.csv", None, 404),
        ("/run", {"action": "--retrain"}, 400),
        ("/next-points", {"split": "all"}, 400),
        ("/point-label", POINT | {"before": None, "after": "cloud"}, 404),
        ("/point-label", POINT | {"before": None, "after": "fog"}, 400),
        (f"/point-image?{urlencode(POINT)}", None, 404),
        (f"/mask?{MAP_TILE}&layer=other", None, 404),
        ("/static/%2E%2E%2Fserver.py", None, 404),
        ("/leaflet/..%2F__init__.py", None, 404),
        ("/image?scene=a&step=3&column=0&row=0&view=true", None, 404),
        ("/mask?scene=a&step=1&column=-1&row=0", None, 404),
        ("/tile?scene=a&x=0&y=0&size=500&view=true", None, 404),
    ],
)
def test_an_invalid_request_is_refused(server, path, content, status):
    assert send_request(server[1], path, content).status_code == status


def test_a_page_without_the_token_shows_the_remedy(server):
    response = send_request(server[1], "/viewer", query="", Accept="text/html")
    assert response.text.endswith("Open the URL that cloudtag printed.")


@pytest.mark.parametrize("path", ["/tags", "/run", "/next-points"])
def test_a_change_must_be_json(server, path):
    response = send_request(server[1], path, ROUTES[path], **{"Content-Type": "text/plain"})
    assert response.status_code == 415


def test_a_port_in_use_is_named(server):
    root, url = server
    exit_code, output = run("TagTiles", *OPTIONS, "--port", urlsplit(url).port, cwd=root)
    assert exit_code == 1
    assert f"Port {urlsplit(url).port} is in use" in output


@pytest.mark.parametrize(
    ("name", "message"), [("out/masks", "the run writes there"), ("fixes.gpkg", "Give a directory")]
)
def test_polygons_need_a_directory_of_their_own(tmp_path, name, message):
    (tmp_path / "fixes.gpkg").touch()
    paths = {"scenes": "scenes", "tags": "tags.csv", "out": "out", "corrections": name}
    with pytest.raises(CloudtagError, match=message):
        TagTiles(**{option: tmp_path / path for option, path in paths.items()}).run()
