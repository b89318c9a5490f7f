"""Find scenes by their file names and in STAC documents, without reading any pixel."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path, PurePath
from typing import Any

from cloudtag.data.errors import SceneError, escape_surrogates
from cloudtag.data.io.globs import expand_glob, is_glob
from cloudtag.data.io.locations import (
    AnyLocation,
    Location,
    disambiguate_names,
    get_name_suffix,
    is_web_path,
)
from cloudtag.data.io.remote_paths import RemotePath
from cloudtag.data.io.sources import Source
from cloudtag.data.scenes.bands import (
    REQUIRED,
    find_sensor_by_name,
    identify_bands,
    is_band_number,
    parse_band_name,
)
from cloudtag.data.scenes.cube_paths import (
    NETCDF_SUFFIXES,
    build_date_path,
    is_cube,
    is_zarr,
    split_date_path,
)
from cloudtag.data.scenes.families import (
    find_product_markers,
    get_product_stem,
    is_band_marker,
    match_marker,
)
from cloudtag.data.scenes.names import normalize_scene_name
from cloudtag.data.scenes.stac.documents import (
    find_document_scenes,
    is_document,
    is_stac,
    split_item_path,
)

RASTER_SUFFIXES = frozenset(
    {
        ".tif",
        ".tiff",
        ".jp2",
        ".j2k",
        ".vrt",
        ".img",
        ".ntf",
        ".nitf",
        ".pix",
        ".kea",
        *NETCDF_SUFFIXES,
    }
    | {".bil", ".bip", ".bsq", ".hdf", ".h5", ".png", ".jpg", ".jpeg", ".webp", ".bmp", ".gif"}
)
RECORDS_DIRECTORY = ".cloudtag"
"""Marks a directory as the output of a run, and so as no scene."""

_ENVI_SUFFIXES = frozenset({".dat", ".raw"})  # rasters only beside a .hdr
_ARCHIVE = r"(?i)\.(zip|tar|tgz|tar\.gz)$"
_RESOLUTION = r"(?i)(?:^|(?<=/))R(\d+)m/|(?<=B\d[\dA])_(\d+)m"  # R10m/B02.jp2 or B02_10m.jp2
_CONTAINER_SUFFIX = r"(?i)(\.SAFE|\.zarr)?(\.(zip|tar|tgz|tar\.gz))?$"


def get_scene_name(path: Location) -> str:
    """Return the name of the scene at `path`, with any bytes that are not UTF-8 escaped."""
    if date := split_date_path(path):
        return f"{get_scene_name(date[0])}_{date[1]}"
    if item := split_item_path(path):
        name = item[1]
    elif (marker := match_marker(path.name)) and marker[0] not in ("planet", "gaofen"):
        name = marker[1]["id"] or get_scene_name(path.parent)
    elif path.suffix.casefold() in RASTER_SUFFIXES | _ENVI_SUFFIXES:
        name = path.stem
    else:
        name = re.sub(_CONTAINER_SUFFIX, "", path.name) or path.name
    return escape_surrogates(name + get_name_suffix(path))


@contextmanager
def translate_os_errors(path: Location) -> Iterator[None]:
    """Turn an `OSError`, such as a name that is too long, into a `SceneError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise SceneError(
            f"{path}: cannot be read ({error.strerror or error}). Check its name and permissions."
        ) from error


def is_archive(path: Location) -> bool:
    """Return whether `path` is named like a zip or tar archive."""
    return bool(re.search(_ARCHIVE, path.name))


def is_hidden(name: str) -> bool:
    """Return whether a file or directory called `name` is ignored."""
    return name.startswith((".", "__MACOSX"))


def list_visible_entries(directory: AnyLocation) -> list[AnyLocation]:
    """Return the entries of `directory` that are not hidden, sorted."""
    entries: Iterator[Any] = directory.iterdir()
    return sorted(path for path in entries if not is_hidden(path.name))


def iterate_files(directory: AnyLocation, is_deep: bool = True) -> Iterator[AnyLocation]:
    """Yield the files that are not hidden, but none from the output of a run.

    Args:
        directory: The directory to search.
        is_deep: Search its subdirectories too.
    """
    for root, directories, names in (
        directory.walk() if isinstance(directory, RemotePath) else os.walk(directory)
    ):
        is_output = RECORDS_DIRECTORY in directories
        directories[:] = [
            name for name in directories if is_deep and not (is_output or is_hidden(name))
        ]
        if not is_output:
            parent: Any = Path(root) if isinstance(root, str) else root
            yield from (parent / name for name in names if not is_hidden(name))


def list_rasters(directory: AnyLocation) -> list[AnyLocation]:
    """Return the raster files directly in `directory`."""
    entries = {path.name: path for path in list_visible_entries(directory)}
    return [entries[name] for name in _select_rasters(entries)]


def select_band_files(names: Collection[str], is_deep: bool = False) -> list[str]:
    """Return the rasters at the top level of the relative paths `names`.

    Directories such as `R10m` count as part of their parent, and a band's finest file is taken.
    If `is_deep`, the top level is the highest that has a raster.

    >>> select_band_files(["R20m/B02.jp2", "R10m/B02.jp2", "R20m/B11.jp2", "qi/CLD.jp2"])
    ['R10m/B02.jp2', 'R20m/B11.jp2']
    """
    finest: dict[str, str] = {}
    for name in sorted(_select_rasters(names), key=_parse_resolution):
        finest.setdefault(re.sub(_RESOLUTION, "", name), name)
    top = min((key.count("/") for key in finest), default=0) if is_deep else 0
    return sorted(name for key, name in finest.items() if key.count("/") == top)


def list_sibling_items(raster: Location) -> list[Location]:
    """Return the path of the STAC item of `raster`, if any. A web server is not asked for one."""
    return [] if is_web_path(raster) else [raster.with_suffix(".json")]


def parse_band_label(name: str) -> str:
    """Return the part of a file `name` that may be its band, as `B02` in `T33_B02_10m.jp2`."""
    if (marker := match_marker(name)) and is_band_marker(name):
        return marker[1]["band"]
    words = re.split(r"[_\-. ]", PurePath(name).stem)
    words = [word for word in words if not re.fullmatch(r"\d+m", word)]
    if len(words) > 2 and re.fullmatch(r"(?i)nbart?", words[-3]):  # as nbart_swir_2
        return "".join(words[-3:])
    return last_two if parse_band_name(last_two := "".join(words[-2:])) else "".join(words[-1:])


def find_scenes(
    root: Location, option: str = "--scenes", splits_dates: bool = True
) -> dict[str, list[Location]]:
    """Return the paths of the scenes by name. A name with several paths is ambiguous.

    Args:
        root: A scene, a directory of scenes, a glob or a STAC document.
        option: The option that gave `root`, for error messages.
        splits_dates: Whether each cube is opened, to list each of its dates as a scene.
    """
    with translate_os_errors(root):
        is_part = split_item_path(root) or split_date_path(root)
        is_web_store = is_web_path(root) and is_zarr(root)  # a directory, which cannot be listed
        if not (is_part or is_web_store or is_glob(root) or root.exists()):
            raise SceneError(
                f"{root}: no such file or directory. Check the path given as {option}."
            )
        paths = _find_scenes_at(root)
        if splits_dates:
            paths = [date for path in paths for date in _list_dates(path)]
    by_key = defaultdict(list)
    for path in paths:
        by_key[normalize_scene_name(get_scene_name(path))].append(path)
    if not by_key and is_glob(root):
        raise SceneError(f"{root}: no scene matches this pattern. Check it, as given to {option}.")
    if not by_key and not root.is_dir():
        raise SceneError(f"{root}: holds no items. Widen the search, or check its links.")
    if not by_key:
        raise SceneError(
            f"{root}: no scenes in this directory. Give {option} a raster, a product, a directory "
            "of band files, a STAC item, or a directory that holds several of those."
        )
    return {get_scene_name(paths[0]): paths for paths in by_key.values()}


def _list_dates(path: Location) -> list[Location]:
    if not is_cube(path):
        return [path]
    from cloudtag.data.scenes.cubes.stored import list_date_labels  # slow to import

    return [build_date_path(path, label) for label in list_date_labels(path)]


def _find_scenes_at(root: Location) -> list[Location]:
    if is_glob(root):
        matched = expand_glob(root, lambda directory: not (directory / RECORDS_DIRECTORY).exists())
        scenes = [scene for path in _select_candidates(matched) for scene in _find_scenes_at(path)]
        return list(dict.fromkeys(scenes or _find_items(matched)))
    if split_item_path(root) or split_date_path(root) or is_zarr(root):
        return [root]
    if root.is_dir():
        scenes = []
        for path in _list_directory_scenes(root):
            is_nested = path != root and path.is_dir() and not is_zarr(path)
            scenes += _list_nested_scenes(path) if is_nested else [path]
        return scenes or _find_items(list_visible_entries(root))
    if is_document(root):
        return _list_document_scenes(root)
    return [root]


def _list_nested_scenes(directory: Location) -> list[Location]:
    """Return the subdirectory `directory` as one scene, or else the products or cubes in it."""
    # An order from Planet, or several Landsat scenes unpacked into one directory.
    if len(products := _list_products(directory)) > 1:
        return products
    cubes = list(filter(is_cube, list_visible_entries(directory)))
    has_only_cubes = cubes and not products and set(list_rasters(directory)) <= set(cubes)
    return cubes if has_only_cubes and not _is_band_directory(directory) else [directory]


def _list_document_scenes(document: Location) -> list[Location]:
    items, others = find_document_scenes(document)
    listed = (
        scene for path in others if path != document for scene in _find_scenes_at(path) or [path]
    )
    return [*items, *disambiguate_names(list(dict.fromkeys(listed)))]


def _find_items(paths: Sequence[Location]) -> list[Location]:
    """Return the items in STAC documents. An item beside its rasters is read as part of them."""
    items = (item for path in paths if is_stac(path) for item in _list_document_scenes(path))
    return list(dict.fromkeys(items))


def _select_candidates(matched: Sequence[Location]) -> Iterator[Location]:
    """Yield the matches of a glob that may be or hold scenes, with one file for each product."""
    for directory, group in groupby(
        sorted(matched, key=lambda x: str(x.parent)), lambda x: x.parent
    ):
        files = {path.name: path for path in group}
        markers = find_product_markers(files).values()
        stems = tuple(filter(None, map(get_product_stem, markers)))
        yield from (directory / name for name in markers)
        others = (x for name, x in files.items() if is_archive(x) or not name.startswith(stems))
        yield from filter(_is_scene_candidate, others)


def _is_scene_candidate(path: Location) -> bool:
    if path.is_dir():
        return _is_directory_candidate(path) or any(map(is_stac, list_visible_entries(path)))
    is_envi = path.suffix.casefold() in _ENVI_SUFFIXES
    is_raster = is_envi or path.suffix.casefold() in RASTER_SUFFIXES
    return is_raster or is_archive(path)


def _list_directory_scenes(directory: Location) -> list[Location]:
    products = _list_products(directory)
    rasters = set(list_rasters(directory))
    stems = tuple(get_product_stem(product.name) for product in products)
    others = [
        path
        for path in list_visible_entries(directory)
        if (not path.name.startswith(stems) or (all(stems) and is_archive(path)))
        and (path in rasters or is_archive(path) or _is_directory_candidate(path))
    ]
    if (len(products) == 1 and not others) or (not products and _is_band_directory(directory)):
        return [directory]
    return [*products, *others]


def _list_products(directory: Location) -> list[Location]:
    names = [path.name for path in list_visible_entries(directory)]
    return [directory / name for name in find_product_markers(names).values()]


def _select_rasters(names: Collection[str]) -> list[str]:
    headers = {name[:-4] for name in names if name.casefold().endswith(".hdr")}
    return [
        name
        for name, (stem, suffix) in zip(names, map(os.path.splitext, names), strict=True)
        if suffix.casefold() in RASTER_SUFFIXES
        or (suffix.casefold() in {"", *_ENVI_SUFFIXES} and headers & {stem, name})
    ]


def _parse_resolution(name: str) -> int:
    match = re.search(_RESOLUTION, name)
    return int(match[1] or match[2]) if match else 0


def list_band_files(directory: Location) -> list[Location]:
    """Return the rasters that `select_band_files` selects in `directory`."""
    entries = {path.name: path for path in list_visible_entries(directory)}
    for name, path in list(entries.items()):
        if re.fullmatch(r"(?i)R\d+m", name) and path.is_dir():
            entries |= {f"{name}/{file.name}": file for file in list_visible_entries(path)}
    return [entries[name] for name in select_band_files(entries)]


def _is_band_directory(directory: Location) -> bool:
    files = list_band_files(directory)
    names = [path.name for path in files]
    labels = [parse_band_label(name) for name in names]
    bands = identify_bands(labels, find_sensor_by_name(" ".join([*names, directory.name])))
    # Numbers that fit several sensors make one scene too, which --bands can then name.
    is_named = set(REQUIRED) <= set(bands) or {"b02", "b03"} <= set(map(str.casefold, labels))
    numbered = {x: file for x, file in zip(labels, files, strict=True) if is_band_number(x)}
    if not numbered or any(re.fullmatch(r"(?i)b0\d", label) for label in numbered):
        return is_named
    # field_B2.tif may be a band, or a whole scene.
    return (is_named or len(numbered) >= 3) and _count_bands(next(iter(numbered.values()))) < 3


def _count_bands(raster: Location) -> int:
    """Return the number of bands, or 0 if the file is damaged."""
    from cloudtag.data.io.rasters import open_raster  # slow to import

    with suppress(SceneError), open_raster(Source(raster)) as dataset:
        return int(dataset.count)
    return 0


def _is_directory_candidate(path: Location) -> bool:
    # Rasters further down make it a candidate too, so that it is reported and not ignored.
    return path.is_dir() and (
        path.suffix.casefold() == ".safe"
        or is_zarr(path)
        or any(
            file.suffix.casefold() in RASTER_SUFFIXES | {".hdr"}
            or match_marker(file.name)
            or ".zarr/" in str(file).removeprefix(str(path))
            for file in iterate_files(path)
        )
    )
