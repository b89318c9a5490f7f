"""Landsat 4 to 9, Collection 2, Levels 1 and 2."""

import math
import re
from collections.abc import Container

from cloudtag.data.errors import SceneError
from cloudtag.data.io.sources import Source
from cloudtag.data.scenes.bands import OLI, TM
from cloudtag.data.scenes.dates import parse_timestamp
from cloudtag.data.scenes.metadata import Groups, parse_field, read_groups
from cloudtag.data.scenes.options import ReadOptions
from cloudtag.data.scenes.origin import Origin
from cloudtag.data.scenes.product import Product
from cloudtag.data.scenes.readers.assembly import assemble_scene
from cloudtag.data.scenes.readers.layers import read_single_layer
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.sun import Sun
from cloudtag.data.scenes.values import RadiometryType

_SENSORS = {"TM": TM, "ETM": TM, "OLI": OLI, "OLI_TIRS": OLI}
SURFACE_SCALING = 2.75e-5, -0.2


def read(product: Product, metadata: Source, options: ReadOptions) -> Scene:
    """Return the scene of `product`, whose MTL is `metadata`, read with `options`."""
    groups = read_groups(metadata)
    level, sensor = _get_level_and_sensor(groups, metadata)
    image = groups["IMAGE_ATTRIBUTES"]
    layers = []
    names = []
    for label, name in _SENSORS[sensor].items():
        file = groups["PRODUCT_CONTENTS"].get(f"FILE_NAME_BAND_{int(label[1:])}", "/")
        for source in product.find_files(re.escape(file)):
            layers.append(
                read_single_layer(source).apply_product_scaling(
                    *_read_scaling(groups, label, metadata)
                )
            )
            names.append(name)
    values = RadiometryType.SURFACE if level == "L2" else RadiometryType.TOP
    sun = Sun.parse(image.get("SUN_AZIMUTH"), image.get("SUN_ELEVATION"), is_zenith=False)
    time_fields = filter(None, map(image.get, ("DATE_ACQUIRED", "SCENE_CENTER_TIME")))
    acquired = parse_timestamp("T".join(time_fields))
    origin = Origin(
        product.path, f"Landsat {sensor} {level}", values, [metadata], sun=sun, acquired=acquired
    )
    return assemble_scene(origin, layers, names, options)


def read_scalings(metadata: Source, names: Container[str]) -> dict[str, tuple[float, float]]:
    """Return the scale and the offset of the bands `names`, from the MTL `metadata`."""
    groups = read_groups(metadata)
    bands = _SENSORS[_get_level_and_sensor(groups, metadata)[1]].items()
    return {name: _read_scaling(groups, label, metadata) for label, name in bands if name in names}


def compute_oli_scaling(sun_height: float) -> tuple[float, float]:
    """Return the scale and the offset of Landsat 8 and 9 Level 1 at `sun_height` degrees."""
    sine = math.sin(math.radians(sun_height))
    return 2e-5 / sine, -0.1 / sine


def _get_level_and_sensor(groups: Groups, metadata: Source) -> tuple[str, str]:
    contents = groups.get("PRODUCT_CONTENTS", {})
    image = groups.get("IMAGE_ATTRIBUTES", {})
    level = contents.get("PROCESSING_LEVEL", "")[:2]
    sensor = image.get("SENSOR_ID", "")
    if level not in ("L1", "L2") or sensor not in _SENSORS:
        raise SceneError(
            f"{metadata}: not a Collection 2 product of TM, ETM+ or OLI. Download the scene from "
            "that collection. MSS and TIRS have no blue band."
        )
    return level, sensor


def _read_scaling(groups: Groups, label: str, metadata: Source) -> tuple[float, float]:
    if _get_level_and_sensor(groups, metadata)[0] == "L2":
        factors = groups.get("LEVEL2_SURFACE_REFLECTANCE_PARAMETERS", {})
        sine = 1.0
    else:
        factors = groups.get("LEVEL1_RADIOMETRIC_RESCALING", {})
        sine = _parse_sun_sine(groups["IMAGE_ATTRIBUTES"].get("SUN_ELEVATION"), metadata)
    keys = (f"REFLECTANCE_{term}_BAND_{int(label[1:])}" for term in ("MULT", "ADD"))
    scale, offset = (
        parse_field(factors.get(key), key, metadata, "MULT" in key) / sine for key in keys
    )
    return scale, offset


def _parse_sun_sine(elevation: str | None, metadata: Source) -> float:
    degrees = parse_field(elevation, "SUN_ELEVATION", metadata)
    if not 0 < degrees <= 90:
        raise SceneError(f"{metadata}: SUN_ELEVATION is {degrees:g} degrees. Use a daytime scene.")
    return math.sin(math.radians(degrees))
