"""The metadata of a scene as a whole."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cloudtag.data.io.sources import Source
from cloudtag.data.scenes.bands import Sensor
from cloudtag.data.scenes.sentinel2_offset import OffsetState
from cloudtag.data.scenes.sun import Sun
from cloudtag.data.scenes.values import RadiometryType


@dataclass(frozen=True)
class Origin:
    path: Any  # the `Location` of a product, or a description such as "The array"
    family: str
    values: RadiometryType = RadiometryType.UNKNOWN
    metadata: Sequence[Source] = ()
    notes: Sequence[str] = ()
    sun: Sun | None = None
    acquired: str = ""  # as in `Scene`
    sensor: Sensor | None = None  # only if a name states it
    is_product: bool = False  # its files or its item have the provider's own names
    is_in_memory: bool = False  # an array or a cube, whose notes no report shows
    offset_state: OffsetState = field(default_factory=OffsetState)

    def add_notes(self, *notes: str) -> "Origin":
        """Return a copy with `notes` appended."""
        return replace(self, notes=(*self.notes, *notes))
