"""The shadow's threshold and buffer."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import distance_transform_edt

from cloudtag.fusion.layers import create_mask_layers, encode_classes
from cloudtag.fusion.overrides import apply_correction_to_layers
from cloudtag.fusion.settings import MaskSettings

CLASSES = "clear", "thick", "thin", "shadow"


@given(st.integers(0, 99), st.integers(1, 99), st.integers(0, 4), st.integers(0, 2))
def test_shadow_is_thresholded_and_then_grown_over_clear_pixels(seed, percent, radius, buffer):
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet([4, 0.3, 0.3, 0.5], (24, 24)).astype(np.float32).T.copy()
    probabilities[:, :3] = np.nan
    cloud, encoded = encode_classes(dict(zip(CLASSES, probabilities, strict=True)))
    plain = create_mask_layers(encoded, MaskSettings(buffer=buffer))
    layers = create_mask_layers(encoded, MaskSettings(0.5, buffer, percent / 100, radius))

    clear, _, _, shadow = probabilities
    is_shadow = (shadow / (shadow + clear) >= percent / 100) & (cloud < 0.5)
    is_near = is_shadow.any() & (distance_transform_edt(~is_shadow) <= radius)
    np.testing.assert_array_equal(layers[1] == 3, is_near & (plain[0] == 0))
    np.testing.assert_array_equal(layers[[0, 2]], plain[[0, 2]])


def test_a_correction_overrides_the_shadow_buffer():
    encoded = np.zeros((3, 1, 5), np.uint8)
    encoded[2, 0, 2] = 90
    correction = np.full_like(encoded, 255)
    correction[:, 0, 1] = 0
    layers = apply_correction_to_layers(encoded, correction, MaskSettings(shadow_buffer=1))
    assert layers[1, 0].tolist() == [0, 0, 3, 3, 0]
