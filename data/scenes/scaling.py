"""Resolve each band's scale and offset from metadata and options, without reading a pixel.

The first row that gives a value wins:

    scale                           offset
    the calibration table           the calibration table
    a product's metadata            a product's metadata
    the raster's tag, or its name   the option, unless the option's scale differs from the tag
    the option                      the raster's tag
    1                               0
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from cloudtag.data.errors import Option, SceneError
from cloudtag.data.scenes.options import ReadOptions
from cloudtag.data.scenes.source import Band, Basis, Scaling, is_near

ZERO_OFFSET_NOTE = "the offset is taken as 0"


@dataclass(frozen=True)
class ScalingInputs:
    """All that decides the scaling of a scene's bands."""

    bands: Mapping[str, Band]  # with the scaling that their metadata declares
    names: Sequence[str | None]  # of all layers, in the order of per-band options
    options: ReadOptions
    calibration: Mapping[str, tuple[float, float]] = field(default_factory=dict)


def resolve_scaling(inputs: ScalingInputs) -> tuple[dict[str, Band], list[str]]:
    """Return the bands of `inputs` with their final scaling, and notes on what was assumed."""
    bands = {}
    notes: list[str] = []
    for name, band in inputs.bands.items():
        bands[name] = replace(band, scaling=_resolve_band(inputs, name, notes))
    return bands, notes


def do_options_apply(options: ReadOptions, declared: Scaling) -> bool:
    """Whether `options` can be meant for a band with this `declared` scaling.

    They may also be meant only for other scenes of the same run.
    """
    is_other_scale = options.scale and not any(is_near(x, declared.scale) for x in options.scale)
    return declared.basis is Basis.NONE or not (declared.basis is Basis.PRODUCT or is_other_scale)


def is_offset_given(options: ReadOptions, declared: Scaling) -> bool:
    """Whether `options` set the offset of a band with this `declared` scaling."""
    return bool(options.offset) and do_options_apply(options, declared)


def _resolve_band(inputs: ScalingInputs, name: str, notes: list[str]) -> Scaling:
    options = inputs.options
    scaling = declared = inputs.bands[name].scaling
    if name in inputs.calibration:
        return Scaling(*inputs.calibration[name], Basis.TABLE)
    if declared.basis is not Basis.NONE:
        pairs = (options.scale, declared.scale), (options.offset, declared.offset)
        differs = any(not is_near(x, value) for given, value in pairs for x in given)
        if differs and not do_options_apply(options, declared):
            notes.append("the metadata's scale and offset win over --scale and --offset")
        if declared.basis is Basis.NAME:
            notes.append(f"the scale is taken as {declared.scale:.4g} from the product's name")
    elif options.uncalibrated:
        notes.append("uncalibrated counts are stretched")
        return Scaling(basis=Basis.RAW)
    elif options.scale:
        scaling = Scaling(_get_option_value(inputs, "scale", name), 0.0, Basis.OPTION)
        notes.append("the scale comes from --scale")
    if is_offset_given(options, declared):
        scaling = scaling._replace(offset=_get_option_value(inputs, "offset", name))
        is_overruled = declared.offset and not is_near(declared.offset, scaling.offset)
        notes.append(
            "--offset wins over the offset tag"
            if is_overruled
            else "the offset comes from --offset"
        )
    elif scaling.basis in (Basis.NAME, Basis.OPTION):
        notes.append(ZERO_OFFSET_NOTE)
    return scaling


def _get_option_value(inputs: ScalingInputs, option: str, name: str) -> float:
    values: Sequence[float] = getattr(inputs.options, option)
    if len(values) not in (1, len(inputs.names)):
        raise SceneError(
            f"{inputs.bands[name].source}: ",
            Option(option),
            f" has {len(values)} numbers for {len(inputs.names)} bands. Give one number, or one "
            "for each band.",
        )
    return values[inputs.names.index(name) % len(values)]
