"""Convert points and polygons, as drawn in a GIS, to tagged boxes and labelled pixels."""

from collections.abc import Mapping

import numpy as np
import shapely

from cloudtag.data.errors import TagError
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.rasters import Grid
from cloudtag.data.labels.geometry import GridIndex, box_to_polygon, project_geometry
from cloudtag.data.labels.scene_names import SceneNames, UnmatchedSceneError
from cloudtag.data.labels.vector_files import Feature

POINT_TILE_SIZE = 64
_MIN_BOX_SIZE = 8


class FeatureLocator:
    """Finds the scenes of features. `grids` has None for a scene that is skipped."""

    def __init__(self, grids: Mapping[str, Grid | None]) -> None:
        self._grids = grids
        self._names = SceneNames(grids)
        self._index = GridIndex(grids)

    def locate(
        self, feature: Feature, default_scene: str | None = None
    ) -> tuple[str, shapely.Geometry | None]:
        """Return the one scene in which a feature lies, and its geometry there in pixels.

        The geometry is None for a scene that is skipped.

        Args:
            feature: The feature to locate.
            default_scene: Its scene if it names none. None searches all georeferenced scenes.
        """
        name = feature.fields.get("scene")
        scene = self._names.require(name) if name else default_scene
        if scene and self._grids[scene] is None:
            return scene, None
        geometry = feature.require_geometry()
        matches = {
            name: projected
            for name in ([scene] if scene else self._index.find_candidates(geometry, feature.crs))
            if (grid := self._grids[name])
            if (projected := project_geometry(geometry, feature.crs, grid)) is not None
        }
        if len(matches) != 1:
            nowhere = f"no part of {scene}" if scene else "no scene"
            raise (TagError if matches else UnmatchedSceneError)(
                f"it lies in {' and '.join(list(matches)[:3]) or nowhere}. Check the layer's CRS, "
                "and name the feature's scene in a field 'scene'."
            )
        return matches.popitem()


def convert_to_pixels(geometry: shapely.Geometry, bounds: Box) -> list[tuple[int, int]]:
    """Return the column and row in `bounds` of each point of `geometry`, which is in pixels."""
    if geometry.geom_type not in ("Point", "MultiPoint"):
        raise TagError(
            f"it is a {geometry.geom_type}, not a point. Give polygons as --tags or --corrections."
        )
    # Reprojection may move a point on a pixel's corner by a rounding error.
    pixels = np.floor(shapely.get_coordinates(geometry) + 1e-4).astype(int)
    return [(x, y) for x, y in np.minimum(pixels, (bounds.right - 1, bounds.bottom - 1)).tolist()]


def convert_to_boxes(
    geometry: shapely.Geometry, is_uniform: bool, point_size: int, bounds: Box
) -> list[Box]:
    """Return boxes to which the tag of a geometry applies.

    Args:
        geometry: Points or polygons, in pixels.
        is_uniform: Whether the tag applies to every pixel, so that a polygon may be split.
        point_size: The size of the box around a point, in pixels.
        bounds: The scene's bounds, to which the boxes are clipped.
    """
    boxes = []
    for part in shapely.get_parts(geometry) if is_uniform or not geometry.area else [geometry]:
        left, top, right, bottom = map(round, part.bounds)
        envelope = Box(top, left, bottom, right) & bounds
        if part.geom_type == "Point":
            radius = point_size // 2
            boxes.append(Box.create_square(top - radius, left - radius, point_size) & bounds)
        elif part.area and envelope.area:
            # A tolerance of half a pixel keeps a rectangle that is not pixel-aligned in one box.
            padded = part.buffer(0.51, join_style="mitre")
            shapely.prepare(padded)
            boxes += _find_inner_boxes(padded, envelope) if is_uniform else [envelope]
    if not any(box.area for box in boxes):
        raise TagError(f"it is too thin. Draw a point, or a polygon over {4 * _MIN_BOX_SIZE} px.")
    return [box for box in boxes if box.area]


def _find_inner_boxes(polygon: shapely.Geometry, box: Box) -> list[Box]:
    """Return the cells of a quadtree over `box` that `polygon` covers."""
    if polygon.covers(box_to_polygon(box)):
        return [box]
    if max(box.shape) <= _MIN_BOX_SIZE or not polygon.intersects(box_to_polygon(box)):
        return []
    cells = box.split_into_tiles((max(box.shape) + 1) // 2)
    return [inner for cell in cells for inner in _find_inner_boxes(polygon, cell)]
