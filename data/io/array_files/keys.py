"""The location of a file in a Zarr store."""

import posixpath
from functools import reduce
from operator import truediv
from urllib.parse import urlsplit

from cloudtag.data.io.locations import Location, is_web_path, parse_location
from cloudtag.data.io.remote_paths import RemotePath

ZARR_GROUP_FILES = ("zarr.json", ".zgroup")
ZARR_METADATA_FILES = (*ZARR_GROUP_FILES, ".zmetadata", ".zarray", ".zattrs")


def join_key(store: Location, key: str) -> Location:
    """Return the file at the relative path `key` in `store`."""
    if isinstance(store, RemotePath) and is_web_path(store):
        url = urlsplit(store.signed or str(store))  # each file gets the password and the query
        return parse_location(url._replace(path=posixpath.join(url.path, key)).geturl())
    return reduce(truediv, key.split("/"), store)
