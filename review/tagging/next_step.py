"""Choose the step that the pages advise next."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from cloudtag.data.labels.points import Split
from cloudtag.data.labels.tiles import TileTag
from cloudtag.review.accuracy.estimates import TEST_POINT_TARGET
from cloudtag.review.tagging.order import TARGET_COUNTS

TARGET_POINT_COUNTS = {Split.TRAIN: 300, Split.TEST: TEST_POINT_TARGET}
"""How many points of each split the pages ask for."""


@dataclass(frozen=True)
class LoopState:
    """How far the user has got.

    Attributes:
        tag_counts: The number of tiles with each tag.
        exhausted_tags: The tags that the sheets have no more tiles for.
        point_counts: The number of points in each split.
        disputed_count: The number of unconfirmed tags that the last run contradicts.
        is_running: Whether a run is in progress.
        has_run: Whether a labelling run has finished.
        is_up_to_date: Whether that run used the current tags, points and corrections.
        has_kept_start: Whether that run kept the starting model's masks.
    """

    tag_counts: Mapping[TileTag, int]
    exhausted_tags: Collection[TileTag]
    point_counts: Mapping[Split, int]
    disputed_count: int = 0
    is_running: bool = False
    has_run: bool = False
    is_up_to_date: bool = False
    has_kept_start: bool = False


@dataclass(frozen=True)
class NextStep:
    """A step's `name`, its `text`, and the `link` to the page for it, if any."""

    name: str
    text: str
    link: str = ""


def choose_next_step(state: LoopState) -> NextStep:
    """Return the most useful step in `state`."""
    missing = {x: count - state.point_counts[x] for x, count in TARGET_POINT_COUNTS.items()}
    test_step = NextStep(
        "test-points",
        f"Label {missing[Split.TEST]} more test points, to measure the accuracy",
        "/points?split=test",
    )
    if state.is_running:
        return test_step if missing[Split.TEST] > 0 else NextStep("wait", "Wait for the run")
    if state.disputed_count:
        text = f"Check the tags that the run contradicts ({state.disputed_count})"
        return NextStep("contradicted", text, "/saved?tag=disputed")
    if not state.has_run:
        if step := _choose_tag_step(state):
            return step
        if missing[Split.TRAIN] > 0:
            text = f"Label {missing[Split.TRAIN]} more training points"
            return NextStep("points", text, "/points?split=train")
        return NextStep("run", "Run, to adapt the model to your answers")
    # Each test point outdates the run, so a rerun waits until all are labelled.
    if missing[Split.TEST] > 0 and (state.is_up_to_date or state.point_counts[Split.TEST]):
        return test_step
    if not state.is_up_to_date:
        return NextStep("run", "Run again, to apply your latest answers and repairs")
    if state.has_kept_start:
        text = "Label more training points, and check your tags"
        return _choose_tag_step(state) or NextStep("points", text, "/points?split=train")
    return NextStep("export", "Export, or first repair the masks in the viewer")


def _choose_tag_step(state: LoopState) -> NextStep | None:
    """Ask for the tag that is furthest below its target, unless the scenes seem to lack it.

    A point teaches more than a tag, so a user who has no tags is not asked for any.
    """
    if not 0 < sum(state.tag_counts.values()) < 1.5 * sum(TARGET_COUNTS.values()):
        return None
    fractions = {
        tag: state.tag_counts[tag] / TARGET_COUNTS[tag]
        for tag in (TileTag.CLEAR, TileTag.CLOUDY)  # many regions have no overcast tile
        if tag not in state.exhausted_tags and state.tag_counts[tag] < TARGET_COUNTS[tag]
    }
    if not fractions:
        return None
    tag = min(fractions, key=fractions.__getitem__)
    missing_count = TARGET_COUNTS[tag] - state.tag_counts[tag]
    return NextStep("tags", f"Tag {missing_count} more {tag} tiles", "/")
