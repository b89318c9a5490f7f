import numpy as np
import pytest

from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.tiles import Tile, TileTag
from cloudtag.fusion.settings import MethodSettings
from cloudtag.fusion.tag_validation import (
    ONLY_NODATA,
    WHITE_CLOUD,
    validate_tags,
)
from cloudtag.spectral.rules import TileFeatures

METHOD = MethodSettings()
SPECTRA = {
    "field": (0.08, 0.08, 0.07, 0.2),
    "cloud": (0.5, 0.5, 0.5, 0.4),
    "snow": (0.7, 0.7, 0.7, 0.05),
}


@pytest.mark.parametrize(
    ("tagged_clear", "cloudy_count", "infrared", "expected_indices"),
    [
        (["field", "cloud", "snow"], 6, "swir1", [1]),
        (["cloud", "cloud", "cloud"], 6, "swir1", []),
        (["field", "cloud"], 0, "swir1", []),
        (["field", "cloud"], 6, "nir", []),
    ],
)
def test_only_a_rare_white_tile_among_cloudy_ones_is_rejected(
    tagged_clear, cloudy_count, infrared, expected_indices
):
    bands = "blue", "green", "red", infrared
    tags = [TileTag.CLEAR] * len(tagged_clear) + [TileTag.CLOUDY] * cloudy_count
    tiles = [Tile(Box.create_square(0, 16 * index, 16), tag) for index, tag in enumerate(tags)]

    def compute_features(box):
        spectrum = SPECTRA[tagged_clear[box.left // 16]]
        layers = (np.full(box.shape, value, np.float32) for value in spectrum)
        return TileFeatures.from_bands(dict(zip(bands, layers, strict=True)), False, METHOD.rules)

    expected = {tiles[index]: WHITE_CLOUD for index in expected_indices}
    arguments = bands, compute_features, lambda _: True, METHOD.tags
    assert validate_tags(tiles, (), *arguments) == expected
    assert validate_tags(tiles, tiles, *arguments) == {}


def test_a_tag_on_nodata_is_rejected_even_if_confirmed():
    tiles = [Tile(Box.create_square(0, left, 16), TileTag.CLEAR) for left in (0, 16)]
    rejected = validate_tags(tiles, tiles, (), None, lambda box: box.left > 0, METHOD.tags)
    assert rejected == {tiles[0]: ONLY_NODATA}
