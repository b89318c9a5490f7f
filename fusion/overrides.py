"""How the user's tags and corrections override soft targets and masks.

A correction is (3, H, W) encoded probabilities, with NODATA where it does not apply.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.codings import NODATA
from cloudtag.data.labels.tiles import Tile, TileTag
from cloudtag.fusion.layers import create_mask_layers, round_to_percent
from cloudtag.fusion.settings import MaskSettings, TagSettings
from cloudtag.fusion.tile_cover import TileCover


def apply_tile_tag(
    tag: TileTag, target: np.ndarray, percent: np.ndarray, settings: TagSettings
) -> None:
    """Set a tile's cloud `target` to 0 or 1, in place, if `tag` is `clear` or `overcast`.

    If the prediction `percent` contradicts the tag, the contradicting pixels become NaN instead.
    """
    if tag is TileTag.CLOUDY:
        return
    cover = TileCover.measure([percent], settings)
    low, high = settings.disputed
    if cover and cover.contradicts(tag):
        target[target < high if tag is TileTag.OVERCAST else target > low] = np.nan
    else:
        target[:] = tag is TileTag.OVERCAST


def apply_confirmed_tags(encoded: np.ndarray, box: Box, tiles: Sequence[Tile]) -> np.ndarray:
    """Return the `encoded` probabilities of `box`, under the `clear` and `overcast` of `tiles`."""
    for tile in tiles:
        if tile.tag is not TileTag.CLOUDY and (overlap := tile.box & box).area:
            encoded = encoded.copy()
            percent = encoded[0, *overlap.make_relative_to(box).slices]
            percent[percent != NODATA] = 100 * (tile.tag is TileTag.OVERCAST)
    return encoded


def apply_correction_to_targets(
    targets: np.ndarray, percent: np.ndarray, correction: np.ndarray | None
) -> np.ndarray:
    """Return `targets` in percent under `correction`, and 1 where that contradicts `percent`."""
    layers = np.zeros((4, *percent.shape), np.uint8)
    layers[:3] = round_to_percent(targets)
    if correction is not None:
        was_cloud = (percent >= 50) & (percent != NODATA)
        layers[3] = (correction[0] != NODATA) & ((correction[0] >= 50) != was_cloud)
        np.copyto(layers[:3], correction, where=correction != NODATA)
    return layers


def apply_correction_to_layers(
    encoded: np.ndarray, correction: np.ndarray, settings: MaskSettings
) -> np.ndarray:
    """Return the mask layers of `encoded` under `correction`, which overrides the buffers too."""
    encoded = np.where((correction != NODATA) & (encoded[0] != NODATA), correction, encoded)
    exact = create_mask_layers(encoded, replace(settings, buffer=0, shadow_buffer=0))
    return np.where(correction[0] != NODATA, exact, create_mask_layers(encoded, settings))
