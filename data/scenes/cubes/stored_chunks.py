"""The chunk files of a band in a Zarr store, in which one that is absent reads as fill."""

from collections.abc import Mapping
from itertools import product

import numpy as np

from cloudtag.data.errors import SceneError
from cloudtag.data.grid.resampling import rescale_box
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.array_files.groups import Variable
from cloudtag.data.io.locations import Location
from cloudtag.data.scenes.cubes.stored_source import StoredBand, StoredSource

_MAX_CHUNK_COUNT = 100_000
_MAX_SLIVER_FRACTION = 0.1  # the edge of a swath lies a few pixels apart in each band


def list_chunk_files(variable: Variable, band: StoredBand) -> dict[Location, Box]:
    """Return each file that should hold a part of `band` of `variable`, with that part."""
    if not variable.get_chunk_file:
        return {}
    sizes = dict(zip(variable.dims, variable.file_shape, strict=True))
    y, x = band.spatial_dims
    bounds = band.bounds
    tops, lefts = range(0, bounds.bottom, sizes[y]), range(0, bounds.right, sizes[x])
    if len(tops) * len(lefts) > _MAX_CHUNK_COUNT:
        raise SceneError(
            f"{band.source}: {variable.name} is past the limit of {_MAX_CHUNK_COUNT} chunks in an "
            "image. Save it with larger chunks."
        )
    files = {}
    for top, left in product(tops, lefts):
        position = {**band.selection, y: top, x: left}
        file = variable.get_chunk_file(tuple(position[name] // sizes[name] for name in sizes))
        first_row = bounds.bottom - top - sizes[y] if band.is_bottom_up else top
        files[file] = Box(first_row, left, first_row + sizes[y], left + sizes[x]) & bounds
    return files


def require_chunks(source: StoredSource, absent: Mapping[str, Mapping[Location, Box]]) -> None:
    """Refuse a store that lacks a chunk of one band where another band has data.

    Writers omit a chunk that is all fill, so only another band can show that one is lost.

    Args:
        source: The bands.
        absent: The files of each band that do not exist, with the band's pixels that they hold.
    """
    for name, files in absent.items():
        for file, box in files.items():
            for other in source.bands.keys() - {name}:
                bounds = source.bands[other].bounds
                part = rescale_box(box, source.bands[name].bounds, bounds) & bounds
                if any(x.contains(part) for x in absent[other].values()):
                    continue
                raw, nodata = source.read_raw([other], part, bounds)
                is_valid = np.isfinite(raw[other]) & ~nodata[other]
                if is_valid.mean() > _MAX_SLIVER_FRACTION:
                    raise SceneError(
                        f"{source.path}: lacks the chunk {file} of {name}, where {other} has data. "
                        "Download or copy the store again."
                    )
