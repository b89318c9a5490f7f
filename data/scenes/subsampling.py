"""Chroma subsampling of a whole Sentinel-2 tile: green and red take their finest detail from blue.

Decoding JPEG 2000 takes longer than masking it, and its half-size level decodes in a quarter of
the time. For every other source of the same pixels, that level is computed with the codec's own
integer wavelet, so a network's input does not depend on the format or on the interface.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from cloudtag.data.grid.nodata import has_nodata
from cloudtag.data.grid.windows import Box
from cloudtag.data.scenes.reflectance import (
    MAX_REFLECTANCE,
    clip_and_propagate_nodata,
    scale_into,
)
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.sentinel2_offset import OFFSET, SCALE
from cloudtag.data.scenes.values import RadiometryType

TILE_BOUNDS = Box(0, 0, 10980, 10980)
REACH = 12
"""How many pixels around a box are read for it."""

_PIXEL_SIZE = 10
_BLOCK_SIZE = 1024  # ESA's files are in blocks that are transformed separately
_CHROMA = ("green", "red")
_NODATA_COUNTS = round(OFFSET / SCALE)  # what a stored 0 stands for since processing baseline 04.00
_EXACT_KERNEL = np.ones((9, 9), np.uint8)  # in pixels of the half-size level


def is_sentinel2_tile(scene: Scene, bands: Sequence[str]) -> bool:
    """Whether `scene` has the grid of a whole Sentinel-2 tile, and `bands` has the visible ones."""
    return (
        scene.grid.bounds == TILE_BOUNDS
        and {"blue", *_CHROMA} <= {*bands}
        and scene.values is not RadiometryType.DISPLAY
        and math.isclose(scene.grid.pixel_size or _PIXEL_SIZE, _PIXEL_SIZE, rel_tol=0.01)
    )


@dataclass(frozen=True)
class SubsampledReader:
    """Reads `bands` as `Scene.read_stack` does, with green and red subsampled.

    Around nodata that shows in their half-size level, they keep their own pixels. Narrower nodata
    in green or red alone is very dark ground, which atmospheric correction has clipped to 0.
    """

    scene: Scene
    bands: Sequence[str]

    def __call__(self, box: Box) -> np.ndarray:
        image = np.empty((len(self.bands), *box.shape), np.float32)
        # Another thread may still be decoding the first blocks, which its box shares with this one.
        for block in reversed(list(self.scene.grid.bounds.find_tiles(box, _BLOCK_SIZE))):
            part = block & box
            context = part.pad(REACH).convert_to_cells(2).convert_to_pixels(2) & block
            values = self._read_from_levels(context) if self._has_levels else None
            values = self._read_from_pixels(context) if values is None else values
            image[:, *part.make_relative_to(box).slices] = values[
                :, *part.make_relative_to(context).slices
            ]
        return image

    @cached_property
    def _half_bounds(self) -> Box:
        return self.scene.grid.bounds.convert_to_cells(2)

    @cached_property
    def _has_levels(self) -> bool:
        """Whether the files' half-size levels equal `compute_lowpass` of the reflectance."""
        return all(
            band.wavelet_block_size == _BLOCK_SIZE
            and math.isclose(band.scale, SCALE)
            and math.isclose(band.offset / SCALE, round(band.offset / SCALE), abs_tol=1e-3)
            for band in map(self.scene.bands.__getitem__, _CHROMA)
        ) and (self.scene.select_overview(_CHROMA, self._half_bounds) is not self.scene)

    def _read_from_levels(self, box: Box) -> np.ndarray | None:
        """Return `box` from the files' levels, or None if they could give another result."""
        scene = self.scene
        image = np.empty((len(self.bands), *box.shape), np.float32)
        lowpass = {}
        for name in sorted(self.bands, key=lambda name: name in _CHROMA):
            band = scene.bands[name]
            offset_counts = round(band.offset / SCALE)
            size = self._half_bounds if name in _CHROMA else scene.grid.bounds
            region = box.convert_to_cells(2) if name in _CHROMA else box
            raw, nodata = (x[name] for x in scene.source.read_raw([name], region, size))
            if name not in _CHROMA and nodata.all():
                return np.broadcast_to(np.float32(np.nan), image.shape)
            may_be_zero = name not in _CHROMA and (band.nodata, offset_counts) == (
                0,
                _NODATA_COUNTS,
            )
            is_valid = raw.min() >= 0 if may_be_zero else raw.min() > 0 and not nodata.any()
            if not is_valid or raw.max() > MAX_REFLECTANCE / SCALE:
                return None
            if name in _CHROMA:
                lowpass[name] = raw.astype(np.int32) + offset_counts
                continue
            layer = image[self.bands.index(name)]
            scale_into(layer, raw, band.scale, band.offset)
            if nodata.any():
                layer[nodata] = np.nan
        self._sharpen_chroma(image, lowpass)
        return clip_and_propagate_nodata(image)

    def _read_from_pixels(self, box: Box) -> np.ndarray:
        image = self.scene.read_box(self.bands, box)
        layers = {name: image[self.bands.index(name)] for name in _CHROMA}
        lowpass = {name: compute_lowpass(layer) for name, layer in layers.items()}
        is_nodata = np.minimum(*lowpass.values()) <= _NODATA_COUNTS
        exact = {name: layer.copy() for name, layer in layers.items()} if is_nodata.any() else {}
        self._sharpen_chroma(image, lowpass)
        if exact:
            is_exact = cv2.dilate(is_nodata.view(np.uint8), _EXACT_KERNEL).repeat(2, 0).repeat(2, 1)
            for name, layer in layers.items():
                np.copyto(layer, exact[name], where=is_exact.view(bool))
        return clip_and_propagate_nodata(image)

    def _sharpen_chroma(self, image: np.ndarray, lowpass: dict[str, np.ndarray]) -> None:
        """Set each band of `lowpass` in `image` to blue plus their interpolated difference."""
        blue = image[self.bands.index("blue")]
        blue_lowpass = compute_lowpass(blue)
        for name, counts in lowpass.items():
            difference = (counts - blue_lowpass) * np.float32(SCALE)
            wide = np.empty((len(difference), blue.shape[1]), np.float32)
            layer = image[self.bands.index(name)]
            _interpolate_rows(difference.T, wide.T)
            _interpolate_rows(wide, layer)
            layer += blue


def compute_lowpass(reflectance: np.ndarray) -> np.ndarray:
    """Return the LL subband of JPEG 2000's reversible 5/3 wavelet, in counts of `SCALE`.

    Args:
        reflectance: (H, W) values, whose height and width are even. NaN counts as a stored 0.
    """
    scaled = reflectance * np.float32(1 / SCALE)
    if has_nodata(scaled):
        scaled[np.isnan(scaled)] = _NODATA_COUNTS
    with np.errstate(invalid="ignore"):
        counts = np.rint(scaled, out=scaled).astype(np.int32)
    for _ in range(2):  # columns first, as the codec does
        even, odd = counts[::2], counts[1::2]
        highpass = even + even
        np.add(even[:-1], even[1:], out=highpass[:-1])
        highpass >>= 1
        np.subtract(odd, highpass, out=highpass)
        update = highpass + 2
        update[1:] += highpass[:-1]
        update[0] += highpass[0]
        update >>= 2
        counts = cv2.transpose(np.add(even, update, out=update))
    return counts


def _interpolate_rows(source: np.ndarray, target: np.ndarray) -> None:
    """Copy the rows of `source` to the even rows of `target`, and their means to the odd rows."""
    target[::2] = source
    target[1:-1:2] = (source[:-1] + source[1:]) * np.float32(0.5)
    target[-1] = source[-1]
