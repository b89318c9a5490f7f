"""Each stage's contribution: repeat a finished run's last stages with one of them left out."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import mean

import cv2
import numpy as np

from cloudtag.data.grid.compute import Compute
from cloudtag.data.io.rasters import open_raster
from cloudtag.data.labels.codings import decode
from cloudtag.fusion.settings import MethodSettings
from cloudtag.pipeline import BuildPseudoLabels
from cloudtag.pipeline.config import LabellingConfig
from cloudtag.pipeline.execution.threads import run_scene_jobs
from cloudtag.pipeline.state.records import RunRecord
from cloudtag.pipeline.state.stores import SceneStores
from cloudtag.pipeline.steps.labelling import first_pass
from cloudtag.pipeline.steps.labelling.run import LabellingRun
from cloudtag.pipeline.steps.labelling.stages import STAGES
from cloudtag.pipeline.steps.labelling.survey import survey_inputs
from cloudtag.review.evaluation.scores import compute_confusion_matrix
from cloudtag.spectral.thickness import compute_thickness

_ALWAYS, _NEVER = (-2.0, -1.0), (100.0, 101.0)  # ramps that give 1, and 0, for any value
_MAPS = ("The cell map", "The 64 px map", "The 128 px map", "The 256 px map")
_PLAIN_THRESHOLDS = np.arange(0.1, 0.3, 0.02)
PLAIN = "Thickness above "


def build_variants(thresholds: list[float]) -> dict[str, MethodSettings]:
    full = MethodSettings()

    def replace_section(part: str, **values: object) -> MethodSettings:
        return replace(full, **{part: replace(getattr(full, part), **values)})

    fixed = mean(thresholds)  # so that only the adaptation goes, and not the level
    return {
        "The whole method": full,
        "Without suppression": replace_section("thickness", no_cloud=_ALWAYS),
        "Without the SVD": replace_section("thickness", svd_rank=10**6),
        "Without gradient fusion: the dense map": replace_section("fusion", gradient_ramp=_ALWAYS),
        "Without gradient fusion: the large-area map": replace_section(
            "fusion", gradient_ramp=_NEVER, opaque_ramp=_NEVER
        ),
        "Without the adaptive threshold": replace_section(
            "threshold", without_boundaries=fixed, all_boundaries=fixed
        ),
        "Without distance weighting": replace_section("threshold", boost=0.0),
        "Without the cell map: the paper's three scales": replace_section(
            "fusion", dense_weights=(0, 0.5, 0.4, 0.1), large_area_weights=(0, 0.1, 0.4, 0.5)
        ),
    }


def ablate(out: Path, truth: Path, coding: str) -> dict[str, dict[str, np.ndarray]]:
    """Return the confusion matrix of each variant on each scene of the default run in `out`."""
    task = BuildPseudoLabels(**RunRecord.read(out).settings)
    config = task.build_config(LabellingConfig)
    run = LabellingRun(config, survey_inputs(config, task.compute_input_key()), STAGES)
    scenes = {name: run.get_stores(name) for name in run.plan.scenes}
    variants = build_variants(
        [stores.read_metadata("first").threshold for stores in scenes.values()]
    )
    matrices: dict[str, dict[str, np.ndarray]] = defaultdict(dict)

    def score_scene(name: str, compute: Compute) -> None:
        with open_raster(truth / f"{name}.tif") as dataset:
            classes = decode(dataset.read(1), coding, dataset.nodata)
        masks = {
            title: _recompute_mask(scenes[name], method, compute)
            for title, method in variants.items()
        }
        for title, mask in [*masks.items(), *_compute_baselines(scenes[name])]:
            matrices[title][name] = compute_confusion_matrix(mask.astype(np.uint8), classes)

    def process_scene(name: str, compute: Compute) -> None:
        score_scene(
            name,
            lambda *lazy, progress_fraction=1.0: compute(
                *lazy, progress_fraction=progress_fraction / 3 / len(variants)
            ),
        )

    run_scene_jobs("Ablations", {n: c.tiling.bounds.area for n, c in scenes.items()}, process_scene)
    return matrices


def _recompute_mask(stores: SceneStores, method: MethodSettings, compute: Compute) -> np.ndarray:
    with tempfile.TemporaryDirectory() as scratch:
        is_new = method.thickness != stores.method.thickness
        steps = ["thickness"] * is_new + ["fusion", "first"]
        directories = {**stores.directories, **{step: Path(scratch, step) for step in steps}}
        variant = replace(stores, directories=directories, method=method)
        if is_new:
            first_pass.estimate_thickness(variant, compute)
        first_pass.fuse_probabilities(variant, compute)
        first_pass.apply_threshold(variant, compute)
        return variant.open_raster("first").read(stores.tiling.bounds)[0] >= 50


def _compute_baselines(stores: SceneStores) -> Iterator[tuple[str, np.ndarray]]:
    bounds = stores.tiling.bounds
    for title, layer in zip(_MAPS, stores.open_raster("maps").read_as_pixels(bounds), strict=True):
        yield f"{title} alone, above 0.5", layer > 0.5
    image = dict(zip(stores.bands, stores.open_raster("ingest").read(bounds), strict=True))
    raw = np.nan_to_num(compute_thickness(image["blue"], image["green"]))
    levels = cv2.normalize(raw, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    yield (
        "Otsu's threshold on the thickness, per scene",
        cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)[1],
    )
    for threshold in _PLAIN_THRESHOLDS:
        yield f"{PLAIN}{threshold:.2f}", raw > threshold
