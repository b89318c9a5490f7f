"""Score a directory of masks against a directory of truth masks."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from cloudtag.data.errors import MaskError
from cloudtag.data.grid.previews import get_preview_step
from cloudtag.data.grid.scratch import decimate_image
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.locations import Location
from cloudtag.data.labels.codings import CODINGS, NODATA, THIN
from cloudtag.data.labels.masks import find_masks, is_one_mask, open_classes, open_mask
from cloudtag.data.scenes.discovery import get_scene_name
from cloudtag.review.error_codes import compute_error_codes
from cloudtag.review.evaluation.scores import (
    compute_class_scores,
    compute_cloud_scores,
    compute_confusion_matrix,
    compute_scene_f1,
    compute_small_cloud_scores,
    label_confusion_matrix,
)
from cloudtag.review.evaluation.small_clouds import MARGIN, count_small_clouds
from cloudtag.review.pictures import apply_palette, encode_image

FORMAT_VERSION = 1
POOLED = "(pooled)"
HEADINGS = {"overall_accuracy": "OA", "balanced_accuracy": "bal. acc.", "precision": "precision"}
HEADINGS |= {"recall": "recall", "f1": "F1", "f2": "F2", "iou": "IoU", "miou": "mIoU"}
HEADINGS |= {"kappa": "kappa", "accuracy": "accuracy", "dice": "Dice"}
DETAIL_HEADINGS = {
    "scene_f1": "scene F1",
    "small_clouds_found": "small clouds found",
    "small_clouds_real": "small clouds real",
}
_FALSE_POSITIVE = 1
_FALSE_NEGATIVE = 2
_TRUE_POSITIVE = 3
ERROR_COLOURS = {
    0: ("clear in both", (32, 42, 56)),
    _FALSE_POSITIVE: ("false alarm", (255, 140, 0)),
    _FALSE_NEGATIVE: ("missed", (40, 130, 255)),
    _TRUE_POSITIVE: ("cloud in both", (225, 225, 225)),
    NODATA: ("no data", (128, 128, 128)),
}
_BLOCK_SIZE = 1024


def pair_files(
    masks: Path, truth: Location, coding: str | None = None
) -> tuple[dict[str, tuple[Path, Location]], dict[str, list[str]]]:
    """Return the mask and truth file of each scene, and the names of unpaired scenes.

    Args:
        masks: A mask file, or a directory of them.
        truth: A truth file, or a directory or STAC source of them.
        coding: The name of the truth's coding.
    """
    predicted = cast(dict[str, Path], find_masks(masks, "--masks"))
    reference = find_masks(truth, "--truth", coding)
    if masks.is_file() and is_one_mask(truth, reference):
        return {get_scene_name(masks): (masks, next(iter(reference.values())))}, {}
    pairs = {
        get_scene_name(path): (path, reference[key])
        for key, path in predicted.items()
        if key in reference
    }
    if not pairs:
        raise MaskError(
            f"No file in {truth} is named like one in {masks} (compare "
            f"{next(iter(reference.values())).name} with {min(predicted.values()).name}). "
            "Name each truth mask after its scene."
        )
    return pairs, {
        "without_truth": [
            get_scene_name(path) for key, path in predicted.items() if key not in reference
        ],
        "without_mask": [
            get_scene_name(path) for key, path in reference.items() if key not in predicted
        ],
    }


@dataclass(frozen=True)
class Comparison:
    mask: Path
    truth: Location
    bounds: Box
    matrix: np.ndarray
    small_clouds: np.ndarray  # as `count_small_clouds` returns
    error_map: bytes  # a small PNG in the ERROR_COLOURS


def compare_mask(pair: tuple[Path, Location], coding: str, block: int = _BLOCK_SIZE) -> Comparison:
    """Compare a mask with its truth.

    Raises CodingError if another coding fits the truth, and MaskError for any other invalid file.

    Args:
        pair: The mask file and the truth file.
        coding: The name of the truth's coding.
        block: Size of the blocks that are read, in pixels. No result depends on it.
    """
    matrix = np.zeros((4, 4), np.int64)
    small_clouds = np.zeros((2, 2), np.int64)
    with (
        open_mask(pair[0]) as (grid, read_mask),
        open_classes(pair[1], coding, grid) as read_truth,
    ):
        step = get_preview_step(grid.bounds)
        errors = np.empty(grid.bounds.convert_to_cells(step).shape, np.uint8)
        for box in grid.bounds.split_into_tiles(block):
            padded = box.pad(MARGIN) & grid.bounds
            mask = read_mask(padded)
            truth = read_truth(padded)
            inner = box.make_relative_to(padded)
            matrix += compute_confusion_matrix(mask[inner.slices], truth[inner.slices])
            codes = compute_error_codes(mask, truth)
            is_true_positive = codes == _TRUE_POSITIVE
            small_clouds += count_small_clouds(
                is_true_positive | (codes == _FALSE_POSITIVE),
                is_true_positive | (codes == _FALSE_NEGATIVE),
                inner,
            )
            window, samples = decimate_image(codes[inner.slices], box, step)
            errors[window.slices] = samples
    picture = apply_palette(errors, {code: colour for code, (_, colour) in ERROR_COLOURS.items()})
    return Comparison(*pair, grid.bounds, matrix, small_clouds, encode_image(picture, ".png"))


def compute_metrics(comparisons: Mapping[str, Comparison], coding: str) -> dict[str, Any]:
    """Return the scores, pooled and per scene, as `metrics.json` holds them.

    Args:
        comparisons: The result of `compare_mask`, by scene name.
        coding: The name of the truth's coding.
    """
    matrices = {name: comparison.matrix for name, comparison in comparisons.items()}
    pooled = sum(matrices.values(), np.zeros((4, 4), np.int64))
    if not pooled.any():
        example = next((f", such as {c.mask} and {c.truth}," for c in comparisons.values()), "")
        raise MaskError(
            f"The masks and their truth{example} share no valid pixel. Check --coding, and that "
            "both cover the same ground."
        )
    is_in_classes = any(
        comparison.mask.parent.name == "classes" for comparison in comparisons.values()
    )
    by_class = is_in_classes or pooled[:, THIN:].any()

    def compute_scores(matrix: np.ndarray, small_clouds: np.ndarray) -> dict[str, Any]:
        classes = {"classes": compute_class_scores(matrix, CODINGS[coding])} if by_class else {}
        small = compute_small_cloud_scores(small_clouds)
        return {"pixels": int(matrix.sum()), **compute_cloud_scores(matrix), **classes, **small}

    small_clouds = np.sum([comparison.small_clouds for comparison in comparisons.values()], axis=0)
    return {
        "format_version": FORMAT_VERSION,
        "coding": coding,
        "pooled": compute_scores(pooled, small_clouds)
        | {"scene_f1": compute_scene_f1(matrices.values())},
        "confusion": label_confusion_matrix(pooled, CODINGS[coding] if by_class else None),
        "scenes": {
            name: compute_scores(x.matrix, x.small_clouds) for name, x in comparisons.items()
        },
    }


def flatten_metrics(metrics: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Flatten `metrics` to a row per scene and a pooled row, with columns such as `thin_iou`."""
    rows = []
    for name, scores in [*metrics["scenes"].items(), (POOLED, metrics["pooled"])]:
        row = {"scene": name}
        for key, value in scores.items():
            if key == "classes":
                row |= {f"{c}_{k}": x for c, entry in value.items() for k, x in entry.items()}
            else:
                row[key] = value
        rows.append(row | {key: None for key in metrics["pooled"] if key not in scores})
    return rows


def format_metrics(metrics: Mapping[str, Any]) -> str:
    """Format the content of `metrics.json`, given as `metrics`, as plain-text tables."""
    tables = [_format_table("scene", {**metrics["scenes"], POOLED: metrics["pooled"]})]
    if "classes" in metrics["pooled"]:
        tables.append(_format_table("class", metrics["pooled"]["classes"]))
    pooled = metrics["pooled"]
    details = (
        f"{title} {_format_score(pooled.get(key))}" for key, title in DETAIL_HEADINGS.items()
    )
    return "\n\n".join([*tables, f"Over all scenes: {', '.join(details)}"])


def _format_score(score: float | None) -> str:
    return "-" if score is None else f"{score:.4f}"


def _format_table(title: str, rows: Mapping[str, Mapping[str, Any]]) -> str:
    keys = [key for key in next(iter(rows.values())) if key in HEADINGS]
    lines = [(title, [HEADINGS[key] for key in keys])] + [
        (name, [_format_score(row[key]) for key in keys]) for name, row in rows.items()
    ]
    width = max(len(name) for name, _ in lines)
    return "\n".join(
        name.ljust(width) + "".join(cell.rjust(10) for cell in cells) for name, cells in lines
    )
