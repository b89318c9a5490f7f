"""Large scenes, many scenes and whole products, made of the SPARCS scenes."""

import itertools
import tarfile
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine

from cloudtag.data.grid.windows import Box
from cloudtag.data.io.rasters import convert_to_window, open_raster

_TILED = {"tiled": True, "blockxsize": 256, "blockysize": 256, "compress": "deflate"}
_TRANSFORM = Affine(30, 0, 3e5, 0, -30, 5e6)
_POSITIONS_PER_ROW = 45
_BANDS = ("blue", "green", "red", "swir1")


def write_mosaic(
    path: Path, pieces: Sequence[Path], size: int, corner: int = 0, position: int = 0
) -> Path:
    """Lay `pieces` side by side, each from `corner` on. Scenes become uint16, and masks stay.

    Mosaics of one `size` at different `position` numbers do not overlap on the map.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    first, band_metadata = _read_piece(pieces[0])
    step = first.shape[-1] - corner
    dtype = "uint16" if len(first) > 1 else "uint8"
    grid_row, grid_column = divmod(position, _POSITIONS_PER_ROW)
    transform = _TRANSFORM @ Affine.translation(size * grid_column, size * grid_row)
    profile = {"height": size, "width": size, "count": len(first), "dtype": dtype}
    profile |= {"crs": "EPSG:32633", "transform": transform, **_TILED}
    with rasterio.open(path, "w", "GTiff", **profile) as mosaic:
        mosaic.descriptions, mosaic.scales, mosaic.offsets = band_metadata
        files = itertools.cycle(pieces)
        for top in range(0, size, step):  # a row at a time, so that few tiles are written twice
            row = Box(top, 0, min(top + step, size), size)
            values = np.empty((mosaic.count, *row.shape), dtype)
            for box in Box.from_shape(row.shape).split_into_tiles(step):
                part = Box(corner, corner, corner + box.shape[0], corner + box.shape[1])
                values[:, *box.slices] = _read_piece(next(files))[0][:, *part.slices]
            mosaic.write(values, window=convert_to_window(row))
    return path


@lru_cache(64)
def _read_piece(path: Path) -> tuple[np.ndarray, tuple[object, ...]]:
    with open_raster(path) as dataset:
        return dataset.read(), (dataset.descriptions, dataset.scales, dataset.offsets)


def write_crops(directory: Path, pieces: Sequence[Path], count: int, size: int) -> Path:
    for number in range(count):
        repeat, index = divmod(number, len(pieces))
        write_mosaic(directory / f"crop-{number}.tif", [pieces[index]], size, 23 * repeat, number)
    return directory


def write_landsat(path: Path, mosaic: Path) -> Path:
    bands = (2, 3, 4, 6)
    name = "LC08_L1TP"
    groups = {
        "PRODUCT_CONTENTS": {"PROCESSING_LEVEL": "L1TP"}
        | {f"FILE_NAME_BAND_{n}": f"{name}_B{n}.TIF" for n in bands},
        "IMAGE_ATTRIBUTES": {"SENSOR_ID": "OLI_TIRS", "SUN_ELEVATION": "90"},
        "LEVEL1_RADIOMETRIC_RESCALING": {
            f"REFLECTANCE_{kind}_BAND_{n}": number
            for n in bands
            for kind, number in (("MULT", "1e-4"), ("ADD", "0"))
        },
    }
    lines = [
        f"{key} = {value}"
        for group, entries in groups.items()
        for key, value in (("GROUP", group), *entries.items())
    ]
    scratch = path.with_suffix(".part")
    with tarfile.open(path, "w") as tar:
        scratch.write_text("\n".join([*lines, "END_GROUP = LANDSAT_METADATA_FILE"]))
        tar.add(scratch, f"{name}_MTL.txt")
        for index, band in enumerate(bands, 1):
            scratch.unlink()
            tar.add(write_counts(scratch, mosaic, [index], 30), f"{name}_B{band}.TIF")
    scratch.unlink()
    return path


def write_counts(
    path: Path, mosaic: Path, indexes: Sequence[int], metres: float, step: int = 1
) -> Path:
    """Write every `step`th pixel of some bands as reflectance times 10,000, on a map grid.

    Noise stands in for the low bits that these scenes lack, which a codec finds hardest.
    """
    with open_raster(mosaic) as source:
        size = source.width // step
        pixel_size = metres * step
        profile = source.profile | {"count": len(indexes), "width": size, "height": size}
        profile |= {
            "crs": "EPSG:32633",
            "transform": Affine(pixel_size, 0, 3e5, 0, -pixel_size, 5e6),
        }
        counts = np.empty((len(indexes), size, size), np.uint16)
        for band, index in zip(counts, indexes, strict=True):
            values = np.random.default_rng(index).random(band.shape, np.float32) - 0.5
            values += source.read(index)[::step, ::step]
            band[:] = (1e4 * (values * source.scales[index - 1] + source.offsets[index - 1])).clip(
                1
            )
    with rasterio.open(path, "w", **profile) as target:
        target.write(counts)
        if len(indexes) > 1:
            target.descriptions = _BANDS
            target.scales = (1e-4,) * len(_BANDS)
    return path
