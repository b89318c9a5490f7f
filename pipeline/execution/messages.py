"""Progress bars, and the messages that tasks share."""

from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

from cloudtag.data.errors import CloudtagError
from cloudtag.data.resources import create_progress_bar

Item = TypeVar("Item")
BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"


class SkippedScenesError(CloudtagError):
    """A task has finished, except for the scenes that its target's `skipped` lists."""


def show_progress(items: Collection[Item], title: str) -> Iterable[Item]:
    """Iterate over `items` with a progress bar named `title`, which appears after 2 s."""
    return create_progress_bar(items, title, delay=2, bar_format=BAR)


def format_reasons(reasons: Collection[str], limit: int = 10) -> str:
    """Return up to `limit` of the `reasons` as indented lines, and the count of the others."""
    rest = [f"and {len(reasons) - limit} more"] if len(reasons) > limit else []
    return "\n".join(f"  {reason}" for reason in [*reasons][:limit] + rest)


def raise_for_skipped(skipped: Mapping[str, str]) -> None:
    """Raise SkippedScenesError if `skipped` has the reason for any scene."""
    if skipped:
        raise SkippedScenesError(
            f"Scenes skipped: {len(skipped)}. The work on the others is finished.\n"
            + format_reasons(skipped.values())
        )
