"""The work of Evaluate: compare each pair of masks, and publish the scores."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from cloudtag.data.errors import CodingError, MaskError, SceneError
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.locations import Location
from cloudtag.data.io.redaction import redact_urls
from cloudtag.data.io.tables import format_csv
from cloudtag.data.labels.cloud_layers import CLOUD_LAYERS
from cloudtag.data.labels.codings import resolve_coding_name
from cloudtag.pipeline.execution.messages import format_reasons
from cloudtag.pipeline.execution.threads import map_parallel
from cloudtag.pipeline.state.completion import Completion
from cloudtag.pipeline.state.layout import (
    ERROR_MAPS,
    EVALUATION,
    LAYERS,
    METRICS,
    METRICS_TABLE,
    get_image_name,
    require_short_name,
)
from cloudtag.pipeline.state.outputs import Outputs
from cloudtag.pipeline.state.records import RunRecord
from cloudtag.pipeline.state.stale_evaluation import ScoredMasks
from cloudtag.review.evaluation.comparison import (
    compare_mask,
    compute_metrics,
    flatten_metrics,
    pair_files,
)
from cloudtag.review.report.pages import render_evaluation
from cloudtag.review.report.sheets import extract_scene_jpeg

Score = TypeVar("Score")


@dataclass(frozen=True)
class Evaluation:
    """The files of an evaluation.

    Attributes:
        output_directory: Where they are written.
        key: The hash of the options and input files, under which they are recorded.
        masks: The file of each scored mask, by scene.
        bounds: The bounds of each of those scenes.
    """

    output_directory: Path
    key: str
    masks: Mapping[str, Location]
    bounds: Mapping[str, Box]

    @property
    def pictures(self) -> dict[str, str]:
        """The path of the true-colour image of each scene that has one."""
        return {name: f"{ERROR_MAPS}/{name}.jpg" for name in self._report_images}

    def publish(
        self, metrics: Mapping[str, Any], page: str, images: Mapping[str, bytes] | None = None
    ) -> None:
        """Write `metrics`, the HTML `page`, the pictures, and further `images` by their path."""
        outputs = Outputs(self.output_directory)
        key = self.key
        images = images or {}
        scene_by_picture = {path: name for name, path in self.pictures.items()}
        other_files = [EVALUATION, METRICS_TABLE, *images, *scene_by_picture]
        outputs.require_free([METRICS, *other_files])

        def publish_image(path: str) -> None:
            if name := scene_by_picture.get(path):
                sheet = self._report_images[name].read_bytes()
                outputs.publish_bytes(path, key, extract_scene_jpeg(sheet, self.bounds[name]))
            else:
                outputs.publish_bytes(path, key, images[path])

        map_parallel(
            "Writing images", publish_image, [*images, *scene_by_picture], may_use_processes=True
        )
        outputs.discard_others(ERROR_MAPS, set(other_files))
        outputs.publish_text(EVALUATION, key, page)
        scored = ScoredMasks.hash_masks(self._local_masks.values(), self.output_directory)
        outputs.publish_text(METRICS_TABLE, key, format_csv(flatten_metrics(metrics)), scored)
        completion = Completion.create(outputs, other_files, {}, metrics.get("skipped", {}))
        outputs.publish_text(METRICS, key, json.dumps(metrics, indent=2), completion)

    @property
    def _local_masks(self) -> dict[str, Path]:
        return {name: x for name, x in self.masks.items() if isinstance(x, Path) and x.is_file()}

    @cached_property
    def _report_images(self) -> dict[str, Path]:
        masks = self._local_masks.items()
        return {name: image for name, mask in masks if (image := _find_report_image(mask))}


def evaluate_all(
    masks: Path, truth: Location, coding: str, output_directory: Path, key: str
) -> None:
    """Score each mask against its truth, and publish the metrics and the error maps.

    Args:
        masks: The directory of the masks, or one mask.
        truth: The reference masks, named after their scenes, or the products that hold them.
        coding: The name of the truth's coding.
        output_directory: Where the results are written.
        key: The hash of the options and input files, under which the result is recorded.
    """
    coding = resolve_coding_name(coding)
    pairs, unpaired = pair_files(masks, truth, coding)
    paths = {name: mask for name, (mask, _) in pairs.items()}
    is_local = coding not in CLOUD_LAYERS and all(isinstance(x, Path) for _, x in pairs.values())
    compared, skipped = score_scenes(
        "Scoring", paths, lambda x: compare_mask(pairs[x], coding), is_local
    )
    metrics = compute_metrics(compared, coding) | unpaired
    metrics |= {"skipped": skipped} if skipped else {}
    scored = {name: paths[name] for name in compared}
    bounds = {name: comparison.bounds for name, comparison in compared.items()}
    evaluation = Evaluation(output_directory, key, scored, bounds)
    maps = {name: f"{ERROR_MAPS}/{name}.png" for name in compared}
    origin = describe_origin(masks, scored.values(), f"{truth}, in the coding {coding}")
    page = render_evaluation(metrics, maps, evaluation.pictures, origin)
    evaluation.publish(metrics, page, {maps[name]: x.error_map for name, x in compared.items()})


def score_scenes(
    title: str,
    masks: Mapping[str, Location],
    score: Callable[[str], Score],
    is_local: bool,
    skipped: Mapping[str, str] | None = None,
) -> tuple[dict[str, Score], dict[str, str]]:
    """Return each scene's result, and why the others are skipped. Raise if no scene has one.

    Args:
        title: The title of the progress bar.
        masks: The file of each scene's mask.
        score: Computes the result for a scene's name, in parallel.
        is_local: Whether `score` reads no URL, so that it may run in worker processes.
        skipped: The reason for each scene that has been skipped already.
    """

    def try_score(name: str) -> Score | Exception:
        try:
            require_short_name(name, masks[name])
            return score(name)
        except (MaskError, SceneError) as error:
            return error

    values = map_parallel(title, try_score, list(masks), may_use_processes=is_local)
    results = dict(zip(masks, values, strict=True))
    scores = {name: x for name, x in results.items() if not isinstance(x, Exception)}
    reasons = {**(skipped or {}), **{x: str(results[x]) for x in results if x not in scores}}
    # One file with invalid values among valid files is damaged. More indicate a wrong --coding.
    miscoded = [x for x in results.values() if isinstance(x, CodingError)]
    if len(miscoded) > (len(scores) > 1):
        raise miscoded[0]
    if not scores:
        raise MaskError(f"No scene can be scored.\n{format_reasons(reasons.values())}")
    return scores, reasons


def describe_origin(root: Path, masks: Iterable[Location], truth: str) -> dict[str, str]:
    """Return what the page says of the `masks` in `root`, of their models, and of the `truth`."""
    runs = {x.parent.parent for x in masks if isinstance(x, Path) and x.parent.name in LAYERS}
    models = [_describe_model(record) for run in sorted(runs) if (record := RunRecord.read(run))]
    model = "; ".join(models) or "Unknown: the masks are not in the directory of a cloudtag run"
    return {"Masks": str(root), "Model": model, "Truth": redact_urls(truth)}


def _describe_model(record: RunRecord) -> str:
    model = record.refiner or record.model
    is_ready = record.task == "PredictMasks" and not record.settings.get("model")
    name = "The ready model" if is_ready else model.file
    return f"{name} (SHA-256 {model.sha256[:12]}), in the last run of {record.task} there"


def _find_report_image(mask: Path) -> Path | None:
    """Return the report's image of the scene of `mask`, if that is in a run's output directory."""
    run = Outputs(mask.parent.parent)
    name = get_image_name(mask.stem)
    return run.root / name if mask.parent.name in LAYERS and run.read_receipt(name) else None
