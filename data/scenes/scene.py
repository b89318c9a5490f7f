"""A scene: named bands of reflectance on one grid, read on demand."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from cloudtag.data.errors import Option, SceneError
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.locations import Location
from cloudtag.data.io.rasters import Grid
from cloudtag.data.scenes.bands import REQUIRED, sort_bands
from cloudtag.data.scenes.dates import find_timestamp_in_name
from cloudtag.data.scenes.fill import UndeclaredFill, find_isolated_pixels, is_limit
from cloudtag.data.scenes.origin import Origin
from cloudtag.data.scenes.reflectance import (
    MAX_REFLECTANCE,
    MIN_SCENE_PEAK,
    clip_and_propagate_nodata,
    erase_invalid,
    is_unscaled,
    scale_into,
    warn_if_too_bright,
)
from cloudtag.data.scenes.scaling import ScalingInputs
from cloudtag.data.scenes.source import Band, Basis, RasterSource, Scaling
from cloudtag.data.scenes.sun import Sun
from cloudtag.data.scenes.validation import validate_scaling
from cloudtag.data.scenes.values import RadiometryType, Stretch


@dataclass(frozen=True)
class Scene:
    """Converts the raw values of a file, an array or one date of a cube to reflectance."""

    name: str
    path: Any  # the `Location` of a product, or a description such as "The array"
    grid: Grid
    source: RasterSource
    bands: Mapping[str, Band]  # with their resolved scaling
    files: tuple[Location, ...] = ()
    notes: tuple[str, ...] = ()
    family: str = "raster"
    values: RadiometryType = RadiometryType.UNKNOWN
    is_raw: bool = False  # uncalibrated and not yet stretched, so that it reads as counts
    sun: Sun | None = None
    acquired: str = ""  # in UTC, as 2023-05-01 or 2023-05-01T10:20:30Z; empty if unknown

    @staticmethod
    def create(name: str, source: RasterSource, origin: Origin, inputs: ScalingInputs) -> "Scene":
        """Return a scene whose scaling is resolved, and checked against its pixels.

        Args:
            name: The scene's name.
            source: Its raw values.
            origin: Its metadata.
            inputs: The bands of `source` to use, and the options.
        """
        bands, notes = validate_scaling(inputs, origin, source.create_sampler())
        raw = [band for band in bands if bands[band].scaling.basis is Basis.RAW]
        if raw and len(raw) < len(bands):
            raise SceneError(
                f"{origin.path}: {' and '.join(raw)} would be uncalibrated, beside bands that are "
                "not. Give ",
                Option("calibration"),
                " a row for every band.",
            )
        is_recalibrated = inputs.calibration and origin.values is RadiometryType.DISPLAY
        values = RadiometryType.UNKNOWN if is_recalibrated else origin.values
        return Scene(
            name,
            origin.path,
            source.grid,
            source,
            bands,
            notes=tuple(dict.fromkeys([*origin.notes, *notes])),
            family=origin.family,
            values=RadiometryType.UNCALIBRATED if raw else values,
            is_raw=bool(raw),
            sun=origin.sun,
            acquired=origin.acquired or find_timestamp_in_name(name),
        )

    @property
    def is_slow_to_read(self) -> bool:
        """Whether decoding is so slow that a temporary copy beats reading a block twice."""
        return self.source.is_slow

    @property
    def has_overviews(self) -> bool:
        """Whether reading on a smaller `grid` uses overviews that are inside the file."""
        return self.source.has_overviews

    def read(self, band: str) -> np.ndarray:
        """Return the band named `band` as (H, W) float32 reflectance, with NaN for nodata."""
        image = self.read_box([band], self.grid.bounds)[0]
        if not self.is_raw:
            warn_if_too_bright(image, f"{self.path}: {band}")
        return image

    def apply_stretch(self, stretch: Stretch) -> "Scene":
        """Return a raw scene scaled by `stretch`, with only the bands that `stretch` has."""
        if not self.is_raw:
            return self
        bands = {
            name: replace(band, scaling=Scaling(stretch[name][0], stretch[name][1], Basis.RAW))
            for name, band in self.bands.items()
            if name in stretch
        }
        return replace(self, bands=bands, is_raw=False)

    def crop(self, box: Box) -> "Scene":
        """Return `box` as a scene, whose pixels read as they do in the whole scene."""
        attributes = {field.name: getattr(self, field.name) for field in fields(Scene)}
        attributes["grid"] = self.grid.crop(box)
        return _ScenePart(**attributes, whole=self, box=box)

    def read_box(self, bands: Sequence[str], box: Box) -> np.ndarray:
        """Return `box` of `bands` as (bands, H, W) float32 reflectance, with NaN for nodata."""
        self.require_bands(bands)
        raw, nodata = self.source.read_raw(sort_bands([*bands, *REQUIRED]), box, self.grid.bounds)
        image = np.empty((len(bands), *box.shape), np.float32)
        for name, layer in zip(bands, image, strict=True):
            scale_into(layer, raw[name], self.bands[name].scale, self.bands[name].offset)
            if nodata[name].any():
                np.copyto(layer, np.nan, where=nodata[name])
        erase_invalid(image, list(raw.values()))
        if self.values is not RadiometryType.DISPLAY:
            self.get_fill(bands).erase(image, {name: raw[name] for name in bands}, box)
        for name, layer in zip(bands, image, strict=True):
            self._validate_range(name, raw[name], layer)
        return image

    def read_stack(self, bands: Sequence[str], box: Box) -> np.ndarray:
        """Return `box` of `bands` as networks take it: clipped, and NaN in all bands or in none."""
        image = self.read_box(bands, box)
        # Landsat's atmospheric correction sets isolated pixels of dark bands to 0, its nodata.
        is_level_2 = self.family.startswith("Landsat") and self.values is RadiometryType.SURFACE
        dark_bands = ("coastal", "swir2") if is_level_2 else ()
        for name, layer in zip(bands, image, strict=True):
            if name in dark_bands and (np.isnan(layer) & ~np.isnan(image).all(axis=0)).any():
                padded = box.pad(1) & self.grid.bounds
                nodata = self.source.read_raw([name], padded, self.grid.bounds)[1][name]
                layer[find_isolated_pixels(nodata)[box.make_relative_to(padded).slices]] = 0
        return clip_and_propagate_nodata(image)

    def read_decimated(self, bands: Sequence[str], step: int) -> np.ndarray:
        """Return `bands` as `read_box` does, decimated by about `step`."""
        grid = Grid(*self.grid.bounds.convert_to_cells(step).shape)
        return replace(self, grid=grid).read_box(bands, grid.bounds)

    def select_overview(self, bands: Sequence[str], min_bounds: Box) -> "Scene":
        """Return the scene at the smallest size from `min_bounds` up at which `bands` decode.

        That is the scene itself, unless it has overviews that are current and hide no nodata.
        """
        max_factor = int(1.001 * self.grid.width / min_bounds.right)
        if factors := self.source.find_reduction_factors(bands, max_factor):
            return replace(self, grid=Grid(*self.grid.bounds.convert_to_cells(max(factors)).shape))
        return self

    def get_block_height(self) -> int:
        """Return the height of the blocks in which the blue band is stored."""
        return self.source.get_block_height()

    def get_fill(self, bands: Sequence[str]) -> UndeclaredFill:
        """Return the undeclared fill that applies when `bands` are read."""
        names = sort_bands([*bands, *REQUIRED])
        return self.source.get_fill(names, self.grid.bounds, self.bands["blue"].is_limit_data)

    def list_assumptions(self, bands: Sequence[str]) -> tuple[str, ...]:
        """Return what is assumed in reading `bands`, as short phrases. May read the edges."""
        self.require_bands(bands)
        if self.values is RadiometryType.DISPLAY:
            return self.notes
        # Searching a product that declares its fill would decode its edges a second time.
        is_declared = self.is_slow_to_read and all(self.bands[b].nodata == 0 for b in bands)
        return self.notes + self.get_fill(bands).list_notes(may_search=not is_declared)

    def validate_max_reflectance(self, peak: float) -> None:
        """Refuse a scene whose highest reflectance, `peak`, is NaN or implausibly low."""
        if math.isnan(peak):
            raise SceneError(
                f"{self.path}: every pixel is nodata in one or more of the bands used. Check the "
                "file's nodata value and that it covers your area, or leave the scene out."
            )
        if peak < MIN_SCENE_PEAK:
            raise SceneError(
                f"{self.path}: no reflectance reaches {MIN_SCENE_PEAK}. Check ",
                Option("scale"),
                " and ",
                Option("offset"),
                ": values that are reflectance already need neither.",
            )

    def require_bands(self, bands: Sequence[str]) -> None:
        """Refuse a scene that lacks any of `bands`."""
        validate_bands(bands, self.bands, self.path)

    def validate_radiometry(self, values: RadiometryType) -> None:
        """Refuse a scene that a model of these `values` cannot mask."""
        values.validate_input(self.values, self.path)

    def _validate_range(self, name: str, values: np.ndarray, reflectance: np.ndarray) -> None:
        too_bright = reflectance > MAX_REFLECTANCE
        if self.is_raw or not too_bright.any():
            return
        too_bright[too_bright] = ~is_limit(values[too_bright])  # a saturated cloud is valid
        if values.dtype.kind in "ui":
            too_bright &= values < np.iinfo(values.dtype).max
        if is_unscaled(too_bright, reflectance):
            band = self.bands[name]
            raise SceneError(
                f"{band.source}: {name} holds values such as {np.median(values[too_bright]):g}, "
                f"which is a reflectance of {np.median(reflectance[too_bright]):g} at scale "
                f"{band.scale:g} and offset {band.offset:g}. Reflectance lies near 0 to 1: set ",
                Option("scale"),
                " and ",
                Option("offset"),
                ", or correct the scale or the nodata value in its metadata.",
            )


def validate_bands(needed: Sequence[str], available: Collection[str], description: object) -> None:
    """Refuse the image `description` if any of the `needed` bands is not `available`."""
    if missing := [band for band in needed if band not in available]:
        raise SceneError(
            f"{description}: no {' or '.join(missing)} band. Needed: {', '.join(needed)}. "
            f"Found: {', '.join(available)}. Add the band, or train on fewer with ",
            Option("use_bands", [band for band in needed if band in available]),
            ".",
        )


@dataclass(frozen=True, kw_only=True)
class _ScenePart(Scene):
    whole: Scene
    box: Box

    def read_box(self, bands: Sequence[str], box: Box) -> np.ndarray:
        return self.whole.read_box(bands, box.offset_by(self.box))

    def read_stack(self, bands: Sequence[str], box: Box) -> np.ndarray:
        return self.whole.read_stack(bands, box.offset_by(self.box))

    def list_assumptions(self, bands: Sequence[str]) -> tuple[str, ...]:
        return self.notes + self.whole.get_fill(bands).list_notes(may_search=False)

    def validate_max_reflectance(self, peak: float) -> None:
        if not math.isnan(peak):  # an area of interest may lie outside the swath
            self.whole.validate_max_reflectance(peak)
