"""A STAC item, and which of its assets hold which bands."""

import math
import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urljoin, urlsplit
from urllib.request import url2pathname

from cloudtag.data.errors import SceneError
from cloudtag.data.io.locations import Location, is_url, parse_location
from cloudtag.data.io.remote_paths import RemotePath
from cloudtag.data.io.sources import Source
from cloudtag.data.scenes.bands import (
    Sensor,
    find_sensor_by_name,
    identify_bands,
    is_band_number,
    parse_band_name,
)

Json = dict[str, Any]

_RASTER = re.compile(r"(?i)tiff|jp2|\.(tif|vrt|img)$")
_RGB_FORMAT = re.compile(r"(?i)png|jpe?g|webp")  # taken for a preview, unless its role says not
_PREVIEW_ROLES = {"thumbnail", "overview"}
_BAND_LISTS = "eo:bands", "raster:bands", "bands"
_INHERITED_FIELDS = "raster:scale", "raster:offset", "nodata", "unit"


@dataclass(frozen=True)
class AssetBand:
    """One band of an asset. `fields` are the item's, the asset's and its own, without prefixes."""

    key: str
    index: int
    count: int
    fields: Json

    def get_number(self, field: str) -> float | None:
        """Return the value of `field`, or None if it is not stated."""
        value = self.fields.get(field)
        return None if value is None else float(value)  # nodata may be the text "nan"


@dataclass(frozen=True)
class Item:
    """An item's JSON. Relative links start from the document at `base`."""

    path: Location
    content: Json
    base: Location

    @property
    def properties(self) -> Json:
        return dict(self.content["properties"])

    @property
    def description(self) -> str:
        """The texts that may name its sensor, its level and its product."""
        keys = "platform", "constellation", "s2:product_uri", "s2:product_type", "product:type"
        parts = [self.content["id"], self.content.get("collection")]
        return " ".join(str(part) for part in (*parts, *map(self.properties.get, keys)) if part)

    @property
    def sensor(self) -> Sensor | None:
        return find_sensor_by_name(self.description)

    def get_file(self, key: str) -> Location:
        """Return the location of the asset `key`."""
        try:
            return resolve_href(self.content["assets"][key]["href"], self.base)
        except SceneError as error:
            raise SceneError(f"{self.path}: its asset {key}: {error}") from None

    def has_file(self, key: str) -> bool:
        """Return whether the asset `key` exists. A `SceneError` is raised if access is denied."""
        if isinstance(file := self.get_file(key), RemotePath):
            file.require_access()
        return file.is_file()

    def get_source(self, key: str) -> Source:
        """Return the file of the asset `key`, which must exist."""
        if not self.has_file(key):
            raise SceneError(
                f"{self.path}: its asset {key} is missing: no such file as {self.get_file(key)}. "
                "Download it, or correct its link."
            )
        return Source(self.get_file(key))

    def find_key(self, pattern: str) -> str | None:
        """Return the first key of an asset that matches the regex `pattern`, in any letter case."""
        keys = sorted(self.content["assets"])
        return next((key for key in keys if re.fullmatch(pattern, key, re.IGNORECASE)), None)

    def list_asset_bands(self, keys: Sequence[str]) -> list[AssetBand]:
        """Return the bands of the assets `keys`, in order. An asset that lists none has one."""
        return [band for key in keys for band in self._iterate_bands(key)]

    def identify_bands(self, bands: Sequence[AssetBand]) -> dict[str, AssetBand]:
        """Return the known ones of `bands`. Of several, the finest, and then one that is no JP2."""
        ranked = sorted(bands, key=_rank_band)
        names = identify_bands(list(map(_get_label, ranked)), self.sensor)
        return {name: band for name, band in reversed([*zip(names, ranked, strict=True)]) if name}

    def _iterate_bands(self, key: str) -> Iterator[AssetBand]:
        """Yield an asset's bands. By the STAC specification, they inherit the item's properties."""
        asset = self.content["assets"][key]
        properties = self.properties
        inherited = {name: properties.get(name) for name in _INHERITED_FIELDS}
        band_lists = [asset.get(name) or [] for name in _BAND_LISTS]
        item_lists = [properties.get(name) or [] for name in _BAND_LISTS]
        if list_data_keys(self.content) == [key]:  # else the item lists all its assets' bands
            band_lists = [own or shared for own, shared in zip(band_lists, item_lists, strict=True)]
        count = max(1, *map(len, band_lists))
        for index in range(count):
            own_parts = [bands[index] for bands in band_lists if index < len(bands)]
            names = {key, *(part.get("name", key) for part in own_parts)}
            item_parts = [
                band
                for bands in item_lists
                for band in bands
                if band.get("name", key if len(bands) == 1 else None) in names
            ]
            fields = {
                name.rpartition(":")[2]: value
                for part in (inherited, *item_parts, asset, *own_parts)
                for name, value in part.items()
                if value is not None
            }
            yield AssetBand(key, index + 1, count, fields)


def _get_label(band: AssetBand) -> str:
    if common_name := band.fields.get("common_name"):
        return str(common_name)
    key = re.sub(r"_\d+m$", "", band.key) if band.count == 1 else ""
    name = str(band.fields.get("name", ""))
    labels = key, name, str(band.fields.get("description", ""))
    return next((x for x in labels if parse_band_name(x) or is_band_number(x)), key or name)


def _rank_band(band: AssetBand) -> tuple[float, bool, bool]:
    size = band.get_number("spatial_resolution") or band.get_number("gsd") or math.inf
    is_jp2 = "jp2" in f"{band.fields.get('type')} {urlsplit(band.fields['href']).path[-4:]}"
    return size, is_jp2, band.count > 1


def select_raster_assets(item: Mapping[str, Any]) -> dict[str, Json]:
    """Return the assets of `item` that may hold bands, by their keys."""
    assets = {}
    for key, asset in item["assets"].items():
        tags = get_asset_tags(item, key)
        file_type = f"{asset.get('type')} {asset.get('href', '').partition('?')[0][-5:]}"
        is_rgb = _RGB_FORMAT.search(file_type) and tags & {"data", "visual"}
        if (
            asset.get("href")
            and (_RASTER.search(file_type) or is_rgb)
            and not tags & _PREVIEW_ROLES
        ):
            assets[key] = asset
    return assets


def list_data_keys(item: Mapping[str, Any]) -> list[str]:
    """Return the keys of the raster assets of `item`, without images stretched for display."""
    return [
        key
        for key, asset in select_raster_assets(item).items()
        if "visual" not in get_asset_tags(item, key)
        or any(len(asset.get(name) or ()) == 1 for name in _BAND_LISTS)
        or parse_band_name(key)
        or is_band_number(key)
    ]


def get_asset_tags(item: Mapping[str, Any], key: str) -> set[str]:
    """Return the `key` and the roles of an asset of `item`."""
    return {key, *(item["assets"][key].get("roles") or ())}


def join_href(href: str, base: Location) -> str:
    """Return `href` as an absolute URL if the document `base` is on the web, else unchanged."""
    if isinstance(base, RemotePath) and not base.is_s3:
        return urljoin(base.signed or str(base), href)
    return href


def resolve_href(href: str, base: Location) -> Location:
    """Return the target of the link `href` in the document at `base`."""
    if is_url(href := join_href(href, base)):
        return parse_location(href)
    if href.startswith("file:") and isinstance(base, Path):
        return Path(url2pathname(urlsplit(href).path))
    if scheme := re.search(r"\w+://", href):
        raise SceneError(f"{scheme[0]} cannot be read. Link to a path, s3:// or https:// instead.")
    if isinstance(base, RemotePath):
        return replace(base, key=PurePosixPath(posixpath.normpath(base.key.parent / href)))
    return Path(os.path.normpath(base.parent / href))
