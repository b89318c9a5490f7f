"""One scene, written in many ways, gives the same reflectance or a refusal that names the cause."""

import random
import re

import numpy as np
import pytest
import rasterio.shutil
from helpers import BANDS, UTM, write
from products import pack_directory

from cloudtag import CloudtagError, ReadOptions, open_scene
from cloudtag.data.scenes.discovery import find_scenes

SCALINGS = [
    ("float32", 1, 0),
    ("float64", 1e-4, 0),
    ("int16", 1e-4, 0),
    ("uint16", 1e-4, 0),
    ("uint16", 1e-4, -0.1),
    ("uint16", 2e-5, -0.1),
    ("uint16", 2.75e-5, -0.2),
]
FILLS = {
    "float32": [0, np.nan, -9999, -0.1, -0.2],
    "float64": [0, np.nan, 65535],
    "int16": [0, -9999, -1000, 32767],
    "uint16": [0, 65535],
}
NUMBERS = ("B02", "B03", "B04", "B08")
BORDER = np.broadcast_to(np.arange(48) < 9, (40, 48))


def create_landscape(seed):
    """Plants, with a lake and a cloud."""
    spectra = np.array([(0.04, 0.06, 0.035, 0.35), (0.03, 0.025, 0.012, 0.006), (0.7,) * 4])
    cover = np.zeros(BORDER.shape, int)
    cover[:12, 20:], cover[25:, 30:] = 1, 2
    shading = np.random.default_rng(seed).uniform(0.8, 1.2, BORDER.shape)
    return spectra[cover].transpose(2, 0, 1) * shading


def write_layout(directory, raw, labels, tags, nodata, pick):
    """Write a stack or band files, and return the option --bands if they need it."""
    layout = pick(["stack", "unnamed", "erdas", "files", "R10m"])
    order = pick([[0, 1, 2, 3], [2, 1, 0, 3], [3, 2, 1, 0]])
    profile = UTM | {"nodata": nodata}
    if layout in ("files", "R10m"):
        for label, band in zip(labels, raw, strict=True):
            name = f"R10m/{label}.tif" if layout == "R10m" else f"x_{label}.tif"
            write(directory / name, band, None, *tags, **profile)
        return ()
    names = None if layout == "unnamed" else [labels[i] for i in order]
    path = write(directory / "a.tif", raw[order], names, *tags, **profile)
    if layout == "erdas":
        rasterio.shutil.copy(path, directory / "a.img", driver="HFA")
        path.unlink()
    return () if names else [BANDS[i] for i in order]


@pytest.mark.parametrize("seed", range(80))
def test_a_spelling_is_read_rightly_or_refused_by_name(tmp_path, seed):
    pick, ground = random.Random(seed).choice, create_landscape(seed)
    dtype, scale, offset = pick(SCALINGS)
    raw, fill = (ground - offset) / scale, pick(FILLS[dtype])
    raw = np.where(BORDER, fill, raw if scale == 1 else raw.round()).astype(dtype)
    # The tags, --scale, --offset, and the option that a refusal may name.
    *tags, given_scale, given_offset, cause = pick(
        [
            (scale, offset, None, None, None),
            (None, None, scale, offset, None),
            (scale, None, None, offset, None),
            (scale, -0.15, None, offset, None),
            (scale, None, None, None, "--offset"),
            (None, None, scale, None, "--offset"),
            (scale, offset or -0.1, None, None, "--offset"),
            (None, None, 1e-4 if scale != 1 else None, None, "--(scale|offset)"),
            (None, None, None, None, "--scale"),
        ]
    )
    may_hide_offset = (scale, offset) == (1e-4, -0.1) and cause
    labels = NUMBERS if may_hide_offset else pick([BANDS, NUMBERS])
    directory = tmp_path / "scene"
    bands = write_layout(directory, raw, labels, tags, pick([None, fill]), pick)
    if may_hide_offset and bands:  # nothing else says that it is Sentinel-2
        directory = directory.rename(tmp_path / "S2A_scene")
    if form := pick([None, "zip", "tar"]):
        pack_directory(directory, form)

    ((path,),) = find_scenes(tmp_path).values()
    try:
        scene = open_scene(path, ReadOptions.parse(bands, given_scale, given_offset))
        image = scene.read_box(BANDS, scene.grid.bounds)
    except CloudtagError as error:
        assert cause, error
        assert re.search(cause, str(error))
    else:
        np.testing.assert_allclose(image, np.where(BORDER, np.nan, ground), atol=6e-5)
