"""What tags add to the ready model: with none, a few, all, and some wrong ones, on every set."""

import csv
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.contact_sheets import write_sheets
from benchmarks.runs import format_table, label_once, parse_command_line, run
from benchmarks.scene_sets import Figures, SceneSet, find_scene_sets
from cloudtag.data.io.tables import format_csv
from cloudtag.data.labels.codings import THICK, THIN
from cloudtag.data.labels.masks import read_classes
from cloudtag.data.synthetic.demo import derive_tag_rows

Tags = Sequence[Mapping[str, object]]

_TILE = 128
_FEW = 25
_FLIPPED = 20
_SOURCES = ("gf1", "gf2", "hrc_whu", "l1c", "l2a")
SHOWN = {
    "sparcs": ("f1", "small_clouds_found", "small_clouds_real", "shadow_f1"),
    "pictures": ("miou", *(f"miou_{source}" for source in _SOURCES)),
    "planet": ("clear", "cloudy"),
    "biome": ("f1",),
    "oncloudn": ("f1",),
}
VARIANTS = ("ready", "no-tags", "25-tags", "all-tags", "flipped")


def load_tags(scenes: SceneSet) -> Tags:
    """Return tags derived from a set's truth or, if it has none, those of its `tags.csv`."""
    if not scenes.truth:
        with (scenes.scenes.parent / "tags.csv").open() as file:
            return list(csv.DictReader(file))
    rows = []
    for name, truth in scenes.truth.items():
        grid = scenes.open(name).grid
        classes = read_classes(truth, scenes.coding, grid, grid.bounds)
        rows += derive_tag_rows(name, np.isin(classes, (THICK, THIN)), _TILE)
    return rows


def apply_variant(tags: Tags, variant: str) -> Tags:
    order = np.random.default_rng(0).permutation(len(tags))
    if variant == "25-tags":
        return [tags[index] for index in order[:_FEW]]
    flipped = set(order[: len(tags) // _FLIPPED]) if variant == "flipped" else set()
    return [
        {**row, "tag": "cloudy" if row["tag"] == "clear" else "clear"} if index in flipped else row
        for index, row in enumerate(tags)
    ]


def measure_variant(scenes: SceneSet, variant: str, out: Path) -> tuple[Figures, float]:
    """Return the figures of one variant, and its seconds."""
    options = list[object](scenes.options)
    if variant == "ready":
        cost = run("PredictMasks", "--scenes", scenes.scenes, "--out", out, *options)
    else:
        if variant != "no-tags":
            out.with_suffix(".csv").write_text(
                format_csv(apply_variant(load_tags(scenes), variant))
            )
            options += ["--tags", out.with_suffix(".csv")]
        cost = label_once(scenes.scenes, out, *options)
    return scenes.compute_figures(out), cost.seconds


def main() -> None:
    choices = {"only": list(SHOWN), "variants": list(VARIANTS), "sheets": "contact-sheets"}
    with parse_command_line(__doc__, **choices) as (options, work):
        sets = find_scene_sets(options.data, work)
        rows = []
        for name in options.only:
            results = [
                measure_variant(sets[name], x, work / f"{name}-{x}") for x in options.variants
            ]
            rows += [(f"`{name}`, {key}", *(x[key] for x, _ in results)) for key in SHOWN[name]]
            rows.append((f"`{name}`, time", *(f"{seconds:.0f} s" for _, seconds in results)))
            print(*rows[-1 - len(SHOWN[name]) :], sep="\n", file=sys.stderr)
            if "all-tags" in options.variants:
                write_sheets(sets[name], work / f"{name}-all-tags", Path(options.sheets, name))
        print(format_table(("", *options.variants), rows))


if __name__ == "__main__":
    main()
