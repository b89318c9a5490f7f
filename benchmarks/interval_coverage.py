"""How often the intervals from test points hold the true scores, and how wide they are.

    python -m benchmarks.interval_coverage TRUTH CODING FIRST_RUN SECOND_RUN

The runs are output directories with two different masks of the same scenes. Answers are simulated
from the truth masks. The strata come from the first run, except at the end of a resumed sample.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cloudtag.data.grid.windows import Box
from cloudtag.data.io.geotiff import read_layer
from cloudtag.data.io.tables import format_text_table
from cloudtag.data.labels.codings import NODATA, THICK, THIN
from cloudtag.data.labels.masks import read_classes, read_grid
from cloudtag.data.labels.points import Point, PointKey, PointLabel, Split
from cloudtag.review.accuracy.estimates import TEST_POINT_TARGET, estimate_accuracy
from cloudtag.review.accuracy.sampler import PointSampler
from cloudtag.review.evaluation.comparison import pair_files
from cloudtag.review.evaluation.scores import compute_cloud_scores, compute_confusion_matrix

Layers = dict[str, np.ndarray]
_LABELS = {label.class_code: label for label in PointLabel}
_UNSURE_RATE = 0.3  # of the points that the sampled masks put between 25 and 75 %


@dataclass(frozen=True)
class _Masks:
    classes: Layers
    percent: Layers

    @classmethod
    def load(cls, run: Path, truth: Layers) -> "_Masks":
        def read_layers(layer: str) -> Layers:
            layers = {}
            for name, classes in truth.items():
                values = read_layer(run / layer / f"{name}.tif", Box.from_shape(classes.shape))
                layers[name] = np.where(classes == NODATA, np.uint8(NODATA), values)
            return layers

        return cls(read_layers("classes"), read_layers("probability"))

    def create_sampler(self, is_surveyed: bool = True) -> PointSampler:
        bounds = {name: Box.from_shape(x.shape) for name, x in self.percent.items()}
        sampler = PointSampler(bounds, lambda name, box: self.percent[name][box.slices])
        if is_surveyed:
            sampler.survey()
        return sampler


def _load_truth(directory: Path, coding: str, run: Path) -> Layers:
    truth = {}
    for name, (mask, path) in pair_files(run / "classes", directory, coding)[0].items():
        grid = read_grid(mask)
        truth[name] = read_classes(path, coding, grid, grid.bounds)
    return truth


def _compute_true_values(
    truth: Layers, first: _Masks, second: _Masks
) -> dict[tuple[str, ...], float]:
    """Return the value from all pixels, by its path in the result of `estimate_accuracy`."""
    values = {}
    for key, masks in ("start", first), ("run", second):
        matrix = np.sum([compute_confusion_matrix(masks.classes[x], truth[x]) for x in truth], 0)
        scores = compute_cloud_scores(matrix)
        values |= {(key, x): scores[x] or 0 for x in ("f1", "precision", "recall")}
    values["difference", "f1"] = values["run", "f1"] - values["start", "f1"]
    return values | {("reference_cloud_cover",): matrix[[THICK, THIN]].sum() / matrix.sum()}


def _simulate_answers(
    batches: list[tuple[PointSampler, _Masks, int]], truth: Layers, seed: int, unsure_rate: float
) -> dict[PointKey, Point]:
    rng = np.random.default_rng(seed)
    points: dict[PointKey, Point] = {}
    for sampler, masks, count in batches:
        sampler.seed = seed
        for x in sampler.draw(Split.TEST, count, points):
            is_unsure = 25 <= masks.percent[x.scene][x.y, x.x] < 75 and rng.random() < unsure_rate
            points[x.key] = x.create_point(
                _LABELS[NODATA if is_unsure else truth[x.scene][x.y, x.x]]
            )
    return points


def _describe_intervals(intervals: list[dict[str, float] | None], value: float) -> dict[str, str]:
    estimates, lows, highs = np.array([list(x.values()) for x in intervals if x]).T
    radii = (highs - lows) / 2
    return {
        "true": f"{value:.3f}",
        "bias": f"{estimates.mean() - value:+.3f}",
        "coverage": f"{((lows <= value) & (value <= highs)).sum() / len(intervals):.1%}",
        "mean half-width": f"{radii.mean():.3f}",
        "largest": f"{radii.max():.3f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("truth", type=Path)
    parser.add_argument("coding")
    parser.add_argument("runs", type=Path, nargs=2)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--all-samples", action="store_true", help="Not only 200 points.")
    arguments = parser.parse_args()
    truth = _load_truth(arguments.truth, arguments.coding, arguments.runs[0])
    first, second = (_Masks.load(run, truth) for run in arguments.runs)
    true_values = _compute_true_values(truth, first, second)
    sampler = first.create_sampler()
    unsurveyed = first.create_sampler(is_surveyed=False)
    resumed = [(unsurveyed, first, 23), (sampler, first, 91), (second.create_sampler(), second, 86)]
    designs = {
        "200 points": ([(sampler, first, TEST_POINT_TARGET)], 0.0),
        "before the survey": ([(unsurveyed, first, TEST_POINT_TARGET)], 0.0),
        "stopped at 37": ([(sampler, first, 37)], 0.0),
        "resumed, with unsure": (resumed, _UNSURE_RATE),
    }
    rows = []
    for title, (batches, unsure_rate) in list(designs.items())[
        : None if arguments.all_samples else 1
    ]:
        results = []
        for seed in range(arguments.draws):
            points = _simulate_answers(batches, truth, seed, unsure_rate)
            classes = ([m.classes[x.scene][x.y, x.x] for x in points] for m in (second, first))
            results.append(estimate_accuracy(list(points.values()), *classes))
        for path, value in true_values.items():
            intervals = [x[path[0]][path[1]] if path[1:] else x[path[0]] for x in results]
            names = {"sample": title, "measure": " ".join(path)}
            rows.append(names | _describe_intervals(intervals, value))
    print(format_text_table(rows))


if __name__ == "__main__":
    main()
