"""The parameters of the thickness map and of the spectral rules. Levels are in reflectance."""

from dataclasses import dataclass

Ramp = tuple[float, float]
"""The values at which a weight starts to rise from 0, and reaches 1."""


@dataclass(frozen=True)
class ThicknessSettings:
    default_clear_level: float = (
        0.06  # the clear-sky level used where no clear cell is within the blur radius
    )
    near_sigmas: tuple[float, ...] = (32, 8, 2)  # in cells; small clouds hide only small detail
    wide_sigmas: tuple[float, ...] = (32, 8)
    clear_exponent: int = 6  # a cell weighs (1 - cloud probability) to this power
    prior_weight: float = 0.02
    no_cloud: Ramp = (0.05, 0.3)  # of the scene maps' probability
    mean_filter_size: int = 3
    svd_rank: int = 70
    svd_cap: float = 0.05
    svd_margin: int = 64  # px over which the windows' SVDs are cross-faded
    thick_from: float = 0.15  # the thickness from which cloud is opaque


@dataclass(frozen=True)
class RuleSettings:
    surface_haze: float = 0.04  # path radiance of clear air, absent from surface reflectance
    log_floor: float = 0.02  # added before a logarithm
    ice_absorption: Ramp = (0.4, 0.7)
    ice_green: Ramp = (0.1, 0.2)
    sand_redness: Ramp = (1.1, 1.25)  # red over blue
    sand_blue: Ramp = (0.2, 0.3)
    # A tile's features
    min_valid_fraction: float = 0.25
    snow_green: float = 0.12
    white_blue_to_red: float = 0.9
    white_absorption: float = 0.25
    haze_percentiles: tuple[float, float, float] = (1, 50, 99.8)
    white_percentile: float = 98
    # Haze thresholds of the tags
    white_cloud: float = 0.1
    mostly_ground: float = 0.072
    surely_overcast: float = 0.075
    likely_overcast: float = 0.062
    surely_clear: tuple[float, float] = (0.09, 0.01)  # limits of peak, and of peak - median
    likely_clear: tuple[float, float] = (0.1, 0.022)
