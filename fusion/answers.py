"""The user's tags and points as answers: labels of the pixels in a box of the working grid."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from cloudtag.data.grid.windows import Box, BoxReader
from cloudtag.data.labels.codings import NODATA
from cloudtag.data.labels.tiles import Tile, TileTag

_BLOCK_SIZE = 1024  # limits the memory for a large tile

CLOUD_LAYER, THIN_LAYER, SHADOW_LAYER = range(3)

_NOT_OVERCAST = (TileTag.CLEAR, TileTag.CLOUDY)
_NOT_CLEAR = (TileTag.CLOUDY, TileTag.OVERCAST)
_SMOOTHING_SIZE = 9  # px


@dataclass(frozen=True)
class Answer:
    """A statement about a box.

    Attributes:
        box: The pixels.
        labels: The value of all of them in some layers of the encoded probabilities.
        tags: The tags that any crop-sized part of the box may have. Empty states nothing.
        is_certain: False allows for the user's mistakes.
    """

    box: Box
    labels: Mapping[int, bool]
    tags: Collection[TileTag] = ()
    is_certain: bool = False


def convert_tag(
    tile: Tile, is_confirmed: bool, read_percent: BoxReader, crop_size: int
) -> list[Answer]:
    """Return the answers of a tag.

    A `cloudy` tile that exceeds a crop gives two: the part around its likeliest cloud pixel is not
    `clear`, and the part around its likeliest clear pixel is not `overcast`.

    Args:
        tile: The tagged tile.
        is_confirmed: Whether the user has confirmed the tag.
        read_percent: Reads the starting model's (H, W) cloud percent.
        crop_size: The size of the training crops, in pixels.
    """
    if tile.tag is not TileTag.CLOUDY:
        labels = {CLOUD_LAYER: tile.tag is TileTag.OVERCAST}
        return [Answer(tile.box, labels, [tile.tag], is_confirmed)]
    if max(tile.box.shape) <= crop_size:
        return [Answer(tile.box, {}, [tile.tag], is_confirmed)]
    pixels = _find_extremes(tile.box, read_percent)
    return [
        Answer(pixel.pad(crop_size // 2).fit_window(tile.box, crop_size), {}, tags, is_confirmed)
        for pixel, tags in zip(pixels, (_NOT_OVERCAST, _NOT_CLEAR), strict=True)
    ]


def convert_point(pixel: Box, label: str, used_labels: Collection[str]) -> Answer:
    """Return the answer of a point.

    Args:
        pixel: Its box.
        label: cloud, thin, shadow or clear.
        used_labels: The labels of all points. If none is `thin`, then `cloud` may include thin
            cloud, and if none is `shadow`, then `clear` may include shadow.
    """
    is_cloud = label in ("cloud", "thin")
    layer, subclass = (THIN_LAYER, "thin") if is_cloud else (SHADOW_LAYER, "shadow")
    detail = {layer: label == subclass} if subclass in used_labels else {}
    return Answer(pixel, {CLOUD_LAYER: is_cloud, **detail})


def _find_extremes(box: Box, read_percent: BoxReader) -> tuple[Box, Box]:
    """Return the valid pixels of `box` with the lowest and the highest smoothed cloud percent."""
    clearest = cloudiest = (-np.inf, Box.create_square(box.top, box.left, 1))
    for block in box.split_into_tiles(_BLOCK_SIZE):
        percent = read_percent(block)
        if (is_valid := percent != NODATA).any():
            filled = np.where(is_valid, percent, np.float32(50))
            smoothed = cv2.blur(filled, (_SMOOTHING_SIZE, _SMOOTHING_SIZE))
            low, high, *positions = cv2.minMaxLoc(smoothed, is_valid.view(np.uint8))
            low_pixel, high_pixel = (Box.create_square(y, x, 1) for x, y in positions)
            clearest = max(clearest, (-low, low_pixel.offset_by(block)))
            cloudiest = max(cloudiest, (high, high_pixel.offset_by(block)))
    return clearest[1], cloudiest[1]
