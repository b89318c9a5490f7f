import numpy as np
import pytest

from cloudtag.data.scenes.bands import WAVELENGTHS
from cloudtag.data.synthetic.painting import Painter


@pytest.mark.parametrize("bands", [("blue", "green"), tuple(WAVELENGTHS)])
def test_labels_mark_where_dark_ground_was_brightened(bands):
    painter = Painter(bands, np.random.default_rng(0), field_count=3)
    images = np.full((30, len(bands), 128, 128), 0.05, np.float32)
    cloud = np.stack([painter.paint_clouds(image) for image in images])
    assert 0.1 < cloud.mean() < 0.7
    assert np.percentile(images[:, 0][~cloud], 99) < 0.085
    assert np.percentile(images[:, 0][cloud], 5) > 0.055


def test_cirrus_on_snow_counts_as_cloud_only_where_a_band_could_show_it():
    def paint_cover(bands):
        painter = Painter(bands, np.random.default_rng(0), field_count=4)
        return np.mean(
            [painter.paint_cirrus(np.full((3, 64, 64), 0.6, np.float32)) for _ in range(30)]
        )

    assert (
        paint_cover(("blue", "green", "red")) < 0.02 < 0.2 < paint_cover(("blue", "green", "swir1"))
    )


@pytest.mark.parametrize("bands", [("blue", "green"), tuple(WAVELENGTHS)])
def test_relief_has_lit_slopes_but_dark_ground_has_none(bands):
    painter = Painter(bands, np.random.default_rng(0), field_count=3)
    hills, lava = np.full((2, 10, len(bands), 96, 96), 0.2, np.float32)
    for hill, flow in zip(hills, lava, strict=True):
        painter.paint_relief(hill)
        painter.paint_dark_ground(flow)
    assert 0 < hills.min() < 0.15 < 0.25 < hills.max()
    assert 0 < lava.min() < 0.15 < lava.max() < 0.21
