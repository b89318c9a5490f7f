"""The three main tasks as functions. Their keywords are the options of the `cloudtag` command."""

import logging
import sys
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from cloudtag.data.errors import CloudtagError, spell_as_keywords
from cloudtag.data.io.files import read_json
from cloudtag.data.io.handles import close_idle_datasets
from cloudtag.data.shared_context import share_context
from cloudtag.keywords import File, LabelKeywords, MaskKeywords, TrainKeywords
from cloudtag.pipeline import BuildPseudoLabels, PredictMasks, TrainSegmenter
from cloudtag.pipeline.execution.command_line import get_user_message
from cloudtag.pipeline.execution.messages import SkippedScenesError
from cloudtag.pipeline.state.layout import ACCURACY, REFINER
from cloudtag.pipeline.tasks.invocation import create_task
from cloudtag.pipeline.tasks.targets import Masks

if TYPE_CHECKING:
    from cloudtag.pixel_nets.model import Model

_Task = TypeVar("_Task", BuildPseudoLabels, PredictMasks, TrainSegmenter)


@dataclass(frozen=True)
class Results:
    """What `mask`, `label` and `train` return.

    Attributes:
        masks: The GeoTIFF of each scene's cloud mask, by the scene's name.
        classes: Likewise, of its classes.
        probability: Likewise, of its cloud probability.
        skipped: Why each scene that could not be used was skipped, by its name.
        model: The model file, for `mask` and `load_model`. None after `label(refine=0)`.
        summary: `summary.csv`. None, like the report, after training on your own masks.
        report: `report.html`.
        accuracy: The content of `accuracy.json`, or None if the run has no test points.
    """

    masks: Mapping[str, Path]
    classes: Mapping[str, Path]
    probability: Mapping[str, Path]
    skipped: Mapping[str, str]
    model: Path | None
    summary: Path | None
    report: Path | None
    accuracy: Mapping[str, Any] | None = None


def mask(
    scenes: object, model: "File | Model" = None, out: File = None, **options: Unpack[MaskKeywords]
) -> Results:
    """Mask scenes. A scene that cannot be used gives a warning, and is listed in `skipped`.

    Args:
        scenes: A path, URL, glob or pystac item, a list of those, a catalogue or a search.
        model: A model file, or a result of `load_model`. Default: the ready model.
        out: The output directory. Default: `cloudtag-out`.
        **options: Other options of `cloudtag mask`, such as `threshold`, `buffer` and `aoi`.

    Raises:
        CloudtagError: If an option is invalid, or no scene can be used.
    """
    if not isinstance(model, str | PathLike | None) and hasattr(model, "get_verified_path"):
        options = {"device": model.device, "weights": model.weights, **options}
    target = _run_task(PredictMasks, scenes, {"model": model, "out": out, **options}).output()
    return _collect_results(target, Path(read_json(Path(target.path))["model"]["file"]))


def label(
    scenes: object, tags: File = None, out: File = None, **options: Unpack[LabelKeywords]
) -> Results:
    """Adapt a model to scenes, and mask them all.

    Args:
        scenes: As for `mask`.
        tags: A CSV, GeoJSON or GeoPackage file of tile tags. Default: automatic tags.
        out: The output directory. Default: `cloudtag-out`.
        **options: Other options of `cloudtag label`, such as `points`, `corrections` and `seed`.
    """
    task = _run_task(BuildPseudoLabels, scenes, {"tags": tags, "out": out, **options})
    return _collect_results(task.output(), task.output_directory / REFINER if task.refine else None)


def train(
    scenes: object, tags: File = None, out: File = None, **options: Unpack[TrainKeywords]
) -> Results:
    """Train a segmenter on the labels that `label` gives, or on your own masks.

    Args:
        scenes: As for `mask`.
        tags: As for `label`.
        out: The output directory. Default: `cloudtag-out`.
        **options: Other options of `cloudtag train`, such as `net`, `masks` and `coding`.
    """
    task = _run_task(TrainSegmenter, scenes, {"tags": tags, "out": out, **options})
    target = task.output()
    if task.labelling:
        return _collect_results(task.labelling.output(), Path(target.path), target.skipped)
    return Results({}, {}, {}, target.skipped, Path(target.path), None, None)


def _collect_results(
    target: Masks, model: Path | None, skipped: Mapping[str, str] | None = None
) -> Results:
    layers = target.masks, target.classes, target.probability
    reports = target.directory / "summary.csv", target.directory / "report.html"
    accuracy = read_json(target.directory / ACCURACY)
    skipped = {**target.skipped, **(skipped or {})}
    return Results(*layers, skipped, model, *reports, accuracy if accuracy.get("run") else None)


def _run_task(task_class: type[_Task], scenes: object, options: Mapping[str, object]) -> _Task:
    try:
        with spell_as_keywords(), _log_to_stdout():
            flags = {"no_progress": True} if options.get("progress") is False else {}
            task = create_task(task_class, {**options, **flags, "scenes": scenes})
            task.run_in_process()
    except SkippedScenesError as error:
        warnings.warn(str(error), stacklevel=3)
    except (OSError, ModuleNotFoundError) as error:
        if message := get_user_message(error):
            raise CloudtagError(message) from error
        raise
    finally:
        close_idle_datasets()  # HDF5 would not let the caller write to an open file
    return task


@share_context
def _log_to_stdout() -> Iterator[None]:
    """Print the messages of the logger `cloudtag`, unless the caller has set up logging."""
    log = logging.getLogger("cloudtag")
    if log.hasHandlers():
        yield
        return
    original_level = log.level
    log.addHandler(handler := logging.StreamHandler(sys.stdout))
    log.setLevel(original_level or logging.INFO)
    yield
    log.removeHandler(handler)
    log.setLevel(original_level)
