"""List the files whose change makes the results of a scene out of date."""

import os
from pathlib import Path

from cloudtag.data.errors import SceneError
from cloudtag.data.io.array_files.keys import ZARR_METADATA_FILES, join_key
from cloudtag.data.io.locations import (
    Location,
)
from cloudtag.data.io.remote_paths import RemotePath
from cloudtag.data.io.side_files import SIDE_FILES, list_side_file_names
from cloudtag.data.scenes.cube_paths import (
    is_zarr,
    split_date_path,
)
from cloudtag.data.scenes.discovery import iterate_files, list_band_files, list_sibling_items
from cloudtag.data.scenes.families import (
    get_product_stem,
    match_marker,
)
from cloudtag.data.scenes.stac.documents import (
    find_item,
    split_item_path,
)
from cloudtag.data.scenes.stac.items import select_raster_assets

_REPLACING_SUFFIXES = (".hdr", ".rpb", ".wld", ".json")  # beside those of `list_side_file_names`


def list_watched_files(scene: Location) -> list[Location]:
    """Return the rasters of `scene`, and the side files that could change how they are read."""
    if item := split_item_path(scene):  # a run records the signatures of the assets that it reads
        return [item[0], *_list_asset_side_files(scene)]
    if is_zarr(scene := (split_date_path(scene) or [scene])[0]):
        return _list_store_entries(scene)
    if isinstance(scene, RemotePath):  # its signature covers its side files; a prefix has none
        siblings = scene.parent.iterdir() if match_marker(scene.name) else ()
        product_files = [
            file for file in siblings if file.name.startswith(get_product_stem(scene.name))
        ]
        return [
            scene,
            *product_files,
            *(iterate_files(scene) if scene.is_dir() else list_sibling_items(scene)),
        ]
    rasters = list_band_files(scene) if scene.is_dir() else [scene]
    side_files = [
        path.with_name(name) for path in rasters for name in list_side_file_names(path.name)
    ]
    side_files += [path.with_name(path.name + suffix) for path in rasters for suffix in SIDE_FILES]
    side_files += [path.with_suffix(suffix) for path in rasters for suffix in _REPLACING_SUFFIXES]
    # A directory's modification time changes when a file is added to it.
    return [
        *rasters,
        *dict.fromkeys(side_files),
        scene.parent if match_marker(scene.name) else scene,
    ]


def _list_store_entries(store: Location) -> list[Location]:
    """Return what changes with a Zarr store, other than the chunks that a run has recorded."""
    if store.suffix.casefold() == ".zip":
        return [store]
    if isinstance(store, RemotePath):
        return [join_key(store, name) for name in ZARR_METADATA_FILES]
    return [
        Path(directory, name)
        for directory, _, names in os.walk(store)
        for name in ("", *sorted(set(names) & set(ZARR_METADATA_FILES)))
    ]


def _list_asset_side_files(item_path: Location) -> list[Path]:
    """Return the existing side files of an item's local assets."""
    try:
        item = find_item(item_path)
        files = [item.get_file(key) for key in select_raster_assets(item.content)] if item else []
    except SceneError:  # opening the scene reports it
        return []
    rasters = (file for file in files if isinstance(file, Path))
    candidates = (x.with_name(name) for x in rasters for name in list_side_file_names(x.name))
    return [file for file in candidates if os.path.lexists(file)]
