"""The work of Evaluate when the truth is a file of points or of tags."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cloudtag.data.errors import MaskError, TagError
from cloudtag.data.io.locations import Location
from cloudtag.data.io.rasters import Grid
from cloudtag.data.labels.cloud_layers import CLOUD_LAYERS
from cloudtag.data.labels.codings import resolve_coding_name
from cloudtag.data.labels.masks import find_masks, open_classes, read_grid
from cloudtag.data.labels.points import Point, read_points, select_test_points
from cloudtag.data.labels.tags import read_tags
from cloudtag.data.labels.tiles import Tile
from cloudtag.data.scenes.discovery import (
    RASTER_SUFFIXES,
    find_scenes,
    get_scene_name,
)
from cloudtag.data.scenes.names import normalize_scene_name
from cloudtag.data.scenes.options import ReadOptions
from cloudtag.data.scenes.readers import read_scene
from cloudtag.pipeline.steps.evaluate import Evaluation, describe_origin, score_scenes
from cloudtag.review.evaluation.comparison import FORMAT_VERSION
from cloudtag.review.evaluation.sparse_labels import (
    LabelOutcome,
    compare_labels,
    compute_label_metrics,
)
from cloudtag.review.report.pages import render_label_evaluation


@dataclass(frozen=True)
class LabelTruth:
    """Points or tags as truth.

    Attributes:
        path: Their file.
        has_points: Whether it holds points, and not tags.
        scene_root: The scenes on whose pixels they lie. None means the masks' own pixels.
    """

    path: Path
    has_points: bool
    scene_root: Location | None = None


def evaluate_labels(
    masks: Path, truth: LabelTruth, coding: str, output_directory: Path, key: str
) -> None:
    """Score masks against points or tags, and publish the metrics and their page.

    Args:
        masks: The directory of the masks, or one mask.
        truth: The points or tags. If any point is a test point, only those are scored.
        coding: The name of the masks' coding, or "" for ours.
        output_directory: Where the results are written.
        key: The hash of the options and input files, under which the result is recorded.
    """
    mask_coding = resolve_coding_name(coding) if coding else None
    paths = {get_scene_name(x): x for x in find_masks(masks, "--masks", mask_coding).values()}
    scenes = find_scenes(truth.scene_root) if truth.scene_root else {}
    scene_paths = {normalize_scene_name(name): x[0] for name, x in scenes.items()}

    is_local = not scenes and mask_coding not in CLOUD_LAYERS

    def read_label_grid(name: str) -> Grid:
        if not truth.scene_root:
            return read_grid(paths[name], mask_coding)
        if not (path := scene_paths.get(normalize_scene_name(name))):
            raise MaskError(f"{paths[name]}: --scenes has no scene of this name. Add it.")
        is_raster = path.suffix.casefold() in RASTER_SUFFIXES
        return read_grid(path) if is_raster else read_scene(path, ReadOptions()).grid

    grids, skipped = score_scenes("Reading headers", paths, read_label_grid, is_local)
    labels = _read_labels(truth, dict.fromkeys(skipped) | grids)

    def compare_scene(name: str) -> list[LabelOutcome]:
        with open_classes(paths[name], mask_coding, grids[name]) as read_classes:
            return compare_labels(labels[name], read_classes)

    skipped = {name: reason for name, reason in skipped.items() if name in labels}
    labelled = {name: paths[name] for name in labels if name in grids}
    outcomes, failed = score_scenes("Scoring", labelled, compare_scene, is_local, skipped)
    _validate_outcomes(masks, [x for scene in outcomes.values() for x in scene], mask_coding)
    metrics = {"format_version": FORMAT_VERSION, **compute_label_metrics(outcomes)}
    scored = {name: paths[name] for name in outcomes}
    evaluation = Evaluation(output_directory, key, scored, {x: grids[x].bounds for x in outcomes})
    origin = describe_origin(masks, scored.values(), str(truth.path))
    metrics |= {"skipped": failed} if failed else {}
    page = render_label_evaluation(
        metrics, outcomes, evaluation.bounds, evaluation.pictures, origin
    )
    evaluation.publish(metrics, page)


def _read_labels(
    truth: LabelTruth, grids: Mapping[str, Grid | None]
) -> Mapping[str, Sequence[Point | Tile]]:
    try:
        if not truth.has_points:
            return read_tags(truth.path, grids)
        points = read_points(truth.path, grids)
    except TagError as error:
        if "lies outside" in str(error) and not truth.scene_root:
            raise TagError(f"{error}\nIf the masks are on another grid, give --scenes.") from None
        raise
    if not points:
        raise TagError(f"{truth.path}: no points below the header. Add a row for each point.")
    return select_test_points(points) or points


def _validate_outcomes(masks: Path, outcomes: Sequence[LabelOutcome], coding: str | None) -> None:
    has_cloud = any(outcome.cloud_cover for outcome in outcomes)
    if not (coding or has_cloud) and any(outcome.has_nodata for outcome in outcomes):
        raise MaskError(
            f"{masks}: the masks have 255 and no cloud at the labels, so 255 may be either. Give "
            "--coding binary if it is cloud, or --coding cloudtag if it is nodata."
        )
    if all(outcome.is_agreement is None for outcome in outcomes):
        raise MaskError(
            f"{masks}: no answered label lies on a valid pixel of a mask. Check --coding, and "
            "that both cover the same ground."
        )
