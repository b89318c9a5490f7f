"""One reader per product family. To add one, write a module and list it here and in `families`."""

import re
from os import PathLike
from typing import TYPE_CHECKING

from cloudtag.data.errors import Option, SceneError
from cloudtag.data.io.locations import Location, clear_metadata_cache, is_web_path, parse_location
from cloudtag.data.io.remote_paths import RemotePath
from cloudtag.data.scenes.cube_paths import is_cube, is_zarr, split_date_path
from cloudtag.data.scenes.discovery import translate_os_errors
from cloudtag.data.scenes.families import find_product_markers, match_marker
from cloudtag.data.scenes.options import ReadOptions
from cloudtag.data.scenes.product import Product
from cloudtag.data.scenes.readers import (
    band_files,
    gaofen,
    landsat,
    multiband,
    planet,
    sentinel2,
    stac,
)
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.stac.documents import create_items, find_item, serialize_item

if TYPE_CHECKING:
    import pystac

_ZARR_MEMBER = re.compile(r"(?i)\.zarr/|(^|/)(zarr\.json$|measurements/reflectance/)")
_READERS = {
    "sentinel2": sentinel2.read,
    "landsat": landsat.read,
    "planet": planet.read,
    "gaofen": gaofen.read,
    "hls": band_files.read_named,
    "browser": band_files.read_named,
}


def open_scene(
    path: "str | PathLike[str] | Location | pystac.Item", options: ReadOptions | None = None
) -> Scene:
    """Open a scene. Only headers are read, and a sample of pixels if the scaling is in doubt.

    Args:
        path: A product as downloaded, a raster, a directory of band files or a STAC item.
        options: Band names, a scale and an offset, for a scene that does not declare them.
    """
    clear_metadata_cache()
    if isinstance(path, str | PathLike | RemotePath):
        return read_scene(parse_location(path), options or ReadOptions())
    (item,) = create_items([serialize_item(path)])
    with translate_os_errors(item.path):
        return stac.read(item, options or ReadOptions())


def read_scene(location: Location, options: ReadOptions) -> Scene:
    """Open the scene at `location` with `options`, using the cached metadata of remote files."""
    with translate_os_errors(location):
        return _dispatch_reader(location, options)


def _read_cube(location: Location, options: ReadOptions) -> Scene:
    from cloudtag.data.scenes.readers import cube_files  # most runs do without its imports

    return cube_files.read(location, options)


def _dispatch_reader(location: Location, options: ReadOptions) -> Scene:
    if item := find_item(location):
        return stac.read(item, options)
    file = (split_date_path(location) or [location])[0]
    if not ((is_web_path(file) and is_zarr(file)) or file.exists()):
        raise SceneError(f"{file}: no such file or directory. Check the path.")
    if is_cube(file):
        return _read_cube(location, options)
    product = Product.from_location(location)
    if location.suffix.casefold() == ".zip" and any(map(_ZARR_MEMBER.search, product.sources)):
        return _read_cube(location, options)
    markers = sorted(find_product_markers(product.sources).values())
    if len(markers) > 1:
        raise SceneError(
            f"{location}: holds {len(markers)} scenes, such as {markers[0]} and {markers[1]}. "
            "Unpack it, and give ",
            Option("scenes"),
            " the directory that holds them.",
        )
    if markers and (marker := match_marker(product.sources[markers[0]].name)):
        return _READERS[marker[0]](product, product.sources[markers[0]], options)
    rasters = product.list_rasters()
    if len(rasters) == 1:
        return multiband.read(product, rasters[0], options)
    return band_files.read(product, rasters, options)
