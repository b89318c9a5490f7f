"""Compare a run's model and masks with the starting model's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from cloudtag.data.grid.windows import Box, BoxReader
from cloudtag.data.io.files import compute_fingerprint, read_json, write_json
from cloudtag.data.labels.masks import open_classes, read_grid
from cloudtag.data.labels.points import select_test_points
from cloudtag.data.labels.tiles import Tile
from cloudtag.fusion.layers import create_mask_layers
from cloudtag.fusion.settings import MaskSettings
from cloudtag.pipeline.execution.model_cache import get_cached_model
from cloudtag.pipeline.execution.threads import map_parallel
from cloudtag.pipeline.state.layout import get_layer_names
from cloudtag.pipeline.state.outputs import convert_record
from cloudtag.pipeline.steps.labelling.run import LabellingRun
from cloudtag.pixel_nets.prediction import resample_prediction
from cloudtag.review.accuracy.estimates import read_point_classes
from cloudtag.review.accuracy.evidence import (
    PointOutcome,
    RunEvidence,
    SceneComparison,
    TagOutcome,
    compare_scene,
    find_regression,
    measure_tags,
)

_CACHE_FILE = Path("work", "comparisons.json")
_Cache = dict[str, SceneComparison]  # by a hash of the scene's layers and test points


def measure_held_out_tags(
    run: LabellingRun, file: Path, tags: Mapping[str, Sequence[Tile]]
) -> list[TagOutcome]:
    """Return how the starting model of `run` and the model in `file` mask working-grid `tags`."""
    model = get_cached_model(file, run.config.device)

    def measure_scene(name: str) -> list[TagOutcome]:
        start = run.get_stores(name).open_raster("start")
        predict = run.create_store_predictor(model, name).estimate_working_window
        readers = start.read, lambda box: model.encode(predict(box))[1]
        classes = (_create_class_reader(x, start.bounds, MaskSettings()) for x in readers)
        return measure_tags(tags[name], *classes)

    with model.shared_threads():
        outcomes = map_parallel("Measuring held-out tags", measure_scene, list(tags))
    return [outcome for scene_outcomes in outcomes for outcome in scene_outcomes]


def check_candidate(
    run: LabellingRun, file: Path, tag_outcomes: Sequence[TagOutcome]
) -> str | None:
    """Return why the model in `file` is worse than the starting model of `run`, or None.

    The evidence is the run's test points and `tag_outcomes`.
    """
    model = get_cached_model(file, run.config.device)
    points = select_test_points(run.plan.points)

    def compare_points(name: str) -> SceneComparison:
        predictor = run.create_predictor(model, name)
        read_candidate = _create_class_reader(
            lambda box: predictor.predict_window(box).encoded,
            run.plan.scenes[name].bounds,
            run.plan.mask,
        )
        readers = _create_start_reader(run, name), read_candidate
        classes = (read_point_classes(points[name], read) for read in readers)
        return SceneComparison(0, 0, 0, tuple(map(PointOutcome, points[name], *classes)))

    with model.shared_threads():
        comparisons = map_parallel("Testing the model", compare_points, list(points))
    return find_regression(dict(zip(points, comparisons, strict=True)), tag_outcomes)


def collect_evidence(run: LabellingRun) -> RunEvidence:
    """Return the points of `run`, and how its published masks differ from its starting model's."""
    plan = run.plan
    evidence = RunEvidence(plan.points)
    if not plan.start_digest:
        return evidence
    points = select_test_points(plan.points)
    path = run.outputs.root / _CACHE_FILE
    cache = convert_record(read_json(path), _Cache) or {}
    keys = {
        x: compute_fingerprint(run.compute_key("labels", x), points.get(x)) for x in plan.scenes
    }

    def compare_masks(name: str) -> SceneComparison:
        layer = run.outputs.root / get_layer_names(name)[1]
        grid = read_grid(layer)
        with open_classes(layer, None, grid) as read_run:
            read_start = _create_start_reader(run, name)
            return compare_scene(grid.bounds, read_start, read_run, points.get(name, ()))

    pending = [name for name, key in keys.items() if key not in cache]
    compared = map_parallel(
        "Comparing with the starting model", compare_masks, pending, may_use_processes=run.is_local
    )
    cache |= {keys[name]: x for name, x in zip(pending, compared, strict=True)}
    write_json(path, msgspec.to_builtins({key: cache[key] for key in keys.values()}))
    evidence = replace(evidence, comparisons={name: cache[key] for name, key in keys.items()})
    if metadata := run.refiner_metadata:
        return replace(evidence, tag_outcomes=metadata.tag_outcomes, kept_start=metadata.kept_start)
    return evidence


def _create_start_reader(run: LabellingRun, name: str) -> BoxReader:
    """Return a reader of the classes that `cloudtag mask` gives with the starting model."""
    if run.get_store_path("start", name).exists():
        stores = run.get_stores(name)
        start = stores.open_raster("start")
        scene = run.open_scene(name)

        def read_encoded(box: Box) -> np.ndarray:
            return resample_prediction(start, scene, stores.bands, box).encoded

    else:  # the user has deleted `work/`
        predictor = run.create_predictor(run.load_start_model(), name)

        def read_encoded(box: Box) -> np.ndarray:
            return predictor.predict_window(box).encoded

    return _create_class_reader(read_encoded, run.plan.scenes[name].bounds, run.plan.mask)


def _create_class_reader(read_encoded: BoxReader, bounds: Box, settings: MaskSettings) -> BoxReader:
    def read_classes(box: Box) -> np.ndarray:
        padded = box.pad(settings.margin) & bounds
        classes: np.ndarray = create_mask_layers(read_encoded(padded), settings)[1]
        return classes[box.make_relative_to(padded).slices]

    return read_classes
