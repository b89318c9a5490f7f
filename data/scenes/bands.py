"""The bands that cloudtag knows, and their names in products."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

WAVELENGTHS = {
    "coastal": 0.44,
    "blue": 0.48,
    "green": 0.56,
    "red": 0.66,
    "nir": 0.85,
    "swir1": 1.61,
    "swir2": 2.2,
    "cirrus": 1.37,
}
"""Typical band centres, in micrometres."""

REQUIRED = ("blue", "green")

_ALIASES = {
    "coastalaerosol": "coastal",
    "coastalblue": "coastal",
    "nearinfrared": "nir",
    "nirbroad": "nir",
    "nirnarrow": "nir",
    "nir08": "nir",
    "swir16": "swir1",
    "swir22": "swir2",
}
_NARROW_NIR = ("nir08", "nirnarrow", "b8a")  # used only where there is no other
_NUMBER = re.compile(r"(?i)\s*(?:(?:SR|TOA)[_ ]?)?B(\d\d?|8A)\s*(?:,.*)?")
"""Matches B02, Earth Engine's B2 and SR_B2, and GDAL's "B2, central wavelength 490 nm"."""
_DEA_PREFIX = re.compile(r"^nbart?")
# Digital Earth Australia counts Sentinel-2's cirrus band as the first SWIR band, unlike Landsat's.
_DEA_SENTINEL_2 = {"nir1": "nir", "nir2": "nir08", "swir2": "swir1", "swir3": "swir2"}


@dataclass(frozen=True)
class Sensor:
    name: str
    numbers: Mapping[str, str]  # such as "b02": "blue"
    pattern: str = ""  # a regex that finds it in the names of its files


def _map_numbers(**bands: int) -> dict[str, str]:
    return {f"b{number:02}": band for band, number in bands.items()}


def _map_inpe_numbers(*first_numbers: int) -> dict[str, str]:
    """Return the numbers of INPE's cameras, whose blue bands have the `first_numbers`."""
    return {
        label: band
        for first in first_numbers
        for number, band in enumerate(("blue", "green", "red", "nir"), first)
        for label in (f"band{number}", f"b{number:02}")
    }


_SHARED = _map_numbers(blue=2, green=3, red=4)
MSI = _SHARED | _map_numbers(coastal=1, nir=8, cirrus=10, swir1=11, swir2=12) | {"b8a": "nir"}
OLI = _SHARED | _map_numbers(coastal=1, nir=5, swir1=6, swir2=7, cirrus=9)
TM = _map_numbers(blue=1, green=2, red=3, nir=4, swir1=5, swir2=7)
_MODIS = _map_numbers(red=1, nir=2, blue=3, green=4, swir1=6, swir2=7)

SENTINEL_2 = Sensor(
    "Sentinel-2", MSI, r"MSIL[12]|Sentinel.?2(?!\d)|(?<![a-z\d])(S2[A-D]_|T\d\d[A-Z]{3}_\d{8}T)"
)
SENTINEL_2_OR_LANDSAT = Sensor("Sentinel-2 or Landsat 8", _SHARED)
_LANDSAT_OLI = Sensor("Landsat OLI", OLI, r"L[CO]0[89]_|Landsat.?[89](?!\d)")
_LANDSAT_TM = Sensor("Landsat TM or ETM+", TM, r"L[TE]0[457]_|Landsat.?[457](?!\d)")
_SENSORS = (
    Sensor("HLS L30", OLI, r"HLS.?L30"),
    Sensor("HLS S30", MSI, r"HLS.?S30"),
    SENTINEL_2,
    _LANDSAT_OLI,
    _LANDSAT_TM,
    Sensor("CBERS WPM or Amazonia", _map_inpe_numbers(1), r"CBERS.?4A.?WPM|AMAZONIA.?1.?WFI"),
    Sensor("CBERS", _map_inpe_numbers(5, 13), r"CBERS.?0?4|(?<![a-z\d])CB4A?_"),
    Sensor("MODIS", _MODIS, r"_MODIS_B\d|M[OYC]D(09|43)|sur_refl_b"),
    Sensor("other sensor", {}, r"\(Raw\)|Sentinel.?3(?!\d)"),
)


def parse_band_name(label: str) -> str | None:
    """Return the known band that the word `label` stands for, in any letter case or spelling.

    >>> parse_band_name("SWIR 1"), parse_band_name("Near-Infrared"), parse_band_name("red edge")
    ('swir1', 'nir', None)
    """
    word = _DEA_PREFIX.sub("", normalize_label(label))
    return word if word in WAVELENGTHS else _ALIASES.get(word)


def identify_bands(labels: Sequence[str], sensor: Sensor | None = None) -> list[str | None]:
    """Return the known band, or None, for each label.

    Args:
        labels: All of one scene's labels, which are words or band numbers.
        sensor: The sensor, if a name states it.

    >>> identify_bands(["B02", "B03", "B8A", "B08", "SCL"])
    ['blue', 'green', None, 'nir', None]
    """
    sensor = sensor or find_sensor_by_numbers(labels)
    words = _translate_dea_words(list(map(normalize_label, labels)), sensor)
    numbers = sensor.numbers if sensor and not _is_positional(labels, sensor) else {}
    bands = {word: parse_band_name(word) or numbers.get(word) for word in words}
    if any(band == "nir" and word not in _NARROW_NIR for word, band in bands.items()):
        bands |= dict.fromkeys(_NARROW_NIR)
    return [bands[word] for word in words]


def find_sensor_by_name(text: str) -> Sensor | None:
    """Return the sensor that `text`, such as a file's name, states."""
    return next((s for s in _SENSORS if re.search(s.pattern, text, re.IGNORECASE)), None)


def find_sensor_by_numbers(labels: Sequence[str]) -> Sensor | None:
    """Return the sensor that the band numbers in `labels` imply, or None if they are ambiguous.

    >>> find_sensor_by_numbers(["B01", "B02", "B03", "B04"])  # MODIS's B01 is red, and TM's is blue
    """
    words = set(map(normalize_label, labels))
    is_foreign = any(re.fullmatch(r"b(1[3-9]|[2-9]\d)", word) for word in words)
    if not {"b02", "b03"} <= words or is_foreign or _is_positional(labels, None):
        return None
    # TM has no reflective band 6, and its band 2 is green.
    may_be_tm = not words & {"b06", "b08", "b8a", "b09", "b10", "b11", "b12", "stb10"}
    if any(label.casefold().startswith("sr_b") for label in labels):  # Landsat Level 2
        if "stb6" in words:
            return _LANDSAT_TM
        return None if may_be_tm and words & {"b01", "b07"} else _LANDSAT_OLI
    if may_be_tm and "B5" in map(str.upper, labels):
        return None
    # Landsat's B08 is panchromatic and its B11 thermal. Cameras with 8 bands have B01 to B08.
    if (
        words & {"b8a", "b12", "scl"}
        or ("b08" in words and not ("b05" in words and words & {"b01", "b10"}))
        or ("b11" in words and not words & {"b05", "b06", "b07", "b10"})
    ):
        return SENTINEL_2
    return SENTINEL_2_OR_LANDSAT if "b01" not in words or words & {"b09", "b10", "b11"} else None


def sort_bands(bands: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct `bands` in the order of `WAVELENGTHS`."""
    return tuple(sorted(set(bands), key=list(WAVELENGTHS).index))


def normalize_label(label: str) -> str:
    """Return `label` in lower case without punctuation, and a band number with two digits.

    >>> normalize_label("SR_B2"), normalize_label("Near-Infrared")
    ('b02', 'nearinfrared')
    """
    if match := _NUMBER.fullmatch(label):
        return f"b{match[1].casefold():0>2}"
    return "".join(filter(str.isalnum, label.casefold()))


def is_band_number(label: str) -> bool:
    """Whether `label` is a band number, such as B02, SR_B2 or BAND13."""
    return bool(re.fullmatch(r"b(\d\d|8a)|band\d\d?", normalize_label(label)))


def _is_positional(labels: Sequence[str], sensor: Sensor | None) -> bool:
    """Whether `labels` may only count a raster's layers, as Earth Engine's b1, b2, b3 do."""
    is_consecutive = [x.casefold() for x in labels] == [f"b{n + 1}" for n in range(len(labels))]
    return is_consecutive and (sensor in (None, SENTINEL_2) or "b1" in labels)


def _translate_dea_words(words: Sequence[str], sensor: Sensor | None) -> list[str]:
    """Return `words` with Digital Earth Australia's names replaced by the usual ones."""
    names = {word: _DEA_PREFIX.sub("", word) for word in words if _DEA_PREFIX.match(word)}
    suffixes = set(names.values())
    if sensor is SENTINEL_2 or suffixes & {"nir1", "nir2", "swir3", "rededge1"}:
        names = {word: _DEA_SENTINEL_2.get(name, name) for word, name in names.items()}
    elif not (sensor or suffixes & {"nir", "swir1"}):  # its swir_2 may be either band
        names = {word: "" if name == "swir2" else name for word, name in names.items()}
    return [names.get(word, word) for word in words]
