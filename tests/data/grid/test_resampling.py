import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloudtag.data.grid.resampling import create_resampling_reader
from cloudtag.data.grid.windows import Box


def create_ramps(bounds):
    """Return each pixel centre's position as a fraction of the height, and of the width."""
    return np.stack(np.meshgrid(*((np.arange(n) + 0.5) / n for n in bounds.shape), indexing="ij"))


@given(st.integers(40, 150), st.integers(40, 150), st.sampled_from([0.2, 0.34, 0.7, 1.5, 3]))
def test_resampling_preserves_positions(height, width, zoom):
    source = Box(0, 0, height, width)
    target = Box(0, 0, round(height * zoom), round(width * zoom))
    read = create_resampling_reader(
        lambda box: create_ramps(source)[:, *box.slices], source, target
    )
    for box in target.split_into_tiles(37):
        np.testing.assert_allclose(read(box), create_ramps(target)[:, *box.slices], atol=0.55 / 40)


@given(st.integers(1, 90), st.integers(1, 90), st.floats(0.1, 4), st.integers(5, 60))
def test_no_pixel_depends_on_its_box(height, width, zoom, box_size):
    image = np.random.default_rng(height).random((2, height, width), np.float32)
    image[:, : height // 3, : width // 2] = np.nan
    source = Box.from_shape(image.shape)
    target = Box(0, 0, max(round(height * zoom), 1), max(round(width * zoom), 1))
    read = create_resampling_reader(lambda box: image[:, *box.slices], source, target)
    expected = read(target)
    for box in target.split_into_tiles(max(box_size, max(target.shape) // 5)):
        np.testing.assert_array_equal(read(box), expected[:, *box.slices])


@pytest.mark.parametrize(
    ("size", "interpolation"), [(30, cv2.INTER_AREA), (27, cv2.INTER_AREA), (200, cv2.INTER_LINEAR)]
)
def test_values_match_opencv(size, interpolation):
    image = np.random.default_rng(0).random((1, 90, 90), np.float32)
    target = Box(0, 0, size, size)
    actual = create_resampling_reader(lambda box: image[:, *box.slices], Box(0, 0, 90, 90), target)(
        target
    )
    expected = cv2.resize(image[0], (size, size), interpolation=interpolation)
    np.testing.assert_allclose(actual[0], expected, atol=1e-5)


@pytest.mark.parametrize("size", [20, 180])
def test_nodata_does_not_bleed(size):
    image = np.full((1, 60, 60), 0.3, np.float32)
    image[:, :, 31:] = np.nan
    target = Box(0, 0, size, size)
    result = create_resampling_reader(lambda box: image[:, *box.slices], Box(0, 0, 60, 60), target)(
        target
    )
    np.testing.assert_allclose(result[~np.isnan(result)], 0.3, atol=1e-6)
    assert np.isnan(result).mean() == pytest.approx(0.47, abs=0.03)
