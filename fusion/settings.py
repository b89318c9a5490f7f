"""Every constant of the method, as one `MethodSettings`.

A stage's cache key holds the sections that it reads, so a changed value makes its results stale.
Nothing here imports an array library, because a finished rerun hashes these too.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from cloudtag.data.errors import Option, OptionError
from cloudtag.engine.settings import AdaptationSettings, PixelNetSettings, SceneNetSettings
from cloudtag.spectral.settings import Ramp, RuleSettings, ThicknessSettings


@dataclass(frozen=True)
class FusionSettings:
    dense_weights: tuple[float, ...] = (0.9, 0.05, 0.04, 0.01)  # cell, 64, 128 and 256 px maps
    large_area_weights: tuple[float, ...] = (0.3, 0.2, 0.25, 0.25)
    dense_ramp: Ramp = (0.0, 0.05)  # of thickness
    large_area_ramp: Ramp = (-0.01, 0.01)
    opaque_ramp: Ramp = (0.1, 0.2)
    gradient_ramp: Ramp = (0.004, 0.024)  # of thickness per pixel
    gradient_sigma: float = 8
    gradient_prior_weight: float = 0.01
    boundary_gradient: float = 0.01


@dataclass(frozen=True)
class ThresholdSettings:
    without_boundaries: float = 0.44  # as in cirrus
    all_boundaries: float = 0.37  # as in small cumulus
    reach: int = 12  # px of the distance weighting
    boost: float = 0.7


@dataclass(frozen=True)
class ShadowSettings:
    """Lengths are in cells of `cell` px, and darkness is in log reflectance."""

    cell: int = 4
    max_shift: int = 80
    detail_sigma: int = 8  # only finer features are matched, so that the land's own tones drop out
    solid_thickness: float = 0.15  # from which a cloud casts a full shadow
    open_ground: float = 0.3  # the cloud probability under which the ground counts as visible
    energy_floor: float = 0.05  # so that a shift with little overlap cannot score by chance
    peak_over_noise: float = 5.5
    peak_with_sun: float = 0.8  # times that, as fewer shifts give fewer false peaks
    min_peak: float = 12
    sun_cone: float = 40  # degrees; a slanted view moves a cloud off the sun's line
    max_cloud_height: float = 15  # km
    near_heights: tuple[float, ...] = (0.7, 0.85, 1.0, 1.15, 1.3)  # times the matched one
    line_heights: tuple[float, int, int] = (0.3, 3, 16)  # the lowest, the highest, how many
    level_sigmas: tuple[int, ...] = (32, 8, 3)
    prior_weight: float = 0.02
    darkness_ramp: Ramp = (0.0, 0.4)
    cast_ramp: Ramp = (0.0, 0.3)


@dataclass(frozen=True)
class TargetSettings:
    """The soft targets of the second pass, and its result. Weights are those of log odds."""

    detail_weight: float = 3.5
    detail_sigma: float = 4
    bright_ground_weight: float = 4
    first_pass_clip: float = 0.005
    target_gain: float = 1.5  # the first pass is underconfident
    speck_size: int = 11
    speck_contrast: float = 0.03
    speck_reach: int = 161  # the size of the square in which there must be some cloud
    speck_cloud_fraction: float = 0.01
    speck_below: float = 0.6
    lit_below: float = 0.1  # of darkness
    shaded_above: float = 0.25
    off_line_below: float = 0.1  # of the shifted cloud's probability
    cast_above: float = 0.3
    cloudless_fraction: float = 0.002
    net_weight: float = 0.7
    net_clip: float = 1e-5
    final_bright_ground_weight: float = 1
    shadow_from: float = 0.4  # of the mean of the network's probability and the match


@dataclass(frozen=True)
class TagSettings:
    """Automatic tags, tag validation, and when a result contradicts a tag."""

    automatic_size: int = 128  # px
    max_automatic_pixels: int = 80 * 1024**2  # so that an archive takes no longer than a few scenes
    automatic_fraction: float = 0.01  # of confident cloud, and of ground, in a `cloudy` tile
    cloudy_per_suspect: int = 3
    max_suspect_size: int = 1024  # px; nobody tags a whole scene by accident
    percent_levels: tuple[int, int, int] = (25, 50, 75)  # possible, probable and confident cloud
    max_confident_in_clear: float = 0.002
    min_possible_in_overcast: float = 0.6
    disputed: tuple[float, float] = (0.1, 0.9)  # targets that contradict `clear`, and `overcast`
    uncertain_percent: int = 10  # labels this near the threshold are not trained on


@dataclass(frozen=True)
class MethodSettings:
    rules: RuleSettings = RuleSettings()
    tags: TagSettings = TagSettings()
    scene_net: SceneNetSettings = SceneNetSettings()
    thickness: ThicknessSettings = ThicknessSettings()
    fusion: FusionSettings = FusionSettings()
    threshold: ThresholdSettings = ThresholdSettings()
    shadows: ShadowSettings = ShadowSettings()
    targets: TargetSettings = TargetSettings()
    adaptation: AdaptationSettings = AdaptationSettings()
    pixel_net: PixelNetSettings = PixelNetSettings()


@dataclass(frozen=True)
class MaskSettings:
    """The user's options: the probabilities that count as cloud and shadow, and px to grow them."""

    threshold: float = 0.5
    buffer: int = 0
    shadow_threshold: float = 0.5  # of the probability of shadow, given that there is no cloud
    shadow_buffer: int = 0

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "MaskSettings":
        """Return the settings among a run's `options`. One that is absent has its default."""
        return cls(**{x.name: options[x.name] for x in fields(cls) if x.name in options})

    @property
    def margin(self) -> int:
        """The distance in px up to which a pixel's layers depend on other pixels."""
        return max(self.buffer, self.shadow_buffer)

    def validate(self, max_buffer: int) -> None:
        """Raise OptionError for a threshold outside (0, 1) or a buffer outside [0, max_buffer]."""
        for name, value in asdict(self).items():
            if name.endswith("threshold") and not 0 < value < 1:
                raise OptionError(Option(name, value), ": give a number between 0 and 1.")
            if name.endswith("buffer") and not 0 <= value <= max_buffer:
                raise OptionError(Option(name, value), f": give 0 to {max_buffer} pixels.")
