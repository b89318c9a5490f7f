"""The paths of NetCDF files and Zarr stores. That of one date is the file's, `#` and a label."""

import re
from dataclasses import replace
from pathlib import Path

from cloudtag.data.io.array_files.keys import ZARR_GROUP_FILES
from cloudtag.data.io.locations import Location, parse_location
from cloudtag.data.io.remote_paths import RemotePath

NETCDF_SUFFIXES = (".nc", ".nc4")
_DATE_PATH = re.compile(r"(.+)#([\dT_-]+)")


def is_netcdf(path: Location) -> bool:
    """Return whether `path` is named like a NetCDF file."""
    return path.suffix.casefold() in NETCDF_SUFFIXES


def is_zarr(path: Location) -> bool:
    """Return whether `path` is named like a Zarr store, or is a local directory that is one."""
    if path.name.casefold().endswith((".zarr", ".zarr.zip")):
        return True
    is_directory = isinstance(path, Path) and path.is_dir()
    return is_directory and any((path / name).is_file() for name in ZARR_GROUP_FILES)


def is_cube(path: Location) -> bool:
    """Return whether `path` is a NetCDF file or a Zarr store."""
    return is_netcdf(path) or is_zarr(path)


def build_date_path(cube: Location, label: str) -> Location:
    """Return the path of the date `label` of `cube`, or `cube` itself if the label is empty."""
    if not label:
        return cube
    if isinstance(cube, RemotePath):
        return replace(cube, key=cube.key.with_name(f"{cube.key.name}#{label}"), signed="")
    return cube.with_name(f"{cube.name}#{label}")


def split_date_path(path: Location) -> tuple[Location, str] | None:
    """Return the cube and the label, if `path` is that of a date."""
    if not (match := _DATE_PATH.fullmatch(path.name)):
        return None
    cube = parse_location("".join(str(path).rsplit(f"#{match[2]}", 1)))  # restores a signature
    return (cube, match[2]) if is_cube(cube) else None
