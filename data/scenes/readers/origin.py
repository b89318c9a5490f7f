"""Infer a scene's metadata and bands from names, where it has no product metadata."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from cloudtag.data.io.sources import Source
from cloudtag.data.scenes.bands import (
    REQUIRED,
    SENTINEL_2,
    SENTINEL_2_OR_LANDSAT,
    find_sensor_by_name,
    find_sensor_by_numbers,
    identify_bands,
    parse_band_name,
)
from cloudtag.data.scenes.dates import find_timestamp_in_name, read_item_timestamp
from cloudtag.data.scenes.families import is_band_marker
from cloudtag.data.scenes.options import UNUSED_BAND, ReadOptions
from cloudtag.data.scenes.origin import Origin
from cloudtag.data.scenes.product import MAX_METADATA_BYTES, Product
from cloudtag.data.scenes.sentinel2_offset import PRODUCT_NAME, OffsetState, read_offset_state
from cloudtag.data.scenes.values import RadiometryType

_SURFACE = re.compile(r"L2A|_L2_B|_L2SP_|HLS.?[LS]30|M[OY]D09")
_MAX_ITEM_COUNT = 8


def infer_origin(
    product: Product, files: Sequence[Source], labels: Sequence[str], family: str
) -> Origin:
    """Return the metadata that names and any STAC items imply.

    Args:
        product: The scene's files.
        files: Its rasters.
        labels: Its bands' labels.
        family: The kind of layout, such as "raster".
    """
    file_names = " ".join(file.name for file in files)
    names = f"{file_names} {product.path.name}"
    items = _read_sentinel2_items(product)
    text = " ".join([names, *items.values()])
    sensor = find_sensor_by_name(file_names)
    numbered = find_sensor_by_numbers(labels)
    if not sensor and (items or numbered is not SENTINEL_2):
        sensor = SENTINEL_2 if items else find_sensor_by_name(product.path.name)
    is_sentinel = (sensor or numbered) is SENTINEL_2
    properties: dict[str, Any] = {}
    for item in items.values():
        with suppress(ValueError, RecursionError):
            json.loads(item, object_hook=properties.update)  # collects the fields at any depth
    is_likely = (sensor or numbered) in (SENTINEL_2, SENTINEL_2_OR_LANDSAT)
    state = read_offset_state(properties, text) if is_likely else OffsetState()
    # A Level-2A item may also name the Level-1C product that it came from.
    level, _ = max(PRODUCT_NAME.findall(text) if is_sentinel else [], default=("", ""))
    is_surface = level == "2A" or ((sensor or is_sentinel) and _SURFACE.search(names))
    is_top = level == "1C" or (is_sentinel and "L1C" in names)
    return Origin(
        product.path,
        f"{sensor.name} {family}" if sensor else family,
        RadiometryType.SURFACE
        if is_surface
        else RadiometryType.TOP
        if is_top
        else RadiometryType.UNKNOWN,
        list(items),
        acquired=read_item_timestamp(properties) or find_timestamp_in_name(file_names),
        sensor=sensor,
        is_product=bool(sensor and (state.baseline or is_band_marker(files[0].name))),
        offset_state=state,
    )


def name_bands(
    origin: Origin, labels: Sequence[str], options: ReadOptions
) -> tuple[Origin, Sequence[str | None]]:
    """Return the band of each label, or no bands if blue and green cannot be told.

    Words and a known product's numbers come first, then --bands, then any other numbers.

    Args:
        origin: The scene's metadata, which is returned with notes on what was assumed.
        labels: The layers' labels.
        options: The user's options.
    """
    names = identify_bands(labels, origin.sensor)
    words = [word for word in map(parse_band_name, labels) if word]
    is_usable = set(REQUIRED) <= set(names)
    is_guess = not (origin.is_product or set(REQUIRED) <= set(words))
    if len(options.bands) == len(labels):
        if is_guess or not is_usable or len(set(words)) < len(words):
            return origin.add_notes("the bands are named by --bands"), options.bands
        if options.bands != tuple(name or UNUSED_BAND for name in names):
            return origin.add_notes("the bands' own names win over --bands"), names
    if is_guess and (guess := origin.sensor or find_sensor_by_numbers(labels)):
        origin = origin.add_notes(f"the band numbers are taken as those of {guess.name}")
    return origin, names if is_usable else ()


def _read_sentinel2_items(product: Product) -> dict[Source, str]:
    """Return the text of the JSON files that name a Sentinel-2 product."""
    items = {}
    for file in product.find_files(r".*\.json")[:_MAX_ITEM_COUNT]:
        with file.open_checked() as stream:  # any JSON file, of any size, may lie beside the bands
            text = stream.read(MAX_METADATA_BYTES).decode(errors="replace")
        if PRODUCT_NAME.search(text) or "s2:processing_baseline" in text:
            items[file] = text
    return items
