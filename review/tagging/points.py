"""The state of the page for points: the point file, the points on offer, and their images."""

import threading
from collections import Counter
from collections.abc import Mapping

import numpy as np

from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.codings import NODATA
from cloudtag.data.labels.point_file import PointChange, PointFile
from cloudtag.data.labels.points import Point, PointKey, PointLabel, Split
from cloudtag.review import pictures
from cloudtag.review.accuracy.sampler import Candidate, PointSampler
from cloudtag.review.tagging.background import BackgroundCache
from cloudtag.review.tagging.shutdown import is_exiting
from cloudtag.review.tagging.tiles import TileSource, get_display_bands, render_view

_CONTEXT_RADIUS = 128  # pixels
_UNKNOWN_PERCENT = 50
_QUEUE_LENGTH = 4  # the point on the screen, and those whose images are prefetched


class PointSession:
    """Thread-safe. Only a point that it has drawn can be labelled, so each has its true weight."""

    def __init__(self, tiles: TileSource, file: PointFile) -> None:
        self.tiles = tiles
        self.path = file.path
        self._file = file
        self._lock = threading.RLock()
        self._draw_lock = threading.Lock()
        self._queues: dict[Split, list[Candidate]] = {split: [] for split in Split}
        self._samplers: dict[str, PointSampler] = {}  # only that of the current masks
        self._surveys = BackgroundCache[str, None](None)
        self._offered: dict[tuple[PointKey, Split], Candidate] = {}

    def get_points(self) -> Mapping[PointKey, Point]:
        """Return the file's points on the session's scenes."""
        with self._lock:
            return {
                k: x for k, x in self._file.get_entries().items() if k.scene in self.tiles.scenes
            }

    def count_points(self) -> Counter[Split]:
        """Return the number of points in each split."""
        return Counter(point.split for point in self.get_points().values())

    def get_queue(self, split: Split) -> list[PointKey]:
        """Return the drawn points of `split` that are still to be labelled, in this order."""
        with self._lock:
            points = self._file.get_entries()
            self._queues[split] = [x for x in self._queues[split] if x.key not in points]
            return [x.key for x in self._queues[split]]

    def fill_queue(self, split: Split) -> None:
        """Draw further points of `split` from the current masks."""
        with self._draw_lock:
            version = self.tiles.masks.get_run().version
            if version not in self._samplers:
                bounds = {name: scene.grid.bounds for name, scene in self.tiles.scenes.items()}
                self._samplers = {version: PointSampler(bounds, self._read_percent)}
            sampler = self._samplers[version]
            with self._lock:
                queued = self.get_queue(split)
                points = self.get_points()
            drawn = sampler.draw(split, _QUEUE_LENGTH - len(queued), points, skip=len(queued))
            with self._lock:
                self._offered |= {(x.key, split): x for x in drawn}
                self._queues[split] += [x for x in drawn if x.key not in queued]
        if split is Split.TEST:
            self._surveys.get_results({version: lambda: self._survey_scenes(version, sampler)})

    def is_offered(self, key: PointKey, split: Split) -> bool:
        """Return whether the point `key` has been drawn for `split`."""
        return (key, split) in self._offered

    def save_label(
        self, key: PointKey, split: Split, before: PointLabel | None, after: PointLabel | None
    ) -> PointLabel | None:
        """Change an offered point's label, and return the one that the file then has.

        Args:
            key: The point.
            split: The split that it was offered for.
            before: The label that the file must have for the change to apply. None is no row.
            after: The new label, or None to delete the row and offer the point first again.
        """
        candidate = self._offered[key, split]
        with self._lock:
            saved = self._file.get_entries().get(key)
            if (saved.label if saved else None) is before:
                point = candidate.create_point(after) if after else None
                self._file.apply_changes([PointChange(key, saved, point)])
            if not (saved := self._file.get_entries().get(key)):
                others = [x for x in self._queues[split] if x.key != key]
                self._queues[split] = [candidate, *others]
        return saved.label if saved else None

    def render_point(self, key: PointKey) -> bytes:
        """Return a PNG of the square that is centred on `key`, in each view from left to right."""
        scene = self.tiles.scenes[key.scene]
        bands = get_display_bands(scene)
        square = Box.create_square(key.y, key.x, 1).pad(_CONTEXT_RADIUS)
        box = square & scene.grid.bounds
        image = np.full((len(bands), *square.shape), np.nan, np.float32)
        image[:, *box.make_relative_to(square).slices] = scene.read_stack(bands, box)
        named = dict(zip(bands, image, strict=True))
        views = [render_view(scene, view, named) for view in pictures.VIEWS]
        return pictures.encode_image(np.hstack(views), ".png")

    def _read_percent(self, name: str, box: Box) -> np.ndarray:
        if mask := self.tiles.masks.get_mask(name):
            return mask.estimate(box)[1]
        scene = self.tiles.scenes[name]
        is_nodata = np.isnan(scene.read_stack(get_display_bands(scene), box)).any(axis=0)
        return np.where(is_nodata, NODATA, _UNKNOWN_PERCENT).astype(np.uint8)

    def _survey_scenes(self, version: str, sampler: PointSampler) -> None:
        while version in self._samplers and not is_exiting.is_set():
            if sampler.survey(timeout=0.5):
                break
