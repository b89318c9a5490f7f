from dataclasses import replace

import pytest

from cloudtag.data.labels.points import Split
from cloudtag.data.labels.tiles import TileTag
from cloudtag.review.tagging.next_step import TARGET_POINT_COUNTS, LoopState, choose_next_step
from cloudtag.review.tagging.order import TARGET_COUNTS

NO_CLEAR = {**TARGET_COUNTS, TileTag.CLEAR: 0}
NO_TEST = {**TARGET_POINT_COUNTS, Split.TEST: 0}
FINISHED = LoopState(TARGET_COUNTS, (), TARGET_POINT_COUNTS, has_run=True, is_up_to_date=True)
NO_RUN = {"has_run": False, "is_up_to_date": False}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (NO_RUN | {"tag_counts": NO_CLEAR}, f"Tag {TARGET_COUNTS[TileTag.CLEAR]} more clear tiles"),
        (NO_RUN | {"tag_counts": NO_CLEAR, "exhausted_tags": [TileTag.CLEAR]}, "Run, to adapt"),
        (NO_RUN | {"tag_counts": NO_CLEAR | {TileTag.CLOUDY: 1000}}, "Run, to adapt"),
        (NO_RUN | {"point_counts": dict.fromkeys(Split, 0)}, "more training points"),
        (
            NO_RUN
            | {"tag_counts": dict.fromkeys(TileTag, 0), "point_counts": dict.fromkeys(Split, 0)},
            "more training points",
        ),
        ({"is_running": True}, "Wait"),
        ({"is_running": True, "point_counts": NO_TEST}, "more test points"),
        ({"disputed_count": 3}, "contradicts (3)"),
        ({"point_counts": NO_TEST}, "more test points"),
        ({"point_counts": NO_TEST, "is_up_to_date": False}, "Run again"),
        ({"point_counts": NO_TEST | {Split.TEST: 1}, "is_up_to_date": False}, "more test points"),
        ({"is_up_to_date": False}, "Run again"),
        ({"has_kept_start": True}, "more training points"),
        ({}, "Export"),
    ],
)
def test_the_next_step(changes, expected):
    assert expected in choose_next_step(replace(FINISHED, **changes)).text
