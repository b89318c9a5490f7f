"""How often each kind of cloud and ground is painted, and from where it counts as cloud."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PaintSettings:
    """Edges and depths are the reflectance that a cloud would have over black ground."""

    cumulus_fraction: float = 0.55
    cumulus_edge: float = 0.03
    cumulus_sizes: tuple[float, float] = (25, 400)  # px
    cirrus_fraction: float = 0.6
    cirrus_edge: float = 0.015
    cirrus_depths: tuple[float, float] = (0.015, 0.2)
    stratus_fraction: float = 0.04
    bright_ground_fraction: float = 0.2
    other_ground_fraction: float = 0.35
    water_fraction: float = 0.1
    snow_threshold: float = 0.3  # of blue
    edge_on_snow: float = 0.35
    # Shortwave infrared as a fraction of visible light, in snow, or of water cloud's
    snow_swir: tuple[float, float] = (0.01, 0.11)
    ice_cloud_swir: tuple[float, float] = (0.14, 0.8)
    anvil_swir: tuple[float, float] = (0.125, 0.45)  # as a fraction of visible light
