"""What the last run changed, against its starting model and against the previous run."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from cloudtag.data.grid.windows import Box
from cloudtag.review.tagging.background import BackgroundCache
from cloudtag.review.tagging.masks import MaskProducer, MaskProvider, SceneMask
from cloudtag.review.tagging.tiles import TileSource

_BLOCK_SIZE = 2048
_TIMEOUT = 0.2  # seconds


def get_mask_layers(masks: MaskProvider, scene: str) -> dict[str, SceneMask]:
    """Return those of the viewer's mask layers that `masks` has for `scene`, by name."""
    if not (mask := masks.get_mask(scene)):
        return {}
    layers = {"current": mask}
    if mask.producer is MaskProducer.RUN and (start := masks.get_starting_mask(scene)):
        layers |= {"start": start, "start-difference": _create_comparison(mask, start)}
    if previous := masks.get_previous_mask(scene):
        layers["previous-difference"] = _create_comparison(mask, previous)
    return layers


def _create_comparison(mask: SceneMask, baseline: SceneMask) -> SceneMask:
    """Return a mask whose two layers are the classes of `mask` and those of `baseline`."""

    def read_classes(box: Box, step: int) -> np.ndarray:
        return np.stack([mask.read(box, step)[0], baseline.read(box, step)[0]])

    return replace(baseline, key=f"{mask.key}-{baseline.key}", read=read_classes)


class ChangeCounter:
    """Counts, in the background, the pixels whose class differs from the previous run's."""

    def __init__(self, tiles: TileSource) -> None:
        self._tiles = tiles
        self._cache = BackgroundCache[str, int](0)

    def get_counts(self) -> Mapping[str, int | None]:
        """Return the count of each scene that has a previous mask, or None until it is ready."""
        masks = self._tiles.masks
        comparisons = {
            name: _create_comparison(mask, previous)
            for name in self._tiles.scenes
            if (previous := masks.get_previous_mask(name)) and (mask := masks.get_mask(name))
        }
        jobs = {x.key: partial(self._count_changes, name, x) for name, x in comparisons.items()}
        counts = self._cache.get_results(jobs, _TIMEOUT)
        return {name: counts.get(comparison.key) for name, comparison in comparisons.items()}

    def _count_changes(self, scene: str, comparison: SceneMask) -> int:
        blocks = self._tiles.scenes[scene].grid.bounds.split_into_tiles(_BLOCK_SIZE)
        return sum(int(np.count_nonzero(np.not_equal(*comparison.read(x, 1)))) for x in blocks)
