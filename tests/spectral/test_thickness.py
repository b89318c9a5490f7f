import numpy as np
import pytest

from cloudtag.data.synthetic.painting import generate_fractal_field
from cloudtag.spectral import thickness

SETTINGS = thickness.ThicknessSettings()


def test_low_rank_is_close_to_the_exact_truncation():
    image = generate_fractal_field(np.random.default_rng(1), 300, 100, 1.2)[:200]
    best = np.linalg.norm(np.linalg.svd(image, compute_uv=False)[70:])
    result = thickness.approximate_low_rank(image, 70)
    assert np.linalg.matrix_rank(result, tol=1e-3) == 70
    assert np.linalg.norm(image - result) < 1.03 * best


def test_the_level_is_the_clear_ground_beside_cloud_and_nodata():
    raw = np.full((40, 60), 0.12, np.float32)
    cloud = np.zeros((40, 60), np.float32)
    raw[:, :20], cloud[:, :20] = 0.6, 1
    raw[:, 50:] = cloud[:, 50:] = np.nan
    np.testing.assert_allclose(
        thickness.estimate_clear_levels(raw, cloud, SETTINGS), 0.12, atol=0.002
    )


def test_an_overcast_scene_has_an_excess_all_over():
    raw = np.full((30, 30), 0.3, np.float32)
    assert thickness.estimate_clear_levels(raw, np.full_like(raw, 0.9), SETTINGS).max() < 0.1


def test_only_bright_ground_is_suppressed():
    excess, cloud = np.array([0.3, 0.3, -0.02]), np.array([0.0, 0.9, 0.0])
    result = thickness.suppress_bright_ground(excess, cloud, SETTINGS)
    assert list(result) == [0, 0.3, -0.02]


def test_the_gradient_is_per_pixel():
    rows, columns = np.mgrid[:9, :9].astype(np.float32)
    assert thickness.compute_gradient_magnitude(0.03 * rows + 0.04 * columns)[
        4, 4
    ] == pytest.approx(0.05)
