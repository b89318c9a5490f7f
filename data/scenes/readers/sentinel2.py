"""Sentinel-2 L1C and L2A, with their product XML.

The band files are opened directly, since GDAL's own driver gives zeros for a missing one.
"""

import re
from contextlib import suppress
from itertools import compress

from cloudtag.data.errors import SceneError
from cloudtag.data.io.sources import Source
from cloudtag.data.scenes.bands import MSI, SENTINEL_2, identify_bands
from cloudtag.data.scenes.dates import parse_timestamp
from cloudtag.data.scenes.metadata import parse_field, read_xml
from cloudtag.data.scenes.options import ReadOptions
from cloudtag.data.scenes.origin import Origin
from cloudtag.data.scenes.product import Product
from cloudtag.data.scenes.readers.assembly import assemble_scene
from cloudtag.data.scenes.readers.layers import read_single_layer
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.sun import Sun
from cloudtag.data.scenes.values import RadiometryType

_BAND_IDS = [*(f"b{n:02}" for n in range(1, 9)), "b8a", "b09", "b10", "b11", "b12"]


def read(product: Product, metadata: Source, options: ReadOptions) -> Scene:
    """Return the scene of `product`, whose product XML is `metadata`, read with `options`."""
    is_surface = "2a" in metadata.name.casefold()
    root = read_xml(metadata)
    # Early Level-2A products put L2A_ before the tag's name.
    tag_pattern = "(L2A_)?BOA_QUANTIFICATION_VALUE" if is_surface else "QUANTIFICATION_VALUE"
    text = next(
        (element.text for element in root.iter() if re.fullmatch(tag_pattern, element.tag)), ""
    )
    divisor = parse_field(text, "QUANTIFICATION_VALUE", metadata, is_positive=True)
    offset_tag = "BOA_ADD_OFFSET" if is_surface else "RADIO_ADD_OFFSET"
    offsets = {element.get("band_id"): element.text for element in root.iter(offset_tag)}
    files = [(label, source) for label in MSI for source in _find_finest_files(product, label)]
    names = identify_bands([label for label, _ in files], SENTINEL_2)
    layers = []
    for label, source in compress(files, names):
        text = offsets.get(str(_BAND_IDS.index(label))) if offsets else "0"
        offset = parse_field(text, f"{offset_tag} of {label.upper()}", metadata)
        layers.append(
            read_single_layer(source).apply_product_scaling(1 / divisor, offset / divisor)
        )
    names = list(filter(None, names))
    family, values = ("L2A", RadiometryType.SURFACE) if is_surface else ("L1C", RadiometryType.TOP)
    acquired = parse_timestamp(root.findtext(".//PRODUCT_START_TIME"))
    origin = Origin(
        product.path,
        f"Sentinel-2 {family}",
        values,
        [metadata],
        sun=_read_sun(product),
        acquired=acquired,
    )
    return assemble_scene(origin, layers, names, options)


def _read_sun(product: Product) -> Sun | None:
    for source in product.find_files(r"MTD_TL\.xml|metadata\.xml"):
        with suppress(SceneError):  # masks can do without it
            for mean in read_xml(source).iter("Mean_Sun_Angle"):
                angles = mean.findtext("AZIMUTH_ANGLE"), mean.findtext("ZENITH_ANGLE")
                return Sun.parse(*angles, is_zenith=True)
    return None


def _find_finest_files(product: Product, label: str) -> list[Source]:
    """Return a band's files at its best resolution, and none of the masks that have its name."""
    for ending in ("", "_10m", "_20m", "_60m"):
        if files := product.find_files(rf"(?!MSK_|S2._OPER_MSK)(.*_)?{label}{ending}\.(jp2|tiff?)"):
            return files
    return []
