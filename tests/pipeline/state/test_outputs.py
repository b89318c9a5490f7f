import numpy as np
import pytest
import rasterio
from helpers import UTM, write
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

from cloudtag.data.errors import OptionError
from cloudtag.data.io.geotiff import write_layer
from cloudtag.data.io.rasters import Grid
from cloudtag.pipeline.state.outputs import Outputs


def test_a_changed_file_is_kept_each_time(tmp_path):
    outputs = Outputs(tmp_path)
    outputs.publish_text("a/b.txt", "key", "ours")
    for edit in ("first edit", "second edit"):
        (tmp_path / "a/b.txt").write_text(edit)
        assert not outputs.is_current("a/b.txt", "key")
        outputs.publish_text("a/b.txt", "key", "ours")
    outputs.publish_text("a/b.txt", "other", "ours again")
    kept = {path.name: path.read_text() for path in (tmp_path / "kept/a").iterdir()}
    assert kept == {"b.txt": "first edit", "b-2.txt": "second edit"}


def test_a_failed_write_leaves_the_old_file(tmp_path):
    outputs = Outputs(tmp_path)
    outputs.publish_text("a.txt", "old", "whole")
    with pytest.raises(OSError, match="disk"), outputs.publish("a.txt", "new") as temporary_path:
        temporary_path.write_text("ha")
        raise OSError("disk full")
    assert outputs.is_current("a.txt", "old")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".cloudtag", "a.txt"]


def test_a_foreign_file_is_refused(tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(OptionError, match=r"summary\.csv.*--out"):
        Outputs(tmp_path).require_free(["run.json", "summary.csv"])


POINTS = [GroundControlPoint(row, col, col / 99, row / 99) for row, col in [(0, 0), (9, 0), (0, 9)]]
TERMS = [1.0] + [0.0] * 19
CAMERA = RPC(0, 1, 45, 1, TERMS, TERMS, 5, 5, 9, 1, TERMS, TERMS, 5, 5)


@pytest.mark.parametrize(
    "georeferencing", [{}, UTM, {"gcps": POINTS, "crs": "EPSG:4326"}, {"rpcs": CAMERA}]
)
def test_a_layer_lies_on_its_scenes_grid(tmp_path, georeferencing):
    values = np.random.default_rng(0).integers(0, 2, (600, 2100), np.uint8)
    with rasterio.open(write(tmp_path / "scene.tif", values, **georeferencing)) as scene:
        write_layer(
            tmp_path / "a.tif", lambda box: values[box.slices], Grid.from_dataset(scene), "x", None
        )
        with rasterio.open(tmp_path / "a.tif") as layer:
            assert (layer.crs, layer.transform, layer.rpcs) == (
                scene.crs,
                scene.transform,
                scene.rpcs,
            )
            assert [p.x for p in layer.gcps[0]] == [p.x for p in scene.gcps[0]]
            assert layer.gcps[1] == scene.gcps[1]
            assert layer.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
            assert layer.nodata == 255
            np.testing.assert_array_equal(layer.read(1), values)
