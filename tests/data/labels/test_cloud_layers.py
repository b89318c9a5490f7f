"""SCL and QA_PIXEL are found wherever their products keep them."""

import items
import numpy as np
import products
import pytest
from affine import Affine
from helpers import BANDS, UTM, write

from cloudtag import CloudtagError
from cloudtag.data.errors import MaskError
from cloudtag.data.io.files import read_json
from cloudtag.data.io.rasters import Grid
from cloudtag.data.labels.codings import CLEAR, NODATA, THICK, UNKNOWN, decode
from cloudtag.data.labels.masks import read_classes
from cloudtag.data.scenes.discovery import find_scenes
from cloudtag.pipeline import Evaluate, TrainSegmenter
from cloudtag.pipeline.config import SegmenterConfig
from cloudtag.pipeline.steps.training_labels import load_masks

GRID = Grid(9, 9)
CLASSES = np.random.default_rng(0).integers(0, 2, (18, 24), np.uint8)
FINE = CLASSES.repeat(2, 0).repeat(2, 1)
COARSE = UTM | {"transform": UTM["transform"] @ Affine.scale(2)}
SCL = np.where(CLASSES, 9, 4).astype(np.uint16)


def write_safe(root):
    directory = products.write_sentinel2(root)
    products.write_jp2(directory / "GRANULE/G/IMG_DATA/R20m/T33_SCL_20m.jp2", SCL, **COARSE)
    products.write_jp2(directory / "GRANULE/G/IMG_DATA/R60m/T33_SCL_60m.jp2", SCL * 0 + 4, **COARSE)
    return directory


def write_landsat(root):
    directory = products.write_landsat(root)
    bits = np.where(FINE, 22280, 21824).astype(np.uint16)
    write(directory / f"{directory.name}_QA_PIXEL.TIF", bits, nodata=1, **UTM)
    return directory


def write_item(root):
    content = items.write_earth_search_item(root.parent, "a")
    content["assets"]["scl"] = {"href": str(write(root.parent / "scl.tif", SCL, **COARSE))}
    items.save_json(root / "a.json", content)


def write_stack(root):
    layers = [*products.encode_counts(1e-4), np.where(FINE, 9, 4).astype(np.uint16)]
    write(root / "a.tif", layers, (*BANDS, "SCL"), 1e-4, **UTM)


@pytest.mark.parametrize(
    ("write_product", "coding"),
    [
        (write_safe, "scl"),
        (lambda root: products.pack_directory(write_safe(root), "zip"), "scl"),
        (
            lambda root: products.pack_directory(write_landsat(root), "tar", is_flat=True),
            "QA_PIXEL",
        ),
        (write_item, "scl"),
        (write_stack, "scl"),
    ],
)
def test_a_product_is_its_own_truth_and_training_mask(write_product, coding, tmp_path):
    write_product(root := tmp_path / "scenes")
    (name,) = find_scenes(root)
    write(tmp_path / f"masks/{name}.tif", FINE, **UTM)
    Evaluate(masks=tmp_path / "masks", truth=root, coding=coding, out=tmp_path).run()
    scores = read_json(tmp_path / "metrics.json")["scenes"][name]
    assert (scores["f1"], scores["pixels"]) == (1, FINE.size)
    task = TrainSegmenter(scenes=root, masks=root, coding=coding)
    labelled = load_masks(task.build_config(SegmenterConfig))
    np.testing.assert_array_equal(labelled.labels[name](labelled.scenes[name].grid.bounds), FINE)


def test_a_product_without_one_is_skipped_and_a_changed_one_is_scored_again(tmp_path):
    root, masks = tmp_path / "scenes", tmp_path / "masks"
    level_1 = products.write_sentinel2(root, "1C")
    write_item(root)
    for name in ("a", level_1.stem):
        write(masks / f"{name}.tif", FINE, **UTM)
    both = items.save_json(tmp_path / "both.json", [str(root / "a.json"), str(level_1)])
    with pytest.raises(CloudtagError, match="has no layer SCL"):
        Evaluate(masks=masks, truth=both, coding="scl", out=tmp_path).run()
    assert list(read_json(tmp_path / "metrics.json")["scenes"]) == ["a"]
    with pytest.raises(CloudtagError, match="items need --coding scl"):
        Evaluate(masks=masks, truth=both, coding="binary", out=tmp_path).run()
    task = Evaluate(masks=masks, truth=root / "a.json", coding="scl", out=tmp_path)
    task.run()
    assert task.complete()
    write(tmp_path / "scl.tif", SCL[::-1], **COARSE)
    assert not task.complete()


def test_an_interpolated_scl_that_overshoots_is_still_read():
    assert decode(np.array([11, 12, 13]), "scl", None).tolist() == [CLEAR, NODATA, UNKNOWN]


@pytest.mark.parametrize("coding", ["qa-pixel", "scl"])
@pytest.mark.parametrize("names", [None, (*BANDS, ""), ("blue", "", "", "", "")])
def test_a_stack_without_the_layers_name_is_refused(tmp_path, coding, names):
    path = write(tmp_path / "a.tif", np.full((5, 9, 9), 4, np.uint16), names)
    with pytest.raises(MaskError, match="none of its 5 bands is named"):
        read_classes(path, coding, GRID, GRID.bounds)


def test_a_named_first_band_is_read_among_unnamed_ones(tmp_path):
    path = write(tmp_path / "a.tif", np.full((2, 9, 9), 22280, np.uint16), ("QA_PIXEL", ""))
    assert (read_classes(path, "qa-pixel", GRID, GRID.bounds) == THICK).all()


def test_a_reflectance_band_is_not_decoded_as_qa_pixel(tmp_path):
    path = write(tmp_path / "a.tif", np.arange(8000, 8081, dtype=np.uint16).reshape(9, 9))
    with pytest.raises(MaskError, match="which the coding 'qa-pixel' does not have"):
        read_classes(path, "qa-pixel", GRID, GRID.bounds)
