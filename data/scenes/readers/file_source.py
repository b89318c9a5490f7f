"""The `RasterSource` of raster files."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial

import cv2
import numpy as np
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.io import DatasetReader
from rasterio.windows import Window

from cloudtag.data.grid.windows import Box, read_from_tiles
from cloudtag.data.io.files import get_file_signature
from cloudtag.data.io.handles import decoded_blocks
from cloudtag.data.io.rasters import Grid, convert_to_window
from cloudtag.data.io.sources import Source
from cloudtag.data.scenes.fill import UndeclaredFill
from cloudtag.data.scenes.readers.layers import Layer, sample_chip, sample_layers
from cloudtag.data.scenes.source import RawValues, Sampler, create_fill

_CHIP_PIXEL_COUNT = 512**2
_CACHED_BLOCK_SIZES = range(64, 1025)
_CACHED_BLOCK_COUNT = 96  # two rows of blocks of four bands of a Sentinel-2 tile
_MIN_REDUCED_PIXEL_SIZE = 8  # metres; finer pixels are resampled by default, which must be exact
_CHECK_SIZE = 32  # of a window in which an overview is checked, in its pixels
_CHECK_TOLERANCE = 0.15  # of the standard deviation, which covers any resampling method


@dataclass(frozen=True)
class FileSource:
    """Bands in one or more files. Hashable, so that copies share a process's caches."""

    layers: tuple[tuple[str, Layer], ...]
    is_picture: bool
    has_wide_nodata: bool  # a provider's product, whose nodata is only what lies outside its swath
    signatures: tuple[str, ...] = ()  # in a cache key, so a rewritten file misses

    @property
    def bands(self) -> Mapping[str, Layer]:
        return dict(self.layers)

    @property
    def grid(self) -> Grid:
        return self.bands["blue"].grid

    @property
    def is_slow(self) -> bool:
        return any(layer.source.is_slow for _, layer in self.layers)

    @property
    def has_overviews(self) -> bool:
        return self.bands["blue"].has_overviews

    def read_raw(self, names: Sequence[str], box: Box, bounds: Box) -> RawValues:
        raw = {}
        nodata = {}
        datasets: dict[Source, DatasetReader] = {}
        with ExitStack() as stack:

            def open_dataset(layer: Layer) -> DatasetReader:
                if layer.source not in datasets:
                    # A compressed member is inflated from its start each time that it is opened.
                    is_held = box != bounds or bool(layer.source.member)
                    is_finer = bounds == self.grid.bounds and layer.grid.width > bounds.right
                    datasets[layer.source] = stack.enter_context(layer.open(is_held, not is_finer))
                return datasets[layer.source]

            for name in names:
                layer = self.bands[name]
                if layer.wavelet_block_size and box != bounds:
                    values = _read_cached_blocks(partial(open_dataset, layer), layer, box, bounds)
                else:
                    values = open_dataset(layer).read(
                        layer.index, **_create_request(layer, box, bounds)
                    )
                raw[name] = (
                    np.array(layer.palette, np.uint8).take(values, mode="clip")
                    if layer.palette
                    else values
                )
                nodata[name] = (
                    np.zeros(box.shape, bool) if layer.nodata is None else values == layer.nodata
                )
                if layer.may_have_mask:
                    nodata[name] |= self._read_mask(open_dataset(layer), layer, box, bounds)
        return raw, nodata

    def create_sampler(self) -> Sampler:
        # A chip is sampled once, since a sample for each check takes longer than masking it.
        read_chip = cache(lambda: dict(zip(self.bands, sample_chip(layers), strict=True)))
        layers = list(self.bands.values())

        def read_sample(names: Sequence[str], window_count: int) -> np.ndarray:
            if self.grid.bounds.area <= _CHIP_PIXEL_COUNT:
                return np.array([read_chip()[name] for name in names])
            return sample_layers([self.bands[name] for name in names], window_count)

        return read_sample

    def get_fill(self, names: tuple[str, ...], bounds: Box, is_limit_data: bool) -> UndeclaredFill:
        return _create_cached_fill(self._create_cache_key(), names, bounds, is_limit_data)

    def get_block_height(self) -> int:
        return self.bands["blue"].block_shape[0]

    def find_reduction_factors(self, names: Sequence[str], max_factor: int) -> set[int]:
        pixel_size = self.grid.pixel_size or 0
        is_coarse = max_factor > 1 and pixel_size >= _MIN_REDUCED_PIXEL_SIZE
        factors = set(range(2, max_factor + 1)) if is_coarse else set()
        for name in names if factors else ():
            factors &= _find_band_factors(self._create_cache_key(), name)
        return factors

    def _create_cache_key(self) -> "FileSource":
        return replace(
            self, signatures=tuple(get_file_signature(x.source.file) for _, x in self.layers)
        )

    def _read_mask(
        self, dataset: DatasetReader, layer: Layer, box: Box, bounds: Box
    ) -> np.ndarray | bool:
        """Return the pixels that the file's mask or alpha band marks as nodata."""
        request = _create_request(layer, box, bounds)
        flags = dataset.mask_flag_enums[layer.index - 1]
        if MaskFlags.per_dataset in flags and (self.is_picture or MaskFlags.alpha not in flags):
            return np.asarray(dataset.read_masks(layer.index, **request) == 0)
        # GDAL makes a mask of an alpha band only if that is the last of two or four.
        if ColorInterp.alpha in (colours := dataset.colorinterp):
            alpha_index = len(colours) - colours[::-1].index(ColorInterp.alpha)
            transparent = dataset.read(alpha_index, **request) == 0
            if transparent.any() and _is_true_alpha(self._create_cache_key(), layer, alpha_index):
                return np.asarray(transparent)
        return False


def _create_request(layer: Layer, box: Box, bounds: Box) -> dict[str, object]:
    """Return the keywords of rasterio's `read` for `box` of `layer`, resized to `bounds`."""
    row_step = layer.grid.height / bounds.bottom
    column_step = layer.grid.width / bounds.right
    height, width = box.shape
    return {
        "window": Window(
            box.left * column_step, box.top * row_step, width * column_step, height * row_step
        ),
        "out_shape": box.shape,
        "resampling": Resampling.nearest,  # anything smoother would blend fill into data
    }


def _read_cached_blocks(
    open_dataset: Callable[[], DatasetReader], layer: Layer, box: Box, bounds: Box
) -> np.ndarray:
    """Return `box` of `layer` at the size `bounds`, through the cache of its decoded blocks."""
    zoom = max(bounds.right // layer.grid.width, 1)
    step = max(layer.grid.width // bounds.right, 1)
    block_size = layer.wavelet_block_size // step
    stored_bounds = bounds.convert_to_cells(zoom)

    def read(region: Box, size: Box) -> np.ndarray:
        return np.asarray(open_dataset().read(layer.index, **_create_request(layer, region, size)))

    is_aligned = layer.grid.bounds.convert_to_pixels(zoom) == bounds.convert_to_pixels(step)
    if not (is_aligned and block_size in _CACHED_BLOCK_SIZES):
        return read(box, bounds)
    key = layer.source, get_file_signature(layer.source.file), stored_bounds
    stored = box.convert_to_cells(zoom)

    def decode_block(block: Box) -> np.ndarray:
        values = read(block, stored_bounds)
        return values if values.any() else np.broadcast_to(values.dtype.type(0), values.shape)

    def read_block(block: Box) -> np.ndarray:
        return decoded_blocks.get((block, key), lambda _: decode_block(block), _CACHED_BLOCK_COUNT)

    values = read_from_tiles(read_block, stored_bounds, block_size, stored)
    if zoom > 1:
        values = cv2.resize(values, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_NEAREST_EXACT)
    return values[box.make_relative_to(stored.convert_to_pixels(zoom)).slices]


_create_cached_fill = lru_cache(1024)(create_fill)


@lru_cache(1024)
def _find_band_factors(source: FileSource, name: str) -> set[int]:
    """Return the decimations at which an overview can stand for the band `name`."""
    layer = source.bands[name]
    step = round(source.grid.width / layer.grid.width)  # a coarser band needs none up to its size
    with layer.open(is_held=True) as dataset:
        # An overview hides narrow nodata. Those of JPEG 2000 are levels of the pixels themselves,
        # and any other may be stale.
        flags = dataset.mask_flag_enums[layer.index - 1]
        is_all_valid = layer.nodata is None and MaskFlags.all_valid in flags
        levels = dataset.overviews(layer.index) if source.has_wide_nodata or is_all_valid else []
        is_current = not levels or layer.is_jp2 or _is_overview_current(dataset, layer, levels[0])
    return {*range(step + 1), *(step * level for level in levels if is_current)}


def _is_overview_current(dataset: DatasetReader, layer: Layer, level: int) -> bool:
    """Whether an overview has the mean of the full resolution, in windows along the diagonal."""
    bounds = layer.grid.bounds.convert_to_cells(level)
    for fraction in (0.2, 0.5, 0.8):
        top, left = (int(fraction * length) for length in bounds.shape)
        box = Box.create_square(top, left, _CHECK_SIZE).fit_window(bounds, _CHECK_SIZE)
        window = convert_to_window(box.convert_to_pixels(level) & layer.grid.bounds)
        full = dataset.read(layer.index, window=window, out_dtype="f8")
        overview = dataset.read(layer.index, window=window, out_shape=box.shape, out_dtype="f8")
        if not abs(overview.mean() - full.mean()) <= _CHECK_TOLERANCE * full.std() + 1e-9:
            return False
    return True


@lru_cache(1024)
def _is_true_alpha(source: FileSource, layer: Layer, index: int) -> bool:
    """Whether a band is opaque in most of its footprint. GDAL also labels a uint8 NIR alpha."""
    if any((x.source, x.index) == (layer.source, index) for _, x in source.layers):
        return False
    with layer.open(is_held=True) as dataset:
        sample = dataset.read(index, out_shape=tuple(min(size, 512) for size in dataset.shape))
    visible = sample[sample > 0]
    return bool(2 * np.count_nonzero(visible == visible.max(initial=0)) >= visible.size)
