"""Check `open_scene` against the expected values of sample products."""

import csv
from pathlib import Path

import numpy as np

from benchmarks.runs import parse_command_line
from cloudtag import open_scene

_BANDS = ("blue", "green", "red", "nir")


def find_mismatches(directory: Path) -> tuple[int, list[str]]:
    """Return the count of expected values, and those that are not met."""
    with (
        (directory / "expected.csv").open() as values,
        (directory / "expected_nodata.csv").open() as fill,
    ):
        pixels = list(csv.DictReader(values))
        products = list(csv.DictReader(fill))
    checks = []
    for product in products:
        name = product.pop("product")
        scene = open_scene(directory / name)
        image = {band: scene.read(band) for band in _BANDS}
        missing = np.isnan(list(image.values()))
        counts = [layer.sum() for layer in (missing[0], missing.any(0), missing.all(0))]
        for title, actual in zip(product, [*missing[0].shape, *counts], strict=True):
            checks.append((f"{name} {title}", actual, float(product[title])))
        for row in (row for row in pixels if row["product"] == name):
            actual = image[row["band"]][int(row["row"]), int(row["col"])]
            checks.append((f"{name} {row['band']}", actual, float(row["reflectance"])))
    mismatches = [
        f"{name}: {actual}, not {expected}"
        for name, actual, expected in checks
        if not abs(actual - expected) < 1e-6
    ]
    return len(checks), mismatches


if __name__ == "__main__":
    with parse_command_line(__doc__) as (options, _):
        count, mismatches = find_mismatches(options.data / "products")
    print(f"{count - len(mismatches)} of {count} expected values are met", *mismatches, sep="\n")
    raise SystemExit(bool(mismatches))
