"""The routes of the panel that every page has: the state of the loop, and the run."""

from dataclasses import asdict

from flask import Blueprint, Response, jsonify, request

from cloudtag.data.labels.points import Split
from cloudtag.data.labels.tiles import TileTag
from cloudtag.review.tagging.changes import ChangeCounter
from cloudtag.review.tagging.masks import MaskProvider
from cloudtag.review.tagging.next_step import TARGET_POINT_COUNTS, LoopState, choose_next_step
from cloudtag.review.tagging.order import TARGET_COUNTS
from cloudtag.review.tagging.point_accuracy import AccuracyTracker
from cloudtag.review.tagging.points import PointSession
from cloudtag.review.tagging.runs import Runner, RunState
from cloudtag.review.tagging.session import TaggingSession


def create_status_routes(
    masks: MaskProvider,
    changes: ChangeCounter,
    runner: Runner,
    sessions: tuple[TaggingSession, PointSession] | None,
) -> Blueprint:
    """Return the routes that report the state of the loop, and start and cancel a run.

    Args:
        masks: The masks that the pages show.
        changes: Counts what the last run changed.
        runner: Runs the labelling.
        sessions: The tags and the points, or None if only the viewer is served.
    """
    routes = Blueprint("status", __name__)
    tracker = AccuracyTracker(masks)

    @routes.get("/status")
    def get_status() -> Response:
        activity = runner.get_activity()
        commands = runner.get_commands()
        run = masks.get_run()
        changed = changes.get_counts().values()
        status: dict[str, object] = {
            "activity": asdict(activity),
            "commands": asdict(commands),
            "runVersion": run.version,
            "keptStart": run.kept_start,
        }
        if changed and None not in changed:
            counts = list(filter(None, changed))
            status["changes"] = {"pixelCount": sum(counts), "sceneCount": len(counts)}
        if not sessions:
            return jsonify(status)
        tags, points = sessions
        state = LoopState(
            tag_counts=tags.count_tags(),
            exhausted_tags=tags.list_exhausted_tags(),
            point_counts=points.count_points(),
            disputed_count=sum(x.is_disputed for x in tags.get_saved_tags().values()),
            is_running=activity.state is RunState.RUNNING,
            has_run=run.is_labelling,
            is_up_to_date=commands.is_up_to_date,
            has_kept_start=bool(run.kept_start),
        )
        accuracy, is_pending = tracker.estimate(points.get_points())
        return jsonify(
            **status,
            tags={x: {"count": state.tag_counts[x], "target": TARGET_COUNTS[x]} for x in TileTag},
            points={
                x: {"count": state.point_counts[x], "target": TARGET_POINT_COUNTS[x]} for x in Split
            },
            disputedCount=state.disputed_count,
            accuracy=accuracy,
            isAccuracyPending=is_pending,
            nextStep=asdict(choose_next_step(state)),
        )

    @routes.post("/run")
    def control_run() -> Response:
        """Start or cancel the run. Its options never come from the request."""
        {"start": runner.start_run, "cancel": runner.cancel_run}[request.get_json()["action"]]()
        return jsonify()

    return routes
