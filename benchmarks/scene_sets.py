"""The sets of real scenes that masks are tested on, and the figures of a run's masks on each."""

import csv
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path
from statistics import mean

import numpy as np

from benchmarks.runs import copy_scenes, split_by_tags
from cloudtag.data.labels.codings import CODINGS, NODATA, THICK, THIN
from cloudtag.data.labels.masks import open_classes, read_grid
from cloudtag.data.scenes.discovery import find_scenes
from cloudtag.data.scenes.options import ReadOptions
from cloudtag.data.scenes.readers import open_scene
from cloudtag.data.scenes.scene import Scene
from cloudtag.review.error_codes import compute_error_codes
from cloudtag.review.evaluation.comparison import (
    Comparison,
    compare_mask,
    compute_metrics,
)

Figures = dict[str, float]
MIN_CLOUD_COVER = 0.01
"""A tile or a scene with less cloud counts as clear."""
TAGGED_SETS = ("oscd", "marida", "sen12mscr", "eurosat", "landscapes", "sea-ice")


def read_run_classes(out: Path, name: str) -> np.ndarray:
    grid = read_grid(path := out / "classes" / f"{name}.tif")
    with open_classes(path, None, grid) as read:
        return read(grid.bounds)


def compute_cloud_cover(out: Path, name: str) -> float:
    classes = read_run_classes(out, name)
    return float(np.isin(classes[classes != NODATA], (THICK, THIN)).mean())


@dataclass(frozen=True)
class SceneSet:
    """Scenes with drawn truth. `out` is always a run's directory, of which `classes/` is read."""

    scenes: Path  # for --scenes
    truth: Mapping[str, Path] = field(default_factory=dict)
    coding: str = "binary"
    scale: str = ""
    offset: str = ""

    @property
    def names(self) -> list[str]:
        return list(self.truth)

    @property
    def options(self) -> tuple[str, ...]:
        """Those that a task needs, beside --scenes, to read the scenes."""
        return ("--scale", self.scale, "--offset", self.offset) if self.scale else ()

    def open(self, name: str) -> Scene:
        return open_scene(self._paths[name][0], ReadOptions.parse("", self.scale, self.offset))

    def compare_masks(self, out: Path, names: Iterable[str] = ()) -> dict[str, Comparison]:
        """Compare the masks of `names`, or of all scenes, with their truth."""
        return {
            name: compare_mask((out / "classes" / f"{name}.tif", self.truth[name]), self.coding)
            for name in names or self.names
        }

    def compute_figures(self, out: Path, names: Iterable[str] = ()) -> Figures:
        """Return Evaluate's pooled scores of `names` or all scenes, and any `shadow_f1`."""
        scores = compute_metrics(self.compare_masks(out, names), self.coding)["pooled"]
        classes = scores.pop("classes")
        has_shadow = CODINGS[self.coding].has_shadow
        return scores | ({"shadow_f1": classes["shadow"]["dice"]} if has_shadow else {})

    def map_errors(self, out: Path, name: str) -> np.ndarray:
        """Return a scene's map of errors, in the keys of ERROR_COLOURS."""
        grid = read_grid(out / "classes" / f"{name}.tif")
        with open_classes(self.truth[name], self.coding, grid) as read:
            return compute_error_codes(read_run_classes(out, name), read(grid.bounds))

    def rate_scene(self, out: Path, name: str) -> tuple[float, str]:
        """Return the error rate of a scene's mask, and a caption."""
        scores = self.compute_figures(out, [name])
        error_rate = 1 - scores["overall_accuracy"]
        f1 = "" if scores["f1"] is None else f", F1 {scores['f1']:.3f}"
        return error_rate, f"{error_rate:.1%} wrong{f1}"

    @cached_property
    def _paths(self) -> dict[str, list[Path]]:
        return find_scenes(self.scenes)


class Pictures(SceneSet):
    """Each is named after its source, as `gf1-0`."""

    def compute_figures(self, out: Path, names: Iterable[str] = ()) -> Figures:
        """Add each source's mIoU, as `miou_gf1`, and make `miou` the mean of Gaofen and HRC_WHU."""
        if names:
            return super().compute_figures(out, names)
        figures = super().compute_figures(out)
        for source, group in groupby(sorted(self.names), lambda name: name.rpartition("-")[0]):
            figures[f"miou_{source}"] = super().compute_figures(out, list(group))["miou"]
        return figures | {"miou": mean(figures[f"miou_{x}"] for x in ("gf1", "gf2", "hrc_whu"))}


@dataclass(frozen=True)
class TaggedTiles(SceneSet):
    """Scenes that have one tag each, and no truth."""

    tags: Mapping[str, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return list(self.tags)

    def compute_figures(self, out: Path, names: Iterable[str] = ()) -> Figures:
        """Return, by tag, the fraction of the tiles whose mask agrees."""
        agreements: dict[str, list[bool]] = {}
        for name in names or self.names:
            is_cloudy = compute_cloud_cover(out, name) >= MIN_CLOUD_COVER
            tag = self.tags[name]
            agreements.setdefault(tag, []).append(is_cloudy == (tag != "clear"))
        return {tag: float(np.mean(tiles)) for tag, tiles in agreements.items()}

    def map_errors(self, out: Path, name: str) -> np.ndarray:
        classes = read_run_classes(out, name)
        tag = self.tags[name]
        uniform = np.full_like(classes, tag == "overcast")
        return compute_error_codes(classes, classes if tag == "cloudy" else uniform)

    def rate_scene(self, out: Path, name: str) -> tuple[float, str]:
        cover = compute_cloud_cover(out, name)
        errors = {"clear": cover, "cloudy": float(cover < MIN_CLOUD_COVER), "overcast": 1 - cover}
        return errors[self.tags[name]], f"tagged {self.tags[name]}, {cover:.1%} cloud"


def find_scene_sets(data: Path, work: Path) -> dict[str, SceneSet]:
    """Return the sets in `data`. The SPARCS scenes that have no tags are copied to `work`."""
    untagged = split_by_tags(data / "sparcs")[1]
    items = data / "stac/earth-search"
    return {
        "sparcs": SceneSet(
            copy_scenes(data / "sparcs", untagged, work / "scenes/sparcs"),
            {name: data / f"sparcs/truth/{name}.tif" for name in untagged},
            "sparcs",
        ),
        "biome": SceneSet(*_find_pairs(data / "biome"), "biome"),
        "oncloudn": SceneSet(*_find_pairs(data / "oncloudn"), "binary", "0.0001", "0"),
        "pictures": Pictures(*_find_pairs(data / "pictures"), "cloudsen12"),
        "planet": TaggedTiles(
            data / "planet/scenes", tags=_read_scene_tags(data / "planet/scoring-tags.csv")
        ),
        "earth-search": SceneSet(
            items / "catalog.json",
            {scl.parent.name: scl for scl in sorted(items.glob("*/SCL.tif"))},
            "scl",
        ),
    }


def find_validation_sets(corpus: Path) -> dict[str, SceneSet]:
    """Return the sets in the `validation` split of `corpus`."""
    split = corpus / "validation"
    codings = dict.fromkeys(("cloudsen12", "cloudsen12-l2a"), "cloudsen12")
    codings |= dict.fromkeys(("oncloudn", "adtcs"), "binary")
    sets = {name: SceneSet(*_find_pairs(split / name), coding) for name, coding in codings.items()}
    for name in TAGGED_SETS:
        tags = _read_scene_tags(split / name / "tags.csv")
        sets[name] = TaggedTiles(split / name / "scenes", tags=tags)
    return sets


def _find_pairs(directory: Path) -> tuple[Path, dict[str, Path]]:
    return directory / "scenes", {path.stem: path for path in sorted(directory.glob("truth/*.tif"))}


def _read_scene_tags(path: Path) -> dict[str, str]:
    with path.open() as file:
        return {row["scene"]: row["tag"] for row in csv.DictReader(file)}
