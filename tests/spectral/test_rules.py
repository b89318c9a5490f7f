import numpy as np
import pytest

from cloudtag.spectral.rules import TileFeatures
from cloudtag.spectral.settings import RuleSettings

BANDS = ("blue", "green", "red", "swir1")
FOREST, SAND = (0.085, 0.075, 0.05, 0.12), (0.2, 0.24, 0.31, 0.45)
SNOW, CLOUD = (0.8, 0.8, 0.8, 0.06), (0.6, 0.6, 0.6, 0.45)
WISP = (0.115, 0.1, 0.07, 0.14)


def compute_features(ground, patch=None, air=0.0):
    image = np.tile(np.float32(ground)[:, None, None], (1, 64, 64))
    image[:, 20:40, 20:40] = np.float32(patch or ground)[:, None, None]
    image[0] -= air
    return TileFeatures.from_bands(dict(zip(BANDS, image, strict=True)), bool(air), RuleSettings())


@pytest.mark.parametrize("air", [0, 0.04])
@pytest.mark.parametrize(
    ("ground", "patch", "tag"),
    [
        (FOREST, None, "clear"),
        (SAND, None, "clear"),
        (SNOW, None, "clear"),
        (FOREST, CLOUD, "cloudy"),
        (SNOW, CLOUD, "cloudy"),
        (CLOUD, None, "overcast"),
        (FOREST, WISP, None),
    ],
)
def test_rules_tag_only_what_is_plain(ground, patch, tag, air):
    assert compute_features(ground, patch, air).confident_tag == tag


def test_nodata_is_not_tagged():
    assert compute_features([np.nan] * 4, FOREST) is None


@pytest.mark.parametrize("gaps", [np.s_[::16], np.s_[:, :30], np.s_[0, 0]])
@pytest.mark.parametrize(("patch", "tag"), [(FOREST, "clear"), (CLOUD, "cloudy")])
def test_some_nodata_hides_neither_the_tile_nor_its_cloud(gaps, patch, tag):
    image = np.tile(np.float32(FOREST)[:, None, None], (1, 64, 64))
    image[:, 20:40, 40:60] = np.float32(patch)[:, None, None]
    for band in image:
        band[gaps] = np.nan
    assert (
        TileFeatures.from_bands(
            dict(zip(BANDS, image, strict=True)), False, RuleSettings()
        ).confident_tag
        == tag
    )
