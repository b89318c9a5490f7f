"""Every interface gives the same layers for the same pixels."""

from functools import cache

import numpy as np
import pytest
import rioxarray
from affine import Affine
from helpers import BANDS, UTM, read, run_command, write

import cloudtag
from cloudtag.data.synthetic import demo
from cloudtag.pipeline.steps.tag_masks import CurrentMasks
from cloudtag.pipeline.tasks.predict import PredictMasks

LAYERS = ("masks", "classes", "probability")
NODATA, FILL = 7, 65535
BUFFERED = {"buffer": 9, "shadow_threshold": 0.3, "shadow_buffer": 14}
# Each scene spans two of the network's windows. At 3 m it is resampled.
SHAPES = {3: (110, 3600), 10: (110, 1100), 30: (1100, 110)}


@cache
def create_counts(height, width):
    """Return counts with declared nodata, a border of undeclared fill, and a saturated patch."""
    image = np.nan_to_num(demo.generate_cloudy_scene(0, 256)[0], nan=0.1)
    length, breadth = max(height, width), min(height, width)
    counts = (1e4 * np.tile(image, (1, 1, 15))[:, :breadth, :length]).clip(10).astype(np.uint16)
    seam = length * 14 // 15
    counts[:, 40:70, seam - 150 : seam + 20] = counts[:, :, 300:302] = NODATA
    counts[:, :15, length // 2 :] = counts[:, 85:100, 500:520] = FILL
    return counts if width > height else counts.transpose(0, 2, 1)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("equal")
    for metres, shape in SHAPES.items():
        grid = UTM | {"transform": UTM["transform"] @ Affine.scale(metres / 10)}
        write(
            root / f"scenes/{metres}.tif", create_counts(*shape), BANDS, 1e-4, nodata=NODATA, **grid
        )
    return root


@pytest.fixture(scope="module", params=[{}, BUFFERED], ids=["plain", "buffer"])
def settings(request, root):
    """Write each task's layers with these options."""
    settings = request.param
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    PredictMasks(scenes=root / "scenes", out=root / "task", **settings).run()
    assert run_command("mask", "scenes", "--out", "command", *flags, cwd=root)[0] == 0
    cloudtag.label(root / "scenes", out=root / "labelling", **settings)
    return settings


@pytest.fixture(scope="module")
def model():
    return cloudtag.load_model(device="cpu")


def read_layers(directory, metres):
    return np.stack([read(directory / layer / f"{metres}.tif") for layer in LAYERS])


def stack_layers(result):
    percent = np.nan_to_num(100 * np.asarray(result.probability, float), nan=255)
    return np.stack([result.mask, result.classes, percent.astype(np.uint8)])


@pytest.mark.parametrize("metres", SHAPES)
@pytest.mark.parametrize("route", ["command", "labelling", "array", "cube", "chunks", "viewer"])
def test_each_route_gives_the_layers_of_the_task(root, model, settings, route, metres):
    file = root / f"scenes/{metres}.tif"
    expected = read_layers(root / "task", metres)
    counts = create_counts(*SHAPES[metres])
    is_saturated = np.zeros(sorted(SHAPES[metres]), bool)
    is_saturated[85:100, 500:520] = True
    is_nodata = np.isin(counts[0], (NODATA, FILL)) & ~(
        is_saturated.T if metres == 30 else is_saturated
    )
    np.testing.assert_array_equal(expected[0] == 255, is_nodata)
    assert set(np.unique(expected[0])) == {0, 1, 255}

    if route == "array":
        array = np.ma.masked_equal(counts, NODATA)
        options = {"scale": 1e-4, "offset": 0, "resolution": metres, **settings}
        actual = stack_layers(model.predict(array, BANDS, **options))
    elif route in ("cube", "chunks"):
        chunks = {"band": 3, "y": 97, "x": 701} if route == "chunks" else None
        cube = rioxarray.open_rasterio(file, chunks=chunks)
        actual = stack_layers(model.predict(cube, **settings).compute())
    elif route == "viewer":
        # The viewer predicts with no buffer, so with one it shows the layers of a run.
        scene = cloudtag.open_scene(file)
        run_directory = root / "labelling" if settings else None
        mask = CurrentMasks(lambda: run_directory, {scene.name: scene}, 0).get_mask(scene.name)
        expected = expected[1:]
        actual = np.zeros_like(expected)
        for tile in scene.grid.bounds.split_into_tiles(512):
            actual[:, *tile.slices] = mask.read(tile, 1)
    else:
        actual = read_layers(root / route, metres)
    np.testing.assert_array_equal(actual, expected)
