"""All rules about the 1000 that ESA adds to Sentinel-2's counts from processing baseline 04.00.

Providers and loaders may have removed it once, twice or not at all, whatever the metadata says.
"""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cloudtag.data.errors import Option, SceneError
from cloudtag.data.scenes.sampling import MIN_ANY_BAND, find_darkest_bands, is_too_dark
from cloudtag.data.scenes.source import Basis, Scaling, is_near

SCALE = 1e-4
OFFSET = -0.1
DESCRIPTION = "the 1000 that Sentinel-2 adds from baseline 04.00"
PRODUCT_NAME = re.compile(r"MSIL(1C|2A)_\d{8}T\d{6}_N(\d{4})")
_FIRST_BASELINE = 400


@dataclass(frozen=True)
class OffsetState:
    """What the metadata says about the offset. The default describes any other sensor."""

    baseline: int | None = None  # 400 for 04.00
    may_hold_offset: bool = False
    is_applied: bool = False  # the provider says that it has removed the 1000
    loader_offset: float | None = None  # what a cube's loader adds when it rescales, if known
    is_loader_output: bool = False  # no arithmetic has changed the values since the loader

    @property
    def is_in_product(self) -> bool:
        """Whether ESA's own files are known to hold the offset."""
        return self.baseline is not None and self.may_hold_offset

    @property
    def is_declared_to_loader(self) -> bool:
        """Whether a cube's loader removes the offset when it rescales."""
        # stackstac drops `raster:bands` if it differs between dates, and still applies it.
        return self.is_in_product if self.loader_offset is None else self.loader_offset < 0


def read_offset_state(properties: Mapping[str, Any], text: str = "") -> OffsetState:
    """Return the state of a scene that is, or may be, from Sentinel-2.

    Args:
        properties: The fields of its STAC item.
        text: Its names, among which may be ESA's product name.
    """
    version = properties.get("s2:processing_baseline") or properties.get("processing:version")
    # A Level-2A item may also name the Level-1C product that it came from.
    _, digits = max(PRODUCT_NAME.findall(text), default=("", ""))
    if match := re.fullmatch(r"(\d\d?)\.(\d\d)", str(version)):
        digits = match[1] + match[2]
    baseline = int(digits) if digits else None
    is_clamped = "(Raw)" in text  # Copernicus Browser removes the offset
    return OffsetState(
        baseline,
        not is_clamped and (baseline is None or baseline >= _FIRST_BASELINE),
        any(value is True for key, value in properties.items() if key.endswith("offset_applied")),
    )


def resolve_item_scaling(scaling: Scaling, state: OffsetState, is_jp2: bool) -> Scaling:
    """Return the scaling of the 16-bit counts of a STAC asset.

    Args:
        scaling: What the item or the file declares.
        state: The item's state.
        is_jp2: Whether the asset is JPEG 2000. Earth Search links to ESA's files unchanged.
    """
    if scaling.basis is Basis.NONE:  # as at Planetary Computer, which keeps ESA's counts
        offset, basis = (OFFSET, Basis.TAGS) if state.is_in_product else (0, Basis.NAME)
        scaling = Scaling(SCALE, offset, basis)
    return scaling._replace(offset=0.0) if state.is_applied and not is_jp2 else scaling


def resolve_file_scaling(state: OffsetState, is_jp2: bool) -> Scaling:
    """Return the scaling of untagged counts that have ESA's product name.

    Args:
        state: The scene's state.
        is_jp2: Whether the file is ESA's own. A conversion may or may not have removed the offset.
    """
    if is_jp2:
        return Scaling(SCALE, OFFSET if state.may_hold_offset else 0, Basis.PRODUCT)
    return Scaling(SCALE, 0, Basis.NAME)


def is_sentinel2_scale(scale: float) -> bool:
    """Whether `scale` is that of Sentinel-2's counts, or of floats made from them."""
    return scale == 1 or is_near(scale, SCALE)


def is_sentinel2_scaling(scaling: Scaling) -> bool:
    """Whether `scaling` removes the 1000."""
    return is_sentinel2_scale(scaling.scale) and is_near(scaling.offset, OFFSET)


def is_removed_twice(image: Mapping[str, np.ndarray]) -> bool:
    """Whether two bands of the reflectance sample `image` prove that 0.1 too much is removed."""
    return find_darkest_bands(image)[-1] < MIN_ANY_BAND


def find_loader_correction(
    image: Mapping[str, np.ndarray], state: OffsetState, is_sentinel2: bool, description: str
) -> float:
    """Return the offset that repairs a cube from which the loader has removed the 1000 again.

    Earth Search declares an offset that it has already removed, and stackstac applies it.

    Args:
        image: A sample of each band, taken as reflectance.
        state: The date's state.
        is_sentinel2: Whether the sensor is known to be Sentinel-2.
        description: Names the image in messages.
    """
    is_likely = state.is_applied and state.is_declared_to_loader
    if is_likely and state.is_loader_output:
        return -OFFSET
    if is_removed_twice(image) or (is_sentinel2 and is_too_dark(image, 0)):
        if is_likely:
            return -OFFSET
        raise SceneError(
            f"{description}: its reflectance is well under 0, so an offset may have been removed "
            "twice. Add ",
            Option("offset", -OFFSET),
            " if so, or else ",
            Option("offset", 0),
            ".",
        )
    if is_likely:
        warnings.warn(
            "Some dates are too bright to show whether their offset was removed twice, as "
            "stackstac's rescale=True does. Give offset=0.1 if so, or else offset=0.",
            stacklevel=1,
        )
    return 0
