"""Check a scene's scale and offset against a sample of its pixels, where they are in doubt."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from cloudtag.data.errors import Option, SceneError
from cloudtag.data.scenes import sentinel2_offset
from cloudtag.data.scenes.bands import SENTINEL_2
from cloudtag.data.scenes.options import ReadOptions
from cloudtag.data.scenes.origin import Origin
from cloudtag.data.scenes.reflectance import MAX_REFLECTANCE
from cloudtag.data.scenes.sampling import (
    MIN_ANY_BAND,
    MIN_GREEN_AND_RED,
    compute_lows,
    drop_nan,
    find_darkest_bands,
    is_too_dark,
)
from cloudtag.data.scenes.scaling import (
    ZERO_OFFSET_NOTE,
    ScalingInputs,
    do_options_apply,
    is_offset_given,
    resolve_scaling,
)
from cloudtag.data.scenes.source import Band, Basis, Sampler, Scaling, is_near

_LANDSAT_OFFSETS = {2e-5: -0.1, 2.75e-5: -0.2}  # by scale, for Levels 1 and 2
_DARK_RED = 0.1  # water, shadow and vegetation stay under it; cloud, snow and sand do not
_LANDSAT_BLACK = 0.48  # Landsat stores a reflectance of 0 as 5000 or 7273
_MAX_CLOUD = 2.0
_BRIGHT_SWIR1 = 0.7  # water and ice absorb there, so such a cloud is far brighter in green
_WHITE_RATIO = 1.25  # no band of cloud, snow or salt is this much brighter than green
_WINDOW_COUNT = 4


def validate_scaling(
    inputs: ScalingInputs, origin: Origin, sampler: Sampler
) -> tuple[dict[str, Band], list[str]]:
    """Return the result of `resolve_scaling`, without any metadata that the pixels disprove.

    Args:
        inputs: The bands' metadata, and the options.
        origin: The scene's metadata.
        sampler: Reads the sample. It is not called for a product's own metadata.

    Raises:
        SceneError: If the pixels show that the scaling is wrong, or that it may well be.
    """
    options = inputs.options
    bands = {name: band for name, band in inputs.bands.items() if name not in inputs.calibration}
    declared = {name: band for name, band in bands.items() if band.scaling.basis is not Basis.NONE}
    # Stale tags of Sentinel-2 show the sensor, but not whether its offset was applied too.
    had_offset = any(sentinel2_offset.is_sentinel2_scaling(x.scaling) for x in declared.values())
    correction, notes = _find_correction(origin, declared, options, sampler)
    if correction:
        bands |= {name: replace(band, scaling=correction) for name, band in declared.items()}
    undeclared = [name for name, band in bands.items() if band.scaling.basis is Basis.NONE]
    counts = [name for name in undeclared if bands[name].is_counts]
    if options.uncalibrated and undeclared and not counts:
        sample = drop_nan(sampler(undeclared, _WINDOW_COUNT))
        options = replace(options, uncalibrated=not sample.size or sample.max() > MAX_REFLECTANCE)
    if counts and not (options.scale or options.uncalibrated):
        raise _create_counts_error(counts[0], bands[counts[0]], sampler)

    resolved, assumed = resolve_scaling(
        replace(inputs, bands={**inputs.bands, **bands}, options=options)
    )
    notes += assumed
    trusted = Basis.TABLE, Basis.PRODUCT, Basis.RAW
    if doubtful := {name: x for name, x in resolved.items() if x.scaling.basis not in trusted}:
        notes += _validate_scale(origin, doubtful, sampler)
        if not is_offset_given(options, next(iter(bands.values())).scaling):
            state = origin.offset_state
            if origin.is_in_memory and all(x.scaling[:2] == (1, 0) for x in doubtful.values()):
                offset = sentinel2_offset.find_loader_correction(
                    _sample_reflectance(doubtful, sampler),
                    state,
                    origin.sensor is SENTINEL_2,
                    origin.path,
                )
                if offset or (state.is_loader_output and state.is_declared_to_loader):
                    scaling = Scaling(1, offset, Basis.CORRECTED)
                    return {k: replace(x, scaling=scaling) for k, x in resolved.items()}, notes
            notes += _validate_zero_offset(origin, doubtful, had_offset, sampler)
    return resolved, notes


def _create_counts_error(name: str, band: Band, sampler: Sampler) -> SceneError:
    counts = drop_nan(sampler([name], _WINDOW_COUNT))
    span = f" ({counts.min():.0f} to {counts.max():.0f})" if counts.size else ""
    return SceneError(
        f"{band.source}: {name} holds whole numbers{span} and no scale. Say how they become "
        "reflectance, as in ",
        Option("scale", "0.0001"),
        Option("offset", 0),
        ", or for each scene with ",
        Option("calibration"),
        ". If the calibration is unknown, add ",
        Option("uncalibrated"),
        ".",
    )


def _find_correction(
    origin: Origin, bands: Mapping[str, Band], options: ReadOptions, sampler: Sampler
) -> tuple[Scaling | None, list[str]]:
    """Return the scaling that replaces the declared one of `bands`, if the pixels disprove it."""
    if not bands:
        return None, []
    name, first = next(iter(bands.items()))
    scale, offset, basis = first.scaling
    is_sentinel2 = sentinel2_offset.is_sentinel2_scaling(first.scaling)
    if basis is Basis.PRODUCT:
        # A conversion of ESA's JP2 files may apply the offset, and leave the XML unchanged.
        is_in_doubt = is_sentinel2 and (bool(options.offset) or not first.is_jp2)
    elif not first.is_counts and scale < 0.01 and _is_reflectance(sampler([name], _WINDOW_COUNT)):
        return Scaling(), ["a scale tag is ignored, as the values are reflectance already"]
    else:
        is_in_doubt = offset < MIN_ANY_BAND and not is_offset_given(options, first.scaling)
    if not is_in_doubt:
        return None, []
    image = _sample_reflectance(bands, sampler)
    if is_sentinel2 and sentinel2_offset.is_removed_twice(image):
        note = "the stated offset is ignored, as the values show that it was already applied"
        return Scaling(scale, 0.0, Basis.CORRECTED), [note]
    is_negative = find_darkest_bands(image)[0] < MIN_ANY_BAND
    if basis is Basis.PRODUCT or not (is_negative or (is_sentinel2 and is_too_dark(image, 0))):
        return None, []
    if not do_options_apply(options, first.scaling):
        return Scaling(), ["scale and offset tags are ignored, as the values do not fit them"]
    raise SceneError(
        f"{origin.path}: its stated offset of {offset:g} gives reflectance well under 0, so it "
        "may have been applied already. Add ",
        Option("offset", 0),
        " if so, or else ",
        Option("offset", f"{offset:g}"),
        ".",
    )


def _is_reflectance(sample: np.ndarray) -> bool:
    return bool(np.count_nonzero(sample > MAX_REFLECTANCE) <= 0.01 * drop_nan(sample).size)


def _validate_zero_offset(
    origin: Origin, bands: Mapping[str, Band], had_offset: bool, sampler: Sampler
) -> list[str]:
    """Refuse values that may still hold their sensor's offset, unless dark pixels rule it out."""
    scale, offset, basis = next(iter(bands.values())).scaling
    state = origin.offset_state
    usual = next((x for key, x in _LANDSAT_OFFSETS.items() if math.isclose(key, scale)), 0)
    description = f"the offset that goes with Landsat's scale of {scale:g}"
    # Loaders drop the names that show the sensor, and most cubes at this scale are Sentinel-2's.
    is_unnamed = origin.is_in_memory and basis is Basis.OPTION and scale != 1 and not origin.sensor
    is_suspected = (is_unnamed or had_offset) and not (state.may_hold_offset or usual)
    if (state.may_hold_offset or is_suspected) and sentinel2_offset.is_sentinel2_scale(scale):
        usual = sentinel2_offset.OFFSET
        description = sentinel2_offset.DESCRIPTION
    if offset or not usual or basis is Basis.CORRECTED:
        return []
    image = _sample_reflectance(bands, sampler)
    lows = compute_lows(image)
    if not lows or is_too_dark(image, usual):
        return []
    # A program that wrote floats or tags has probably removed it, so a bright scene is trusted.
    is_tagged = basis is Basis.TAGS and state.baseline is None
    is_trusted = is_tagged or is_suspected or basis is Basis.NONE or state.is_applied
    darkest = min(lows.values())
    red = lows.get("red", lows.get("green", 0))
    if is_trusted and (darkest + usual < MIN_GREEN_AND_RED or red + usual > _DARK_RED):
        if origin.is_in_memory and basis is Basis.OPTION:
            message = f"No dark pixel rules out {description}, and {ZERO_OFFSET_NOTE}."
            warnings.warn(f"{message} Give offset={usual:g} or offset=0.", stacklevel=1)
        return [ZERO_OFFSET_NOTE]
    raise SceneError(
        f"{origin.path}: its darkest values are near {darkest / scale:.5g}, so it may hold "
        f"{description}. Add ",
        Option("offset", usual),
        " if it does, or ",
        Option("offset", 0),
        ".",
    )


def _validate_scale(origin: Origin, bands: Mapping[str, Band], sampler: Sampler) -> list[str]:
    first = next(iter(bands.values()))
    scale, offset, _ = first.scaling
    if first.dtype == "uint8" and 255 * scale < _DARK_RED:
        problem = f"8-bit values span a reflectance of only {255 * scale:.3g}"
    elif not (image := _sample_if_bright(bands, sampler)):
        return []
    elif _is_white(image) and not (origin.family.startswith("Landsat") and is_near(scale, 1e-4)):
        return ["the scale is trusted although every pixel is as bright as cloud"]
    else:
        darkest = min(compute_lows(image).values())
        problem = f"even its darkest values give a reflectance of {darkest:.3g}"
    raise SceneError(
        f"{origin.path}: {problem} at scale {scale:g} and offset {offset:g}. Correct ",
        Option("scale"),
        " and ",
        Option("offset"),
        ", or the scale in its metadata. Landsat 8's counts need ",
        Option("scale", "0.00002"),
        Option("offset", -0.1),
        " at Level 1, and ",
        Option("scale", "0.0000275"),
        Option("offset", -0.2),
        " at Level 2.",
    )


def _sample_if_bright(bands: Mapping[str, Band], sampler: Sampler) -> dict[str, np.ndarray]:
    """Return a sample of reflectance if it is bright all over in every band, and else nothing."""
    if "green" not in bands:
        return {}
    green = _sample_reflectance({"green": bands["green"]}, sampler, window_count=1)["green"]
    if (green < _LANDSAT_BLACK).mean() > 0.1:
        return {}  # most scenes cost only this one window
    image = _sample_reflectance(bands, sampler)
    return image if min(compute_lows(image).values(), default=0) >= _LANDSAT_BLACK else {}


def _is_white(image: Mapping[str, np.ndarray]) -> bool:
    """Whether a bright sample could be cloud, snow or salt."""
    green = image["green"]
    lows = compute_lows(image)
    if lows.get("swir1", 0) > max(_BRIGHT_SWIR1, lows.get("green", 0) / _WHITE_RATIO):
        return False
    ratios = [values / green for values in image.values()] + [green / image.get("red", green)]
    coloured_count = np.count_nonzero(np.fmax.reduce(ratios) > _WHITE_RATIO)
    too_bright_count = np.count_nonzero(green > _MAX_CLOUD)
    valid_count = drop_nan(green).size
    return bool(coloured_count <= 0.05 * valid_count and too_bright_count <= 0.005 * valid_count)


def _sample_reflectance(
    bands: Mapping[str, Band], sampler: Sampler, window_count: int = _WINDOW_COUNT
) -> dict[str, np.ndarray]:
    rows = zip(bands.items(), sampler(list(bands), window_count), strict=True)
    return {name: values * band.scale + band.offset for (name, band), values in rows}
