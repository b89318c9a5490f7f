import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloudtag.fusion import probability, threshold
from cloudtag.fusion.layers import create_mask_layers, encode
from cloudtag.fusion.settings import FusionSettings, MaskSettings, ThresholdSettings

FUSION = FusionSettings()
THRESHOLD = ThresholdSettings()


def test_each_map_is_weighted_to_its_own_scales():
    small = np.array([1.0, 1, 0, 0]).reshape(4, 1, 1)
    thick = np.ones((1, 1))
    dense = probability.compute_dense_probability(small, thick, FUSION)
    assert dense > probability.compute_large_area_probability(small, thick, FUSION)
    for function in (
        probability.compute_dense_probability,
        probability.compute_large_area_probability,
    ):
        assert function(np.ones((4, 1, 1)), thick, FUSION) == pytest.approx(1)


@pytest.mark.parametrize(
    ("gradient", "thickness", "expected"), [(0.1, 0.02, 1), (0, 0.02, 0), (0, 0.5, 1)]
)
def test_steep_or_opaque_cloud_takes_the_dense_map(gradient, thickness, expected):
    ones = np.ones((9, 9), np.float32)
    maps = np.stack([ones, ones, 0 * ones, 0 * ones])
    thicknesses = np.stack([thickness * ones] * 2)
    fused, weight, *_ = probability.fuse_maps(maps, thicknesses, gradient * ones, ones > 0, FUSION)
    chosen = (
        probability.compute_dense_probability
        if expected
        else probability.compute_large_area_probability
    )
    np.testing.assert_allclose(weight, expected, 1e-6)
    np.testing.assert_allclose(fused, chosen(maps, thicknesses[0], FUSION), 1e-6)


def test_the_threshold_follows_the_boundary_fraction():
    thresholds = [
        threshold.compute_adaptive_threshold(boundary, 100, THRESHOLD) for boundary in (0, 50, 100)
    ]
    assert thresholds == pytest.approx(
        [
            THRESHOLD.without_boundaries,
            (THRESHOLD.without_boundaries + THRESHOLD.all_boundaries) / 2,
            THRESHOLD.all_boundaries,
        ]
    )
    assert threshold.compute_adaptive_threshold(0, 0, THRESHOLD) == pytest.approx(
        THRESHOLD.all_boundaries
    )


def test_distance_weighting_acts_only_near_soft_cloud():
    fused = np.full((1, 200), 0.3, np.float32)
    soft = np.zeros_like(fused)
    np.testing.assert_array_equal(threshold.weight_by_distance(fused, soft, 0.4, THRESHOLD), fused)
    fused[0, 0] = 0.9
    raised = threshold.weight_by_distance(fused, soft, 0.4, THRESHOLD)[0]
    assert raised[1] > raised[THRESHOLD.reach // 2] > raised[THRESHOLD.reach] == fused[0, -1]
    np.testing.assert_array_equal(
        threshold.weight_by_distance(fused, soft + 1, 0.4, THRESHOLD), fused
    )


@given(st.floats(0.05, 0.95))
def test_centring_puts_the_threshold_at_one_half(level):
    assert threshold.centre_on_threshold(np.array([0, level, 1]), level) == pytest.approx(
        [0, 0.5, 1]
    )


@given(st.integers(1, 99))
def test_the_layers_agree(percent):
    cloud, thickness = np.random.default_rng(0).random((2, 60, 60), np.float32)
    mask, classes, stored = create_mask_layers(
        encode(cloud, thickness <= 0.15), MaskSettings(percent / 100)
    )
    np.testing.assert_array_equal(mask, stored >= percent)
    np.testing.assert_array_equal(mask, np.isin(classes, (1, 2)))
    assert thickness[classes == 2].max(initial=0) < thickness[classes == 1].min()


def test_the_buffer_is_round_and_thin():
    cloud = np.zeros((9, 9), np.float32)
    assert not create_mask_layers(encode(cloud, None), MaskSettings(buffer=2)).any()
    cloud[4, 4] = 1
    classes = create_mask_layers(encode(cloud, None), MaskSettings(buffer=2))[1]
    assert list(np.bincount(classes.ravel())) == [68, 1, 12]
