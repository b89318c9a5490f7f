"""Run a local network on a coarser copy of an image, and at full resolution only where in doubt.

A pixel's result is a blend of the two passes. Its weight is a function of the pixels around it,
so the blocks that are run at full resolution leave no seam.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from cloudtag.data.grid.nodata import fill_nodata, has_nodata
from cloudtag.data.grid.resampling import downsample_image, upsample_box
from cloudtag.data.grid.windows import Box, BoxReader
from cloudtag.engine.inference import TiledInference

FACTOR = 4
"""The size in pixels of a cell, which is one pixel of the coarse pass."""
MAX_SINGLE_PASS_PIXELS = 1024**2
"""A smaller image has no room for the coarse pass's context, and is run at full resolution."""

# Lengths are in cells.
_MARGIN = 96
_HALO = 16  # the reach of the filters below
_BLOCK_SIZE = 16
_DOUBT_KERNEL = np.ones((7, 7), np.uint8)
_BLEND_SIZE = 5
_WIDE_SHADOW_KERNEL = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (15, 15))

_MAX_CLOUD_ERROR = 0.15  # a cloud probability further from 0 and 1 is in doubt
_MIN_CLASS_PROBABILITY = 0.6
_CONTRAST_GAIN = 160  # grey levels per unit of the square root of reflectance
_MAX_CONTRAST = 11  # in grey levels, between 2 x 2 pixels and the mean of the 18 x 18 around them
_CONTRAST_SIZE = 9
_MIN_WIDE_SHADOW = 0.25
# Under 2 % of the drawn shadow in SPARCS and CloudSEN12 is brighter in blue than the first value.
_SHADED_CLOUD_BLUE = 0.35, 0.5
_SHADED_CLOUD_PROBABILITY = 0.3  # of the coarse pass; with less, it may be shaded snow
_NEGLIGIBLE_SHADOW = 0.05


@dataclass(frozen=True)
class CoarseToFine:
    """Predicts the windows of `inference`, whose output layers are named by `classes`."""

    inference: TiledInference
    classes: Sequence[str]
    bounds: Box

    def get_coarse_context(self, window: Box) -> Box:
        """Return the pixels that the coarse pass reads for `window`. They hold its fine context."""
        cells = replace(self.inference, margin=_MARGIN).get_context(
            window.convert_to_cells(FACTOR), self.bounds.convert_to_cells(FACTOR)
        )
        return cells.convert_to_pixels(FACTOR) & self.bounds

    def predict_window(
        self, read: BoxReader, read_coarse: BoxReader | None, window: Box
    ) -> np.ndarray:
        """Return the (classes, H, W) probabilities of a window, with NaN for nodata.

        Args:
            read: Reads reflectance, with blue as its first band.
            read_coarse: Returns `downsample_image(read(box), FACTOR)` at less cost, if it can.
            window: A window of `inference`.
        """
        context = self.inference.get_context(window, self.bounds)
        coarse_context = self.get_coarse_context(window)
        if read_coarse:
            overview = read_coarse(coarse_context)
            image = read(context)
        else:
            image = read(coarse_context)
            overview = downsample_image(image, FACTOR)
            image = image[:, *context.make_relative_to(coarse_context).slices]
        blue = image[0][window.make_relative_to(context).slices]
        is_nodata = np.isnan(blue) if has_nodata(blue) else None
        if is_nodata is not None and is_nodata.all():
            return np.full((len(self.classes), *window.shape), np.nan, np.float32)

        extent = window.pad(FACTOR * _HALO) & context
        coarse = self.inference.predict(
            fill_nodata(overview), extent.make_relative_to(coarse_context).convert_to_cells(FACTOR)
        )
        weights = self._compute_fine_weights(
            coarse, image[0][extent.make_relative_to(context).slices]
        )
        region = window.make_relative_to(extent)
        probabilities = upsample_box(coarse * (1 - weights), FACTOR, region)
        for box in self._find_fine_boxes(weights, extent, window):
            fine = self.inference.predict_box(
                lambda x: image[:, *x.make_relative_to(context).slices], self.bounds, box
            )
            fine *= upsample_box(weights[None], FACTOR, box.make_relative_to(extent))
            probabilities[:, *box.make_relative_to(window).slices] += fine
        if "shadow" in self.classes:
            self._add_wide_shadows(probabilities, coarse, region)
            self._restore_shaded_cloud(probabilities, coarse, region, blue)
        if is_nodata is not None:
            np.copyto(probabilities, np.nan, where=is_nodata)
        return probabilities

    def _sum_ground(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the probability of no cloud."""
        names = (name for name in ("clear", "shadow") if name in self.classes)
        return np.asarray(sum(probabilities[self.classes.index(name)] for name in names))

    def _compute_fine_weights(self, coarse: np.ndarray, blue: np.ndarray) -> np.ndarray:
        """Return the fine pass's weight in each cell, from the `coarse` output and `blue`."""
        is_doubtful = abs(self._sum_ground(coarse) - 0.5) < 0.5 - _MAX_CLOUD_ERROR
        is_doubtful |= coarse.max(axis=0) < _MIN_CLASS_PROBABILITY
        is_doubtful |= _measure_contrast(blue) > _MAX_CONTRAST
        if has_nodata(blue):
            # The coarse pass has not seen the valid pixels of a cell that holds nodata.
            (nodata,) = downsample_image(np.isnan(blue)[None].astype(np.float32), FACTOR)
            is_doubtful = (is_doubtful | (nodata > 0)) & (nodata < 1)
        dilated = cv2.dilate(is_doubtful.view(np.uint8), _DOUBT_KERNEL)
        counts = cv2.boxFilter(dilated, -1, (_BLEND_SIZE, _BLEND_SIZE), normalize=False)
        return np.asarray(counts / np.float32(_BLEND_SIZE**2))

    def _find_fine_boxes(self, weights: np.ndarray, extent: Box, window: Box) -> list[Box]:
        """Return boxes that cover the pixels of `window` with a weight. `weights` span `extent`."""
        cells = window.make_relative_to(extent).convert_to_cells(FACTOR)
        # Bilinear upsampling spreads a weight into the adjacent cells.
        is_used = cv2.dilate(weights, np.ones((3, 3), np.uint8))[cells.slices] > 0
        for axis, length in enumerate(is_used.shape):
            is_used = np.logical_or.reduceat(is_used, np.arange(0, length, _BLOCK_SIZE), axis)

        def convert_to_pixels(blocks: Box) -> Box:
            return blocks.convert_to_pixels(FACTOR * _BLOCK_SIZE).offset_by(window) & window

        def get_cost(blocks: Box) -> int:
            return self.inference.get_context(convert_to_pixels(blocks), self.bounds).area

        return list(map(convert_to_pixels, cover_with_boxes(is_used, get_cost)))

    def _add_wide_shadows(self, probabilities: np.ndarray, coarse: np.ndarray, region: Box) -> None:
        """Move probability from clear to shadow, in shadows wider than the fine pass sees."""
        clear, shadow = map(self.classes.index, ("clear", "shadow"))
        ground = coarse[clear] + coarse[shadow]
        levels = cv2.convertScaleAbs(coarse[shadow] / (ground + np.float32(1e-9)), None, 255)
        wide = cv2.morphologyEx(levels, cv2.MORPH_OPEN, _WIDE_SHADOW_KERNEL) / np.float32(255)
        # Under a cloud that is certain, the ratio of the other classes means nothing.
        wide *= np.minimum(ground / _MIN_WIDE_SHADOW, 1)
        wide[wide < _MIN_WIDE_SHADOW] = 0
        box = _find_bounding_box(wide > 0).pad(1).convert_to_pixels(FACTOR) & region
        if box.area:
            layers = probabilities[:, *box.make_relative_to(region).slices]
            (gain,) = upsample_box(wide[None], FACTOR, box)
            gain *= layers[clear] + layers[shadow]
            gain -= layers[shadow]
            layers[shadow] += np.maximum(gain, 0, out=gain)
            layers[clear] -= np.minimum(gain, layers[clear], out=gain)

    def _restore_shaded_cloud(
        self, probabilities: np.ndarray, coarse: np.ndarray, region: Box, blue: np.ndarray
    ) -> None:
        """Move probability from shadow to cloud, where it is bright and the coarse pass has cloud.

        The shaded side of an ice cloud has the colour of shaded snow, and only context differs.
        """
        shadow = probabilities[self.classes.index("shadow")]
        cloud = probabilities[self.classes.index("thick" if "thick" in self.classes else "cloud")]
        is_candidate = (shadow > _NEGLIGIBLE_SHADOW) & (blue > _SHADED_CLOUD_BLUE[0])
        rows, columns = np.divmod(np.flatnonzero(is_candidate), region.shape[1])
        cells = coarse[:, (rows + region.top) // FACTOR, (columns + region.left) // FACTOR]
        moved = shadow[rows, columns] * np.interp(blue[rows, columns], _SHADED_CLOUD_BLUE, (0, 1))
        moved *= np.clip((1 - self._sum_ground(cells)) / _SHADED_CLOUD_PROBABILITY, 0, 1)
        shadow[rows, columns] -= moved
        cloud[rows, columns] += moved


def cover_with_boxes(is_used: np.ndarray, get_cost: Callable[[Box], int]) -> list[Box]:
    """Return disjoint boxes that cover the true elements of `is_used` at a low total `get_cost`."""

    def trim(*boxes: Box) -> list[Box]:
        trimmed = (_find_bounding_box(is_used[box.slices]).offset_by(box) for box in boxes)
        return [box for box in trimmed if box.area]

    def split(box: Box) -> list[Box]:
        if is_used[box.slices].all():
            return [box]
        top, left, bottom, right = box.top, box.left, box.bottom, box.right
        cuts = [
            *(
                trim(Box(top, left, y, right), Box(y, left, bottom, right))
                for y in range(top + 1, bottom)
            ),
            *(
                trim(Box(top, left, bottom, x), Box(top, x, bottom, right))
                for x in range(left + 1, right)
            ),
        ]
        best = min([[box], *cuts], key=lambda boxes: sum(map(get_cost, boxes)))
        return best if best == [box] else [part for half in best for part in split(half)]

    return [part for box in trim(Box.from_shape(is_used.shape)) for part in split(box)]


def _find_bounding_box(mask: np.ndarray) -> Box:
    left, top, width, height = cv2.boundingRect(np.ascontiguousarray(mask).view(np.uint8))
    return Box(top, left, top + height, left + width)


def _measure_contrast(blue: np.ndarray) -> np.ndarray:
    """Return each cell's highest local contrast, which shows clouds and gaps under its size."""
    (halved,) = downsample_image(blue[None], 2)
    grey = cv2.convertScaleAbs(np.sqrt(np.fmax(halved, 0)), None, _CONTRAST_GAIN)
    contrast = cv2.absdiff(grey, cv2.blur(grey, (_CONTRAST_SIZE, _CONTRAST_SIZE)))
    size = FACTOR // 2
    return cv2.dilate(contrast, np.ones((size, size), np.uint8), anchor=(0, 0))[::size, ::size]
