"""Write the outlines of classes in rasters to a GeoPackage."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyogrio
import rasterio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio import features

from cloudtag.data.errors import CloudtagError, MaskError
from cloudtag.data.io.rasters import Grid, open_raster
from cloudtag.data.shared_context import ignore_warnings

_BATCH_SIZE = 20_000  # polygons; each write opens the file again


class Region(NamedTuple):
    """The pixels of the raster `path` that have `value`, whose polygons get the field `tag`."""

    tag: str
    path: Path
    value: int


def write_outlines(path: Path, regions: Mapping[str, Sequence[Region]]) -> None:
    """Write the `regions` of each scene, by its name, to `path` as polygons in a layer per CRS."""
    names_by_crs: dict[str | None, list[str]] = defaultdict(list)
    for name, (region, *_) in regions.items():
        with open_raster(region.path, MaskError) as dataset:
            is_mapped = Grid.from_dataset(dataset).is_mapped
            names_by_crs[dataset.crs.to_wkt() if is_mapped else None].append(name)
    temporary_path = path.with_suffix(".tmp.gpkg")  # GDAL warns of any suffix but .gpkg
    temporary_path.unlink(missing_ok=True)
    try:
        for number, (crs, names) in enumerate(names_by_crs.items() or [(None, [])], 1):
            layer = "clouds" if len(names_by_crs) < 2 else f"clouds-{number}"
            for index, rows in enumerate(_iterate_batches({x: regions[x] for x in names})):
                _write_rows(temporary_path, layer, crs, rows, is_appended=index > 0)
        temporary_path.replace(path)
    except (DataLayerError, DataSourceError) as error:
        raise CloudtagError(
            f"{path.parent}: the polygons could not be written ({error}). Check the free space and "
            "the permissions there, then run the same command again."
        ) from error
    finally:
        temporary_path.unlink(missing_ok=True)


def _iterate_batches(regions: Mapping[str, Sequence[Region]]) -> Iterator[list[tuple[object, ...]]]:
    """Yield at least one list of rows, each a polygon's WKB, its scene and its tag."""
    rows: list[tuple[object, ...]] = []
    for name, scene_regions in regions.items():
        for region in scene_regions:
            rows += [(wkb, name, region.tag) for wkb in _trace_polygons(region)]
        if len(rows) >= _BATCH_SIZE:
            yield rows
            rows = []
    yield rows


def _trace_polygons(region: Region) -> list[bytes]:
    with open_raster(region.path, MaskError) as dataset:
        transform = Grid.from_dataset(dataset).transform
        band = rasterio.band(dataset, 1)
        shapes = [
            shapely.geometry.shape(shape)
            for shape, value in features.shapes(band, band)  # as its own mask, it leaves out 0
            if value == region.value
        ]
    if transform is None:  # QGIS shows such a scene below y = 0
        shapes = list(shapely.transform(shapes, lambda points: points * (1, -1)))
    return list(shapely.to_wkb(np.array(shapes, object)))


def _write_rows(
    path: Path, layer: str, crs: str | None, rows: Sequence[Sequence[object]], is_appended: bool
) -> None:
    polygons, scenes, tags = np.array(rows, object).reshape(-1, 3).T.copy()
    with ignore_warnings(UserWarning, __name__):  # of a layer without a CRS
        pyogrio.raw.write(
            path,
            polygons,
            [scenes, tags, np.full(len(rows), "model-labelled", object)],
            ["scene", "tag", "labels"],
            layer=layer,
            geometry_type="Polygon",
            crs=crs,
            append=is_appended,
        )
