"""What each kind of answer buys: mIoU against the number of tags, points and drawn tiles.

The answers are simulated from the truth of the corpus's validation split. Every third location of
a set gets none, and is scored separately. Results are kept in `--keep`, and are not run again.
"""

import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from statistics import mean

import numpy as np

from benchmarks.runs import format_table, parse_command_line
from benchmarks.scene_sets import SceneSet, find_validation_sets
from benchmarks.simulated_answers import Annotator
from cloudtag import load_model, train
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.files import read_json, remove_path, write_json
from cloudtag.data.io.tables import Table
from cloudtag.data.labels.codings import CODINGS
from cloudtag.data.labels.masks import read_classes
from cloudtag.data.scenes.scene import Scene
from cloudtag.fusion.layers import create_mask_layers
from cloudtag.fusion.settings import MaskSettings, MethodSettings
from cloudtag.pipeline import BuildPseudoLabels
from cloudtag.pipeline.config import LabellingConfig
from cloudtag.pipeline.execution.threads import map_parallel
from cloudtag.pipeline.state.layout import REFINER
from cloudtag.pipeline.steps.labelling.run import LabellingRun
from cloudtag.pipeline.steps.labelling.stages import STAGES
from cloudtag.pipeline.steps.labelling.survey import survey_inputs
from cloudtag.pixel_nets.prediction import Predictor
from cloudtag.pixel_nets.registry import READY_MODEL
from cloudtag.review.evaluation.scores import (
    compute_class_scores,
    compute_cloud_scores,
    compute_confusion_matrix,
)

Scores = dict[str, float]
Results = Mapping[tuple[str, str, int], Scores]  # by set, kind and count: the mean over the seeds

KINDS = {"tags": (1, 0), "points": (0, 1), "both": (1 / 3, 2 / 3), "drawn": (0, 0)}
"""The fractions of the answers that are tags and points. The suffix `-wrong` adds mistakes."""
_MISTAKE_RATE = 0.1
_GROUPS = {"annotated": "annotated scenes", "other": "other locations"}
# The adapted model does not depend on the first pass, so that is neither trained nor run.
_TRAINING_STAGES = ("Ingest", "PredictStart", "TrainSceneNet", "TrainRefiner")
_METHOD = MethodSettings(scene_net=replace(MethodSettings().scene_net, preview_steps=0))


@dataclass(frozen=True)
class Experiment:
    """One set, with the location of each scene and a directory for its runs."""

    scene_set: SceneSet
    locations: Mapping[str, str]
    directory: Path
    _images: dict[tuple[str, tuple[str, ...]], np.ndarray] = field(default_factory=dict)

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        names = self.scene_set.names
        others = sorted({self.locations[name] for name in names})[2::3]
        return {
            group: [
                name for name in names if (self.locations[name] in others) == (group == "other")
            ]
            for group in _GROUPS
        }

    @cached_property
    def annotator(self) -> Annotator:
        names = self.groups["annotated"]
        start = {name: self._ready_layers[name] for name in names}
        return Annotator({name: self._scenes[name] for name in names}, self._truth, start)

    def link_scenes(self, group: str) -> Path:
        """Return a directory of links to the scenes of `group`."""
        directory = self.directory / group
        directory.mkdir(parents=True, exist_ok=True)
        for path in (self._scenes[name].path for name in self.groups[group]):
            if not (link := directory / path.name).exists():
                link.symlink_to(path)
        return directory

    def write_answers(self, kind: str, count: int, seed: int) -> dict[str, Path]:
        """Write `count` answers of `kind`, and return the options that name their files."""
        kind, _, suffix = kind.partition("-")
        mistake_rate = _MISTAKE_RATE if suffix else 0
        options = {"corrections": self.directory / "drawn"}
        remove_path(options["corrections"])
        options["corrections"].mkdir(parents=True)
        if kind == "drawn":
            self.annotator.write_drawn_tiles(options["corrections"], count, seed)
            return options
        writers = {"tags": self.annotator.write_tags, "points": self.annotator.write_points}
        paths = {name: self.directory / f"{name}.csv" for name in writers}
        for name, fraction in zip(writers, KINDS[kind], strict=True):
            if fraction:
                writers[name](paths[name], round(fraction * count), seed, mistake_rate)
            else:
                del paths[name]
        return paths

    def measure(self, kind: str, count: int, seed: int) -> Scores:
        """Return the scores after `count` answers of `kind`, or the ready model's for 0."""
        record = self.directory / f"{kind}-{count}-{seed}.json"
        if not record.exists():
            layers = self.predict(self._adapt(kind, count, seed)) if count else self._ready_layers
            write_json(record, self.score(layers))
            print(self.directory.name, kind, count, seed, read_json(record), file=sys.stderr)
        return read_json(record)

    def predict(self, file: Path, names: Iterable[str] = ()) -> dict[str, np.ndarray]:
        """Return the classes and percent that the model in `file` gives `names`, or all scenes."""
        model = load_model(file, "cpu")

        def predict_scene(name: str) -> np.ndarray:
            predictor = Predictor.create(model, self._scenes[name])
            read_image = partial(self._read_image, name, predictor.bands)
            predictor = replace(predictor, read_working=read_image)
            encoded = predictor.predict_window(predictor.working_bounds).encoded
            return create_mask_layers(encoded, MaskSettings())[1:]

        names = list(names or self._scenes)
        return dict(zip(names, map_parallel("Masking", predict_scene, names), strict=True))

    def score(self, layers: Mapping[str, np.ndarray]) -> Scores:
        """Return the pooled mIoU, and any shadow F1, of each group that has `layers`."""
        coding = CODINGS[self.scene_set.coding]
        scores = {}
        for group, names in self.groups.items():
            if names[0] in layers:
                matrix = sum(compute_confusion_matrix(layers[x][0], self._truth[x]) for x in names)
                scores[group] = compute_cloud_scores(matrix)["miou"]
                if coding.has_shadow and group == "annotated":
                    scores["shadow"] = compute_class_scores(matrix, coding)["shadow"]["dice"]
        return scores

    @cached_property
    def _scenes(self) -> dict[str, Scene]:
        return {name: self.scene_set.open(name) for name in self.scene_set.names}

    @cached_property
    def _truth(self) -> dict[str, np.ndarray]:
        coding = self.scene_set.coding
        return {
            name: read_classes(self.scene_set.truth[name], coding, x.grid, x.grid.bounds)
            for name, x in self._scenes.items()
        }

    @cached_property
    def _ready_layers(self) -> dict[str, np.ndarray]:
        return self.predict(READY_MODEL)

    def _read_image(self, name: str, bands: tuple[str, ...], box: Box) -> np.ndarray:
        """Read from a cache, since decoding takes as long as masking. No set is resampled."""
        if (name, bands) not in self._images:
            scene = self._scenes[name]
            self._images[name, bands] = scene.read_stack(bands, scene.grid.bounds)
        return self._images[name, bands][:, *box.slices].copy()

    def _adapt(self, kind: str, count: int, seed: int) -> Path:
        out = self.directory / "out"
        options = self.write_answers(kind, count, seed)
        task = BuildPseudoLabels(
            scenes=self.link_scenes("annotated"), out=out, seed=seed, **options
        )
        config = replace(task.build_config(LabellingConfig), method=_METHOD)
        plan = survey_inputs(config, "")
        for stage in STAGES:
            if stage.name in _TRAINING_STAGES:
                run = LabellingRun(config, plan, STAGES)
                if not run.is_done(stage):
                    run.execute(stage)
        return out / REFINER


def create_experiments(corpus: Path, splits: str, work: Path) -> dict[str, Experiment]:
    """Return the experiment of each validation set. `splits` is the corpus's table of scenes."""
    rows = Table.read(Path(splits), ("scene", "location")).iterate_rows()
    locations = {row.cells["scene"]: row.cells["location"] for row in rows}
    sets = find_validation_sets(corpus)
    return {name: Experiment(sets[name], locations, work / name) for name in sets}


def plot_results(results: Results, path: Path) -> None:
    """Write a figure to `path`, with a column for each set and a row for each group of scenes."""
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(name for name, _, _ in results))
    counts = sorted({count for _, _, count in results if count})
    figure = Figure(figsize=(3.4 * len(names), 5.6), layout="constrained")
    grid = figure.subplots(len(_GROUPS), len(names), squeeze=False, sharex=True)
    for axes, (group, name) in zip(grid.flat, product(_GROUPS, names), strict=True):
        for kind, marker in zip(KINDS, "s^Do", strict=True):
            curve = {x: results[name, kind, x][group] for x in counts if (name, kind, x) in results}
            label = "drawn tiles" if kind == "drawn" else kind
            axes.plot(list(curve), list(curve.values()), marker=marker, markersize=4, label=label)
        axes.axhline(results[name, "ready", 0][group], color="grey", ls="--", label="ready model")
        axes.set(title=f"{name}, {_GROUPS[group]}", xscale="log")
        axes.set_xticks(counts, map(str, counts))
        axes.minorticks_off()
        axes.title.set_fontsize(10)
    figure.supxlabel("Answers, simulated from the truth", fontsize=10)
    figure.supylabel("mIoU", fontsize=10)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=5)
    figure.savefig(path, dpi=100)


def read_results(experiments: Sequence[Experiment]) -> tuple[Results, str]:
    """Return the mean scores of all runs that `experiments` have recorded, and their table."""
    runs: dict[tuple[str, str, int], list[Scores]] = {}
    for experiment in experiments:
        for record in experiment.directory.glob("*-*-*.json"):
            kind, count, _ = record.stem.rsplit("-", 2)
            key = experiment.directory.name, kind, int(count)
            runs.setdefault(key, []).append(read_json(record))
    results = {
        key: {name: mean(x[name] for x in runs[key]) for name in runs[key][0]}
        for key in sorted(runs)
    }
    rows = [
        (*key, len(runs[key]), *(scores.get(name, "") for name in (*_GROUPS, "shadow")))
        for key, scores in results.items()
    ]
    header = ("Set", "Kind", "Answers", "Seeds", *_GROUPS.values(), "Shadow F1")
    return results, format_table(header, rows)


def compare_segmenters(experiment: Experiment, kind: str, steps: str, seed: int) -> Scores:
    """Train `dual-path` on the labels of 300 answers of `kind`, and on the same scenes' truth."""
    truth = experiment.directory / "truth"
    truth.mkdir(parents=True, exist_ok=True)
    for name in experiment.groups["annotated"]:
        shutil.copy(experiment.scene_set.truth[name], truth)
    sources = {
        "labels": experiment.write_answers(kind, 300, seed),
        "truth": {"masks": truth, "coding": experiment.scene_set.coding},
    }
    scores = {}
    for source, options in sources.items():
        out = experiment.directory / f"dual-path-from-{source}"
        scenes = experiment.link_scenes("annotated")
        file = train(scenes, out=out, net="dual-path", steps=int(steps), seed=seed, **options).model
        layers = experiment.predict(file, experiment.groups["other"])
        scores[source] = experiment.score(layers)["other"]
    return scores


def main() -> None:
    choices = {
        "sets": ["adtcs", "cloudsen12", "oncloudn"],
        "kinds": [*KINDS, "tags-wrong", "points-wrong"],
        "counts": ["25", "100", "300", "1000"],
        "seeds": ["0", "1", "2"],
        "dual_path_steps": ["500"],
    }
    defaults = {"splits": "splits.csv", "plot": "annotation-cost.png"}
    with parse_command_line(__doc__, **choices, **defaults) as (options, work):
        experiments = create_experiments(options.data, options.splits, work)
        for name in options.sets:
            experiments[name].measure("ready", 0, 0)
            for seed, count, kind in product(options.seeds, options.counts, options.kinds):
                experiments[name].measure(kind, int(count), int(seed))
        results, table = read_results([experiments[name] for name in options.sets])
        print(table)
        plot_results(results, Path(options.plot))
        for steps, seed in product(options.dual_path_steps, options.seeds):
            scores = compare_segmenters(experiments["adtcs"], "points", steps, int(seed))
            print(f"mIoU of dual-path after {steps} steps with seed {seed}, from: {scores}")


if __name__ == "__main__":
    main()
