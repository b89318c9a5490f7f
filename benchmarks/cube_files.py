"""Time `cloudtag mask` on NetCDF and Zarr scenes, beside a GeoTIFF of the same pixels."""

import shutil
import statistics
import sys
from pathlib import Path

import numpy as np
import xarray as xr
from numcodecs import Blosc

from benchmarks.mosaics import write_mosaic
from benchmarks.runs import format_table, measure_process, parse_command_line, read_band
from cloudtag.data.io.rasters import open_raster
from cloudtag.pipeline.state.layout import get_layer_names

_OPENEO_ENCODING = {"chunksizes": (256, 256), "zlib": True, "complevel": 6, "shuffle": False}
_EOPF_ENCODING = {"chunks": (1830, 1830), "compressors": Blosc("zstd", 3, Blosc.BITSHUFFLE)}


def write_scenes(directory: Path, pieces: list[Path], size: int) -> list[Path]:
    """Return a mosaic as a GeoTIFF, as openEO encodes NetCDF, and as EOPF encodes Zarr."""
    paths = geotiff, netcdf, store = [directory / f"a.{x}" for x in ("tif", "nc", "zarr")]
    if store.exists():
        return paths
    with open_raster(write_mosaic(geotiff, pieces, size)) as dataset:
        bands = zip(
            dataset.descriptions, dataset.read(), dataset.scales, dataset.offsets, strict=True
        )
        cube = xr.Dataset(
            {
                name: (("y", "x"), values, {"scale_factor": scale, "add_offset": offset})
                for name, values, scale, offset in bands
            }
        )
    cube.to_netcdf(netcdf, engine="h5netcdf", encoding=dict.fromkeys(cube, _OPENEO_ENCODING))
    cube.to_zarr(store, zarr_format=2, encoding=dict.fromkeys(cube, _EOPF_ENCODING))
    return paths


def measure_formats(paths: list[Path], repeats: int) -> list[float]:
    """Return the median seconds for each of `paths`, whose layers must be equal."""
    outputs = [path.with_name(f"out-{path.suffix[1:]}") for path in paths]
    seconds = []
    for _ in range(repeats):
        for path, out in zip(paths, outputs, strict=True):
            shutil.rmtree(out, ignore_errors=True)
            command = sys.executable, "-m", "cloudtag", "mask", path, "--out", out
            seconds.append(measure_process(*command).seconds)
    for name in get_layer_names("a"):
        expected, *others = (read_band(out / name) for out in outputs)
        assert all(np.array_equal(layer, expected) for layer in others), name
    return [statistics.median(seconds[index :: len(paths)]) for index in range(len(paths))]


if __name__ == "__main__":
    with parse_command_line(__doc__, sizes=["1000", "5490"], repeats="3") as (options, work):
        pieces = sorted((options.data / "sparcs/scenes").glob("*.tif"))
        rows = []
        for size in options.sizes:
            paths = write_scenes(work / size, pieces, int(size))
            geotiff, *others = measure_formats(paths, int(options.repeats))
            ratios = (f"{seconds:.1f} s, {seconds / geotiff:.2f} times" for seconds in others)
            rows.append((f"{size}²", f"{geotiff:.1f} s", *ratios))
    print(format_table(("Scene", "GeoTIFF", "NetCDF", "Zarr"), rows))
