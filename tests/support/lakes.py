"""Scenes whose clear ground is bluer and brighter than most of their cloud."""

import numpy as np
from scipy.ndimage import binary_dilation

from cloudtag.data.synthetic import demo
from cloudtag.data.synthetic.painting import generate_fractal_field

TURBID_WATER = (0.22, 0.35, 0.08, 0.03)
ICE = (0.42, 0.42, 0.28, 0.1)


def create_cloudy_scene(seed, size):
    """Return (4, size, size) reflectance with turbid lakes between the clouds, and the clouds."""
    image, cloud = demo.generate_cloudy_scene(seed, size)
    is_lake = _create_lake_mask(seed, size, 0.4) & ~binary_dilation(cloud, iterations=6)
    return _fill_lakes(image, is_lake, TURBID_WATER), cloud


def create_frozen_scene(seed, size):
    """Return cloudless (4, size, size) reflectance, a fifth of which is ice."""
    return _fill_lakes(
        demo.generate_landscape(np.random.default_rng(seed), size),
        _create_lake_mask(seed, size, 0.2),
        ICE,
    )


def _create_lake_mask(seed, size, fraction):
    height = generate_fractal_field(np.random.default_rng(seed), size, 300, 3)
    return height < np.quantile(height, fraction)


def _fill_lakes(image, is_lake, colour):
    texture = 1 + 0.05 * generate_fractal_field(np.random.default_rng(0), len(is_lake), 30, 1.5)
    return np.where(is_lake, np.float32(colour)[:, None, None] * texture, image)


def compute_best_f1(score, truth):
    """Return the F1 of `score > threshold` at the best of all thresholds."""
    hits = np.cumsum(truth.ravel()[np.argsort(-score.ravel())])
    return (2 * hits / (np.arange(1, hits.size + 1) + hits[-1])).max()
