"""Scenes in a bucket of an S3 server on loopback."""

import json
import multiprocessing
import os
import subprocess
import sys

import items
import numpy as np
import pytest
import rasterio.shutil
from helpers import BANDS, UTM, read, write
from servers import serve_bucket, serve_requests, truncate_response
from werkzeug import Response

import cloudtag
from cloudtag.data.errors import SceneError
from cloudtag.data.io import retries
from cloudtag.data.io.locations import parse_location

VALUES = np.random.default_rng(0).integers(100, 9000, (384, 384), np.uint16)
IMAGE = np.random.default_rng(0).uniform(0.05, 0.2, (4, 40, 40)).astype("f4")
READ_IN_THREAD = """
import sys, numpy
from concurrent.futures import ThreadPoolExecutor
from cloudtag.data.io.locations import parse_location
from cloudtag.data.io.rasters import open_raster
from cloudtag.data.io.sources import Source

def read_band():
    path = parse_location("s3://private/scene/red.jp2")
    assert path.is_file() and list(path.parent.iterdir()) == [path]
    with path.open("rb") as file:
        assert b"jP" in file.read(8)
    with open_raster(Source(path), is_held=True) as dataset:
        return dataset.read(1)

numpy.save(sys.argv[1], ThreadPoolExecutor().submit(read_band).result())
"""


@pytest.fixture(autouse=True)
def skip_backoff(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_DELAY", 0)
    monkeypatch.setitem(retries.GDAL_OPTIONS, "GDAL_HTTP_RETRY_DELAY", "0.001")


def test_jp2_in_a_requester_pays_bucket_is_read_from_its_endpoint_alone(tmp_path, monkeypatch):
    """GDAL's default endpoint and every proxy are a second loopback server, which counts."""
    stray_count = multiprocessing.Value("i")

    def require_payment(request):
        return request.headers.get("x-amz-request-payer") != "requester" and Response(status=403)

    def count_stray(_request):
        stray_count.value += 1
        return Response(status=403)

    lossless = {"reversible": True, "quality": 100, "blockxsize": 128, "blockysize": 128}
    plain = write(tmp_path / "red.tif", VALUES, **UTM)
    rasterio.shutil.copy(plain, tmp_path / "red.jp2", "JP2OpenJPEG", **lossless)
    with (
        serve_bucket(monkeypatch, "private", require_payment) as bucket,
        serve_requests(count_stray) as decoy,
    ):
        bucket.upload_file(tmp_path / "red.jp2", "scene/red.jp2")
        defaults = f"AWS_S3_ENDPOINT={decoy}\nAWS_HTTPS=NO\nAWS_VIRTUAL_HOSTING=FALSE"
        (tmp_path / "gdalrc").write_text(f"[configoptions]\n{defaults}\nGDAL_NUM_THREADS=4\n")
        environment = os.environ | {
            **dict.fromkeys(("http_proxy", "https_proxy"), f"http://{decoy}"),
            "no_proxy": "127.0.0.1",
            "AWS_REQUEST_PAYER": "requester",
            "GDAL_CONFIG_FILE": str(tmp_path / "gdalrc"),
        }
        command = [sys.executable, "-c", READ_IN_THREAD, tmp_path / "red.npy"]
        result = subprocess.run(command, env=environment, capture_output=True, timeout=200)
    assert stray_count.value == 0
    assert not result.returncode, result.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "red.npy"), VALUES)


@pytest.fixture(scope="module")
def bucket():
    """Denies keys with "denied", and under unlisted/ both listings and missing keys."""

    def enforce_policy(request):
        is_unlisted = request.args.get("prefix", "").startswith("unlisted/")
        is_hidden = "unlisted/" in request.path and not request.path.endswith((".tif", ".json"))
        is_denied = "denied" in request.path or request.path.endswith("secured.tif.msk")
        return (is_unlisted or is_hidden or is_denied) and Response(status=403)

    with (
        pytest.MonkeyPatch.context() as patch,
        serve_bucket(patch, "archive", enforce_policy) as bucket,
    ):
        yield bucket


@pytest.mark.parametrize("prefix", ["listed", "unlisted"])
def test_denied_band_is_an_error_and_not_a_missing_band(bucket, tmp_path, prefix):
    item = items.relink_assets(items.write_earth_search_item(tmp_path, "e"), tmp_path / "e", ".")
    for band in BANDS:
        bucket.upload_file(tmp_path / f"e/{band}.tif", f"{prefix}/{band}.tif")
    bucket.upload_file(tmp_path / "e/nir.tif", f"{prefix}/denied.tif")

    def open_with_nir_at(name):
        item["assets"]["nir"]["href"] = name
        bucket.put_object(Key=f"{prefix}/item.json", Body=json.dumps(item))
        return cloudtag.open_scene(f"s3://archive/{prefix}/item.json")

    assert tuple(open_with_nir_at("nir.tif").bands) == BANDS
    assert "nir is left out, as its file is missing" in open_with_nir_at("absent.tif").notes
    with pytest.raises(SceneError, match=r"denied\.tif: cannot be .*403"):
        open_with_nir_at("denied.tif")


def test_denied_mask_file_is_an_error(bucket, tmp_path):
    bucket.upload_file(write(tmp_path / "a.tif", IMAGE, BANDS), "masked/secured.tif")
    bucket.put_object(Key="masked/secured.tif.msk", Body=b"II*")
    with pytest.raises(SceneError, match=r"secured\.tif\.msk: cannot be reached"):
        cloudtag.open_scene("s3://archive/masked/secured.tif")


def summarize_mask(path):
    """Return a mask's shape and its number of nodata pixels."""
    return read(path).shape, (read(path) == 255).sum()


def test_one_process_sees_replaced_and_new_objects(bucket, tmp_path):
    def mask_prefix():
        results = cloudtag.mask("s3://archive/changing", out=tmp_path / "out")
        return {name: summarize_mask(path) for name, path in results.masks.items()}

    bucket.upload_file(write(tmp_path / "a.tif", IMAGE, BANDS, **UTM), "changing/a.tif")
    assert mask_prefix() == {"a": ((40, 40), 0)}
    write(tmp_path / "a.tif", IMAGE[:, :32], BANDS, **UTM)
    for name in "ab":
        bucket.upload_file(tmp_path / "a.tif", f"changing/{name}.tif")
    assert mask_prefix() == {"a": ((32, 40), 0), "b": ((32, 40), 0)}
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False),
        rasterio.open(tmp_path / "a.tif", "r+") as file,
    ):
        file.write_mask(np.arange(32)[:, None] + np.zeros(40) >= 2)
    bucket.upload_file(tmp_path / "a.tif.msk", "changing/b.tif.msk")
    assert mask_prefix() == {"a": ((32, 40), 0), "b": ((32, 40), 80)}


def test_short_read_of_an_object_is_retried(monkeypatch):
    request_count = multiprocessing.Value("i")

    def send_object(request):
        request_count.value += request.method == "GET"
        response = Response(b"0123456789", headers={"ETag": '"a"'})
        return truncate_response(response) if request_count.value == 1 else response

    with (
        serve_bucket(monkeypatch, "flaky", send_object),
        parse_location("s3://flaky/a.json").open("rb") as file,
    ):
        assert file.read() == b"0123456789"
    assert request_count.value == 2
