"""A model under test, the sets that it is tested on, and the rows of the resulting table."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import rasterio

from benchmarks.contact_sheets import write_sheets
from benchmarks.runs import run
from benchmarks.scene_sets import SceneSet, find_scene_sets, find_validation_sets

Row = tuple[str, object]


@dataclass(frozen=True)
class Trial:
    """`model` is a model file, or empty for the ready model."""

    data: Path
    corpus: Path
    splits: Path
    work: Path
    sheets: Path
    model: str
    baseline_model: str

    @cached_property
    def sets(self) -> dict[str, SceneSet]:
        """The corpus's sets, and those of `data`, whose five On Cloud N chips are left out."""
        return find_scene_sets(self.data, self.work) | find_validation_sets(self.corpus)

    @cached_property
    def locations(self) -> dict[str, str]:
        with self.splits.open() as file:
            return {row["scene"]: row["location"] for row in csv.DictReader(file)}

    def predict_masks(self, name: str, scenes: SceneSet, *options: str) -> Path:
        """Run PredictMasks into the directory `name`, and return that."""
        out = self.work / name
        options = *scenes.options, *options, "--model", self.model
        run("PredictMasks", "--scenes", scenes.scenes, "--out", out, *options)
        return out

    def review_masks(self, name: str, scenes: SceneSet | None = None) -> Path:
        """As `predict_masks`, by default of the set `name`, and write contact sheets."""
        scenes = scenes or self.sets[name]
        out = self.predict_masks(name, scenes)
        write_sheets(scenes, out, self.sheets / name)
        return out

    def copy_set(self, name: str, bands: Sequence[str], shift: int = 0) -> SceneSet:
        """Return the set `name` with only `bands`, and `shift` px cut off the top and the left."""
        scenes = self.sets[name]
        directory = self.work / "scenes" / "-".join((name, *bands, str(shift)))
        for scene_name in scenes.names:
            scene = scenes.open(scene_name)
            image = scene.read_stack(bands, scene.grid.bounds)[:, shift:, shift:]
            if not (path := directory / f"{scene_name}.tif").exists():
                write_raster(path, image, bands)
        return replace(scenes, scenes=directory, scale="", offset="")


def write_raster(path: Path, image: np.ndarray, bands: Sequence[str] = ()) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = image.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=image.dtype) as file:
        file.write(image)
        file.descriptions = bands or file.descriptions
