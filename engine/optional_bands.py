"""Bands that a model uses where a scene has them. A constant fills the channels of the others."""

from collections.abc import Collection, Sequence

import numpy as np

from cloudtag.data.scenes.values import RadiometryType

ABSENT = -1.0
"""Fills an optional band that a scene of reflectance lacks. No valid reflectance is so low."""
ABSENT_IN_RGB8 = -2.0
"""Fills the optional bands of an 8-bit RGB image, and so tells the network that it sees one."""


def select_optional_bands(
    optional: Sequence[str], available: Collection[str], values: RadiometryType
) -> tuple[str, ...]:
    """Return the `optional` bands that a model reads from a scene of `values` with `available`."""
    return (
        ()
        if values is RadiometryType.DISPLAY
        else tuple(band for band in optional if band in available)
    )


def get_fill_value(values: RadiometryType) -> float:
    """Return the constant for the missing bands of a scene that holds `values`."""
    return ABSENT_IN_RGB8 if values is RadiometryType.DISPLAY else ABSENT


def pad_missing_bands(
    image: np.ndarray, bands: Sequence[str], inputs: Sequence[str], fill_value: float
) -> np.ndarray:
    """Return an image with a layer for each of a network's input channels.

    Args:
        image: (bands, H, W) reflectance.
        bands: The names of the layers of `image`. Names past its last layer are ignored.
        inputs: The names of the network's input channels.
        fill_value: The value of each channel that `image` lacks.
    """
    layers = dict(zip(bands, image, strict=False))
    if list(layers) == list(inputs):
        return image
    padded = np.empty((len(inputs), *image.shape[1:]), image.dtype)
    for name, channel in zip(inputs, padded, strict=True):
        channel[:] = layers.get(name, fill_value)
    return padded
