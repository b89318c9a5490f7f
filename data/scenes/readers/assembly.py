"""Build a scene from named layers: the last step of every reader."""

from collections.abc import Sequence
from dataclasses import replace

from affine import Affine

from cloudtag.data.errors import Option, SceneError
from cloudtag.data.io.locations import Location
from cloudtag.data.io.rasters import Grid
from cloudtag.data.scenes.bands import REQUIRED, sort_bands
from cloudtag.data.scenes.discovery import get_scene_name
from cloudtag.data.scenes.options import UNUSED_BAND, ReadOptions
from cloudtag.data.scenes.origin import Origin
from cloudtag.data.scenes.readers.file_source import FileSource
from cloudtag.data.scenes.readers.layers import Layer
from cloudtag.data.scenes.scaling import ScalingInputs
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.values import RadiometryType


def assemble_scene(
    origin: Origin, layers: Sequence[Layer], names: Sequence[str | None], options: ReadOptions
) -> Scene:
    """Return a scene on the blue band's grid.

    Args:
        origin: The scene's metadata.
        layers: Its layers.
        names: The band of each layer, or None for one that is not used.
        options: The user's options.
    """
    bands = _map_layers_by_band(origin.path, layers, names)
    for layer in bands.values():
        validate_extent(layer.source, layer.grid, bands["blue"].grid)
    name = get_scene_name(origin.path)
    calibration = options.get_calibration(name)
    is_picture = origin.values is RadiometryType.DISPLAY and not calibration
    is_provided = origin.is_product or not origin.family.endswith(("raster", "band files"))
    has_wide_nodata = is_provided and origin.family.startswith(("Sentinel-2", "HLS", "Landsat OLI"))
    source = FileSource(tuple(bands.items()), is_picture, has_wide_nodata)
    scene = Scene.create(name, source, origin, ScalingInputs(bands, names, options, calibration))
    files = {file for layer in bands.values() for file in layer.files}
    return replace(scene, files=tuple(sorted(files | {x.file for x in origin.metadata})))


def _map_layers_by_band(
    path: Location, layers: Sequence[Layer], names: Sequence[str | None]
) -> dict[str, Layer]:
    used: dict[str, Layer] = {}
    for layer, name in zip(layers, names, strict=True):
        if name and name != UNUSED_BAND and (other := used.setdefault(name, layer)) is not layer:
            raise SceneError(
                f"{path}: two bands are named {name} ({other.source.name} band {other.index}, and "
                f"{layer.source.name} band {layer.index}). Keep one of them, or give each scene a "
                "directory of its own."
            )
    if missing := [band for band in REQUIRED if band not in used]:
        raise SceneError(
            f"{path}: no {' or '.join(missing)} band; found {', '.join(used) or 'no band at all'}. "
            "Blue and green are required: download their files too, or name them with ",
            Option("bands"),
            ".",
        )
    return {name: used[name] for name in sort_bands(used)}


def validate_extent(description: object, grid: Grid, blue: Grid) -> None:
    """Refuse the band `description` on `grid`, unless that has the extent of the grid `blue`."""
    zoomed = grid
    if grid.transform is not None and blue.transform is not None:
        zoom = Affine.scale(grid.width / blue.width, grid.height / blue.height)
        zoomed = Grid(blue.height, blue.width, grid.crs, grid.transform @ zoom)
    if not zoomed.matches(blue):
        raise SceneError(
            f"{description}: lies on {grid}, but blue lies on {blue}. Cut all bands to the "
            "same extent, for instance with gdalwarp."
        )
