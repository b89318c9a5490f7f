"""Time a lazy cube against PredictMasks on the same files, and its memory against its dates.

Each figure is of a whole process. A cube's three layers are computed, and reduced to their means.
"""

import json
import shutil
import sys
from pathlib import Path

import rasterio
from affine import Affine
from rasterio.warp import transform_bounds

from benchmarks.mosaics import write_counts, write_mosaic
from benchmarks.runs import Cost, format_table, measure_process, parse_command_line

_BANDS = ("blue", "green", "red", "swir16")
_CRS = 32633
_CORNER = Affine(10, 0, 3e5, 0, -10, 5e6)  # as `write_counts` has them
_LOADERS = {
    "odc-stac, `chunks={}`": "odc.stac.load(items, chunks={})",
    "odc-stac, chunks of 2048": "odc.stac.load(items, chunks={'x': 2048, 'y': 2048})",
    "stackstac, chunks of 1024": f"stackstac.stack(items, epsg={_CRS})",
    "rioxarray, `chunks=True`": "rioxarray.open_rasterio(items[0].properties['tif'], chunks=True)",
}
_MASKING = "cloudtag.load_model().predict(cube, scale=scale)"
_SCRIPT = """
import sys, cloudtag, pystac, {library}
items = pystac.ItemCollection.from_file(sys.argv[1]).items
cube = {loader}
scale = 1e-4 if "{library}" == "odc.stac" else None
print({work}.mean().compute())
"""


def write_scene(directory: Path, pieces: list[Path], size: int) -> Path:
    """Write a georeferenced stack, and the same bands as a file each."""
    if not directory.exists():
        stack = write_mosaic(directory / "stack.tif", pieces, size)
        with rasterio.open(stack, "r+") as dataset:
            dataset.crs = f"EPSG:{_CRS}"
            dataset.transform = _CORNER
        for index, band in enumerate(_BANDS, 1):
            write_counts(directory / f"{band}.tif", stack, [index], 10)
    return directory


def write_items(scene: Path, size: int, dates: int) -> Path:
    """Write an ItemCollection whose dates all have the bands in `scene`."""
    bounds = rasterio.transform.array_bounds(size, size, _CORNER)
    west, south, east, north = transform_bounds(_CRS, 4326, *bounds)
    ring = [[west, south], [east, south], [east, north], [west, north], [west, south]]
    asset = {
        "type": "image/tiff; application=geotiff",
        "proj:shape": [size, size],
        "proj:transform": _CORNER[:6],
        "raster:bands": [{"nodata": 0, "data_type": "uint16", "scale": 1e-4}],
    }
    item = {
        "type": "Feature",
        "stac_version": "1.0.0",
        "stac_extensions": ["https://stac-extensions.github.io/projection/v1.1.0/schema.json"],
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "bbox": [west, south, east, north],
        "links": [],
        "assets": {band: asset | {"href": str(scene / f"{band}.tif")} for band in _BANDS},
    }
    fields = {"proj:epsg": _CRS, "tif": str(scene / "stack.tif")}
    items = [
        item | {"id": f"{year}", "properties": fields | {"datetime": f"{year}-07-01T10:00:00Z"}}
        for year in range(1990, 1990 + dates)
    ]
    path = scene.with_name(f"{dates}-of-{size}.json")
    path.write_text(json.dumps({"type": "FeatureCollection", "features": items}))
    return path


def measure_cube(loader: str, items: Path, work: str = _MASKING) -> Cost:
    library = loader.partition("(")[0].rpartition(".")[0]
    script = _SCRIPT.format(library=library, loader=loader, work=work)
    return measure_process(sys.executable, "-c", script, items)


def measure_task(scenes: Path, out: Path) -> Cost:
    shutil.rmtree(out, ignore_errors=True)
    return measure_process(sys.executable, "-m", "cloudtag", "mask", scenes, "--out", out)


def main() -> None:
    with parse_command_line(__doc__, size="5490", date_size="1024", dates="4") as (options, work):
        size = int(options.size)
        date_size = int(options.date_size)
        dates = int(options.dates)
        pieces = sorted(options.data.glob("sparcs/scenes/*.tif"))
        scene = write_scene(work / str(size), pieces, size)
        items = write_items(scene, size, 1)
        rows = []
        tasks = [measure_task(files, work / "out") for files in (items, scene / "stack.tif")]
        for name, loader in _LOADERS.items():
            cube = measure_cube(loader, items)
            task = tasks["rioxarray" in loader]
            ratio = f"{cube.seconds / task.seconds:.2f}"
            rows.append((name, cube, task, ratio, measure_cube(loader, items, "cube")))
        header = f"One date of {size}²", "Cube", "`PredictMasks`", "Time ratio", "Loading alone"
        print(format_table(header, rows))

        scene = write_scene(work / str(date_size), pieces, date_size)
        rows = []
        for name, loader in list(_LOADERS.items())[:3:2]:
            few, many = (
                measure_cube(loader, write_items(scene, date_size, n * dates)) for n in (1, 10)
            )
            rows.append((name, few, many, f"{many.gibibytes / few.gibibytes:.2f}"))
        print(
            format_table(
                (f"Dates of {date_size}²", str(dates), str(10 * dates), "Memory ratio"), rows
            )
        )


if __name__ == "__main__":
    main()
