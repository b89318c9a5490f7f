"""Read the --calibration table, which gives a scale and an offset for each scene and band."""

import math
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

from cloudtag.data.errors import OptionError
from cloudtag.data.io.tables import Table
from cloudtag.data.scenes.bands import WAVELENGTHS, parse_band_name
from cloudtag.data.scenes.discovery import get_scene_name
from cloudtag.data.scenes.names import normalize_scene_name
from cloudtag.data.scenes.options import parse_number

Calibration = dict[str, dict[str, tuple[float, float]]]
"""The scale and the offset of each band, by the key of its scene's name."""


def read_calibration(path: Path, scenes: Iterable[str]) -> Calibration:
    """Read a calibration table.

    Args:
        path: The CSV file.
        scenes: The names of the run's scenes. Rows for others are ignored only if these lack none.
    """
    known = {normalize_scene_name(name) for name in scenes}
    table: Calibration = {}
    locations: dict[str, str] = {}
    file = Table.read(path, ("scene", "band", "scale", "offset"))
    for record in file.iterate_rows():
        row = record.cells
        location = f"{path}, {file.describe_line(record)}"
        band = parse_band_name(row["band"])
        if not row["scene"]:
            raise OptionError(f"{location}: no scene. Write its name in every row.")
        if band is None:
            raise OptionError(
                f"{location}: unknown band {row['band']!r}. Use {', '.join(WAVELENGTHS)}."
            )
        scale, offset = (
            parse_number(x.replace(",", ".")) for x in (row["scale"], row["offset"] or "0")
        )
        if not (0 < scale < math.inf and math.isfinite(offset)):
            raise OptionError(
                f"{location}: scale is {row['scale']!r} and offset is {row['offset']!r}. Write "
                "numbers, with a scale above 0."
            )
        key = normalize_scene_name(row["scene"])
        key = key if key in known else normalize_scene_name(get_scene_name(Path(row["scene"])))
        locations.setdefault(key, location)
        if table.setdefault(key, {}).setdefault(band, (scale, offset)) != (scale, offset):
            raise OptionError(
                f"{location}: {band} of {row['scene']} has other values above. Keep one."
            )
    if not table:
        raise OptionError(f"{path}: no rows below the header. Add one for each scene and band.")
    # With metadata to fall back on, a mistyped name would otherwise go unnoticed.
    for key in sorted(table.keys() - known):
        if incomplete := [name for name in known if table[key].keys() - table.get(name, {}).keys()]:
            raise OptionError(
                f"{locations[key]}: unknown scene {key!r}, while "
                f"{get_close_matches(key, incomplete, 1, 0)[0]!r} lacks such rows. Correct the "
                "name, or delete the rows."
            )
    return table
