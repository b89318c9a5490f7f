"""Gaofen-1, -2 and -6. Their calibration varies by camera and year, so the user gives it."""

from dataclasses import replace

from cloudtag.data.io.sources import Source
from cloudtag.data.scenes.bands import parse_band_name
from cloudtag.data.scenes.dates import find_timestamp_in_name
from cloudtag.data.scenes.options import ReadOptions
from cloudtag.data.scenes.origin import Origin
from cloudtag.data.scenes.product import Product
from cloudtag.data.scenes.readers.layers import read_raster_layers
from cloudtag.data.scenes.readers.multiband import assemble_layers
from cloudtag.data.scenes.scene import Scene

_BANDS = ("blue", "green", "red", "nir")


def read(product: Product, image: Source, options: ReadOptions) -> Scene:
    """Return the scene in the raster `image` of `product`, read with `options`."""
    layers = [replace(layer, nodata=layer.nodata or 0) for layer in read_raster_layers(image)]
    origin = Origin(
        product.path, image.name[:3].upper(), acquired=find_timestamp_in_name(image.name)
    )
    is_named = len(options.bands) == len(layers) or any(parse_band_name(x.label) for x in layers)
    if len(layers) in (4, 8) and not is_named:
        layers[:4] = [replace(x, label=band) for x, band in zip(layers, _BANDS, strict=False)]
        origin = origin.add_notes(f"the first bands are taken as {', '.join(_BANDS)}")
    return assemble_layers(origin, layers, options)
