"""One raster file for each band, with no product metadata: a directory, an archive or HLS."""

from collections.abc import Sequence
from dataclasses import replace

from cloudtag.data.errors import Option, SceneError
from cloudtag.data.io.rasters import open_raster
from cloudtag.data.io.sources import Source
from cloudtag.data.scenes.bands import SENTINEL_2, WAVELENGTHS, find_sensor_by_numbers
from cloudtag.data.scenes.discovery import parse_band_label
from cloudtag.data.scenes.families import is_band_marker
from cloudtag.data.scenes.options import ReadOptions
from cloudtag.data.scenes.origin import Origin
from cloudtag.data.scenes.product import Product
from cloudtag.data.scenes.readers.assembly import assemble_scene
from cloudtag.data.scenes.readers.layers import Layer, read_single_layer
from cloudtag.data.scenes.readers.origin import infer_origin, name_bands
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.sentinel2_offset import resolve_file_scaling
from cloudtag.data.scenes.source import Basis, Scaling
from cloudtag.data.scenes.sun import Sun

_HLS_FILL = -9999


def read_named(product: Product, _marker: Source, options: ReadOptions) -> Scene:
    """Read the bands of an HLS or Copernicus Browser `product` with `options`."""
    return read(product, [s for s in product.sources.values() if is_band_marker(s.name)], options)


def read(product: Product, files: Sequence[Source], options: ReadOptions) -> Scene:
    """Return the scene in the band `files` of `product`, read with `options`."""
    labels = [parse_band_label(file.name) for file in files]
    origin, names = name_bands(infer_origin(product, files, labels, "band files"), labels, options)
    if not names:
        raise SceneError(
            f"{product.path}: no file is named for blue and for green among "
            f"{', '.join(file.name for file in files[:16])}. Band numbers differ between sensors. "
            "Add the product's metadata, such as its MTL file; or end their names in blue, green "
            "and so on; or give ",
            Option("bands"),
            f" a name for each of the {len(files)} files, in that order.",
        )
    # Per-band options follow --bands if that names the files, and else the order of the bands.
    order = [i for band in WAVELENGTHS for i, name in enumerate(names) if name == band]
    if names is options.bands:
        order = list(range(len(files)))
    layers = [read_single_layer(files[i]) for i in order]
    if origin.family.startswith("HLS"):
        with open_raster(layers[0].source) as dataset:
            angles = map(dataset.tags().get, ("MEAN_SUN_AZIMUTH_ANGLE", "MEAN_SUN_ZENITH_ANGLE"))
        origin = replace(origin, sun=Sun.parse(next(angles), next(angles), is_zenith=True))
    is_sentinel = origin.sensor in (None, SENTINEL_2) and find_sensor_by_numbers(labels) is not None
    layers = [_apply_provider_defaults(layer, origin, is_sentinel, options) for layer in layers]
    return assemble_scene(origin, layers, [names[i] for i in order], options)


def _apply_provider_defaults(
    layer: Layer, origin: Origin, is_sentinel: bool, options: ReadOptions
) -> Layer:
    """Return the layer with the scale, offset and fill that its provider's counts have."""
    if not layer.is_counts:
        return layer
    if origin.family.startswith("HLS") and layer.dtype == "int16":
        return layer.apply_product_scaling(1e-4, 0, layer.nodata or _HLS_FILL)
    scaling = layer.scaling
    if "(Raw)" in layer.source.name:  # reflectance times the type's limit, clamped at 0
        if not options.scale and (limit := {"uint8": 255, "uint16": 65535}.get(layer.dtype)):
            scaling = Scaling(1 / limit, 0, Basis.NAME)
        return replace(layer, scaling=scaling)
    state = origin.offset_state
    if state.baseline is not None and scaling.basis is Basis.NONE and layer.dtype != "uint8":
        scaling = resolve_file_scaling(state, layer.is_jp2)
        if scaling.basis is Basis.PRODUCT:
            return layer.apply_product_scaling(scaling.scale, scaling.offset)
    nodata = 0 if is_sentinel and layer.nodata is None else layer.nodata
    return replace(layer, scaling=scaling, nodata=nodata)
