"""Scores from a confusion matrix, whose rows are the truth and whose columns are the mask.

A score whose denominator is zero is None, and is left out of means.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from cloudtag.data.labels.codings import CLEAR, SHADOW, THICK, THIN, Coding

Scores = dict[str, float | None]
_MIN_CLOUD_FRACTION = 0.01  # below it, a scene's F1 depends on a few pixels


def compute_confusion_matrix(mask: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return the (4, 4) confusion matrix of the pixels that are valid in both arrays.

    Args:
        mask: Predicted class codes.
        truth: True class codes.
    """
    # Nodata becomes a fifth class, which is then dropped.
    pairs = np.minimum(truth, 4) * 5 + np.minimum(mask, 4)
    return np.bincount(pairs.ravel(), minlength=25).reshape(5, 5)[:4, :4]


def compute_cloud_scores(matrix: np.ndarray) -> Scores:
    """Score cloud, thick or thin, against the other classes in the (4, 4) confusion `matrix`."""
    (tn, fp), (fn, tp) = _merge_classes(matrix, [(CLEAR, SHADOW), (THICK, THIN)])
    recall = _divide(tp, tp + fn)
    iou = _divide(tp, tp + fp + fn)
    return {
        "overall_accuracy": _divide(tp + tn, tp + tn + fp + fn),
        "balanced_accuracy": _average_defined([recall, _divide(tn, tn + fp)]),
        "precision": _divide(tp, tp + fp),
        "recall": recall,
        "f1": _divide(2 * tp, 2 * tp + fp + fn),
        "f2": _divide(5 * tp, 5 * tp + fp + 4 * fn),
        "iou": iou,
        "miou": _average_defined([iou, _divide(tn, tn + fp + fn)]),
        "kappa": _divide(2 * (tp * tn - fp * fn), (tp + fp) * (fp + tn) + (tp + fn) * (fn + tn)),
    }


def compute_scene_f1(matrices: Iterable[np.ndarray]) -> float | None:
    """Return the mean cloud F1 of the confusion `matrices` whose truth has over 1 % cloud."""
    cloudy = (
        matrix
        for matrix in matrices
        if matrix[[THICK, THIN]].sum() > _MIN_CLOUD_FRACTION * matrix.sum()
    )
    return _average_defined(compute_cloud_scores(matrix)["f1"] for matrix in cloudy)


def compute_small_cloud_scores(counts: np.ndarray) -> Scores:
    """Return recall and precision of small clouds from the `counts` of `count_small_clouds`."""
    (detected, in_truth), (confirmed, in_mask) = counts.tolist()
    return {
        "small_clouds_found": _divide(detected, in_truth),
        "small_clouds_real": _divide(confirmed, in_mask),
        "small_clouds_in_truth": in_truth,
        "small_clouds_in_mask": in_mask,
    }


def label_confusion_matrix(matrix: np.ndarray, coding: Coding | None) -> dict[str, dict[str, int]]:
    """Return pixel counts by true class name, then by predicted class name.

    Args:
        matrix: (4, 4) confusion matrix.
        coding: The truth's coding, which decides the classes. None gives cloud and clear.
    """
    groups = _get_class_groups(coding)
    merged = _merge_classes(matrix, list(groups.values()))
    return {
        name: dict(zip(groups, row, strict=True)) for name, row in zip(groups, merged, strict=True)
    }


def _get_class_groups(coding: Coding | None) -> dict[str, tuple[int, ...]]:
    has_thin, has_shadow = (coding.has_thin, coding.has_shadow) if coding else (False, False)
    groups: dict[str, tuple[int, ...]] = {"clear": (CLEAR,) if has_shadow else (CLEAR, SHADOW)}
    groups |= {"thick": (THICK,), "thin": (THIN,)} if has_thin else {"cloud": (THICK, THIN)}
    return groups | ({"shadow": (SHADOW,)} if has_shadow else {})


def compute_class_scores(matrix: np.ndarray, coding: Coding) -> dict[str, Scores]:
    """Return IoU, accuracy and Dice of each class, and their `mean`.

    Args:
        matrix: (4, 4) confusion matrix.
        coding: The truth's coding, which decides the classes.
    """
    groups = _get_class_groups(coding)
    merged = _merge_classes(matrix, list(groups.values()))
    scores: dict[str, Scores] = {}
    for index, name in enumerate(groups):
        true_positives = merged[index][index]
        actual = sum(merged[index])
        predicted = sum(r[index] for r in merged)
        scores[name] = {
            "iou": _divide(true_positives, actual + predicted - true_positives),
            "accuracy": _divide(true_positives, actual),
            "dice": _divide(2 * true_positives, actual + predicted),
        }
    means = {
        key: _average_defined(entry[key] for entry in scores.values()) for key in scores["clear"]
    }
    return scores | {"mean": means}


def _merge_classes(matrix: np.ndarray, groups: Sequence[tuple[int, ...]]) -> list[list[int]]:
    # Python integers: products of pixel counts overflow 64 bits on a large archive.
    counts = matrix.tolist()
    return [
        [sum(counts[row][column] for row in rows for column in columns) for columns in groups]
        for rows in groups
    ]


def _divide(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None


def _average_defined(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return sum(defined) / len(defined) if defined else None
