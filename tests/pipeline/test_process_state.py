"""A library call leaves its caller's process as it was, and costs no needless AWS session."""

import json
import subprocess
import sys
from unittest import mock

import boto3
import numpy as np
import process_probe
from helpers import BANDS, UTM, read_rows, write
from rasterio.warp import transform_geom
from servers import serve_directory, set_aws_environment
from shapely.geometry import box, mapping

import cloudtag

IMAGE = np.random.default_rng(0).uniform(0.05, 0.15, (4, 128, 128)).astype("f4")


def test_concurrent_calls_change_no_process_setting(tmp_path):
    write(tmp_path / "scenes/a.tif", IMAGE, BANDS)
    write(tmp_path / "scenes/b.tif", 0.6 + 0.1 * IMAGE, BANDS)
    (tmp_path / "tags.csv").write_text("scene,x,y,size,tag\na,,,,clear\nb,,,,cloudy\n")
    with serve_directory(tmp_path) as site:
        command = [sys.executable, process_probe.__file__, tmp_path, site]
        result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert not result.returncode, result.stderr
    assert json.loads(result.stdout.splitlines()[-1]) == {}
    assert "NotGeoreferencedWarning" not in result.stderr


def test_boto3_sessions_do_not_grow_with_the_features_of_an_area_file(tmp_path, monkeypatch):
    """With AWS keys in the environment, rasterio creates a session for many of its calls."""
    scene = write(tmp_path / "a.tif", IMAGE, BANDS, **UTM)
    left, top = UTM["transform"] @ (0, 0)
    squares = [box(left + x, top - 200, left + x + 30, top - 100) for x in range(0, 1200, 40)]
    geometries = transform_geom(UTM["crs"], "EPSG:4326", list(map(mapping, squares)))
    features = [{"type": "Feature", "properties": {}, "geometry": x} for x in geometries]
    session_counts = []
    with serve_directory(tmp_path) as site:
        set_aws_environment(monkeypatch, site.removeprefix("http://"))
        for count in (2, 30):
            areas = tmp_path / f"{count}.geojson"
            areas.write_text(
                json.dumps({"type": "FeatureCollection", "features": features[:count]})
            )
            with mock.patch("boto3.Session", wraps=boto3.Session) as create_session:
                cloudtag.mask(scene, out=tmp_path / str(count), aoi=areas)
            assert len(read_rows(tmp_path / f"{count}/aoi.csv")) == count
            session_counts.append(create_session.call_count)
    assert session_counts[1] <= session_counts[0]
