from affine import Affine
from helpers import UTM
from hypothesis import given
from hypothesis import strategies as st
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS

from cloudtag.data.io.rasters import Grid
from cloudtag.data.labels.splits import SPLITS, assign_splits, group_by_footprint


def create_grid(epsg, left, top, pixel_size):
    return Grid(100, 100, CRS.from_epsg(epsg), Affine(pixel_size, 0, left, 0, -pixel_size, top))


def test_scenes_are_grouped_if_they_overlap_in_any_crs():
    left, top = UTM["transform"] @ (0, 0)
    corners = (0, 0, 14.99, 45.15), (0, 99, 15.005, 45.15), (99, 0, 14.99, 45.14)
    points = [GroundControlPoint(*corner) for corner in corners]
    grids = {
        "a": create_grid(32633, left, top, 10),
        "a in degrees": create_grid(4326, 15.001, 45.152, 1e-5),
        "a shifted": create_grid(32633, left - 500, top, 10),
        "a with GCPs": Grid(100, 100, CRS.from_epsg(4326), gcps=points),
        "adjacent": create_grid(32633, left + 1000, top, 10),
        "east of 180": create_grid(4326, -179.99, -16, 1e-4),
        "over 180": create_grid(4326, 179.95, -15.99, 1e-3),
        "photo 1": Grid(9, 9),
        "photo 2": Grid(9, 9),
        "pole": create_grid(3031, -5000, 5000, 100),
        "pole's corner": create_grid(3031, 1000, 2000, 10),
    }
    assert group_by_footprint(grids) == [
        ["a", "a in degrees", "a shifted", "a with GCPs"],
        ["adjacent"],
        ["east of 180", "over 180"],
        ["photo 1"],
        ["photo 2"],
        ["pole", "pole's corner"],
    ]
    assert group_by_footprint({"photo": Grid(9, 9)}) == [["photo"]]


@given(
    st.lists(st.lists(st.sampled_from([0, 0, 0.001, 0.4]), min_size=1, max_size=4), min_size=1),
    st.integers(0, 99),
)
def test_groups_stay_whole_and_cloud_reaches_as_many_splits_as_possible(group_fractions, seed):
    groups = [[f"{i} {j}" for j in range(len(x))] for i, x in enumerate(group_fractions)]
    fractions = {f"{i} {j}": y for i, x in enumerate(group_fractions) for j, y in enumerate(x)}
    splits = assign_splits(groups, fractions.get, seed)
    assert sorted(name for names in splits.values() for name in names) == sorted(fractions)
    for group in groups:
        assert any(set(group) <= set(names) for names in splits.values())
    split_count = 3 if len(groups) >= 3 else 1
    assert [split for split in SPLITS if splits[split]] == list(SPLITS[:split_count])
    for minimum in (0.001, 0.4):
        cloudy = [x for x in SPLITS if any(fractions[name] >= minimum for name in splits[x])]
        available = sum(max(values) >= minimum for values in group_fractions)
        assert cloudy == list(SPLITS[: min(available, split_count)])


def test_a_tenth_of_the_scenes_is_held_out_twice():
    names = list(map(str, range(100)))
    splits = assign_splits([names[:50], *([x] for x in names[50:])], lambda _: 0.5, 0)
    assert list(map(len, splits.values())) == [80, 10, 10]
