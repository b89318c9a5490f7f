"""The bands of a raster, as its header describes them, and a sample of their pixels."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from itertools import groupby, product

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader
from rasterio.windows import Window

from cloudtag.data.errors import SceneError
from cloudtag.data.io.locations import Location
from cloudtag.data.io.rasters import Grid, list_dataset_files, open_raster
from cloudtag.data.io.sources import Source
from cloudtag.data.scenes.sampling import SAMPLE_SIZE, mask_possible_fill
from cloudtag.data.scenes.source import Band, Basis, Scaling

MAX_SIZE = 100_000
MAX_BAND_COUNT = 1000
MAX_BLOCK_PIXELS = 2**28  # GDAL holds a block in memory all at once
OVERVIEW_SUFFIXES = (".ovr", ".aux", ".rrd")
_WINDOW_SIZE = 48
_WHOLE_RASTER = [(0, 0, 1, 1)]


@dataclass(frozen=True, kw_only=True)
class Layer(Band):
    """One band of a raster file."""

    source: Source
    label: str
    grid: Grid = field(compare=False)
    files: tuple[Location, ...] = field(compare=False)
    is_geotiff: bool
    is_alpha: bool
    may_have_mask: bool  # the file has a mask or an alpha band
    colours: tuple[tuple[int, ...], ...] = field(compare=False)  # its colour table, if any
    palette: tuple[int, ...] = ()  # this band's column of `colours`
    block_shape: tuple[int, int]
    has_overviews: bool  # inside the file
    has_external_overviews: bool  # which stay behind when the file is replaced, and are never read

    def apply_product_scaling(self, scale: float, offset: float, nodata: float = 0) -> "Layer":
        """Return the layer with the `scale`, `offset` and `nodata` of its product's metadata."""
        return replace(
            self,
            scaling=Scaling(scale, offset, Basis.PRODUCT),
            nodata=nodata,
            is_fill_known=self.is_jp2 or self.nodata == nodata,
        )

    def open(
        self, is_held: bool, use_overviews: bool = True
    ) -> AbstractContextManager[DatasetReader]:
        """Open the file to read pixels. `is_held` and `use_overviews` are as in `open_raster`."""
        use_overviews &= not self.has_external_overviews
        return open_raster(
            self.source, is_held=is_held, use_overviews=use_overviews, skips_geokeys=self.is_geotiff
        )


def read_raster_layers(source: Source) -> list[Layer]:
    """Return the bands of the raster `source`, from its header."""
    with open_raster(source) as dataset:
        _validate_limits(source, dataset)
        # In an archive, an overview file could be a VRT of other files. This comes before the
        # list of files, which makes GDAL discard the cached header of a URL.
        has_overviews = not source.member and bool(dataset.overviews(1))
        is_external = has_overviews and (
            dataset.driver == "VRT"
            or any(name.casefold().endswith(OVERVIEW_SUFFIXES) for name in dataset.files)
        )
        files = list_dataset_files(source, dataset)
        grid = Grid.from_dataset(dataset)
        block_shape = dataset.block_shapes[0]
        is_lossless_wavelet = (
            dataset.driver == "JP2OpenJPEG"
            and dataset.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION_REVERSIBILITY") == "LOSSLESS"
            and dataset.count == 1  # several bands may have a colour transform
            and block_shape[0] == block_shape[1]
        )
        colours = dataset.colorinterp
        may_have_mask = ColorInterp.alpha in colours or any(
            MaskFlags.per_dataset in flags for flags in dataset.mask_flag_enums
        )
        headers = zip(
            dataset.indexes,
            dataset.descriptions,
            dataset.dtypes,
            dataset.nodatavals,
            colours,
            map(Scaling.from_tags, dataset.scales, dataset.offsets),
            strict=True,
        )
        return [
            Layer(
                source=source,
                index=index,
                dtype=dtype,
                scaling=scaling,
                nodata=nodata,
                wavelet_block_size=block_shape[0] if is_lossless_wavelet else 0,
                block_shape=block_shape,
                may_have_mask=may_have_mask,
                label=label or "",
                grid=grid,
                files=files,
                is_geotiff=dataset.driver == "GTiff",
                is_alpha=colour is ColorInterp.alpha,
                colours=tuple(
                    dataset.colormap(index).values() if colour is ColorInterp.palette else ()
                ),
                has_overviews=has_overviews and not is_external,
                has_external_overviews=is_external,
            )
            for index, label, dtype, nodata, colour, scaling in headers
        ]


def read_single_layer(source: Source) -> Layer:
    """Return the layer of the band file `source`. An alpha band or a dataMask may follow it."""
    layers = read_raster_layers(source)
    if len(layers) > 1 + (layers[-1].is_alpha or "(Raw)" in source.name):
        raise SceneError(
            f"{source}: {len(layers)} bands, where a file of one band belongs. Move it out, as a "
            "scene of its own."
        )
    return layers[0]


def sample_layers(layers: Sequence[Layer], window_count: int = 4) -> np.ndarray:
    """Return (layers, N) raw values from all over `layers`, with NaN for what may be fill.

    Decimating decodes every block, so a large raster without overviews is read in `window_count` x
    `window_count` small windows, unless those are mostly fill.
    """
    grid = layers[0].grid
    height, width = min(_WINDOW_SIZE / grid.height, 1), min(_WINDOW_SIZE / grid.width, 1)
    is_large = min(grid.bounds.shape) > SAMPLE_SIZE and grid.bounds.area > 2**20
    if window_count == 1 or (is_large and not layers[0].has_overviews):
        centres = (np.arange(window_count) + 0.5) / window_count
        corners = product(centres - height / 2, centres - width / 2)
        windows = [(left, top, width, height) for top, left in corners]
        values = _read_windows(layers, windows, _WINDOW_SIZE)
        if window_count == 1 or np.isfinite(values).mean() > 0.25:
            return values
    return _read_windows(layers, _WHOLE_RASTER, SAMPLE_SIZE)


def sample_chip(layers: Sequence[Layer]) -> np.ndarray:
    """Return a sparse sample of the small rasters `layers`, as `sample_layers` does."""
    return _read_windows(layers, _WHOLE_RASTER, SAMPLE_SIZE // 4)


def _read_windows(
    layers: Sequence[Layer], windows: Sequence[Sequence[float]], size: int
) -> np.ndarray:
    """Read each window, given as left, top, width and height in fractions of the scene."""
    shape = min(size, layers[0].grid.height), min(size, layers[0].grid.width)
    values = np.empty((len(windows), len(layers), *shape))
    for source, group in groupby(enumerate(layers), lambda pair: pair[1].source):
        rows, bands = zip(*group, strict=True)
        with bands[0].open(is_held=bool(source.member)) as dataset:
            has_mask = bands[0].may_have_mask and any(
                MaskFlags.per_dataset in flags for flags in dataset.mask_flag_enums
            )
            for (index, fractions), (row, layer) in product(
                enumerate(windows), zip(rows, bands, strict=True)
            ):
                window = Window(*np.multiply(fractions, dataset.shape[::-1] * 2).tolist())
                raw = dataset.read(layer.index, window=window, out_shape=shape)
                is_fill = np.zeros(shape, bool)
                for nodata in {layer.nodata, dataset.nodatavals[layer.index - 1]} - {None}:
                    is_fill |= raw == nodata
                if has_mask:
                    is_fill |= dataset.read_masks(layer.index, window=window, out_shape=shape) == 0
                values[index, row] = np.where(is_fill, 0, raw)
    return np.stack([mask_possible_fill(x, ~(x > 0)) for x in values], 1).reshape(len(layers), -1)


def _validate_limits(source: Source, dataset: DatasetReader) -> None:
    size = f"{dataset.width} x {dataset.height} px"
    if max(dataset.shape) > MAX_SIZE:
        problem = f"{size} is past the limit of {MAX_SIZE} px in each direction. Cut it into parts"
    elif dataset.count > MAX_BAND_COUNT:
        problem = f"{dataset.count} bands are past the limit of {MAX_BAND_COUNT}. Export fewer"
    elif not dataset.count or any("complex" in dtype for dtype in dataset.dtypes):
        problem = "it has no plain bands. Pick them with gdalbuildvrt -separate"
    elif np.prod(dataset.block_shapes[0], dtype=np.int64) > MAX_BLOCK_PIXELS:
        problem = (
            f"its blocks are past the limit of {MAX_BLOCK_PIXELS} px. Save it as a tiled GeoTIFF"
        )
    else:
        return
    raise SceneError(f"{source}: {problem}.")
