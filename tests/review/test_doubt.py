from itertools import combinations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cloudtag.data.grid.windows import Box
from cloudtag.review.doubt import find_doubtful_regions, select_doubtful_regions, sum_doubt_in_cells

SIZES = st.integers(1, 300)


@given(SIZES, SIZES, st.integers(0, 2**32), st.sampled_from([16, 48, 128]))
def test_regions_lie_in_the_scene_and_do_not_depend_on_the_windows(height, width, seed, window):
    percent = np.random.default_rng(seed).choice(np.uint8([0, 30, 99, 100, 255]), (height, width))
    bounds = Box.from_shape(percent.shape)
    regions = find_doubtful_regions(percent, 48, 5)
    cells = [
        (box, sum_doubt_in_cells(percent[box.slices], 48))
        for box in bounds.split_into_tiles(window)
    ]
    assert sum(x.sum() for _, x in cells) == 30 * (percent == 30).sum() + (percent == 99).sum()
    assert select_doubtful_regions(cells, bounds, 48, 5) == regions
    assert all(bounds.contains(x) and x.shape == (min(height, 48), min(width, 48)) for x in regions)
    assert all((a & b).area < a.area / 2 for a, b in combinations(regions, 2))


def test_a_small_doubtful_spot_is_found_and_a_certain_scene_has_no_region():
    percent = np.zeros((1000, 1500), np.uint8)
    percent[:, :300] = 100
    percent[:100] = 255
    assert find_doubtful_regions(percent, 192, 3) == []
    spots = Box.create_square(990, 1490, 10), Box.create_square(508, 700, 8)
    for spot in spots:
        percent[spot.slices] = 50
    regions = find_doubtful_regions(percent, 192, 3)
    assert all(region.contains(spot) for region, spot in zip(regions, spots, strict=True))
