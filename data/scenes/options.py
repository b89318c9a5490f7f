"""The options that say how to read scenes: band names, scale and offset."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from cloudtag.data.errors import Option, OptionError
from cloudtag.data.scenes.bands import REQUIRED, WAVELENGTHS, parse_band_name
from cloudtag.data.scenes.names import normalize_scene_name

UNUSED_BAND = "_"

Numbers = str | float | Iterable[float] | None


@dataclass(frozen=True)
class ReadOptions:
    """How `open_scene` reads a scene that does not describe itself. Empty means not given.

    Attributes:
        bands: A name for each band of a file, with `_` for one to skip.
        scale: One number, or one for each band.
        offset: Likewise. Reflectance is value * scale + offset.
        uncalibrated: Whether counts without a scale are accepted, to be stretched.
        calibration: The scale and the offset of each band, by the scene's name in lower case.
    """

    bands: tuple[str, ...] = ()
    scale: tuple[float, ...] = ()
    offset: tuple[float, ...] = ()
    uncalibrated: bool = False
    calibration: Mapping[str, Mapping[str, tuple[float, float]]] = field(default_factory=dict)

    def get_calibration(self, scene: str) -> Mapping[str, tuple[float, float]]:
        """Return the scale and the offset of each band of the scene named `scene`."""
        return self.calibration.get(normalize_scene_name(scene), {})

    @classmethod
    def parse(
        cls, bands: str | Iterable[str] | None = "", scale: Numbers = "", offset: Numbers = ""
    ) -> "ReadOptions":
        """Check and convert options, each given as comma-separated text, a number or a list.

        Args:
            bands: A name for each band of a file, with `_` for one to skip.
            scale: One number, or one for each band.
            offset: Likewise. Reflectance is value * scale + offset.

        >>> ReadOptions.parse(scale=0.0001, offset="-0.1, 0").offset
        (-0.1, 0.0)
        """
        scales = _parse_numbers(_join_values(scale), "scale")
        if any(value <= 0 for value in scales):
            raise OptionError(
                Option("scale", _join_values(scale)),
                ": must be above 0, as in ",
                Option("scale", "0.0001"),
                ".",
            )
        offsets = _parse_numbers(_join_values(offset), "offset")
        return cls(parse_bands(_join_values(bands), "--bands"), scales, offsets)


def parse_bands(text: str, option: str) -> tuple[str, ...]:
    """Return the bands of a list.

    Args:
        text: Such as `blue,green,_,nir`, where `_` is a band to skip.
        option: The flag that was given `text`.
    """
    given = Option(option.removeprefix("--").replace("-", "_"), text)
    bands: list[str] = []
    for word in _split_words(text):
        band = word if word == UNUSED_BAND else parse_band_name(word)
        if band is None:
            raise OptionError(
                given,
                f": unknown band {word!r}. Use {', '.join(WAVELENGTHS)}, "
                f"or {UNUSED_BAND} for any other.",
            )
        if band != UNUSED_BAND and band in bands:
            raise OptionError(given, f": {band} is named twice. Name each band once.")
        bands.append(band)
    if bands and not set(REQUIRED) <= set(bands):
        raise OptionError(given, ": blue and green are required. Add them to the list.")
    return tuple(bands)


def _join_values(value: object) -> str:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(map(str, value))
    return "" if value is None else str(value)


def _split_words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")] if text.strip() else []


def parse_number(text: str) -> float:
    """Return the number in `text`, which may have a typographic minus, or else NaN."""
    try:
        return float(text.replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-"))
    except ValueError:
        return math.nan


def _parse_numbers(text: str, option: str) -> tuple[float, ...]:
    numbers = tuple(map(parse_number, _split_words(text)))
    if not all(map(math.isfinite, numbers)):
        raise OptionError(
            Option(option, text), ": give one number, or one per band with commas between."
        )
    return numbers
