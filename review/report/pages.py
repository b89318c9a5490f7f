"""The pages that tasks write. They open offline, and need only the pictures beside them."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np

from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.codings import CLEAR, NODATA, SHADOW, THICK, THIN
from cloudtag.data.labels.points import select_training_points
from cloudtag.review import pictures
from cloudtag.review.accuracy.changes import CHANGE_COLOURS
from cloudtag.review.accuracy.evidence import RunEvidence
from cloudtag.review.accuracy.summary import describe_basis, list_remarks, tabulate_accuracy
from cloudtag.review.evaluation.comparison import DETAIL_HEADINGS, ERROR_COLOURS, HEADINGS
from cloudtag.review.evaluation.sparse_labels import LabelOutcome
from cloudtag.review.report.curves import smooth_losses
from cloudtag.review.report.sheets import CROP, STAGES

_MAX_LISTED_ROWS = 500
_LEGEND = {
    "cloud": ("cloud", THICK),
    "thick": ("thick cloud", THICK),
    "thin": ("thin cloud", THIN),
    "shadow": ("shadow", SHADOW),
}
# They are locations, which do not affect the masks, and a URL may hold a signature.
_UNLISTED_SETTINGS = ("scenes", "out", "cluster")
_MIN_VIEW_WIDTH = 256


@dataclass(frozen=True)
class Report:
    """`record` is the content of `run.json`, and `tags` counts the tiles by their tag.

    `scenes` are the summary's rows, each with its `picture`, that picture's `sheet` (None if 0.1.0
    made it), its `bounds`, its doubtful `regions` and the rows of its `contradicted` tags.
    """

    scenes: Sequence[Mapping[str, Any]]
    skipped: Sequence[tuple[str, str]]  # names and reasons
    classes: Sequence[str]
    record: Mapping[str, Any]
    tags: Mapping[str, int]
    losses: Mapping[str, Sequence[float]]
    contradicted: Sequence[Mapping[str, Any]]
    retained_count: int  # the masks that earlier runs made
    accuracy: Mapping[str, Any] | None  # the content of `accuracy.json`
    evidence: RunEvidence


def render_report(report: Report) -> str:
    entries = dict(_LEGEND[name] for name in report.classes if name in _LEGEND)
    sheets = [scene["sheet"] for scene in report.scenes if scene["sheet"]]
    settings = report.record["settings"].items()
    comparisons = {} if report.evidence.kept_start else report.evidence.comparisons
    changes = dict(sorted(comparisons.items(), key=lambda item: -item[1].changed))
    return _render(
        "report.html",
        report=report,
        accuracy=report.accuracy,
        changes=changes,
        change_maps={
            name: base64.b64encode(x.change_map).decode()
            for name, x in list(changes.items())[:_MAX_LISTED_ROWS]
            if x.change_map
        },
        change_legend=dict(CHANGE_COLOURS.values()),
        point_count=sum(map(len, select_training_points(report.evidence.points).values())),
        unused=[row for row in report.contradicted if _is_unused(row)],
        contradicted=[row for row in report.contradicted if not _is_unused(row)],
        scenes=sorted(report.scenes, key=lambda scene: -(scene["doubt"] or 0)),
        numbers={scene["scene"]: number for number, scene in enumerate(report.scenes)},
        settings={k: v for k, v in settings if k not in _UNLISTED_SETTINGS and v != ""},
        view=max([_MIN_VIEW_WIDTH, *(sheet.scene.first.shape[1] for sheet in sheets)]),
        crop=CROP,
        crops=max((len(sheet.crops) for sheet in sheets), default=0),
        has_false_colour=any(row.count > 3 for x in sheets for row in (x.scene, *x.crops)),
        stages=STAGES if any(sheet.stages for sheet in sheets) else (),
        legend={name: pictures.TINTS[code] for name, code in entries.items()}
        | {"no data": pictures.CLASS_COLOURS[NODATA]},
        stage_legend={
            name: pictures.CLASS_COLOURS[code]
            for name, code in ({"clear": CLEAR} | entries).items()
        },
        scale=[
            tuple(rgb) for rgb in pictures.render_heatmap(np.linspace(0, 1, 9)[None])[0].tolist()
        ],
        curves={title: _create_curve(losses) for title, losses in report.losses.items()},
        get_tile=lambda tag, bounds: Box.create_square(tag["y"], tag["x"], tag["size"]) & bounds,
    )


def render_evaluation(
    metrics: Mapping[str, Any],
    maps: Mapping[str, str],
    scenes: Mapping[str, str],
    origin: Mapping[str, str],
) -> str:
    """Return the page of an evaluation against truth masks.

    Args:
        metrics: The content of `metrics.json`.
        maps: The path of each scene's error map.
        scenes: The path of the image of each scene that has one.
        origin: What was scored, as text by title.
    """
    scored = {name: scores for name, scores in metrics["scenes"].items() if scores["pixels"]}
    error_counts = {
        name: round(x["pixels"] * (1 - x["overall_accuracy"])) for name, x in scored.items()
    }
    no_pixel = "No pixel is valid in both its mask and its truth."
    return _render(
        "evaluation.html",
        metrics=metrics,
        scenes=sorted(scored.items(), key=lambda scene: -error_counts[scene[0]]),
        origin=origin,
        wrong=error_counts,
        unscored=metrics.get("skipped", {})
        | {name: no_pixel for name in metrics["scenes"] if name not in scored}
        | dict.fromkeys(metrics.get("without_truth", ()), "--truth has no file of this name.")
        | dict.fromkeys(metrics.get("without_mask", ()), "--masks has no file of this name."),
        maps=maps,
        pictures=scenes,
        headings=HEADINGS | DETAIL_HEADINGS,
        legend=dict(ERROR_COLOURS.values()),
    )


def render_label_evaluation(
    metrics: Mapping[str, Any],
    outcomes: Mapping[str, Sequence[LabelOutcome]],
    bounds: Mapping[str, Box],
    scenes: Mapping[str, str],
    origin: Mapping[str, str],
) -> str:
    """Return the page of an evaluation against points or tags.

    Args:
        metrics: The content of `metrics.json`.
        outcomes: The outcomes of each scene's labels.
        bounds: Each scene's bounds.
        scenes: The path of the image of each scene that has one.
        origin: What was scored, as text by title.
    """
    return _render(
        "label_evaluation.html",
        metrics=metrics,
        accuracy=metrics.get("accuracy"),
        scenes=sorted(metrics["scenes"].items(), key=lambda x: x[1]["agreeing"] - x[1]["labels"]),
        unscored=metrics.get("skipped", {}),
        outcomes=outcomes,
        bounds=bounds,
        pictures=scenes,
        origin=origin,
        legend={"agrees": (70, 170, 255), "disagrees": (255, 120, 0)},
    )


def _is_unused(row: Mapping[str, Any]) -> bool:
    return str(row.get("status")).startswith("set aside")


def _render(template: str, **values: object) -> str:
    return _get_environment().get_template(template).render(values)


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # The page's policy lets only the script with this hash run.
    script = files(__package__).joinpath("templates/list.js").read_text("utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals |= {
        "script": script,
        "script_hash": script_hash,
        "max_listed_rows": _MAX_LISTED_ROWS,
        "describe_basis": describe_basis,
        "list_remarks": list_remarks,
        "tabulate_accuracy": tabulate_accuracy,
    }
    return environment


def _create_curve(losses: Sequence[float]) -> dict[str, Any]:
    """Return a line's points in a box of 100 by 100."""
    steps, means = smooth_losses(losses)
    highest = max(means.max(), 1e-9)
    points = np.column_stack([100 * steps / len(losses), 100 - 100 * means / highest])
    return {
        "points": " ".join(f"{x:.1f},{y:.1f}" for x, y in points),
        "steps": len(losses),
        "first": means[0],
        "last": means[-1],
    }
