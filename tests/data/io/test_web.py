"""A raster on a web server reads as the local file does, whatever faults the server has."""

import hashlib
import itertools
import logging
import multiprocessing
import os
import pickle
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
from helpers import BANDS, UTM, write
from hypothesis import given
from hypothesis import strategies as st
from servers import serve_directory, truncate_response
from werkzeug import Response

from cloudtag import open_scene
from cloudtag.data.errors import SceneError
from cloudtag.data.io import retries
from cloudtag.data.io.files import get_file_signature
from cloudtag.data.io.locations import clear_metadata_cache, parse_location, redact_location
from cloudtag.pipeline import PredictMasks

SECRET = "not-for-any-log"
IMAGE = np.random.default_rng(0).uniform(0.05, 0.4, (4, 72, 80)).astype("f4")


@pytest.fixture(autouse=True)
def delays(monkeypatch):
    """Record the backoff in place of sleeping."""
    recorded = []
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=recorded.append))
    monkeypatch.setitem(retries.GDAL_OPTIONS, "GDAL_HTTP_RETRY_DELAY", "0.001")
    clear_metadata_cache()
    return recorded


def read_image(path):
    scene = open_scene(path)
    return scene.read_box(BANDS, scene.grid.bounds)


def write_with_side_files(root, suffixes):
    """Write a.tif, whose nodata or georeferencing is only in side files with `suffixes`."""
    image = IMAGE.copy()
    image[:, 10:14, 20:40] = 0.5
    path = write(root / "a.tif", image, BANDS, **({} if ".tfw" in suffixes else UTM))
    if ".msk" in suffixes:
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as dataset:
            dataset.write_mask(np.arange(72)[:, None] + np.zeros(80) >= 5)
    if ".aux.xml" in suffixes:
        band = '<PAMRasterBand band="{}"><NoDataValue>0.5</NoDataValue></PAMRasterBand>'
        bands = "".join(map(band.format, range(1, 5)))
        (root / "a.tif.aux.xml").write_text(f"<PAMDataset>{bands}</PAMDataset>")
    if ".tfw" in suffixes:
        (root / "a.tfw").write_text("3\n0\n0\n-3\n1000\n2000\n")
    return path


@pytest.mark.parametrize("query", ["", f"?a=1&sig={SECRET}"])
@pytest.mark.parametrize(
    ("suffixes", "nodata_count"), [([".aux.xml"], 80), ([".msk"], 400), ([".tfw"], 0), ([], 0)]
)
def test_side_files_are_read(tmp_path, caplog, suffixes, nodata_count, query):
    caplog.set_level(logging.DEBUG)
    path = write_with_side_files(tmp_path, suffixes)

    def require_signature(request, _response):
        if query and (request.args.get("sig") != SECRET or request.method != "GET"):
            return Response(status=403)
        return None

    with serve_directory(tmp_path, require_signature) as site:
        image = read_image(f"{site}/a.tif{query}")
        assert open_scene(f"{site}/a.tif{query}").grid == open_scene(path).grid
    assert np.isnan(image[0]).sum() == nodata_count
    np.testing.assert_array_equal(image, read_image(path))
    assert SECRET not in caplog.text


def test_new_side_file_changes_the_signature(tmp_path):
    write_with_side_files(tmp_path, [])
    with serve_directory(tmp_path) as site:
        original = get_file_signature(parse_location(f"{site}/a.tif"))
        (tmp_path / "a.tif.aux.xml").write_text("<PAMDataset/>")
        clear_metadata_cache()
        assert get_file_signature(parse_location(f"{site}/a.tif")) != original


@pytest.mark.parametrize(
    "answer", [Response(status=403), Response(status=400), Response("<!DOCTYPE html><p>Home")]
)
def test_server_without_404_has_no_side_files(tmp_path, answer):
    write(tmp_path / "a.tif", IMAGE, BANDS, **UTM)
    with serve_directory(tmp_path, lambda _, x: answer if x.status_code == 404 else x) as site:
        np.testing.assert_array_equal(read_image(f"{site}/a.tif"), IMAGE)


def test_denied_mask_file_is_an_error(tmp_path):
    write_with_side_files(tmp_path, [".msk"])
    denial = Response(status=403)
    with (
        serve_directory(tmp_path, lambda x, _: x.path == "/a.tif.msk" and denial) as site,
        pytest.raises(SceneError, match=r"a\.tif\.msk: cannot be reached \(403"),
    ):
        read_image(f"{site}/a.tif")


@pytest.mark.parametrize(
    ("name", "inject_fault"),
    [
        ("a.tif", lambda response: Response(status=503)),
        ("a.tif", lambda response: truncate_response(response, 0.97)),
        ("a.zip", truncate_response),
    ],
    ids=["503", "short read", "short read of an archive"],
)
def test_one_fault_in_any_request_is_retried(tmp_path, name, inject_fault):
    path = write(tmp_path / "a.tif", IMAGE, BANDS, scale=0.5, **UTM)  # its tags are at the end
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(path, "a.tif")
    expected = read_image(path)
    countdown = multiprocessing.Value("i")

    def intercept(_request, response):
        with countdown.get_lock():
            countdown.value -= 1
            return response if countdown.value else inject_fault(response)

    with serve_directory(tmp_path, intercept) as site:
        for fault_index in itertools.count(1):
            countdown.value = fault_index
            image = read_image(f"{site}/{name}")
            np.testing.assert_array_equal(image, expected, f"fault in request {fault_index}")
            if countdown.value > 0:
                break
    assert fault_index > 4


@pytest.mark.parametrize(
    ("status", "headers", "expected"),
    [(503, {}, [0.5, 1, 2]), (429, {"Retry-After": 999}, [30] * 3)],
)
def test_retries_are_bounded(tmp_path, delays, status, headers, expected):
    request_count = multiprocessing.Value("i")

    def refuse(_request, _response):
        request_count.value += 1
        return Response(status=status, headers=headers)

    with serve_directory(tmp_path, refuse) as site, pytest.raises(SceneError) as error:
        open_scene(f"{site}/a.tif?token={SECRET}")
    assert request_count.value == 4
    assert delays == expected
    assert str(status) in str(error.value)
    assert SECRET not in str(error.value)


def test_server_without_ranges_is_named(tmp_path):
    whole = Response(write(tmp_path / "a.tif", IMAGE, BANDS).read_bytes())
    with (
        serve_directory(tmp_path, lambda *_: whole) as site,
        pytest.raises(SceneError, match="range requests: status 200, expected 206"),
    ):
        open_scene(f"{site}/a.tif")


@pytest.mark.parametrize("has_etag", [True, False])
def test_replaced_file_is_read_anew(tmp_path, has_etag):
    def remove_validators(_request, response):
        for name in ("Last-Modified", *([] if has_etag else ["ETag"])):
            response.headers.pop(name, None)

    with serve_directory(tmp_path, remove_validators) as site:
        signatures = set()
        for image in (IMAGE, IMAGE / 2):
            write(tmp_path / "a.tif", image, BANDS, **UTM)
            scene = open_scene(f"{site}/a.tif")
            window = next(iter(scene.grid.bounds.split_into_tiles(32)))  # whose dataset stays open
            np.testing.assert_array_equal(scene.read_box(BANDS, window), image[:, :32, :32])
            signatures.add(get_file_signature(scene.path))
    assert len(signatures) == 2


@pytest.mark.parametrize(
    "credentials",
    [
        "X-Amz-Date={0}&X-Amz-Signature={0}",
        "X-Goog-Credential={0}&X-Goog-Signature={0}",
        "st={0}&se={0}&sp=rl&sv=2024&sr=c&skoid={0}&sktid={0}&skt={0}&ske={0}&sks=b&skv=1&sig={0}",
        "Expires={0}&Signature={0}&Key-Pair-Id=K",
    ],
)
def test_fresh_signature_is_the_same_file(credentials):
    bare = "http://127.0.0.1/a.tif"
    assert redact_location(f"{bare}?{credentials.format(1)}") == bare
    first, second = (redact_location(f"{bare}?id=7&{credentials.format(x)}") for x in (1, 2))
    assert first == second != redact_location(f"{bare}?id=8&{credentials.format(1)}")


@given(
    st.sampled_from(["sig", "token", "X-Amz-Signature", "query-id", "a=1&key"]),
    st.binary(max_size=4),
)
def test_redacted_url_hides_any_query_and_restores_it(parameter, seed):
    secret = hashlib.sha1(seed).hexdigest()
    url = f"http://user:{secret}@127.0.0.1/a.tif?{parameter}={secret}"
    redacted = redact_location(url)
    assert secret not in redacted + repr(parse_location(redacted))
    assert redact_location(redacted) == redacted == str(parse_location(url))
    assert parse_location(redacted).signed == url


def test_signature_reaches_a_spawned_worker_without_the_environment():
    url = f"http://127.0.0.1/a.tif?sig={SECRET}"
    task = pickle.dumps(PredictMasks(scenes=url))
    assert SECRET not in str(os.environ)
    script = (
        "import pickle, sys; from cloudtag.data.io.locations import parse_location;"
        "print(parse_location(pickle.load(sys.stdin.buffer).scenes).signed)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], input=task)
    assert output.decode().strip() == url
