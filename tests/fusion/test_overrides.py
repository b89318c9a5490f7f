import numpy as np
import pytest

from cloudtag.data.labels.tiles import TileTag
from cloudtag.fusion.layers import encode
from cloudtag.fusion.overrides import (
    apply_correction_to_layers,
    apply_correction_to_targets,
    apply_tile_tag,
)
from cloudtag.fusion.settings import MaskSettings, TagSettings

NAN = np.nan


@pytest.mark.parametrize(
    ("tag", "percent", "expected"),
    [
        (TileTag.CLEAR, [5, 40, 70], [0, 0, 0]),
        (TileTag.CLEAR, [5, 40, 95], [0.05, NAN, NAN]),
        (TileTag.OVERCAST, [5, 40, 95], [1, 1, 1]),
        (TileTag.OVERCAST, [5, 20, 95], [NAN, NAN, 0.95]),
        (TileTag.CLOUDY, [5, 20, 30], [0.05, 0.2, 0.3]),
    ],
)
def test_a_tag_sets_its_tile_unless_the_prediction_contradicts_it(tag, percent, expected):
    target = np.divide(percent, 100)
    apply_tile_tag(tag, target, np.uint8(percent), TagSettings())
    np.testing.assert_array_equal(target, expected)


def test_a_correction_wins_over_targets_and_buffer_but_not_over_nodata():
    encoded = encode(np.float32([[0.9, 0.1, 0.1, 0.1, NAN]]), None)
    correction = np.full_like(encoded, 255)
    correction[0, 0, [1, 4]] = 0, 100
    mask = apply_correction_to_layers(encoded, correction, MaskSettings(buffer=2))[0]
    assert mask.tolist() == [[1, 0, 1, 0, 255]]
    correction[0, 0, 0] = 0
    targets = apply_correction_to_targets(np.full((3, 1, 5), 0.5), encoded[0], correction)
    assert targets[[0, 3], 0, :3].tolist() == [[0, 0, 50], [1, 0, 0]]
