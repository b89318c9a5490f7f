"""Find the cloud layer that comes with a product or a STAC item: SCL or QA_PIXEL."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from cloudtag.data.errors import CloudtagError, MaskError
from cloudtag.data.io.files import get_file_signature
from cloudtag.data.io.globs import is_glob
from cloudtag.data.io.locations import Location
from cloudtag.data.io.sources import Source
from cloudtag.data.scenes.discovery import (
    RASTER_SUFFIXES,
    find_scenes,
    is_archive,
)
from cloudtag.data.scenes.families import match_marker
from cloudtag.data.scenes.product import Product
from cloudtag.data.scenes.stac.documents import find_item
from cloudtag.data.scenes.watched_files import list_watched_files

if TYPE_CHECKING:  # every command imports this module, and rasterio is slow to import
    from rasterio.io import DatasetReader

CLOUD_LAYERS = {
    "scl": (r"SCL(_\d+m)?", "SCL, which Sentinel-2 has at Level 2A"),
    "qa-pixel": ("QA_PIXEL", "QA_PIXEL, which Landsat has in Collection 2"),
}
"""By coding: a regex for the layer's name, and the products that have it."""


def find_mask_source(path: Location, coding: str | None) -> Source:
    """Return the raster of the mask at `path`: the file itself, or a product's `coding` layer."""
    if coding not in CLOUD_LAYERS:
        return Source(path)
    if item := find_item(path):
        key = item.find_key(CLOUD_LAYERS[coding][0])
        source = item.get_source(key) if key else None
    else:
        source = _find_product_layer(path, get_file_signature(path), coding)
    if not source:
        raise _create_missing_layer_error(path, coding)
    return source


def find_mask_band(path: Location, dataset: "DatasetReader", coding: str | None) -> int:
    """Return the index, from 1, of the mask among a raster's bands, which may be a scene's too.

    Args:
        path: The raster's path, for messages.
        dataset: The open raster.
        coding: The mask's coding. Only for one of CLOUD_LAYERS is a band chosen by name.
    """
    if coding not in CLOUD_LAYERS or all(x.name == "alpha" for x in dataset.colorinterp[1:]):
        return 1
    for index, description in enumerate(dataset.descriptions, 1):
        if re.fullmatch(CLOUD_LAYERS[coding][0], description or "", re.IGNORECASE):
            return index
    if all(dataset.descriptions):
        raise _create_missing_layer_error(path, coding)
    name = coding.upper().replace("-", "_")
    raise MaskError(
        f"{path}: none of its {dataset.count} bands is named {name}. Set that band's description "
        f"to {name}, or export the band as a file of its own."
    )


def list_mask_dependencies(root: Location, coding: str, option: str) -> list[Location]:
    """Return the files that the masks in `coding` at `root` depend on. `option` gave `root`."""
    coding = coding.strip().casefold().replace("_", "-")
    if coding not in CLOUD_LAYERS and not is_glob(root):
        return list_watched_files(root)
    files = []
    for path in (path for paths in find_scenes(root, option).values() for path in paths):
        files += list_watched_files(path)
        with suppress(CloudtagError):  # it is reported with its scene
            files.append(find_mask_source(path, coding).file)
    return files


@lru_cache(1024)  # training calls it for each patch
def _find_product_layer(path: Location, _file_signature: str, coding: str) -> Source | None:
    is_product = path.is_dir() or is_archive(path) or match_marker(path.name)
    if not is_product or path.suffix.casefold() in RASTER_SUFFIXES:
        return Source(path)
    sources = Product.from_location(path).find_files(
        rf"(.*[_.-])?{CLOUD_LAYERS[coding][0]}\.(jp2|tiff?)"
    )
    return min(sources, key=lambda source: source.name, default=None)  # 20 m before 60 m


def _create_missing_layer_error(path: Location, coding: str) -> MaskError:
    return MaskError(
        f"{path}: has no layer {CLOUD_LAYERS[coding][1]}. Download that too, or check --coding."
    )
