"""Find masks, and read them as our classes on a scene's grid."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

import numpy as np
from rasterio.enums import MaskFlags
from rasterio.io import DatasetReader
from rasterio.vrt import WarpedVRT

from cloudtag.data.errors import CodingError, MaskError
from cloudtag.data.grid.windows import Box, BoxReader
from cloudtag.data.io.globs import is_glob
from cloudtag.data.io.locations import Location
from cloudtag.data.io.rasters import Grid, convert_to_window, open_raster, translate_gdal_errors
from cloudtag.data.io.sources import Source
from cloudtag.data.labels.cloud_layers import CLOUD_LAYERS, find_mask_band, find_mask_source
from cloudtag.data.labels.codings import NODATA, UNKNOWN, decode, find_matching_codings
from cloudtag.data.scenes.discovery import (
    find_scenes,
    get_scene_name,
    is_archive,
    list_rasters,
)
from cloudtag.data.scenes.names import normalize_scene_name
from cloudtag.data.scenes.stac.documents import is_document

_BLOCK_SIZE = 2048
_DEFAULT_CODING = "cloudtag"


def find_masks(root: Location, option: str, coding: str | None = None) -> dict[str, Location]:
    """Return the masks at or in `root`, by the key of their scene's name.

    Args:
        root: Rasters or, for the coding of a product's own layer, anything that --scenes takes.
        option: The option that gave `root`, for messages.
        coding: The masks' coding.
    """
    if coding in CLOUD_LAYERS or is_glob(root):
        paths = [path for same_name in find_scenes(root, option).values() for path in same_name]
    elif root.exists():
        paths = list_rasters(root) if root.is_dir() else [root]
    else:
        raise MaskError(f"{root}: no such file or directory. Check the path given as {option}.")
    masks: dict[str, Location] = {}
    for path in paths:
        other = masks.setdefault(normalize_scene_name(get_scene_name(path)), path)
        if other != path:
            raise MaskError(f"{other} and {path} are masks of the same scene. Remove one.")
    if not masks or (coding not in CLOUD_LAYERS and (is_document(root) or is_archive(root))):
        raise MaskError(
            f"{root}: no rasters here. Give {option} the directory of the masks. Products and "
            f"items need --coding {' or '.join(CLOUD_LAYERS)}."
        )
    return masks


def is_one_mask(root: Location, masks: Mapping[str, Location]) -> bool:
    """Return whether `root` is itself the only one of `masks`, and so needs no scene's name."""
    return len(masks) == 1 and (root.is_file() or root in masks.values())


def read_grid(mask: Location, coding: str | None = None) -> Grid:
    """Return the grid of the raster at `mask`, or of a product's layer in `coding`."""
    with open_raster(find_mask_source(mask, coding), MaskError) as dataset:
        return Grid.from_dataset(dataset)


def read_classes(path: Location, coding: str | None, grid: Grid, box: Box) -> np.ndarray:
    """Return `box` of `grid` from the mask at `path` in `coding`, as our classes."""
    with open_classes(path, coding, grid) as read:
        return read(box)


@contextmanager
def open_classes(path: Location, coding: str | None, grid: Grid) -> Iterator[BoxReader]:
    """Yield the reader of `open_mask(path, coding, grid)`."""
    with open_mask(path, coding, grid) as (_, read):
        yield read


@contextmanager
def open_mask(
    path: Location, coding: str | None = None, grid: Grid | None = None
) -> Iterator[tuple[Grid, BoxReader]]:
    """Yield `grid`, by default that of the mask at `path`, and a reader of our classes on it.

    `coding` is the user's --coding, or None for a mask that must be in ours. A value that it lacks
    is a MaskError, and a CodingError if another --coding would fit.
    """
    with ExitStack() as stack:
        source = find_mask_source(path, coding)
        stored = dataset = stack.enter_context(open_raster(source, MaskError))
        mask_grid = Grid.from_dataset(stored)
        if not stored.count:
            raise MaskError(f"{path}: it has no plain bands. Export the mask as a GeoTIFF.")
        band = find_mask_band(path, stored, coding)
        if grid and not mask_grid.matches(grid):
            if not (mask_grid.is_mapped and grid.is_mapped):
                raise MaskError(
                    f"{path}: lies on {mask_grid}, but its scene lies on {grid}. Give both the "
                    "same size, or give both coordinates."
                )
            target = {"height": grid.height, "width": grid.width, "transform": grid.transform}
            # An alpha band marks the ground outside the truth, since any value may be a class.
            dataset = stack.enter_context(
                WarpedVRT(
                    stored, crs=grid.crs, src_nodata=None, nodata=None, add_alpha=True, **target
                )
            )

        def read_box(box: Box) -> np.ndarray:
            # Another mask may have been opened since, so errors must name this source.
            with translate_gdal_errors(source, MaskError):
                values, valid = _read_values(dataset, band, box)
                classes = np.where(
                    valid, decode(values, coding or _DEFAULT_CODING, stored.nodata), NODATA
                )
                if (classes == UNKNOWN).any():
                    raise _create_value_error(source, stored, band, coding)
            return classes

        yield grid or mask_grid, read_box


def _read_values(dataset: DatasetReader, band: int, box: Box) -> tuple[np.ndarray, np.ndarray]:
    """Return a box's stored values, and where a mask or alpha band leaves them valid."""
    window = convert_to_window(box)
    values = dataset.read(band, window=window)
    if isinstance(dataset, WarpedVRT):
        return values, dataset.read(dataset.count, window=window) > 0
    if MaskFlags.per_dataset in dataset.mask_flag_enums[0]:
        return values, dataset.read_masks(1, window=window) > 0
    return values, np.ones(box.shape, bool)


def _create_value_error(
    path: Source, dataset: DatasetReader, band: int, coding: str | None
) -> MaskError:
    blocks = (
        _read_values(dataset, band, box)
        for box in Box.from_shape(dataset.shape).split_into_tiles(_BLOCK_SIZE)
    )
    distinct = np.unique(np.concatenate([np.unique(v[valid])[: 2**16] for v, valid in blocks]))
    unknown = distinct[decode(distinct, coding or _DEFAULT_CODING, dataset.nodata) == UNKNOWN]
    message = (
        f"{path}: holds {_format_values(unknown)}, which the coding "
        f"{coding or _DEFAULT_CODING!r} does not have. Its values are {_format_values(distinct)}"
    )
    if not coding:
        return MaskError(f"{message}. Use 0 clear, 1 cloud, 2 thin cloud, 3 shadow and 255 nodata.")
    if matching := find_matching_codings(distinct, dataset.nodata):
        return CodingError(f"{message}, which fit --coding {' or '.join(matching)}.")
    return MaskError(f"{message}, which fit no --coding. Check that it is a mask, or recode it.")


def _format_values(values: np.ndarray) -> str:
    return ", ".join(f"{value:g}" for value in values[:12]) + " and more" * (len(values) > 12)
