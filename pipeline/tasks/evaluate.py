"""Score masks against truth."""

from collections.abc import Iterable
from pathlib import Path

import luigi

from cloudtag.data.io.files import read_json
from cloudtag.data.io.locations import Location, parse_location
from cloudtag.data.labels.cloud_layers import list_mask_dependencies
from cloudtag.data.scenes.watched_files import list_watched_files
from cloudtag.pipeline.options import OutOptions, PointOptions, list_with_sidecars
from cloudtag.pipeline.parameters import LocalPath, PathOrUrl, check_option, expand_path
from cloudtag.pipeline.state.layout import METRICS
from cloudtag.pipeline.tasks.base import CloudtagTask, log
from cloudtag.pipeline.tasks.targets import Result

_LABEL_SUFFIXES = (".csv", ".tsv", ".txt", ".geojson", ".gpkg", ".shp")  # `.json` is STAC


class Evaluate(OutOptions, PointOptions, CloudtagTask):
    """Score masks against truth masks, points or tags, in `metrics.json` and `evaluation.html`."""

    masks = LocalPath("", description="A run's masks/ or, for scores per class, classes/.")
    truth = PathOrUrl(
        "", description="Directory of masks named as the scenes; products; or points or tags."
    )
    tags = LocalPath("", description="A tag file to score against, instead of --truth.")
    scenes = PathOrUrl(
        "", description="With points or tags: their scenes, if the masks are on another grid."
    )
    coding = luigi.Parameter(
        "",
        description="The truth's or, with points or tags, the masks': binary, cloudtag, sparcs, "
        "biome, gf1-whu, cloudsen12, scl or qa-pixel.",
    )

    def list_input_files(self) -> Iterable[Location]:
        masks = expand_path(self.masks)
        if not (label_file := self._label_file):
            truth = list_mask_dependencies(parse_location(self.truth), self.coding, "--truth")
            return [*list_mask_dependencies(masks, "", "--masks"), *truth]
        scenes = list_watched_files(parse_location(self.scenes)) if self.scenes else []
        mask_files = list_mask_dependencies(masks, self.coding, "--masks")
        return [*mask_files, *list_with_sidecars(label_file), *scenes]

    def output(self) -> Result:
        return Result(self.output_directory, METRICS, self.compute_input_key)

    def run(self) -> None:
        from cloudtag.data.labels.points import is_point_file
        from cloudtag.pipeline.steps.evaluate import evaluate_all
        from cloudtag.pipeline.steps.evaluate_labels import LabelTruth, evaluate_labels

        self.require_options("masks")
        given = [name for name in ("truth", "points", "tags") if getattr(self, name)]
        check_option(len(given) < 2, "Give only one of --truth, --points and --tags.")
        masks = expand_path(self.masks)
        destination = self.output_directory, self.compute_input_key()
        if path := self._label_file:
            has_points = is_point_file(path) if self.truth else bool(self.points)
            scenes = parse_location(self.scenes) if self.scenes else None
            evaluate_labels(masks, LabelTruth(path, has_points, scenes), self.coding, *destination)
        else:
            # No default coding: the same numbers mean different things in different data sets.
            self.require_options("truth", "coding")
            evaluate_all(masks, parse_location(self.truth), self.coding, *destination)
        self.finish()

    def log_result(self, prefix: str) -> None:
        from cloudtag.review.evaluation.comparison import format_metrics
        from cloudtag.review.evaluation.sparse_labels import format_label_metrics

        directory = self.output_directory
        metrics = read_json(directory / METRICS)
        log.info("%s", (format_label_metrics if self._label_file else format_metrics)(metrics))
        for missing in ("truth", "mask"):
            if names := metrics.get(f"without_{missing}"):
                log.info("Not scored, with no %s: %d, such as %s.", missing, len(names), names[0])
        log.info("Scores: %s and %s", directory / METRICS, directory / "metrics.csv")
        log.info("Maps of the errors: %s", directory / "evaluation.html")

    @property
    def _label_file(self) -> Path | None:
        """The file of points or tags that is the truth, if the truth is not rasters."""
        if path := self.points or self.tags:
            return expand_path(path)
        truth = parse_location(self.truth)
        is_label_file = isinstance(truth, Path) and truth.suffix.casefold() in _LABEL_SUFFIXES
        return expand_path(self.truth) if is_label_file else None
