"""What the two passes, and a Sentinel-2 tile's subsampled bands, do to the masks.

The validation scenes are too small to get either by default, so both are forced on them.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import cloudtag
from benchmarks.runs import format_table, parse_command_line
from benchmarks.scene_sets import SceneSet, find_scene_sets, find_validation_sets
from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.codings import NODATA, SHADOW, THICK, THIN
from cloudtag.data.labels.masks import open_classes
from cloudtag.data.scenes.subsampling import SubsampledReader
from cloudtag.fusion.layers import create_mask_layers
from cloudtag.fusion.settings import MaskSettings
from cloudtag.pixel_nets.model import Model
from cloudtag.pixel_nets.prediction import Predictor
from cloudtag.review.evaluation.small_clouds import count_small_clouds

_SENTINEL2_SETS = ("cloudsen12", "cloudsen12-l2a", "oncloudn")
_SEAM_WINDOW = 256


def _count_matches(classes: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return the numerator and denominator of F1, shadow F1, and small clouds found and real."""
    is_valid = (truth != NODATA) & (classes != NODATA)
    cloud, shadow = (
        [np.isin(x, codes) & is_valid for x in (classes, truth)]
        for codes in ((THICK, THIN), (SHADOW,))
    )
    overlaps = [[2 * (x & y).sum(), x.sum() + y.sum()] for x, y in (cloud, shadow)]
    return np.array([*overlaps, *count_small_clouds(*cloud, Box.from_shape(truth.shape))])


def score_routes(model: Model, scenes: SceneSet, is_sentinel2: bool) -> Iterator[tuple[str, ...]]:
    """Yield the scores of `scenes` at full resolution, in two passes, and subsampled too."""
    totals: dict[str, np.ndarray] = {}
    for name in scenes.names:
        scene = scenes.open(name)
        box = Box(0, 0, *(length // 2 * 2 for length in scene.grid.bounds.shape))
        with open_classes(scenes.truth[name], scenes.coding, scene.grid) as read:
            truth = read(box)
        scene = scene.crop(box)
        single, double = (
            Predictor.create(replace(model, max_single_pass_pixels=x), scene) for x in (math.inf, 0)
        )
        routes = {"full resolution": single, "two passes": double}
        if is_sentinel2:
            routes["subsampled"] = replace(
                double, read_working=SubsampledReader(scene, double.bands)
            )
        for route, predictor in routes.items():
            classes = create_mask_layers(predictor.predict_window(box).encoded, MaskSettings())[1]
            totals[route] = totals.get(route, 0) + _count_matches(classes, truth)
    for route, counts in totals.items():
        scores = (f"{matches / max(total, 1):.3f}" for matches, total in counts)
        yield route, *scores, str(counts[2, 1])


def measure_seams(model: Model, scenes: SceneSet) -> str:
    """Return the mean step of the probability across the windows' borders, and beside them."""
    inference = replace(model.inference, window=_SEAM_WINDOW)
    model = replace(model, inference=inference, max_single_pass_pixels=0)
    steps = []
    for scene in map(scenes.open, scenes.names):
        cloud = Predictor.create(model, scene).predict_window(scene.grid.bounds).cloud
        for image in (cloud, cloud.T):
            differences = 100 * abs(np.diff(image, axis=0))
            starts = _SEAM_WINDOW - 1, _SEAM_WINDOW + 7
            steps.append([np.nanmean(differences[x::_SEAM_WINDOW]) for x in starts])
    across, beside = np.mean(steps, axis=0)
    return f"Step in percentage points: {across:.2f} across borders, {beside:.2f} 8 px further on"


def main() -> None:
    names = [*_SENTINEL2_SETS, "adtcs", "sparcs", "biome"]
    with parse_command_line(__doc__, corpus="corpus", model="", only=names) as (options, work):
        sets = find_scene_sets(options.data, work) | find_validation_sets(Path(options.corpus))
        model = cloudtag.load_model(options.model or None)
        rows = [
            (f"`{name}`", *row)
            for name in options.only
            for row in score_routes(model, sets[name], name in _SENTINEL2_SETS)
        ]
        scores = "F1", "Shadow F1", "Small clouds found", "Small clouds real", "Small clouds"
        print(format_table(("Set", "Route", *scores), rows))
        print(measure_seams(model, sets["sparcs"]))


if __name__ == "__main__":
    main()
