"""The classes of our masks, and how other data sets and products encode them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cloudtag.data.errors import OptionError
from cloudtag.data.grid.nodata import NODATA as NODATA

CLEAR, THICK, THIN, SHADOW = range(4)
ALL_CLASSES = ("clear", "thick", "thin", "shadow")
MASK_NAMES = ("clear", "cloud")
CLASS_NAMES = ("clear", "thick_cloud", "thin_cloud", "shadow")
"""The names of the values in the published mask and classes, by value."""
CLOUD_CLASSES = ("cloud", "thick", "thin")
"""The names, in a model file, of the classes that count as cloud."""
UNKNOWN = 254
"""The result for a value that a coding does not define."""


@dataclass(frozen=True)
class Coding:
    """`decode` maps stored values to our classes. Cloud of unspecified thickness is THICK."""

    decode: Callable[[np.ndarray], np.ndarray]
    has_thin: bool = False
    has_shadow: bool = False


def _create_value_decoder(classes: dict[int, int]) -> Callable[[np.ndarray], np.ndarray]:
    def decode_values(values: np.ndarray) -> np.ndarray:
        decoded = np.full(values.shape, UNKNOWN, np.uint8)
        for value, code in classes.items():
            decoded[values == value] = code
        return decoded

    return decode_values


def _decode_qa_bits(values: np.ndarray) -> np.ndarray:
    is_code = (values >= 1) & (values < 2**16) & (values == np.floor(values))
    bits = np.where(is_code, values, 0).astype(np.uint16)
    fill = bits & 0b1
    cloud = bits & 0b1110
    shadow = bits & 0b10000
    is_cloud_and_clear = bits & 0b1001000 == 0b1001000  # only in a band that is not QA_PIXEL
    cases = [~is_code | is_cloud_and_clear, fill > 0, cloud > 0, shadow > 0]
    return np.select(cases, [UNKNOWN, NODATA, THICK, SHADOW], CLEAR).astype(np.uint8)


_CLOUDTAG = {code: code for code in (CLEAR, THICK, THIN, SHADOW, NODATA)}
_SPARCS = {0: SHADOW, 1: SHADOW, 5: THICK} | dict.fromkeys((2, 3, 4, 6), CLEAR)
_BIOME = {0: NODATA, 64: SHADOW, 128: CLEAR, 192: THIN, 255: THICK}
_GF1_WHU = {0: NODATA, 1: CLEAR, 128: SHADOW, 255: THICK}
_SCL = {0: NODATA, 1: NODATA, 3: SHADOW, 8: THICK, 9: THICK, 10: THIN}
_SCL[12] = NODATA  # no class, but Earth Search's interpolated overviews overshoot to it

CODINGS = {
    "binary": Coding(_create_value_decoder({0: CLEAR, 1: THICK, 255: THICK})),
    "cloudtag": Coding(_create_value_decoder(_CLOUDTAG), has_thin=True, has_shadow=True),
    "sparcs": Coding(_create_value_decoder(_SPARCS), has_shadow=True),
    "biome": Coding(_create_value_decoder(_BIOME), has_thin=True, has_shadow=True),
    "gf1-whu": Coding(_create_value_decoder(_GF1_WHU), has_shadow=True),
    "cloudsen12": Coding(_create_value_decoder({code: code for code in range(4)}), True, True),
    "scl": Coding(
        _create_value_decoder(_SCL | dict.fromkeys((2, 4, 5, 6, 7, 11), CLEAR)), True, True
    ),
    "qa-pixel": Coding(_decode_qa_bits, has_shadow=True),
}


def resolve_coding_name(name: str) -> str:
    """Return the key in CODINGS that the option value `name` means."""
    key = name.strip().casefold().replace("_", "-")
    if key not in CODINGS:
        raise OptionError(f"--coding {name}: unknown coding. Use one of {', '.join(CODINGS)}.")
    return key


def decode(values: np.ndarray, coding: str, nodata: float | None) -> np.ndarray:
    """Return `values`, which are stored in `coding`, as our classes.

    The file's `nodata` counts only for a value that is no class, because tools often tag 0 by
    default. The exception is 255 in `binary`, which may be either.
    """
    if values.dtype == np.uint8 and values.size > 256:
        return np.take(decode(np.arange(256, dtype=np.uint8), coding, nodata), values)
    classes = CODINGS[coding].decode(values)
    if nodata is not None:
        is_unassigned = (classes == UNKNOWN) | (coding == "binary" and nodata == NODATA)
        classes[(values == nodata) & is_unassigned] = NODATA
    classes[np.isnan(values)] = NODATA
    return classes


def find_matching_codings(values: np.ndarray, nodata: float | None) -> list[str]:
    """Return the codings that define all of `values` other than `nodata`."""
    matching = [name for name in CODINGS if UNKNOWN not in decode(values, name, nodata)]
    # Any small integer is a valid set of bits, but real QA words have confidences in the high byte.
    return [name for name in matching if name != "qa-pixel" or (values > 255).any()]


def convert_to_fractions(percent: np.ndarray) -> np.ndarray:
    """Return uint8 `percent` as float32 from 0 to 1, with NaN for nodata."""
    fractions = percent / np.float32(100)
    fractions[percent == NODATA] = np.nan
    return fractions
