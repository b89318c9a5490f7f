"""Interleave iterables of unequal length."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def interleave_groups(groups: Iterable[Iterable[Item]]) -> Iterator[Item]:
    """Yield the first of each group, then the second, and so on.

    >>> "".join(interleave_groups(["abc", "d", "ef"]))
    'adebfc'
    """
    return (item for items in itertools.zip_longest(*groups) for item in items if item is not None)
