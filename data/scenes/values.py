"""The kinds of pixel values, and how 8-bit RGB images and raw counts are mapped to reflectance."""

from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum

import numpy as np

from cloudtag.data.errors import Option, SceneError

Stretch = Mapping[str, Sequence[float]]
"""A scale and an offset for each band."""

DISPLAY_SCALE = 0.55 / 255
DISPLAY_OFFSET = 0.03
"""An 8-bit image's black and white are taken as the reflectance of water and of bright cloud."""

_PERCENTILES = (1, 99.8)
_TYPICAL = {  # of the darkest ground and of bright cloud, at the top of the atmosphere
    "coastal": (0.08, 0.85),
    "blue": (0.06, 0.85),
    "green": (0.04, 0.85),
    "red": (0.025, 0.85),
    "nir": (0.015, 0.85),
    "swir1": (0.005, 0.6),
    "swir2": (0.003, 0.5),
    "cirrus": (0.001, 0.05),
}


class RadiometryType(StrEnum):
    TOP = "top of atmosphere"
    SURFACE = "surface"
    UNKNOWN = "unknown"  # reflectance of either kind
    DISPLAY = "display"
    UNCALIBRATED = "uncalibrated"
    ANY = "any"  # of a model that takes them all

    @property
    def category(self) -> str:
        """Reflectance, display values or uncalibrated values. A trained model takes only one."""
        return (
            f"{self} values"
            if self in (RadiometryType.DISPLAY, RadiometryType.UNCALIBRATED)
            else "reflectance"
        )

    def accepts(self, other: "RadiometryType") -> bool:
        """Whether a model of these values can mask a scene of the `other` ones."""
        return self is RadiometryType.ANY or self.category == other.category

    def validate_input(self, other: "RadiometryType", description: object) -> None:
        """Refuse the `other` values of the image `description` for a model of these values."""
        if not self.accepts(other):
            raise SceneError(
                f"{description}: holds {other.category}, but the model is for {self.category}. "
                "Give such scenes a run and a model of their own."
            )


def get_common_radiometry(kinds: Iterable[RadiometryType]) -> RadiometryType:
    """Return the one kind in `kinds`, or `UNKNOWN` if they differ."""
    first, *others = set(kinds)
    return RadiometryType.UNKNOWN if others else first


def compute_stretch(counts: np.ndarray, bands: Sequence[str]) -> dict[str, list[float]]:
    """Return the linear stretch that maps (bands, N) `counts` of `bands` to typical reflectance."""
    stretch = {}
    for band, values in zip(bands, counts, strict=True):
        valid = values[np.isfinite(values)]
        low, high = np.percentile(valid, _PERCENTILES).tolist() if valid.size else (0, 0)
        if low == high:
            raise SceneError(
                Option("uncalibrated"),
                f": {band} holds {low:g} all over the training scenes, so it "
                "cannot be stretched. Add scenes with cloud and ground, or leave that band out.",
            )
        dark, bright = _TYPICAL[band]
        scale = (bright - dark) / (high - low)
        stretch[band] = [scale, dark - scale * low]
    return stretch
