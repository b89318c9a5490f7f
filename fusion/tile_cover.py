"""A tile's predicted cloud cover, and whether that contradicts its tag."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from cloudtag.data.labels.codings import NODATA
from cloudtag.data.labels.tiles import TileTag
from cloudtag.fusion.settings import TagSettings


@dataclass(frozen=True)
class TileCover:
    """The fractions of a tile's valid pixels that are possible, probable and confident cloud."""

    possible: float
    cloud: float
    confident: float
    settings: TagSettings

    @classmethod
    def measure(cls, blocks: Iterable[np.ndarray], settings: TagSettings) -> "TileCover | None":
        """Return the cover of a tile from its `blocks` of cloud percent, or None if all nodata."""
        counts = np.sum([np.bincount(x.ravel(), minlength=NODATA)[:NODATA] for x in blocks], axis=0)
        if not counts.any():
            return None
        levels = settings.percent_levels
        possible, cloud, sure = (float(counts[level:].sum() / counts.sum()) for level in levels)
        return cls(possible, cloud, sure, settings)

    @property
    def tag(self) -> TileTag:
        return TileTag.from_cloud_fraction(self.cloud)

    @property
    def confident_tag(self) -> TileTag | None:
        """The automatic tag, or None where the model is not confident."""
        if (tag := TileTag.from_cloud_fraction(self.possible)) is not TileTag.from_cloud_fraction(
            self.confident
        ):
            return None
        is_mixed = min(self.confident, 1 - self.possible) >= self.settings.automatic_fraction
        return tag if tag is not TileTag.CLOUDY or is_mixed else None

    @property
    def doubt(self) -> float:
        """The fraction of the tile's possible cloud that is not confident."""
        return (self.possible - self.confident) / (self.possible + 0.01)

    def contradicts(self, tag: TileTag) -> bool:
        """Return True if this cover is implausible for a tile with `tag`."""
        if tag is TileTag.CLEAR:
            return self.confident > self.settings.max_confident_in_clear
        if tag is TileTag.OVERCAST:
            return self.possible < self.settings.min_possible_in_overcast
        return self.cloud == 0
