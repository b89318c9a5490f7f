"""End a run: clear away what is stale, and write the summary, the report and `run.json`."""

import json
import logging
import platform
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import msgspec

from cloudtag.data.io.files import get_file_signature
from cloudtag.data.io.tables import format_csv
from cloudtag.data.labels.tags import COLUMNS
from cloudtag.data.scenes.bands import sort_bands
from cloudtag.data.scenes.dates import get_date
from cloudtag.pipeline.state import layout
from cloudtag.pipeline.state.completion import Completion
from cloudtag.pipeline.state.earlier_masks import move_scene_to_backup
from cloudtag.pipeline.state.layout import CONTRADICTED, REFINER, SCENE_NET
from cloudtag.pipeline.state.plan import Run
from cloudtag.pipeline.state.records import (
    MaskMetadata,
    ModelRecord,
    RunRecord,
    SceneRecord,
    Setting,
)
from cloudtag.pipeline.state.stale_evaluation import withdraw_stale_evaluation
from cloudtag.pipeline.steps.accuracy import measure_accuracy
from cloudtag.pipeline.steps.exports import publish_exports
from cloudtag.review.accuracy.evidence import RunEvidence
from cloudtag.review.report.pages import Report, render_report
from cloudtag.review.report.sheets import Sheet

_log = logging.getLogger("cloudtag")
_STATISTICS = ("cloud_cover", "nodata_share", "threshold", "doubt")
_DETAILS = ("tags", "reason", "assumptions", "shadow_cover", "date")
_COLUMNS = ("scene", "status", *_STATISTICS, *_DETAILS)
_LIBRARIES = ["cloudtag", "torch", "timm", "onnxruntime", "numpy", "scipy", "rasterio", "dask"]
_LIBRARIES += ["opencv-python-headless", "zarr", "luigi"]


def get_library_versions() -> dict[str, str]:
    """Return the versions of Python and of those main libraries that are installed."""
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def finish_run(
    run: Run,
    settings: Mapping[str, Setting],
    classes: Sequence[str],
    retained: Mapping[str, SceneRecord],
    skipped: Sequence[tuple[str, str]] = (),
    evidence: RunEvidence | None = None,
) -> None:
    """Publish the summary, the report and `run.json`.

    Args:
        run: The run, whose layers are published.
        settings: Its options, as they were given.
        classes: The classes of its model.
        retained: The scenes of earlier runs whose masks stay.
        skipped: The name and reason of each skipped scene, if that includes earlier runs'.
        evidence: What a labelling run knows of its accuracy, which goes into `accuracy.json`.
    """
    skipped = skipped or list(run.plan.skipped.items())
    plan = run.plan
    outputs = run.outputs
    scenes = {**retained, **run.plan.scenes}
    _remove_stale_outputs(run, scenes)
    withdraw_stale_evaluation(outputs)
    masks = {name: layout.get_layer_names(name)[0] for name in sorted(scenes)}
    metadata = {
        n: x
        for n in masks
        if (x := outputs.read_metadata(masks[n], MaskMetadata, even_if_changed=True))
    }
    if "shadow" not in classes:  # 0 would claim that there is none
        metadata |= {n: replace(metadata[n], shadow_cover=None) for n in plan.scenes}
    rows = [
        _create_row(name, scenes[name], metadata[name], len(plan.tags.get(name, [])))
        for name in metadata
    ]
    networks = {"Scene net": run.scene_net, "Second pass": run.refiner}
    record = msgspec.to_builtins(_create_run_record(run, settings, scenes))
    accuracy = measure_accuracy(run, evidence) if evidence else None
    report = Report(
        scenes=[
            row
            | {
                "picture": (image_name := layout.get_image_name(name)),
                "sheet": outputs.read_metadata(image_name, Sheet, even_if_changed=True),
                "bounds": scenes[name].bounds,
                "regions": metadata[name].doubtful_places,
                "contradicted": metadata[name].contradicted,
            }
            for name, row in zip(metadata, rows, strict=True)
        ],
        skipped=skipped,
        classes=classes,
        record=record,
        tags=Counter(tile.tag for tiles in plan.tags.values() for tile in tiles),
        losses={
            title: x.metadata.losses for title, x in networks.items() if x and x.metadata.losses
        },
        contradicted=[row for mask in metadata.values() for row in mask.contradicted],
        retained_count=len(retained),
        accuracy=accuracy,
        evidence=evidence or RunEvidence(),
    )
    rows += [
        {"scene": name, "status": "skipped", "tags": 0, "reason": reason}
        for name, reason in skipped
    ]
    summary = format_csv(sorted(rows, key=lambda row: str(row["scene"])), _COLUMNS)
    texts = {"summary.csv": summary, "report.html": render_report(report)}
    if plan.tags:
        texts[CONTRADICTED] = format_csv(report.contradicted, (*COLUMNS, "cloud_cover", "status"))
    if accuracy:
        texts[layout.ACCURACY] = json.dumps(accuracy, indent=2)
    for name, text in texts.items():
        outputs.publish_text(name, plan.input_key, text)
    if report.contradicted:
        count = len(report.contradicted)
        path = outputs.root / CONTRADICTED
        _log.info("Tags that the masks contradict: %d. They are listed in %s", count, path)
    if clipped := [name for name in plan.scenes if metadata[name].is_clipped]:
        message = "Scenes with reflectance too high to be real, which was clipped: %d, such as %s."
        _log.warning(message, len(clipped), clipped[0])
    for name, mask in metadata.items():
        record["scenes"][name] |= {"is_clipped": mask.is_clipped, "shadow_shift": mask.shadow_shift}
    names = [*texts, *(name for scene in plan.scenes for name in layout.get_result_names(scene))]
    names += [name for name, net in ((SCENE_NET, run.scene_net), (REFINER, run.refiner)) if net]
    names += publish_exports(outputs, scenes, settings)
    signatures = {
        str(path): get_file_signature(path)
        for path in (outputs.root / masks[name] for name in retained)
    }
    completion = Completion.create(
        outputs, names, plan.signatures | signatures, plan.skipped, plan.attempt
    )
    outputs.publish_text(
        layout.RUN_RECORD, plan.input_key, msgspec.json.format(json.dumps(record)), completion
    )


def _create_row(name: str, scene: SceneRecord, mask: MaskMetadata, tags: int) -> dict[str, object]:
    statistics = {column: getattr(mask, column) for column in (*_STATISTICS, "shadow_cover")}
    assumptions = "; ".join((*scene.notes, *mask.fill_notes))
    return {
        "scene": name,
        "status": "ok",
        **statistics,
        "tags": tags,
        "assumptions": assumptions,
        "date": get_date(scene.acquired),
    }


def _create_run_record(
    run: Run, settings: Mapping[str, Setting], scenes: dict[str, SceneRecord]
) -> RunRecord:
    plan = run.plan
    refiner = run.refiner
    return RunRecord(
        format_version=layout.FORMAT_VERSION,
        task=plan.task,
        labels="model-labelled",
        settings=dict(settings),
        bands=list(sort_bands(band for x in scenes.values() for band in plan.get_bands(x))),
        values=plan.values,
        stretch=plan.stretch,
        model=ModelRecord(plan.model_file or SCENE_NET, run.model_digest, plan.steps or None),
        refiner=ModelRecord(REFINER, refiner.digest, refiner.metadata.steps) if refiner else None,
        automatic_tags=plan.has_auto_tags,
        corrected_scenes=sorted(plan.corrections),
        scenes=scenes,
        skipped=plan.skipped,
        versions=get_library_versions(),
        seconds=plan.seconds,
    )


def _remove_stale_outputs(run: Run, scenes: Mapping[str, SceneRecord]) -> None:
    """Withdraw the layers of scenes that have left the run, and delete stores that are stale."""
    files = (
        name
        for directory in (*layout.LAYERS, layout.REPORT_IMAGES)
        for name in run.outputs.list_names(directory)
    )
    for scene in sorted({Path(name).stem for name in files} - scenes.keys()):
        cause = "cannot be used" if scene in run.plan.skipped else "has changed or has left the run"
        move_scene_to_backup(run.outputs, scene, f"its scene {cause}")
    run.remove_stale_stores()
