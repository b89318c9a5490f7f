"""Choose the tiles to offer next: representative and uncertain ones, of the tag that is short."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from cloudtag.data.labels.tiles import TileTag
from cloudtag.review.tagging.tiles import Candidate

TARGET_COUNTS = {TileTag.CLEAR: 30, TileTag.CLOUDY: 60, TileTag.OVERCAST: 10}
"""How many tags of each kind a first run needs. Tiles are offered in this ratio."""

_MAX_FEATURE_DISTANCE = 1.5  # beyond it, one tile does not represent another


def select_next_tiles(
    candidates: Sequence[Candidate],
    tagged: Sequence[tuple[Candidate, TileTag]],
    tag_counts: Mapping[TileTag, int],
    tile_count: int,
) -> list[Candidate]:
    """Return tiles, each for the tag whose count is furthest below its target.

    Outliers are not preferred, since training on them lowers the recall of ordinary thin cloud.

    Args:
        candidates: The untagged tiles.
        tagged: Tagged tiles, with their tags.
        tag_counts: The number of tiles that have each tag.
        tile_count: The maximum number of tiles to return.
    """
    selectors = {
        tag: _GreedySelector(proposed, [tile for tile, tile_tag in tagged if tile_tag is tag])
        for tag in TileTag
        if (proposed := [candidate for candidate in candidates if candidate.proposal is tag])
    }
    totals = Counter(tag_counts)
    selected = []
    for _ in range(min(tile_count, len(candidates))):
        available = [tag for tag, selector in selectors.items() if selector.is_available.any()]
        tag = min(available, key=lambda tag: (totals[tag] + 0.5) / TARGET_COUNTS[tag])
        selected.append(selectors[tag].select_next())
        totals[tag] += 1
    return selected


class _GreedySelector:
    """Greedy facility location among the tiles with one proposal, weighted by uncertainty."""

    def __init__(self, tiles: Sequence[Candidate], tagged: Sequence[Candidate]) -> None:
        points = np.array([tile.features for tile in (*tiles, *tagged)], np.float32)
        norms = (points**2).sum(axis=1)
        squared = norms[:, None] + norms[: len(tiles)] - 2 * points @ points[: len(tiles)].T
        self._distances, to_tagged = np.split(np.sqrt(squared.clip(0)), [len(tiles)])
        self._tiles = tiles
        self._nearest_distances = to_tagged.min(axis=0, initial=_MAX_FEATURE_DISTANCE)
        self._weights = np.array([1 + tile.uncertainty for tile in tiles], np.float32)
        self.is_available = np.ones(len(tiles), bool)

    def select_next(self) -> Candidate:
        gains = (self._nearest_distances - self._distances).clip(0) @ self._weights
        index = int(np.where(self.is_available, gains * self._weights, -1).argmax())
        self.is_available[index] = False
        self._nearest_distances = np.minimum(self._nearest_distances, self._distances[index])
        return self._tiles[index]
