"""The `RasterSource` of one date of a NetCDF file or a Zarr store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

from cloudtag.data.grid.windows import Box
from cloudtag.data.io.array_files.blocks import read_image
from cloudtag.data.io.array_files.groups import ArrayFile
from cloudtag.data.io.array_files.opening import open_array_file
from cloudtag.data.io.files import get_file_signature
from cloudtag.data.io.locations import Location
from cloudtag.data.io.rasters import Grid
from cloudtag.data.scenes.cube_paths import is_netcdf
from cloudtag.data.scenes.fill import UndeclaredFill
from cloudtag.data.scenes.sampling import SAMPLE_SIZE, mask_possible_fill
from cloudtag.data.scenes.source import Band, RawValues, Sampler, create_fill

_WINDOW_SIZE = 48
_MAX_DECIMATED_AREA = 1024**2  # decimating decodes every chunk
_MAX_QUICK_BLOCK_SIZE = 1024


@dataclass(frozen=True, kw_only=True)
class StoredBand(Band):
    """Where a band's pixels are in its file.

    Attributes:
        group: The path of its group.
        variable: The name of its variable.
        spatial_dims: That variable's y and x dimension.
        selection: The band's index along each other dimension.
        bounds: Its size, which may be coarser than the scene's.
        is_bottom_up: Whether its first row is the southernmost.
        block_height: The height of the blocks in which it is read.
        missing_values: Values that mean nodata, beside `nodata`.
    """

    group: str
    variable: str
    spatial_dims: tuple[str, str]
    selection: Mapping[str, int]
    bounds: Box
    is_bottom_up: bool
    block_height: int
    missing_values: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class StoredSource:
    """The `bands` in the file at `path`, north up on `grid`. A pickle holds no pixel."""

    path: Location
    grid: Grid
    bands: Mapping[str, StoredBand]
    _fills: dict[object, UndeclaredFill] = field(default_factory=dict, init=False)
    has_overviews = False

    @property
    def is_slow(self) -> bool:
        return self.get_block_height() > _MAX_QUICK_BLOCK_SIZE or not isinstance(self.path, Path)

    def read_raw(self, names: Sequence[str], box: Box, bounds: Box) -> RawValues:
        with open_array_file(self.path, is_netcdf(self.path)) as file:
            raw = {name: self._read_band(file, self.bands[name], box, bounds) for name in names}
        nodata = {name: np.zeros(box.shape, bool) for name in names}
        for name, values in raw.items():
            band = self.bands[name]
            for value in {band.nodata, *band.missing_values} - {None}:
                with np.errstate(over="ignore"):
                    nodata[name] |= values == value
        return raw, nodata

    def create_sampler(self) -> Sampler:
        @cache
        def sample_band(name: str, box: Box, bounds: Box) -> np.ndarray:
            raw, nodata = self.read_raw([name], box, bounds)
            return np.where(nodata[name], 0.0, raw[name].astype(float))

        def sample_boxes(names: Sequence[str], boxes: Sequence[Box], bounds: Box) -> np.ndarray:
            images = (np.array([sample_band(name, box, bounds) for name in names]) for box in boxes)
            samples = [mask_possible_fill(image, ~(image > 0)) for image in images]
            return np.stack(samples, 1).reshape(len(names), -1)

        def read_sample(names: Sequence[str], window_count: int) -> np.ndarray:
            bounds = self.grid.bounds
            if bounds.area > _MAX_DECIMATED_AREA:
                centres = (np.arange(window_count) + 0.5) / window_count
                corners = product(*((centres * length).astype(int) for length in bounds.shape))
                points = (Box.create_square(int(top), int(left), 1) for top, left in corners)
                boxes = [point.fit_window(bounds, _WINDOW_SIZE) for point in points]
                values = sample_boxes(names, boxes, bounds)
                if window_count == 1 or np.isfinite(values).mean() > 0.25:
                    return values
            reduced = Box(0, 0, *(min(length, SAMPLE_SIZE) for length in bounds.shape))
            return sample_boxes(names, [reduced], reduced)

        return read_sample

    def get_fill(self, names: tuple[str, ...], bounds: Box, is_limit_data: bool) -> UndeclaredFill:
        if (key := (names, bounds, is_limit_data)) not in self._fills:
            self._fills.setdefault(key, create_fill(replace(self), *key))
        return self._fills[key]

    def get_block_height(self) -> int:
        return self.bands["blue"].block_height

    def find_reduction_factors(self, names: Sequence[str], max_factor: int) -> set[int]:
        return set()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return StoredSource, (self.path, self.grid, self.bands)

    def _read_band(self, file: ArrayFile, band: StoredBand, box: Box, bounds: Box) -> np.ndarray:
        """Return `box` of `band`, resampled to the size `bounds` by nearest neighbour."""
        variable = file.read_group(band.group).variables[band.variable]
        key = self.path, get_file_signature(self.path), band.group, band.variable
        height = band.bounds.bottom

        def read_box(x: Box) -> np.ndarray:
            x = Box(height - x.bottom, x.left, height - x.top, x.right) if band.is_bottom_up else x
            image = read_image(variable, key, band.spatial_dims, band.selection, x, len(self.bands))
            return image[::-1].copy() if band.is_bottom_up else image

        if band.bounds == bounds:
            return read_box(box)
        rows, columns = (
            (2 * np.arange(part.start, part.stop) + 1) * length // (2 * target)
            for part, length, target in zip(
                box.slices, band.bounds.shape, bounds.shape, strict=True
            )
        )
        # In strips, since a decimated box may span the whole image.
        strips = np.split(rows, np.flatnonzero(np.diff(rows // band.block_height)) + 1)
        left, right = int(columns[0]), int(columns[-1]) + 1
        images = (read_box(Box(int(x[0]), left, int(x[-1]) + 1, right))[x - x[0]] for x in strips)
        return np.concatenate([image.take(columns - left, axis=1) for image in images])
