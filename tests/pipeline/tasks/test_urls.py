"""Scenes on an S3 server and a web server, both on loopback, give the masks of local files."""

import json
import multiprocessing
import tarfile

import items
import numpy as np
import pytest
from helpers import read, run, write
from servers import serve_bucket, serve_directory, serve_requests
from werkzeug import Response
from werkzeug.serving import make_ssl_devcert
from werkzeug.utils import send_file

import cloudtag
from cloudtag.data.synthetic import demo

SECRET = "not-for-any-log"


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """A raster, a directory of bands and an archive, with their masks in out/."""
    root = tmp_path_factory.mktemp("local")
    image = demo.generate_cloudy_scene(4, 320)[0].astype(np.float32)
    write(root / "scenes/a b.tif", image, demo.BANDS, tiled=True)
    for name, band in zip(demo.BANDS, image[:, :200], strict=True):
        write(root / f"scenes/bands/{name}.tif", band)
    with tarfile.open(root / "scenes/packed.tar", "w") as tar:
        tar.add(root / "scenes/bands", "packed")
    cloudtag.mask(root / "scenes", out=root / "out")
    return root


def predict_masks(scenes, directory, *options, fork=False, **environment):
    """Run the task, and assert that no secret is in its output or its files."""
    options += ("--log-level", "DEBUG") if fork else ()
    arguments = "--scenes", scenes, "--out", "out", *options
    code, output = run("PredictMasks", *arguments, cwd=directory, fork=fork, **environment)
    written = (file.read_bytes() for file in directory.glob("out/**/*") if file.is_file())
    assert not any(SECRET.encode() in content for content in (output.encode(), *written))
    return code, output


def read_probabilities(directory):
    return {file.name: read(file).tolist() for file in directory.glob("out/probability/*.tif")}


@pytest.fixture
def bucket(local, monkeypatch):
    with serve_bucket(monkeypatch, "archive", secret=SECRET) as bucket:
        for file in local.glob("scenes/**/*.*"):
            bucket.upload_file(file, file.relative_to(local).as_posix())
        yield bucket


# The workers of `cluster` inherit the endpoint from `bucket`, which must come first.
def test_cluster_that_outlives_a_change_in_a_bucket(local, bucket, cluster, tmp_path):
    options = "--cluster", cluster[0]
    code, output = predict_masks("s3://archive/scenes/", tmp_path, *options, fork=True)
    assert code == 0, output
    assert read_probabilities(tmp_path) == read_probabilities(local)
    assert len(read_probabilities(local)) == 3
    assert "Nothing to do" in predict_masks("s3://archive/scenes/", tmp_path)[1]

    dark = write(tmp_path / "new.tif", np.full((len(demo.BANDS), 9, 9), 0.05, "f4"), demo.BANDS)
    bucket.upload_file(dark, "scenes/a b.tif")
    assert predict_masks("s3://archive/scenes/a b.tif", tmp_path, *options)[0] == 0
    assert read(tmp_path / "out/masks/a b.tif").shape == (9, 9)
    assert "no such file" in predict_masks("s3://archive/typo", tmp_path)[1]


@pytest.fixture
def https_site(local, tmp_path, monkeypatch):
    """Yield the host of a server of signed URLs, and its count of ranges that start past 0."""
    range_count = multiprocessing.Value("i")

    def send_scene(request):
        range_count.value += bool(request.range and request.range.ranges[0][0])
        file = local / "scenes" / request.path[1:]
        if request.args.get("X-Amz-Signature") != SECRET or request.method != "GET":
            return Response(status=403)
        return send_file(file, request.environ) if file.is_file() else Response(status=404)

    certificate, key = make_ssl_devcert(str(tmp_path / "site"), cn="localhost")
    for name in ("CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GDAL_CURL_CA_BUNDLE"):
        monkeypatch.setenv(name, certificate)
    with serve_requests(send_scene, ssl_context=(certificate, key)) as host:
        yield host.replace("127.0.0.1", "localhost"), range_count


def test_signed_https_url(local, https_site, tmp_path):
    host, range_count = https_site
    for name, is_fresh in (("a%20b.tif", True), ("packed.tar", False)):
        url = f"https://user:{SECRET}@{host}/{name}?X-Amz-Signature={SECRET}"
        range_count.value = 0
        code, output = predict_masks(url, tmp_path, fork=True, fresh=is_fresh)
        assert code == 0, output
        assert range_count.value > 1
    expected = read_probabilities(local)
    del expected["bands.tif"]
    assert read_probabilities(tmp_path) == expected
    expired = f"https://{host}/a%20b.tif?X-Amz-Signature=old-{SECRET}"
    code, output = predict_masks(expired, tmp_path, fork=True)
    assert code == 1
    assert f"https://{host}/a%20b.tif: cannot be reached (403" in output
    assert read_probabilities(tmp_path) == expected


def test_glob_and_catalogue_in_a_bucket(bucket, tmp_path):
    item = items.relink_assets(items.write_earth_search_item(tmp_path, "e"), tmp_path, "../..")
    bucket.put_object(Key="stac/e/item.json", Body=json.dumps(item))
    bucket.put_object(
        Key="stac/all.json", Body=json.dumps(items.build_catalogue(item=["./e/item.json"]))
    )
    for file in tmp_path.glob("e/*.tif"):
        bucket.upload_file(file, f"e/{file.name}")
    for scenes in ("s3://archive/stac/all.json", "s3://archive/sc*/*.tif"):
        code, output = predict_masks(scenes, tmp_path)
        assert code == 0, output
    assert sorted(read_probabilities(tmp_path)) == ["a b.tif", "e.tif"]


@pytest.fixture
def download_url(tmp_path):
    """Serves a different scene for each `id`, all of the same size and with the same ETag."""
    for scene_id, value in (("1", 0.05), ("2", 0.6)):
        image = np.random.default_rng(0).normal(value, 0.005, (len(demo.BANDS), 40, 40))
        write(tmp_path / f"{scene_id}.tif", image.astype("f4"), demo.BANDS)

    def select_scene(request, _response):
        file = tmp_path / f"{request.args['id']}.tif"
        is_scene = request.path == "/download.tif"
        return is_scene and send_file(file, request.environ, etag="same", last_modified=1)

    with serve_directory(tmp_path, select_scene) as site:
        yield f"{site}/download.tif"


def test_urls_that_differ_only_in_their_query_are_two_scenes(download_url, tmp_path):
    local = cloudtag.mask([tmp_path / "1.tif", tmp_path / "2.tif"], out=tmp_path / "local")
    expected = [read(file).tolist() for file in local.probability.values()]
    urls = [f"{download_url}?id={scene_id}&sig={SECRET}" for scene_id in "12"]
    results = cloudtag.mask(urls, out=tmp_path / "out")
    assert sorted(read(file).tolist() for file in results.probability.values()) == sorted(expected)
    assert expected[0] != expected[1]
    assert all(name.startswith("download-") for name in results.masks)


def test_another_query_replaces_no_mask_but_a_new_token_is_the_same_scene(download_url, tmp_path):
    assert predict_masks(f"{download_url}?id=1&token={SECRET}", tmp_path)[0] == 0
    mask = tmp_path / "out/masks/download.tif"
    modified = mask.stat().st_mtime_ns
    assert predict_masks(f"{download_url}?id=1&token=new-{SECRET}", tmp_path)[0] == 0
    code, output = predict_masks(f"{download_url}?id=2&token={SECRET}", tmp_path)
    assert code == 1
    assert "another scene of that name" in output
    assert mask.stat().st_mtime_ns == modified
