"""Tags, points and drawn tiles, simulated from the truth in the order in which the pages ask."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.trial import write_raster
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.tables import format_csv
from cloudtag.data.labels.codings import CLEAR, NODATA, THICK, THIN
from cloudtag.data.labels.points import PointLabel, Split, build_point_row
from cloudtag.data.labels.tag_file import TileKey
from cloudtag.data.labels.tags import build_tag_row
from cloudtag.data.labels.tiles import Tile, TileTag
from cloudtag.data.scenes.scene import Scene
from cloudtag.fusion.settings import MethodSettings
from cloudtag.review.accuracy.sampler import PointSampler
from cloudtag.review.tagging.masks import MaskProducer, SceneMask
from cloudtag.review.tagging.order import select_next_tiles
from cloudtag.review.tagging.session import SHEET_SIZE
from cloudtag.review.tagging.tiles import Candidate, TileSource

TILE_SIZE = 128

_POOL_SIZE = 1000  # the candidates that the page keeps
_LABELS = {label.class_code: label for label in PointLabel}


@dataclass(frozen=True)
class Annotator:
    """Answers from the truth. A mistake is another tag, or cloud for clear and the reverse.

    Attributes:
        scenes: The scenes, by name.
        truth: Their true classes.
        start: The ready model's (2, H, W) classes and cloud percent.
    """

    scenes: Mapping[str, Scene]
    truth: Mapping[str, np.ndarray]
    start: Mapping[str, np.ndarray]

    def get_mask(self, scene: str) -> SceneMask:
        """Return the ready model's mask of `scene`, as the pages' `MaskProvider` does."""

        def read(box: Box, _step: int = 1) -> np.ndarray:
            return self.start[scene][:, *box.slices]

        return SceneMask(MaskProducer.READY, "", read, read)

    def write_tags(self, path: Path, count: int, seed: int, mistake_rate: float) -> None:
        """Write `count` tags to `path`, of which the fraction `mistake_rate` are wrong."""
        rng = np.random.default_rng(seed)
        keys = self._select_tiles(count, seed)
        rows = []
        for key, is_wrong in zip(keys, _draw_mistakes(len(keys), mistake_rate, rng), strict=True):
            tag = self._get_tag(key)
            if is_wrong:
                tag = TileTag(rng.choice([other for other in TileTag if other is not tag]))
            rows.append(build_tag_row(key.scene, Tile(key.box, tag)))
        path.write_text(format_csv(rows))

    def write_points(self, path: Path, count: int, seed: int, mistake_rate: float) -> None:
        """Write `count` points to `path`, of which the fraction `mistake_rate` are wrong."""
        bounds = {name: scene.grid.bounds for name, scene in self.scenes.items()}
        sampler = PointSampler(bounds, lambda name, box: self.start[name][1][box.slices], seed)
        candidates = sampler.draw(Split.TRAIN, count, {})
        mistakes = _draw_mistakes(len(candidates), mistake_rate, np.random.default_rng(seed))
        rows = []
        for candidate, is_wrong in zip(candidates, mistakes, strict=True):
            code = int(self.truth[candidate.scene][candidate.y, candidate.x])
            if is_wrong and code != NODATA:
                code = CLEAR if code in (THICK, THIN) else THICK
            rows.append(build_point_row(candidate.scene, candidate.create_point(_LABELS[code])))
        path.write_text(format_csv(rows))

    def write_drawn_tiles(self, directory: Path, count: int, seed: int) -> None:
        """Write the truth of the `count` tiles that would be tagged, as corrections."""
        masks: dict[str, np.ndarray] = {}
        for name, box in self._select_tiles(count, seed):
            mask = masks.setdefault(name, np.full_like(self.truth[name], NODATA))
            mask[box.slices] = self.truth[name][box.slices]
        for name, mask in masks.items():
            write_raster(directory / f"{name}.tif", mask[None])

    @cached_property
    def _candidates(self) -> list[Candidate]:
        bands = ("blue", "green", "red")
        source = TileSource(self.scenes, bands, TILE_SIZE, self, MethodSettings())
        keys = islice(source.iterate_keys(), 2 * _POOL_SIZE)
        return list(filter(None, map(source.build_candidate, keys)))

    def _select_tiles(self, count: int, seed: int) -> list[TileKey]:
        """Return the tiles of successive sheets. `seed` selects the page's pool of candidates."""
        order = np.random.default_rng(seed).permutation(len(self._candidates))
        queue = [self._candidates[index] for index in order]
        tagged: list[tuple[Candidate, TileTag]] = []
        while queue and len(tagged) < count:
            counts = Counter(tag for _, tag in tagged)
            size = min(SHEET_SIZE, count - len(tagged))
            sheet = select_next_tiles(queue[:_POOL_SIZE], tagged, counts, size)
            tagged += [(tile, self._get_tag(tile.key)) for tile in sheet]
            shown = {tile.key for tile in sheet}
            queue = [tile for tile in queue if tile.key not in shown]
        return [tile.key for tile, _ in tagged]

    def _get_tag(self, key: TileKey) -> TileTag:
        classes = self.truth[key.scene][key.box.slices]
        cloud_count = np.isin(classes, (THICK, THIN)).sum()
        return TileTag.from_cloud_fraction(cloud_count / max((classes != NODATA).sum(), 1))


def _draw_mistakes(count: int, rate: float, rng: np.random.Generator) -> Sequence[bool]:
    return list(rng.permutation(count) < round(rate * count))
