"""One raster file that holds all the bands: reflectance, counts or an 8-bit picture."""

from collections.abc import Sequence
from dataclasses import replace

from cloudtag.data.errors import Option, SceneError
from cloudtag.data.io.sources import Source
from cloudtag.data.scenes.bands import identify_bands, parse_band_name
from cloudtag.data.scenes.options import UNUSED_BAND, ReadOptions
from cloudtag.data.scenes.origin import Origin
from cloudtag.data.scenes.product import Product
from cloudtag.data.scenes.readers.assembly import assemble_scene
from cloudtag.data.scenes.readers.layers import Layer, read_raster_layers, sample_layers
from cloudtag.data.scenes.readers.origin import infer_origin, name_bands
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.sentinel2_offset import SCALE
from cloudtag.data.scenes.source import Basis, Scaling
from cloudtag.data.scenes.values import DISPLAY_OFFSET, DISPLAY_SCALE, RadiometryType

_RGB = ("red", "green", "blue")


def read(product: Product, source: Source, options: ReadOptions) -> Scene:
    """Return the scene in the raster `source` of `product`, read with `options`."""
    layers = read_raster_layers(source)
    if layers[0].colours:
        columns = zip(_RGB, zip(*layers[0].colours, strict=True), strict=False)
        layers = [replace(layers[0], label=band, palette=column) for band, column in columns]
    if _is_picture(layers, options):
        display = Scaling(DISPLAY_SCALE, DISPLAY_OFFSET, Basis.PRODUCT)
        display_layers = [replace(layer, scaling=display) for layer in layers[:3]]
        order = options.bands[:3] if set(options.bands) - {UNUSED_BAND} == set(_RGB) else _RGB
        order = _RGB if parse_band_name(layers[0].label) else order
        note = f"the 8-bit values are taken as a picture in {', '.join(order)}"
        origin = Origin(product.path, "picture", RadiometryType.DISPLAY, notes=[note])
        return assemble_scene(origin, display_layers, order, options)
    origin = infer_origin(product, [source], [layer.label for layer in layers], "raster")
    is_named = origin.offset_state.baseline is not None or origin.family.startswith("HLS")
    is_untagged = all(x.dtype.endswith("int16") and x.scaling.basis is Basis.NONE for x in layers)
    if is_named and is_untagged and not (options.scale or options.uncalibrated):
        layers = [replace(layer, scaling=Scaling(SCALE, 0, Basis.NAME)) for layer in layers]
    return assemble_layers(origin, layers, options)


def assemble_layers(origin: Origin, layers: Sequence[Layer], options: ReadOptions) -> Scene:
    """Return the scene of `origin` and one raster's `layers`, named by labels or by `options`."""
    # Colour interpretation is no guide: GDAL writes red, green, blue whatever the bands hold.
    origin, names = name_bands(origin, [layer.label for layer in layers], options)
    if not names:
        labels = ", ".join(layer.label or "unnamed" for layer in layers[:16])
        given = (", and ", Option("bands"), f" lists {len(options.bands)}") if options.bands else ()
        raise SceneError(
            f"{layers[0].source}: its {len(layers)} bands ({labels}) do not name blue and green",
            *given,
            ". List them all in the file's order, as in ",
            Option("bands", ["blue", "green", "red", "nir"]),
            f", with {UNUSED_BAND} for a band to skip.",
        )
    return assemble_scene(origin, layers, names, options)


def _is_picture(layers: Sequence[Layer], options: ReadOptions) -> bool:
    """Whether the layers are 8-bit RGB or RGBA, and no tag or option says otherwise."""
    colours = identify_bands([layer.label for layer in layers[:3]])
    has_band_option = len(options.bands) == len(layers) and not any(colours)
    return (
        not (options.scale or options.uncalibrated)
        and all(layer.dtype == "uint8" and layer.scaling.basis is Basis.NONE for layer in layers)
        and (tuple(colours) == _RGB or not any(colours))
        and (not has_band_option or set(options.bands[:3]) == set(_RGB))
        and (
            len(layers) == 3
            or (len(layers) == 4 and _is_alpha(layers[3], has_band_option, options))
        )
    )


def _is_alpha(layer: Layer, has_band_option: bool, options: ReadOptions) -> bool:
    """GDAL calls the last of four uint8 bands alpha, even where it holds near infrared."""
    if not layer.is_alpha or parse_band_name(layer.label):
        return False
    if has_band_option and options.bands[3] != UNUSED_BAND:
        return False
    return layer.source.name.casefold().endswith(".png") or not (sample_layers([layer]) < 255).any()
