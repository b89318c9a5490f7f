"""The protocol through which a scene reads raw values, and the metadata that describes them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

import numpy as np

from cloudtag.data.grid.windows import Box
from cloudtag.data.io.rasters import Grid
from cloudtag.data.scenes.fill import UndeclaredFill

Sampler = Callable[[Sequence[str], int], np.ndarray]
"""Takes band names and a window count per axis. Returns (bands, N) raw values, NaN for fill."""

RawValues = tuple[dict[str, np.ndarray], dict[str, np.ndarray]]
"""Each band's (H, W) raw values, and each band's boolean mask of declared nodata."""


class Basis(Enum):
    """Where a scale comes from."""

    NONE = auto()
    TABLE = auto()  # the calibration table
    PRODUCT = auto()
    TAGS = auto()
    CORRECTED = auto()  # tags, without an offset that the pixels disprove
    NAME = auto()
    OPTION = auto()
    RAW = auto()  # uncalibrated counts


class Scaling(NamedTuple):
    """Reflectance = value * scale + offset."""

    scale: float = 1.0
    offset: float = 0.0
    basis: Basis = Basis.NONE

    @classmethod
    def from_tags(cls, scale: float, offset: float) -> "Scaling":
        """Return the scaling of a `scale` and an `offset` tag. GDAL reports (1, 0) for no tags."""
        return cls() if (scale, offset) == (1, 0) else cls(scale, offset, Basis.TAGS)


@dataclass(frozen=True)
class Band:
    """The metadata of one band."""

    source: Any  # the `Source` of a file, or a description such as "The array"
    index: int  # from 1
    dtype: str
    scaling: Scaling
    nodata: float | None
    is_fill_known: bool = False  # the provider's own file, in which only `nodata` is fill
    wavelet_block_size: int = 0  # of lossless JPEG 2000 in square blocks, or 0

    @property
    def scale(self) -> float:
        return self.scaling.scale

    @property
    def offset(self) -> float:
        return self.scaling.offset

    @property
    def is_counts(self) -> bool:
        return self.dtype.startswith(("int", "uint"))

    @property
    def is_jp2(self) -> bool:
        return str(self.source).casefold().endswith(".jp2")

    @property
    def is_limit_data(self) -> bool:
        """Whether the 16-bit limit means saturation, as where it scales to a reflectance of 1."""
        is_full_range = any(math.isclose(self.scale * x, 1, rel_tol=0.005) for x in (32767, 65535))
        return self.is_fill_known or is_full_range


class RasterSource(Protocol):
    """Named bands of raw values on one grid. `Scene` converts them to reflectance."""

    @property
    def grid(self) -> Grid: ...

    @property
    def bands(self) -> Mapping[str, Band]: ...

    @property
    def is_slow(self) -> bool:
        """Whether decoding is so slow that a temporary copy beats reading a block twice."""

    @property
    def has_overviews(self) -> bool:
        """Whether a decimated read costs less than a read at full resolution."""

    def read_raw(self, names: Sequence[str], box: Box, bounds: Box) -> RawValues:
        """Return `box` of the bands `names`, with the raster decimated to the size `bounds`."""

    def create_sampler(self) -> Sampler:
        """Return a function that samples the whole raster."""

    def get_fill(self, names: tuple[str, ...], bounds: Box, is_limit_data: bool) -> UndeclaredFill:
        """Return the one `UndeclaredFill` of the raster for these arguments."""

    def get_block_height(self) -> int:
        """Return the height of the blocks in which the blue band is stored."""

    def find_reduction_factors(self, names: Sequence[str], max_factor: int) -> set[int]:
        """Return the decimations up to `max_factor` at which the bands `names` may be masked."""


def is_near(first: float, second: float) -> bool:
    """Whether the scales or offsets `first` and `second` are equal to three digits."""
    return math.isclose(first, second, rel_tol=1e-3)


def create_fill(
    source: RasterSource, names: Sequence[str], bounds: Box, is_limit_data: bool
) -> UndeclaredFill:
    """Return a new search for fill.

    Args:
        source: The raster.
        names: The bands in use.
        bounds: The size at which the raster is read.
        is_limit_data: Whether 65535 and 32767 mean saturation, and never fill.
    """

    def read_floats(bands: Sequence[str], box: Box) -> np.ndarray:
        raw, nodata = source.read_raw(bands, box, bounds)
        with np.errstate(over="ignore"):
            image = np.array(list(raw.values()), np.float32)
        np.copyto(image, np.nan, where=np.array(list(nodata.values())))
        return image

    return UndeclaredFill(read_floats, bounds, list(source.bands), names, is_limit_data)
