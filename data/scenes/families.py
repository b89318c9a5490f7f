"""Recognise each family's products by their file names."""

import re
from collections.abc import Iterable

MARKERS = {
    "sentinel2": r"(?P<id>)MTD_MSIL(1C|2A)\.xml",
    "landsat": r"(?P<id>L[COTEM]0?\d.*)_MTL\.(txt|xml|json)",
    "planet": r"(?P<id>.+?)(_[13][AB])?_(AnalyticMS|BGRN_Analytic|BGRN_SR)(?!.*udm).*\.tiff?",
    "gaofen": r"(?P<id>GF[126][B-D]?_(PMS|WFV).*?L\dA?\d+)(-(MSS\d?|MUX\d?)|(?P<part>-\d))?\.tiff?",
    "hls": r"(?P<id>HLS\.[LS]30\.T\w{5}\.\w+\.v\d+\.\d+)[._](?P<band>B\d[\dA])([._].*)?\.tiff?",
    "browser": r"(?P<id>.+)_(?P<band>B\d[\dA])_\(Raw\).*\.tiff?",
}
"""Patterns of the marker file, which identifies a product. Its other files begin with `id`."""


def match_marker(name: str) -> tuple[str, re.Match[str]] | None:
    """Return the family and the match, if `name` is a product's marker file."""
    for family, pattern in MARKERS.items():
        if match := re.fullmatch(pattern, name, re.IGNORECASE):
            return family, match
    return None


def is_band_marker(name: str) -> bool:
    """Return whether `name` is a band file of a family that has no metadata file as marker."""
    return bool((marker := match_marker(name)) and "band" in marker[1].groupdict())


def find_product_markers(names: Iterable[str]) -> dict[str, str]:
    """Return each product's marker file among `names`, by id. Of several, the shortest is taken."""
    products: dict[str, str] = {}
    for name in sorted(names, key=lambda name: (len(name), not name.endswith("txt"), name)):
        if marker := match_marker(name.rpartition("/")[2]):
            parts = marker[1].groupdict()
            # Each strip of a Gaofen-6 WFV product has its own RPCs, and so is a scene.
            products.setdefault(parts["id"] + (parts.get("part") or ""), name)
    return products


def get_product_stem(marker: str) -> str:
    """Return the prefix that the files of the product with this `marker` share."""
    match = match_marker(marker)
    return match[1]["id"] if match else marker
