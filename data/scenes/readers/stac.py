"""A STAC item. Its fields give the bands, their scaling and nodata, and the sun."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from cloudtag.data.errors import Option, SceneError
from cloudtag.data.scenes.bands import REQUIRED, SENTINEL_2, sort_bands
from cloudtag.data.scenes.dates import read_item_timestamp
from cloudtag.data.scenes.options import UNUSED_BAND, ReadOptions
from cloudtag.data.scenes.origin import Origin
from cloudtag.data.scenes.product import Product
from cloudtag.data.scenes.readers import landsat, multiband
from cloudtag.data.scenes.readers.assembly import assemble_scene
from cloudtag.data.scenes.readers.layers import Layer, read_raster_layers
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.sentinel2_offset import (
    OffsetState,
    read_offset_state,
    resolve_item_scaling,
)
from cloudtag.data.scenes.source import Basis, Scaling
from cloudtag.data.scenes.stac.documents import translate_stac_errors
from cloudtag.data.scenes.stac.items import (
    AssetBand,
    Item,
    get_asset_tags,
    list_data_keys,
    select_raster_assets,
)
from cloudtag.data.scenes.sun import Sun
from cloudtag.data.scenes.values import DISPLAY_OFFSET, DISPLAY_SCALE, RadiometryType

_VISIBLE = ("blue", "green", "red")
_MASK_ASSET = re.compile(r"(?i)mask|udm|metadata|cloud|quality|^qa")
_LANDSAT_SCALES = (1, 2e-5, 2.75e-5)  # none, or those of its own counts


def read(item: Item, options: ReadOptions) -> Scene:
    """Return the scene in the assets of `item`, read with `options`."""
    with translate_stac_errors(item.path):
        scene = _read_assets(item, _build_origin(item), options)
        return replace(scene, acquired=read_item_timestamp(item.properties) or scene.acquired)


def _read_assets(item: Item, origin: Origin, options: ReadOptions) -> Scene:
    """Read the bands that the item names, or that `options` name, or else one multiband asset."""
    asset_bands = item.list_asset_bands(list_data_keys(item.content))
    bands = item.identify_bands(asset_bands)
    if set(REQUIRED) - bands.keys() and len(options.bands) == len(asset_bands) > 1:
        bands = dict(zip(options.bands, asset_bands, strict=True))
        bands.pop(UNUSED_BAND, None)
        origin = origin.add_notes("the bands are named by --bands")
    if set(REQUIRED) <= bands.keys():
        return _read_bands(item, origin, bands, options)
    if not (key := _find_multiband_asset(item)):
        lacking = " or ".join(band for band in REQUIRED if band not in bands)
        keys = ", ".join(band.key for band in asset_bands[:20]) or "no raster at all"
        raise SceneError(
            f"{item.path}: no {lacking} band among its assets ({keys}). Blue and green are "
            "required: add their assets, with those words as their keys or common names, or give ",
            Option("bands"),
            f" a name for each of the {len(asset_bands)}, in that order.",
        )
    notes = [f"only the asset {key} is used"] if len(select_raster_assets(item.content)) > 1 else []
    if bands := item.identify_bands(item.list_asset_bands([key])):
        return _read_bands(item, origin.add_notes(*notes), bands, options)
    source = item.get_source(key)  # the file's own header may name the bands
    scene = multiband.read(Product(item.path, {source.name: source}), source, options)
    return replace(scene, sun=origin.sun, notes=(*scene.notes, *notes))


def _find_multiband_asset(item: Item) -> str | None:
    """Return the only raster asset, or the first with three bands or more. Data precedes RGB."""
    keys = list(dict.fromkeys([*list_data_keys(item.content), *select_raster_assets(item.content)]))
    for key in keys:
        bands = item.identify_bands(item.list_asset_bands([key]))
        if bands and set(REQUIRED) - bands.keys():
            continue  # one band, or false colours
        is_data = not any(map(_MASK_ASSET.search, get_asset_tags(item.content, key)))
        if len(keys) == 1 or (
            is_data and item.has_file(key) and len(read_raster_layers(item.get_source(key))) > 2
        ):
            return key
    return None


def _read_bands(
    item: Item, origin: Origin, bands: Mapping[str, AssetBand], options: ReadOptions
) -> Scene:
    # Users often download only some of an item's assets.
    absent = [x for x in bands if x not in _VISIBLE and not item.has_file(bands[x].key)]
    origin = origin.add_notes(*(f"{name} is left out, as its file is missing" for name in absent))
    names = sort_bands(bands.keys() - absent)
    keys = dict.fromkeys(bands[name].key for name in names)
    files = {key: read_raster_layers(item.get_source(key)) for key in keys}
    layers = []
    for band in (bands[name] for name in names):
        if band.index > len(files[band.key]):
            raise SceneError(
                f"{item.path}: lists {band.count} bands in {band.key}, whose file has "
                f"{len(files[band.key])}. Correct the item."
            )
        layers.append(_apply_item_fields(files[band.key][band.index - 1], band))
    is_8_bit = all(x.dtype == "uint8" and x.scaling.basis is Basis.NONE for x in layers)
    if (
        is_8_bit
        and len(keys) == 1
        and names == _VISIBLE
        and not (options.scale or options.uncalibrated)
    ):
        display = Scaling(DISPLAY_SCALE, DISPLAY_OFFSET, Basis.PRODUCT)
        origin = Origin(
            item.path, "picture", RadiometryType.DISPLAY, notes=origin.notes, sun=origin.sun
        )
        return assemble_scene(origin, [replace(x, scaling=display) for x in layers], names, options)
    landsat_scalings = _get_landsat_scalings(item, origin, names)
    layers = [
        _apply_provider_rules(layer, origin, landsat_scalings.get(name))
        for name, layer in zip(names, layers, strict=True)
    ]
    if origin.offset_state.is_applied and not layers[0].scaling.offset:
        origin = origin.add_notes("the item says that its offset was already applied")
    return assemble_scene(origin, layers, names, options)


def _build_origin(item: Item) -> Origin:
    fields = item.properties
    sensor = item.sensor
    azimuth = fields.get("view:sun_azimuth")
    elevation = fields.get("view:sun_elevation")
    sun = Sun.parse(str(azimuth), str(elevation), is_zenith=False) or Sun.parse(
        str(fields.get("s2:mean_solar_azimuth")), str(fields.get("s2:mean_solar_zenith")), True
    )
    text = f"{item.description} {fields.get('landsat:correction', '')}"
    is_surface = sensor and re.search(r"(?i)L2A|MSI2A|L2S[PR]|HLS|M[OY]D09", text)
    is_top = sensor and re.search(r"(?i)L1C|MSI1C|L1(TP|GT|GS)", text)
    state = read_offset_state(fields, text) if sensor is SENTINEL_2 else OffsetState()
    return Origin(
        item.path,
        f"{sensor.name} STAC item" if sensor else "STAC item",
        RadiometryType.SURFACE
        if is_surface
        else RadiometryType.TOP
        if is_top
        else RadiometryType.UNKNOWN,
        sun=sun,
        sensor=sensor,
        offset_state=state,
    )


def _apply_item_fields(layer: Layer, band: AssetBand) -> Layer:
    """Return `layer` with the scale, offset and nodata that the item states. The rest stay."""
    if (nodata := band.get_number("nodata")) is not None:
        layer = replace(layer, nodata=nodata)
    scale, offset = band.get_number("scale"), band.get_number("offset")
    is_radiance = re.search(r"(?i)watt|\bW\b|radiance", str(band.fields.get("unit")))
    if is_radiance or (scale or 1, offset or 0) == (1, 0):
        return layer
    scale = scale or layer.scaling.scale
    if offset is None:  # the stored value that means 0 stays the same
        offset = layer.scaling.offset * (scale / layer.scaling.scale)
    return replace(layer, scaling=Scaling(scale, offset, Basis.TAGS))


def _get_landsat_scalings(
    item: Item, origin: Origin, bands: Collection[str]
) -> dict[str, tuple[float, float]]:
    """Return Collection 2's factors. The USGS's items state none, and others those of radiance."""
    collection = str(item.properties.get("landsat:collection_number", ""))
    is_collection_2 = collection == "02" or re.search(r"_02_(T[12]|RT)", item.description)
    if not (origin.family.startswith("Landsat") and is_collection_2):
        return {}
    if origin.values is RadiometryType.SURFACE:
        return dict.fromkeys(bands, landsat.SURFACE_SCALING)
    if "OLI" in origin.family and origin.sun:
        return dict.fromkeys(bands, landsat.compute_oli_scaling(origin.sun.height))
    key = item.find_key(r"mtl\.(json|txt|xml)")
    return landsat.read_scalings(item.get_source(key), bands) if key else {}


def _apply_provider_rules(
    layer: Layer, origin: Origin, landsat_scaling: tuple[float, float] | None
) -> Layer:
    """Return `layer` with the scale, offset and nodata that its provider omits or misstates."""
    if landsat_scaling and layer.is_counts and layer.scaling.scale in _LANDSAT_SCALES:
        return layer.apply_product_scaling(*landsat_scaling)
    if origin.family.startswith("HLS") and layer.dtype == "int16":
        return layer.apply_product_scaling(1e-4, 0, layer.nodata or -9999)
    if origin.sensor is not SENTINEL_2 or not layer.dtype.endswith("int16"):
        return layer
    scaling = resolve_item_scaling(layer.scaling, origin.offset_state, layer.is_jp2)
    return replace(layer, scaling=scaling, nodata=layer.nodata or 0)
