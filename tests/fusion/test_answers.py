import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.codings import NODATA
from cloudtag.data.labels.tiles import Tile, TileTag
from cloudtag.fusion.answers import (
    CLOUD_LAYER,
    SHADOW_LAYER,
    THIN_LAYER,
    convert_point,
    convert_tag,
)
from cloudtag.fusion.overrides import apply_confirmed_tags

PIXEL = Box.create_square(3, 4, 1)


@pytest.mark.parametrize(
    ("label", "used_labels", "expected"),
    [
        ("cloud", {"cloud", "clear"}, {CLOUD_LAYER: True}),
        ("clear", {"thin", "clear"}, {CLOUD_LAYER: False}),
        ("cloud", {"cloud", "thin"}, {CLOUD_LAYER: True, THIN_LAYER: False}),
        ("thin", {"thin"}, {CLOUD_LAYER: True, THIN_LAYER: True}),
        ("clear", {"clear", "shadow"}, {CLOUD_LAYER: False, SHADOW_LAYER: False}),
        ("shadow", {"shadow"}, {CLOUD_LAYER: False, SHADOW_LAYER: True}),
    ],
)
def test_a_point_excludes_only_the_subclasses_that_the_user_labels(label, used_labels, expected):
    assert convert_point(PIXEL, label, used_labels).labels == expected


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(40, 1120), st.integers(20, 200))
def test_the_answers_of_a_large_cloudy_tile_hold_its_likeliest_cloud_and_ground(top, left):
    tile = Tile(Box(10, 20, 1150, 220), TileTag.CLOUDY)
    cloud = Box.create_square(top, left, 12)
    percent = np.full((1200, 300), 30, np.uint8)
    percent[cloud.slices] = 45
    percent[10:22, 100:112] = 5
    percent[1140:, :] = NODATA
    ground_answer, cloud_answer = convert_tag(tile, False, lambda box: percent[box.slices], 64)
    assert cloud_answer.box.contains(cloud)
    assert ground_answer.box.contains(Box(10, 100, 22, 112))
    assert TileTag.CLEAR not in cloud_answer.tags
    assert TileTag.OVERCAST not in ground_answer.tags
    assert all(tile.box.contains(x.box) for x in (ground_answer, cloud_answer))


def test_confirmed_tags_override_valid_pixels_of_their_tiles_only():
    encoded = np.full((3, 1, 5), 40, np.uint8)
    encoded[0, 0, 1] = NODATA
    spans = (8, 12, TileTag.OVERCAST), (12, 13, TileTag.CLEAR), (13, 14, TileTag.CLOUDY)
    tiles = [Tile(Box(0, left, 1, right), tag) for left, right, tag in spans]
    result = apply_confirmed_tags(encoded, Box(0, 10, 1, 15), tiles)
    assert result[0, 0].tolist() == [100, NODATA, 0, 40, 40]
    assert (result[1:] == 40).all()
    assert encoded[0, 0, 0] == 40
