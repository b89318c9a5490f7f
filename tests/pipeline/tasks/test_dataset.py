"""ExportDataset, as a user runs it."""

import csv
import json

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from affine import Affine
from helpers import BANDS, UTM, read, run, write

import cloudtag
from cloudtag.data.synthetic import demo
from cloudtag.pipeline.steps.export_dataset import DatasetExporter, ExportConfig


def run_export(project, *arguments, code=0):
    options = "--scenes", "scenes", "--labels", "out", "--out", "set", "--chip-size", 200
    actual, output = run("ExportDataset", *options, *arguments, cwd=project.root)
    assert actual == code, output
    return output


def test_chips_hold_the_pixels_and_labels_of_their_scene(project):
    run_export(project, "--polygons")
    root = project.root / "set"
    manifest = json.loads((root / "manifest.json").read_text())
    rows = list(csv.DictReader((root / "chips.csv").open()))
    assert manifest["labels"] == "model-labelled"
    assert manifest["made_by"]["settings"]["refine"] == 1
    assert len({(row["scene"], row["split"]) for row in rows}) == 4
    assert len(rows) == 4 * 9
    for row in (row for row in rows if row["scene"] == "a"):
        x, y = int(row["x"]), int(row["y"])
        scene = cloudtag.open_scene(project.root / "scenes/a.tif")

        def cut_chip(layer, fill, x=x, y=y):
            return np.pad(layer, (0, 88), constant_values=fill)[y : y + 200, x : x + 200]

        with rasterio.open(root / row["image"]) as chip:
            np.testing.assert_array_equal(chip.read(3), cut_chip(scene.read("red"), 0))
            assert chip.transform @ (0, 0) == scene.grid.transform @ (x, y)
        percent = cut_chip(project.read_layer("a", "probability"), 255)
        is_ignored = (percent == 255) | ((percent >= 40) & (percent < 60))
        for column, layer in (("mask", "masks"), ("classes", "classes")):
            expected = np.where(is_ignored, 255, cut_chip(project.read_layer("a", layer), 255))
            np.testing.assert_array_equal(read(root / row[column]), expected)
    shapes = pyogrio.raw.read(root / "clouds.gpkg", where="scene = 'a'")[2]
    assert shapely.area(shapely.from_wkb(shapes)).sum() == pytest.approx(
        900 * project.read_layer("a").sum()
    )

    assert "Nothing to do" in run_export(project, "--polygons")
    write(root / rows[0]["mask"], np.uint8([[7]]))
    write(project.root / "out/masks/b.tif", 1 - project.read_layer("b"))
    output = run_export(project, "--chip-size", 512, code=1)
    assert "b.tif: missing, or changed" in output
    assert read(root / "kept" / rows[0]["mask"]) == 7
    assert len(list(root.glob("[tv]*/*/*.tif"))) == 3 * 3


def test_labels_of_other_scenes_are_refused(project):
    assert "no finished run" in run_export(project, "--labels", "scenes", code=1)
    (project.root / "scenes/b.tif").replace(project.root / "scenes/a.tif")
    assert "changed since" in run_export(project, "--scenes", "scenes/a.tif", code=1)


@pytest.fixture(scope="module")
def masked_root(tmp_path_factory):
    """Two dates of each of five locations, which are masked. Locations 0 to 2 have cloud."""
    root = tmp_path_factory.mktemp("dataset")
    cloudy = demo.generate_cloudy_scene(4, 192)[0].astype(np.float32)
    forest = np.ones_like(cloudy) * np.float32([0.03, 0.05, 0.03, 0.3])[:, None, None]
    for location, date in np.ndindex(5, 2):
        transform = Affine.translation(5000 * location + 100 * date, 0) @ UTM["transform"]
        path = root / f"scenes/{location}-{date}.tif"
        image = cloudy if location < 3 and date else forest
        write(path, image, BANDS, **UTM | {"transform": transform})
    cloudtag.mask(root / "scenes", out=root / "out")
    return root


@pytest.mark.parametrize(
    ("locations", "split_count", "cloudy_splits", "warning"),
    [
        ("01234", 3, {"train", "validation", "test"}, ""),
        ("0134", 3, {"train", "validation"}, "The test split has no cloud, since only 2 of the 4"),
        ("01", 1, {"train"}, "All chips are for training"),
    ],
)
def test_splits_have_separate_footprints_and_cloud_if_possible(
    masked_root, tmp_path, caplog, locations, split_count, cloudy_splits, warning
):
    config = ExportConfig(
        scene_root=masked_root / f"scenes/[{locations}]*.tif",
        labels_directory=masked_root / "out",
        output_directory=tmp_path,
    )
    DatasetExporter(config).publish("key")
    rows = list(csv.DictReader((tmp_path / "chips.csv").read_text().splitlines()))
    assert len({(row["scene"][0], row["split"]) for row in rows}) == len(locations)
    assert len({row["split"] for row in rows}) == split_count
    assert {row["split"] for row in rows if float(row["cloud_share"])} == cloudy_splits
    warnings = json.loads((tmp_path / "manifest.json").read_text())["warnings"]
    assert [text[: len(warning)] for text in warnings] == [warning] * bool(warning)
    assert warning in caplog.text
