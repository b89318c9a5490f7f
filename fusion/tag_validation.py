"""Decide which of a scene's tags the networks may learn from."""

from collections.abc import Callable, Collection, Sequence

from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.tiles import Tile, TileTag
from cloudtag.fusion.settings import TagSettings
from cloudtag.spectral.rules import TileFeatures

WHITE_CLOUD = "the tile shows white cloud"
ONLY_NODATA = "the tile holds only nodata"


def validate_tags(
    tiles: Sequence[Tile],
    confirmed: Collection[Tile],
    bands: Sequence[str],
    compute_features: Callable[[Box], TileFeatures | None],
    has_data: Callable[[Box], bool],
    settings: TagSettings,
) -> dict[Tile, str]:
    """Return the reason for each rejected tag. Both networks learn from all the other tags.

    Args:
        tiles: The tags of one scene.
        confirmed: Those that the user has confirmed, which are not doubted.
        bands: The names of the bands that `compute_features` reads.
        compute_features: Returns the spectral features of a box, or None if it is mostly nodata.
        has_data: Returns whether a box has a valid pixel.
        settings: The thresholds of the rules.
    """
    white = _find_white_cloud(tiles, bands, compute_features, settings)
    rejected = {tile: WHITE_CLOUD for tile in white if tile not in confirmed}
    return rejected | {tile: ONLY_NODATA for tile in tiles if not has_data(tile.box)}


def _find_white_cloud(
    tiles: Sequence[Tile],
    bands: Sequence[str],
    compute_features: Callable[[Box], TileFeatures | None],
    settings: TagSettings,
) -> list[Tile]:
    """Return the `clear` tiles with white cloud, if they are few relative to the cloudy tiles.

    A larger count indicates white ground that was tagged on purpose. Only shortwave infrared
    separates such cloud from snow.
    """
    max_count = sum(tile.tag is not TileTag.CLEAR for tile in tiles) // settings.cloudy_per_suspect
    if not max_count or not {"swir1", "swir2"} & set(bands):
        return []
    suspects = [
        tile
        for tile in tiles
        if tile.tag is TileTag.CLEAR and max(tile.box.shape) <= settings.max_suspect_size
        if (features := compute_features(tile.box)) and features.has_white_cloud
    ]
    return suspects if len(suspects) <= max_count else []
