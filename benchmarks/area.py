"""Time of PredictMasks for an area of 1 % of a scene, beside that for all of the scene."""

import shutil
from pathlib import Path

import rasterio
import shapely
from affine import Affine
from rasterio.warp import transform_geom

from benchmarks import mosaics
from benchmarks.runs import format_table, parse_command_line, read_band, run
from cloudtag.data.io.files import write_json

_CRS = "EPSG:32633"
_TRANSFORM = Affine(30, 0, 300_000, 0, -30, 5_000_000)


def _write_scene(data: Path, path: Path, size: int) -> Path:
    if not path.exists():
        mosaics.write_mosaic(path, sorted(data.glob("sparcs/scenes/*.tif")), size)
        with rasterio.open(path, "r+") as dataset:
            dataset.crs = _CRS
            dataset.transform = _TRANSFORM
    return path


def main() -> None:
    with parse_command_line(__doc__, size="10980", model="") as (options, work):
        size = int(options.size)
        area = work / "area.geojson"
        scene = _write_scene(options.data, work / f"scene-{size}.tif", size)
        first = size * 9 // 20
        last = size * 11 // 20
        square = shapely.box(*(_TRANSFORM @ (first, last)), *(_TRANSFORM @ (last, first)))
        write_json(area, transform_geom(_CRS, "EPSG:4326", square))
        common = ["--scenes", scene, *["--model", options.model] * bool(options.model)]
        costs = {}
        for name, extra_options in (("area", ["--aoi", area]), ("scene", [])):
            shutil.rmtree(work / name, ignore_errors=True)
            costs[name] = run("PredictMasks", *common, "--out", work / name, *extra_options)
        part, whole = (work / name / "probability" / scene.name for name in costs)
        with rasterio.open(part) as dataset:
            left, top = map(round, ~_TRANSFORM @ (dataset.bounds.left, dataset.bounds.top))
            area_values = dataset.read(1, masked=True)
        scene_values = read_band(whole)[
            top : top + area_values.shape[0], left : left + area_values.shape[1]
        ]
        rows = [
            *costs.items(),
            ("fraction of the time (goal: 0.333)", costs["area"].seconds / costs["scene"].seconds),
            (
                "pixels that differ",
                f"{(area_values != scene_values).sum()} of {area_values.count()}",
            ),
        ]
        print(format_table((f"{size} px square", ""), rows))


if __name__ == "__main__":
    main()
