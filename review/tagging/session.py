"""The state of the tagging page: the candidate tiles, and the tag file."""

import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from cloudtag.data.errors import CloudtagError
from cloudtag.data.grid.round_robin import interleave_groups
from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.tag_file import TagChange, TagEntry, TagFile, TileKey
from cloudtag.data.labels.tiles import TileTag
from cloudtag.review.tagging.masks import MaskProducer
from cloudtag.review.tagging.order import select_next_tiles
from cloudtag.review.tagging.page_state import PageState
from cloudtag.review.tagging.shutdown import delay_exit
from cloudtag.review.tagging.tiles import Candidate, TileSource, is_on_grid

SHEET_SIZE = 20

_log = logging.getLogger("cloudtag")
_POOL_SIZE = 1000  # candidates that are prefetched, once a sheet has been requested
_INITIAL_POOL_SIZE = 10 * SHEET_SIZE
_INITIAL_POOL_TIMEOUT = 1.0  # seconds
_MAX_TAGGED_SAMPLES = 1000


@dataclass(frozen=True)
class SavedTag:
    """A tag in the file. `finding` is set if the last run contradicts it or did not use it."""

    entry: TagEntry
    finding: str = ""

    @property
    def is_disputed(self) -> bool:
        return bool(self.finding) and not self.entry.is_confirmed


@dataclass(frozen=True)
class Card:
    """A tile on a sheet, with the `reason` for its `proposal`."""

    key: TileKey
    saved: SavedTag | None
    proposal: TileTag
    reason: str


class TaggingSession:
    """Thread-safe. Tiles are prefetched while a sheet waits for them, or `is_busy()` is false."""

    _pool_size: int

    def __init__(
        self, tiles: TileSource, file: TagFile, page_state: PageState, is_busy: Callable[[], bool]
    ) -> None:
        self.tiles = tiles
        self.file = file
        self._page_state = page_state
        self._registered_tiles: set[TileKey] = set()
        self._condition = threading.Condition()
        self._is_busy = is_busy
        self._waiting_sheet_count = 0
        keys = list(file.get_entries())
        self._tagged_samples = [
            key
            for key in keys[:: len(keys) // _MAX_TAGGED_SAMPLES + 1]
            if key.scene in tiles.scenes and max(key.box.shape) <= 2 * tiles.tile_size
        ]
        self._start_prefetching()

    def build_sheet(self, shown: Collection[TileKey]) -> list[Card]:
        """Return the tiles to show next, excluding those that have been `shown`."""
        with self._condition:
            if self._mask_version != self.tiles.masks.get_run().version:
                self._start_prefetching()
            self._pool_size = max(self._pool_size, _POOL_SIZE)
            self._waiting_sheet_count += 1
            self._condition.notify_all()
            try:
                for count, timeout in (
                    (_INITIAL_POOL_SIZE, _INITIAL_POOL_TIMEOUT),
                    (SHEET_SIZE, None),
                ):
                    self._condition.wait_for(partial(self._has_candidates, count, shown), timeout)
            finally:
                self._waiting_sheet_count -= 1
            saved = self.get_saved_tags()
            disputed = [key for key, x in saved.items() if x.is_disputed and key not in shown]
            cards = [build_saved_card(key, saved[key]) for key in disputed[:SHEET_SIZE]]
            # The tiles that are on the screen are about to be accepted.
            candidates = self._candidates
            tags = {key: candidates[key].proposal for key in shown if key in candidates}
            tags |= {key: x.entry.tag for key, x in saved.items() if not x.entry.is_auto}
            selected = select_next_tiles(
                self._find_untagged({*shown, *disputed}),
                [(candidates[key], tag) for key, tag in tags.items() if key in candidates],
                Counter(tags.values()),
                SHEET_SIZE - len(cards),
            )
            return cards + [_build_proposal_card(x, saved.get(x.key)) for x in selected]

    def get_saved_tags(self) -> dict[TileKey, SavedTag]:
        """Return the file's tags on the session's scenes, in the order of its rows."""
        contradicted = self.tiles.masks.get_run().contradicted
        with self._condition:
            return {
                key: SavedTag(entry, x.finding if x and x.tag is entry.tag else "")
                for key, entry in self.file.get_entries().items()
                if key.scene in self.tiles.scenes
                for x in [contradicted.get(key)]
            }

    def save_changes(self, changes: Sequence[TagChange]) -> list[tuple[bool, SavedTag | None]]:
        """Return whether each of `changes` had an effect, and its tile's resulting tag."""
        with self._condition:
            before = self.get_saved_tags()
            self.file.apply_changes(changes)
            after = self.get_saved_tags()
            self.register_tiles(x.key for x in changes)  # so that a removal can be undone
            if before != after:
                self._page_state.update(tile_size=self.tiles.tile_size)
            return [(before.get(x.key) != after.get(x.key), after.get(x.key)) for x in changes]

    def count_tags(self) -> Counter[TileTag]:
        """Return the number of tiles with each tag, without the automatic ones."""
        with self._condition:
            return Counter(x.tag for x in self.file.get_entries().values() if not x.is_auto)

    def list_exhausted_tags(self) -> set[TileTag]:
        """Return the tags that are proposed for no untagged tile, once every tile has been read."""
        with self._condition:
            if not self._is_exhausted:
                return set()
            return set(TileTag) - {x.proposal for x in self._find_untagged(())}

    def register_tiles(self, keys: Iterable[TileKey]) -> None:
        """Allow the tiles `keys` to be tagged, although they may be off the grid."""
        with self._condition:
            self._registered_tiles.update(keys)

    def has_tile(self, key: TileKey) -> bool:
        """Return whether `key` is a tile of the grid, a registered tile or a tagged one."""
        if self._is_on_grid(key):
            return True
        with self._condition:
            others = self._candidates, self._registered_tiles, self.file.get_entries()
            return any(key in keys for keys in others)

    def _is_on_grid(self, key: TileKey) -> bool:
        return is_on_grid(key.box, self.tiles.scenes[key.scene].grid.bounds, self.tiles.tile_size)

    def _has_candidates(self, count: int, excluded: Collection[TileKey]) -> bool:
        available_count = len(self._find_untagged(excluded))
        if available_count < _POOL_SIZE // 2 and len(self._candidates) >= self._pool_size:
            self._pool_size += _POOL_SIZE // 2
            self._condition.notify_all()
        return self._is_exhausted or available_count >= count

    def _find_untagged(self, excluded: Collection[TileKey]) -> list[Candidate]:
        """Return the candidates that are neither `excluded` nor covered by an accepted tag."""
        accepted = {key: x.tag for key, x in self.file.get_entries().items() if not x.is_auto}
        # Clear and overcast tags of other sizes also cover the tiles that they intersect.
        off_grid: dict[str, list[Box]] = defaultdict(list)
        for key, tag in accepted.items():
            if (
                tag is not TileTag.CLOUDY
                and key.scene in self.tiles.scenes
                and not self._is_on_grid(key)
            ):
                off_grid[key.scene].append(key.box)
        return [
            candidate
            for key, candidate in self._candidates.items()
            if key not in excluded and key not in accepted
            if not any((key.box & box).area for box in off_grid[key.scene])
        ]

    def _start_prefetching(self) -> None:
        """Discard all candidates, and build new ones from the current masks."""
        self._candidates: dict[TileKey, Candidate] = {}
        self._mask_version = self.tiles.masks.get_run().version
        self._is_exhausted = False
        self._pool_size = _INITIAL_POOL_SIZE
        threading.Thread(target=self._prefetch, args=[self._candidates], daemon=True).start()

    def _prefetch(self, pool: dict[TileKey, Candidate]) -> None:
        unreadable_scenes = set()
        try:
            for key in interleave_groups([self.tiles.iterate_keys(), self._tagged_samples]):
                while self._is_busy() and not self._waiting_sheet_count:
                    time.sleep(0.05)
                if key in pool or key.scene in unreadable_scenes:
                    continue
                try:
                    with delay_exit():
                        candidate = self.tiles.build_candidate(key)
                except CloudtagError as error:
                    unreadable_scenes.add(key.scene)
                    _log.warning("Left out: %s", error)
                    continue
                with self._condition:
                    if candidate:
                        pool[key] = candidate
                    if candidate and len(pool) % SHEET_SIZE == 0:
                        self._condition.notify_all()
                    self._condition.wait_for(lambda: len(self._candidates) < self._pool_size)
                    if pool is not self._candidates:
                        return
        finally:
            with self._condition:
                self._is_exhausted |= pool is self._candidates
                self._condition.notify_all()


def build_saved_card(key: TileKey, saved: SavedTag) -> Card:
    """Return the card of the tile `key`, whose tag in the file is `saved`."""
    reason = "A confirmed tag" if saved.entry.is_confirmed else "A saved tag"
    if saved.is_disputed:
        reason = f"The last run disagrees with this tag: {saved.finding}"
    return Card(key, saved, saved.entry.tag, reason)


def _build_proposal_card(candidate: Candidate, saved: SavedTag | None) -> Card:
    is_from_rules = candidate.producer is MaskProducer.RULES
    proposal = saved.entry.tag if saved and is_from_rules else candidate.proposal
    return Card(candidate.key, saved, proposal, f"Proposed by {candidate.producer}")
