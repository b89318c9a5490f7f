import numpy as np

from cloudtag.data.grid.windows import Box
from cloudtag.engine.settings import SceneNetSettings
from cloudtag.fusion.cloudy_tiles import find_cloudiest_windows, find_likely_gaps


def test_uniform_ground_is_a_gap_as_well_as_shadow():
    grey = np.full((256, 256), 0.15)
    grey[:64], grey[192:] = 0.03, 0.6
    bands = {"blue": grey, "green": grey}
    tiles = [Box.create_square(0, 0, 256)]

    def find_last_row(**changes):
        return max(find_likely_gaps(bands, grey > 0, tiles, SceneNetSettings(**changes))).bottom

    assert find_last_row() == 192
    assert find_last_row(even_blue=0) <= 64


def test_a_large_tile_is_trusted_where_its_cloud_is_and_not_on_snow():
    grey = np.full((1024, 1024), 0.1)
    grey[:256, :256], grey[600:700, 300:400] = 0.9, 0.5
    bands = {"blue": grey, "green": grey, "swir1": np.where(grey > 0.8, 0.05, grey)}

    def read(box):
        return {name: band[box.slices] for name, band in bands.items()}

    parts = find_cloudiest_windows(Box.from_shape(grey.shape), 256, read, SceneNetSettings())
    assert parts == [Box.create_square(512, 256, 256)]
