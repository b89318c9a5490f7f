"""Spectral rules for pixels and tiles, which use whichever bands a scene has."""

from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from cloudtag.data.grid.nodata import has_nodata
from cloudtag.data.labels.tiles import TileTag
from cloudtag.spectral.filters import apply_ramp
from cloudtag.spectral.settings import RuleSettings

Bands = Mapping[str, np.ndarray]
"""Reflectance by band name. All arrays have one shape, with NaN for nodata."""


def compute_haze(bands: Bands) -> np.ndarray:
    """Return the haze index of `bands`, blue - red / 2. It is near 0.05 over any clear soil.

    >>> compute_haze({"blue": np.array([0.1, 0.6]), "green": np.array([0.1, 0.6])})
    array([0.05, 0.3 ])
    """
    return bands["blue"] - 0.5 * bands.get("red", bands["green"])


def compute_green_haze(bands: Bands) -> np.ndarray:
    """Return blue - green / 2 of `bands`, capped by swir1, in which snow is dark."""
    raw_haze = bands["blue"] - 0.5 * bands["green"]
    return np.minimum(raw_haze, bands["swir1"]) if "swir1" in bands else raw_haze


def compute_absorption(bands: Bands) -> np.ndarray:
    """Return the normalised difference of green and infrared in `bands`; 0 without infrared.

    Snow and ice absorb shortwave infrared, and water absorbs near infrared too. Cloud does not.
    """
    green = bands["green"]
    infrared = next((bands[name] for name in ("swir1", "swir2", "nir") if name in bands), green)
    return (green - infrared) / (np.abs(green + infrared) + 1e-3)


def score_bright_ground(bands: Bands, settings: RuleSettings) -> np.ndarray:
    """Return a score in [0, 1] for bright pixels with the colour of snow, ice, sand or salt.

    Args:
        bands: Reflectance by band name.
        settings: The ramps of the ice and sand rules.
    """
    blue = bands["blue"]
    green = bands["green"]
    ice = apply_ramp(compute_absorption(bands), *settings.ice_absorption) * apply_ramp(
        green, *settings.ice_green
    )
    redness = bands.get("red", green) / (np.abs(blue) + 1e-3)
    return np.maximum(
        ice, apply_ramp(redness, *settings.sand_redness) * apply_ramp(blue, *settings.sand_blue)
    )


def compute_log_infrared(bands: Bands, settings: RuleSettings) -> np.ndarray:
    """Return log reflectance at the longest wavelengths, where shadows have most contrast.

    Args:
        bands: Reflectance by band name.
        settings: Gives `log_floor`.
    """
    infrared = [bands[name] for name in ("nir", "swir1") if name in bands]
    band = sum(infrared) / len(infrared) if infrared else bands.get("red", bands["green"])
    return np.log(np.maximum(band, 0) + settings.log_floor)


@dataclass(frozen=True)
class TileFeatures:
    """Percentiles of a tile's haze index, with snow counted as 0, and the tags that they imply."""

    min_haze: float
    median_haze: float
    peak_haze: float
    white_haze: float  # that of the brightest pixels that are white, as cloud is
    appearance: tuple[
        float, ...
    ]  # mean and deviation of log reflectance, below and above median haze
    settings: RuleSettings

    @classmethod
    def from_bands(
        cls, bands: Bands, is_surface: bool, settings: RuleSettings
    ) -> "TileFeatures | None":
        """Compute the features, or return None if under `min_valid_fraction` is valid.

        Args:
            bands: The tile's reflectance by band name.
            is_surface: True for surface reflectance, to whose haze `surface_haze` is added.
            settings: The rules' thresholds.
        """
        smooth = {name: _smooth_band(band)[::2, ::2] for name, band in bands.items()}
        valid = ~np.isnan(smooth["blue"])
        if valid.mean() < settings.min_valid_fraction:
            return None
        pixels = {name: band[valid] for name, band in smooth.items()}
        raw_haze = compute_haze(pixels) + is_surface * settings.surface_haze
        absorption = compute_absorption(pixels)
        is_snow = (absorption > settings.ice_absorption[0]) & (
            pixels["green"] > settings.snow_green
        )
        masked_haze = np.where(is_snow, 0, raw_haze)
        is_white = pixels["blue"] > settings.white_blue_to_red * pixels.get("red", pixels["green"])
        is_white &= absorption < settings.white_absorption
        white = float(np.percentile(raw_haze * is_white, settings.white_percentile))
        minimum, median, peak = np.percentile(masked_haze, settings.haze_percentiles).tolist()
        log_reflectance = np.log(np.stack(list(pixels.values())).clip(0) + 0.03)
        halves = (
            log_reflectance[:, masked_haze <= median],
            log_reflectance[:, masked_haze >= median],
        )
        looks = [x for half in halves for x in (*half.mean(1).tolist(), 2 * half[1].std().item())]
        return cls(minimum, median, peak, white, tuple(looks), settings)

    @property
    def has_white_cloud(self) -> bool:
        return self.white_haze > self.settings.white_cloud

    @property
    def is_mostly_ground(self) -> bool:
        return self.median_haze < self.settings.mostly_ground

    @property
    def confident_tag(self) -> TileTag | None:
        """The automatic tag, or None if no rule applies with confidence."""
        if self.has_white_cloud and self.min_haze > self.settings.surely_overcast:
            return TileTag.OVERCAST
        # `cloudy` also says that part of the tile is clear, so that needs evidence too.
        if self.has_white_cloud and self.is_mostly_ground:
            return TileTag.CLOUDY
        return TileTag.CLEAR if self._is_uniform(*self.settings.surely_clear) else None

    @property
    def likely_tag(self) -> TileTag:
        """The tag that the tagging page proposes."""
        if self.has_white_cloud and self.min_haze > self.settings.likely_overcast:
            return TileTag.OVERCAST
        is_uniform = self._is_uniform(*self.settings.likely_clear)
        return self.confident_tag or (TileTag.CLEAR if is_uniform else TileTag.CLOUDY)

    def _is_uniform(self, peak: float, spread: float) -> bool:
        return self.peak_haze < peak and self.peak_haze - self.median_haze < spread


def _smooth_band(band: np.ndarray) -> np.ndarray:
    """Return the 3 x 3 mean of the valid pixels. OpenCV's running sum would propagate a NaN."""
    if not has_nodata(band):
        return cv2.blur(band, (3, 3))
    valid = ~np.isnan(band)
    weight = np.where(valid, cv2.blur(valid.astype(band.dtype), (3, 3)), np.nan)
    return cv2.blur(np.nan_to_num(band), (3, 3)) / weight
