"""Scores against drawn masks and tags, with intervals, beside the peer and by set of bands."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np

from benchmarks import peer
from benchmarks.intervals import estimate_score
from benchmarks.scene_sets import MIN_CLOUD_COVER, TAGGED_SETS, SceneSet, compute_cloud_cover
from benchmarks.trial import Row, Trial
from cloudtag.data.labels.codings import CODINGS, SHADOW, THICK, THIN
from cloudtag.review.evaluation.scores import compute_cloud_scores

_VISIBLE = ("blue", "green", "red")
_OPTIONAL = ("nir", "swir1", "cirrus")
_CLOUD = THICK, THIN
_Score = Callable[[np.ndarray], float | None]


def _score_classes(classes: tuple[int, ...], key: str, matrix: np.ndarray) -> float | None:
    """Return a score of `classes` against the others, by treating them as cloud."""
    projection = np.eye(4, dtype=int)[np.where(np.isin(range(4), classes), THICK, 0)]
    return compute_cloud_scores(projection.T @ matrix @ projection)[key]


def _select_scores(coding: str, has_thin: bool = True) -> dict[str, _Score]:
    keys = {"F1": (_CLOUD, "f1"), "balanced": (_CLOUD, "balanced_accuracy")}
    keys["mIoU"] = _CLOUD, "miou"
    if CODINGS[coding].has_shadow:
        keys["shadow F1"] = (SHADOW,), "f1"
        keys["shadow balanced"] = (SHADOW,), "balanced_accuracy"
    if CODINGS[coding].has_thin and has_thin:
        keys["thick F1"] = (THICK,), "f1"
    return {title: partial(_score_classes, *key) for title, key in keys.items()}


def _describe_scores(trial: Trial, scenes: SceneSet, out: Path, has_thin: bool = True) -> str:
    matrices = {name: x.matrix for name, x in scenes.compare_masks(out).items()}
    return "; ".join(
        f"{title} {estimate_score(matrices, trial.locations, score)}"
        for title, score in _select_scores(scenes.coding, has_thin).items()
    )


def measure_drawn(trial: Trial) -> Iterator[Row]:
    for name in ("cloudsen12", "cloudsen12-l2a", "oncloudn", "adtcs", "sparcs", "biome"):
        scenes = trial.sets[name]
        yield f"`{name}`", _describe_scores(trial, scenes, trial.review_masks(name))
    figures = trial.sets["sparcs"].compute_figures(trial.work / "sparcs")
    for key in ("scene_f1", "small_clouds_found", "small_clouds_real"):
        yield f"`sparcs`, {key}", figures[key]
    figures = trial.sets["pictures"].compute_figures(trial.review_masks("pictures"))
    yield from ((f"`pictures`, {key}", x) for key, x in figures.items() if key.startswith("miou"))


def measure_tagged(trial: Trial) -> Iterator[Row]:
    counts = {}
    for name in (*TAGGED_SETS, "planet"):
        scenes = trial.sets[name]
        out = trial.review_masks(name)
        for tag, agreement in scenes.compute_figures(out).items():
            yield f"`{name}`, agreement with `{tag}`", agreement
        if name not in ("sea-ice", "planet"):  # they are 8-bit RGB images
            clear = [scene for scene, tag in scenes.tags.items() if tag == "clear"]
            for scene in clear:
                counts[scene] = np.array([compute_cloud_cover(out, scene) >= MIN_CLOUD_COVER, 1])
    estimate = estimate_score(counts, trial.locations, lambda total: total[0] / total[1])
    yield f"Of {len(counts)} multispectral `clear` scenes, those with 1 % of cloud", estimate


def measure_peer(trial: Trial) -> Iterator[Row]:
    """Score each of the peer's models that a set has the bands for. It has learnt SPARCS."""
    for name in ("cloudsen12", "cloudsen12-l2a", "biome", "oncloudn"):
        scenes = trial.sets[name]
        available = scenes.open(scenes.names[0]).bands
        for bands in (x for x in (peer.FOUR_BANDS, peer.SIX_BANDS) if set(x) <= set(available)):
            for level in ("l1c", "l2a"):
                out = trial.work / f"{name}-peer-{len(bands)}-{level}"
                for scene in scenes.names:
                    if not (path := out / "classes" / f"{scene}.tif").exists():
                        peer.mask_scene(scenes.open(scene), path, bands, level)
                title = f"ukis-csmask on `{name}`, {len(bands)} bands, {level}"
                yield title, _describe_scores(trial, scenes, out, has_thin=False)


def measure_bands(trial: Trial) -> Iterator[Row]:
    """Score every subset of the optional bands that a set has."""
    for name in ("cloudsen12", "cloudsen12-l2a", "biome", "sparcs", "oncloudn"):
        scenes = trial.sets[name]
        available = [band for band in _OPTIONAL if band in scenes.open(scenes.names[0]).bands]
        for count in range(len(available) + 1):
            for bands in combinations(available, count):
                subset = trial.copy_set(name, (*_VISIBLE, *bands))
                figures = subset.compute_figures(trial.predict_masks(subset.scenes.name, subset))
                scores = (f"{figures[key]:.3f}" for key in ("f1", "shadow_f1") if figures.get(key))
                yield f"`{name}` with {', '.join(bands) or 'none'}: F1, shadow", ", ".join(scores)
