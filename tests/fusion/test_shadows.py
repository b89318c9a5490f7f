import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloudtag.data.synthetic.painting import generate_fractal_field
from cloudtag.fusion import shadows
from cloudtag.fusion.settings import MethodSettings
from cloudtag.fusion.soft_targets import compute_cloud_target, compute_shadow_target

METHOD = MethodSettings()
SETTINGS = METHOD.shadows


def create_scene(*shifts, seed=0):
    """Return cloud, the ground's light, and the shadows that lie at each shift."""
    rng = np.random.default_rng(seed)
    cloud = generate_fractal_field(rng, 200, 20, 1.8) > 1.1
    shaded = np.zeros_like(cloud)
    for shift in shifts:
        shaded |= np.roll(cloud, shift, (0, 1)) & ~cloud
    light = 0.08 * generate_fractal_field(rng, 200, 40, 1.2) - 1.5 - 0.7 * shaded + cloud
    return cloud.astype(np.float32), light.astype(np.float32), shaded


def find_shift(cloud, light, per_km=None):
    sums = shadows.compute_match_sums(
        np.stack([cloud, cloud, light]), np.ones(cloud.shape, bool), SETTINGS
    )
    return shadows.find_best_shift(sums, per_km, SETTINGS)


@settings(max_examples=15)
@given(st.integers(-50, 50), st.integers(4, 50), st.sampled_from([-1, 1]), st.integers(0, 99))
def test_the_shift_is_found(down, across, sign, seed):
    cloud, light, _ = create_scene((down, sign * across), seed=seed)
    assert find_shift(cloud, light) == (down, sign * across)


@pytest.mark.parametrize("cover", [None, 0, 1, np.nan])
def test_a_scene_without_shadows_has_no_shift(cover):
    cloud, light, _ = create_scene()
    assert find_shift(cloud if cover is None else np.full_like(cloud, cover), light) is None


def test_the_sun_chooses_between_two_matches():
    cloud, light, _ = create_scene((9, 12), (-9, -12))
    assert find_shift(cloud, light, (3, 4)) == (9, 12)
    assert find_shift(cloud, light, (-3, -4)) == (-9, -12)
    assert find_shift(cloud, light, (0.3, 0.4)) is None  # the cloud would be 30 km up


def test_a_dark_lake_is_no_target_for_shadow():
    cloud, light, shaded = create_scene((6, 9))
    cloud[:100] = 0
    light[:100] = -1.5
    shaded[:106] = False
    light[40:50, 90:100] = -3
    cast = shadows.cast_shadows(cloud, light, (6, 9), SETTINGS)
    target = compute_shadow_target(cloud, cast, light, True, METHOD.targets)
    assert (target[40:50, 90:100] == 0).all()
    assert (target[shaded] == 1).mean() > 0.8
    assert shaded[106:][target[106:] == 1].mean() > 0.97


@pytest.mark.parametrize(
    ("colour", "is_cloud"),
    [
        ({"blue": 0.7, "green": 0.7, "red": 0.7, "swir1": 0.5}, True),
        ({"blue": 0.7, "green": 0.7, "red": 0.7, "swir1": 0.05}, False),
        ({"blue": 0.7, "green": 0.7, "red": 0.7}, True),
        ({"blue": 0.35, "green": 0.4, "red": 0.48}, False),
    ],
)
def test_snow_and_salt_are_no_target_for_cloud_where_the_bands_tell(colour, is_cloud):
    layers = np.float32([0.9, *colour.values()])[:, None, None] * np.ones((30, 30), np.float32)
    layers[:, :9] = np.nan
    target = compute_cloud_target(layers[0], dict(zip(colour, layers[1:], strict=True)), METHOD)
    assert np.isnan(target[:9]).all()
    assert target[9:] == pytest.approx(float(is_cloud), abs=0.1)
