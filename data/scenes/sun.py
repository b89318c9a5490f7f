"""The sun's position, and the offset from a cloud to its shadow."""

import math
from contextlib import suppress
from dataclasses import dataclass

from cloudtag.data.io.rasters import Grid


@dataclass(frozen=True)
class Sun:
    azimuth: float  # degrees clockwise from true north
    height: float  # degrees above the horizon

    @classmethod
    def parse(cls, azimuth: str | None, angle: str | None, is_zenith: bool) -> "Sun | None":
        """Return the position, or None if an angle is unusable.

        Args:
            azimuth: In degrees.
            angle: The zenith angle or the elevation, in degrees.
            is_zenith: Whether `angle` is the zenith angle.
        """
        with suppress(ValueError):
            bearing = float(azimuth or "")
            degrees = float(angle or "")
            height = 90 - degrees if is_zenith else degrees
            if math.isfinite(bearing) and 0 < height < 90:
                return cls(bearing, height)
        return None

    def compute_shadow_shift(self, grid: Grid) -> tuple[float, float] | None:
        """Return the (rows, columns) of `grid` from a cloud 1 km high to its shadow, if known."""
        if not (grid.crs and grid.crs.is_projected and grid.to_ground and grid.pixel_size):
            return None
        bearing = math.radians(self.azimuth + 180)
        metres = 1000 / math.tan(math.radians(self.height))
        metres *= math.sqrt(abs(grid.to_ground.determinant)) / grid.pixel_size
        across, down = ~grid.to_ground @ (metres * math.sin(bearing), metres * math.cos(bearing))
        return down, across
