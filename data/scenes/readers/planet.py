"""PlanetScope's analytic products, with 4 or 8 bands."""

import re
from contextlib import suppress
from dataclasses import replace

from cloudtag.data.errors import SceneError
from cloudtag.data.io.sources import Source
from cloudtag.data.scenes.dates import find_timestamp_in_name
from cloudtag.data.scenes.metadata import parse_field, read_xml
from cloudtag.data.scenes.options import ReadOptions
from cloudtag.data.scenes.origin import Origin
from cloudtag.data.scenes.product import Product
from cloudtag.data.scenes.readers.assembly import assemble_scene
from cloudtag.data.scenes.readers.layers import read_raster_layers
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.sun import Sun
from cloudtag.data.scenes.values import RadiometryType

_METADATA = r".*Analytic.*_metadata.*\.xml"
# The files' own labels are not trusted: some call blue, green, red the other way round.
_BANDS = {
    4: ("blue", "green", "red", "nir"),
    8: ("coastal", "blue", None, "green", None, "red", None, "nir"),
}


def read(product: Product, image: Source, options: ReadOptions) -> Scene:
    """Return the scene in the raster `image` of `product`, read with `options`."""
    layers = [replace(layer, nodata=layer.nodata or 0) for layer in read_raster_layers(image)]
    if len(layers) not in _BANDS:
        raise SceneError(
            f"{image}: named as a PlanetScope product, which has 4 or 8 bands, but it has "
            f"{len(layers)}. Rename it to have it read as a plain raster."
        )
    origin = Origin(product.path, f"PlanetScope {len(layers)}-band", sun=_read_sun(product))
    origin = replace(origin, acquired=find_timestamp_in_name(image.name))
    scales = []
    is_counts = all(layer.is_counts for layer in layers)
    if is_counts and re.search(r"_SR[_.]", image.name, re.IGNORECASE):
        origin = replace(origin, values=RadiometryType.SURFACE)
        scales = [1e-4] * len(layers)
    elif is_counts and re.search(r"_toar[_.]", image.name, re.IGNORECASE):
        origin = replace(origin, values=RadiometryType.TOP)
        scales = [1e-4] * len(layers)
    elif is_counts and not re.search(r"_DN[_.]", image.name, re.IGNORECASE):
        for metadata in product.find_files(_METADATA):
            if len(coefficients := _read_coefficients(metadata)) == len(layers):
                origin = replace(origin, values=RadiometryType.TOP, metadata=[metadata])
                scales = coefficients
                break
    if scales:
        layers = [
            layer.apply_product_scaling(scale, 0)
            for layer, scale in zip(layers, scales, strict=True)
        ]
    try:
        return assemble_scene(origin, layers, _BANDS[len(layers)], options)
    except SceneError as error:
        raise SceneError(
            *error.args, " Planet's coefficients are in its _metadata.xml: put it beside."
        ) from None


def _read_sun(product: Product) -> Sun | None:
    for source in product.find_files(_METADATA):
        with suppress(SceneError):  # masks can do without it
            root = read_xml(source)
            azimuth = root.findtext(".//illuminationAzimuthAngle")
            return Sun.parse(azimuth, root.findtext(".//illuminationElevationAngle"), False)
    return None


def _read_coefficients(metadata: Source) -> list[float]:
    by_band = {
        parse_field(entry.findtext("bandNumber"), "bandNumber", metadata): parse_field(
            entry.findtext("reflectanceCoefficient"), "reflectanceCoefficient", metadata, True
        )
        for entry in read_xml(metadata).iter("bandSpecificMetadata")
    }
    return [by_band[band] for band in sorted(by_band)]
