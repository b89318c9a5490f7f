"""The one picture that the report has of each scene: a sheet of panels, which the page cuts up.

The scene and each crop have four panels side by side: true colour, a cloud layer, a shadow layer
and false colour. The page blends the layers over either, so no view needs a panel of its own.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from cloudtag.data.grid.previews import PREVIEW_SIZE
from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.codings import SHADOW, THICK, THIN, convert_to_fractions
from cloudtag.review import pictures
from cloudtag.spectral.rules import Bands

View = tuple[Box, Sequence[str]]
"""A part of a scene, and the bands that are shown of it."""

CROP = 192  # its third, a cell of doubt, must divide a window
STAGES = (
    "Cell map",
    "64 px map",
    "128 px map",
    "256 px map",
    "Thickness",
    "Gradient",
    "Fused probability",
    "Final probability",
    "Mask",
)
_STAGE_SIZES = 128, PREVIEW_SIZE // 2  # the limits of a stage's panel, which is half the scene's
_NEUTRAL = 128  # a hard-light blend with this grey changes nothing
_JPEG_BLOCK = 16  # panels start on a block of their own, so that no colour bleeds between them
_QUALITIES = (80, 60, 40, 20)
_MAX_BYTES = 290_000  # so that a report of 64 scenes can be mailed, in under 20 MB


@dataclass(frozen=True)
class Row:
    """`count` panels of one size, side by side on a sheet, of which the first is `first`."""

    first: Box
    count: int

    @property
    def pitch(self) -> int:
        return _round_up_to_block(self.first.shape[1])

    def draw(self, sheet: np.ndarray, panels: Sequence[np.ndarray]) -> None:
        height, width = self.first.shape
        top = self.first.top
        below = -height % _JPEG_BLOCK
        beside = self.pitch - width
        for index, panel in enumerate(panels):
            if panel.shape[:2] != (height, width):
                panel = cv2.resize(panel, (width, height), interpolation=cv2.INTER_AREA)
            left = self.first.left + index * self.pitch
            region = sheet[top : top + height + below, left : left + self.pitch]
            region[:] = cv2.copyMakeBorder(panel, 0, below, 0, beside, cv2.BORDER_REPLICATE)


@dataclass(frozen=True)
class Sheet:
    """Where the panels lie. It is kept in the picture's receipt."""

    height: int
    width: int
    scene: Row
    crops: tuple[Row, ...]
    stages: Row | None

    @classmethod
    def create_layout(cls, views: Sequence[View], has_stages: bool) -> "Sheet":
        """Lay out `views`: the whole scene, and then its crops."""
        (bounds, bands), *crop_views = views
        scene = Row(fit_bounds(bounds, PREVIEW_SIZE), 3 + _has_infrared(bands))
        top = _round_up_to_block(scene.first.bottom)
        crops = list[Row]()
        left = 0
        for region, bands in crop_views:
            height, width = region.shape
            crops.append(Row(Box(top, left, top + height, left + width), 3 + _has_infrared(bands)))
            left += crops[-1].pitch * crops[-1].count
        top = _round_up_to_block(crops[0].first.bottom) if crops else top
        stage_size = int(np.clip(max(bounds.shape) // 2, *_STAGE_SIZES))
        height, width = fit_bounds(bounds, stage_size).shape
        stages = Row(Box(top, 0, top + height, width), len(STAGES)) if has_stages else None
        rows = [scene, *crops, *filter(None, [stages])]
        height = _round_up_to_block(rows[-1].first.bottom)
        width = max(row.first.left + row.count * row.pitch for row in rows)
        return cls(height, width, scene, tuple(crops), stages)

    def encode_jpeg(self, panels: Sequence[Sequence[np.ndarray]]) -> bytes:
        """Return the sheet, given the panels of the scene, of each crop and of any stages."""
        sheet = np.full((self.height, self.width, 3), _NEUTRAL, np.uint8)
        rows = self.scene, *self.crops, *filter(None, [self.stages])
        for row, row_panels in zip(rows, panels, strict=True):
            row.draw(sheet, row_panels)
        for quality in _QUALITIES:
            if len(jpeg := pictures.encode_image(sheet, ".jpg", quality)) <= _MAX_BYTES:
                break
        return jpeg


def count_crops(bounds: Box) -> int:
    """Return how many crops a scene gets: none if it is shown at full size anyway."""
    return 3 if max(bounds.shape) > PREVIEW_SIZE else 0


def fit_bounds(bounds: Box, size: int) -> Box:
    """Return `bounds`, shrunk to at most `size` px."""
    zoom = min(size / max(bounds.shape), 1)
    return Box(0, 0, *(max(round(length * zoom), 1) for length in bounds.shape))


def create_view_panels(bands: Bands, classes: np.ndarray, is_rgb8: bool) -> list[np.ndarray]:
    """Return true colour, the two layers and, if `bands` has an infrared one, false colour."""
    cloud, shadow = (
        {code: pictures.TINTS[code] for code in codes} for codes in ((THICK, THIN), (SHADOW,))
    )
    layers = (pictures.apply_palette(classes, tints, _NEUTRAL) for tints in (cloud, shadow))
    false = [pictures.render_false_colour(bands)] if _has_infrared(bands) else []
    return [pictures.render_true_colour(bands, is_rgb8), *layers, *false]


def create_stage_panels(
    maps: np.ndarray, fusion: np.ndarray, percent: np.ndarray, classes: np.ndarray
) -> list[np.ndarray]:
    """Return the STAGES. `fusion` holds the thickness, its gradient and the probability."""
    thickness, gradient, fused = fusion
    layers = (
        *maps,
        np.sqrt(thickness.clip(0) / 0.5),
        np.sqrt(gradient / 0.08),
        fused,
        convert_to_fractions(percent),
    )
    return [
        *map(pictures.render_heatmap, layers),
        pictures.apply_palette(classes, pictures.CLASS_COLOURS),
    ]


def extract_scene_jpeg(sheet: bytes, bounds: Box) -> bytes:
    """Return the scene in true colour, which is also where a sheet of 0.1.0 begins."""
    image = np.asarray(cv2.imdecode(np.frombuffer(sheet, np.uint8), cv2.IMREAD_COLOR))
    return pictures.encode_image(image[fit_bounds(bounds, PREVIEW_SIZE).slices][..., ::-1], ".jpg")


def _has_infrared(bands: Iterable[str]) -> bool:
    return any(name in pictures.INFRARED for name in bands)


def _round_up_to_block(length: int) -> int:
    return length + -length % _JPEG_BLOCK
