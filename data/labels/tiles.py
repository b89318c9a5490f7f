"""Tags, and tagged tiles."""

from dataclasses import dataclass
from enum import StrEnum

from cloudtag.data.grid.windows import Box


class TileTag(StrEnum):
    """How much of a tile is cloud: none, some or all."""

    CLEAR = "clear"
    CLOUDY = "cloudy"
    OVERCAST = "overcast"

    @classmethod
    def from_cloud_fraction(cls, fraction: float) -> "TileTag":
        """Return the tag of a tile of which `fraction` is cloud."""
        return cls.CLEAR if fraction < 0.001 else cls.OVERCAST if fraction > 0.99 else cls.CLOUDY


@dataclass(frozen=True, order=True)
class Tile:
    """A tagged rectangle, clipped to its scene."""

    box: Box
    tag: TileTag
