"""Open a directory's scenes, and find what they have in common."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from cloudtag.data.errors import CloudtagError, SceneError
from cloudtag.data.io.locations import Location
from cloudtag.data.io.rasters import Grid
from cloudtag.data.io.remote_paths import RemotePath
from cloudtag.data.scenes.bands import sort_bands
from cloudtag.data.scenes.discovery import find_scenes
from cloudtag.data.scenes.options import ReadOptions
from cloudtag.data.scenes.readers import read_scene
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.stac.documents import split_item_path
from cloudtag.data.scenes.values import RadiometryType, compute_stretch, get_common_radiometry
from cloudtag.pipeline.execution.messages import show_progress
from cloudtag.pipeline.execution.threads import map_parallel
from cloudtag.pipeline.state.layout import require_short_name
from cloudtag.pipeline.state.records import Stretch

_log = logging.getLogger("cloudtag")
_SAMPLE_SIZE = 200
_MAX_CONCURRENT_REQUESTS = 8  # reading a URL's header is I/O-bound


@dataclass
class SceneSet:
    """The scenes that were found, by name: those that can be used, and why the others cannot."""

    paths: dict[str, list[Location]]
    usable: dict[str, Scene] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    @classmethod
    def open(
        cls, root: Location, options: ReadOptions | Callable[[str], ReadOptions]
    ) -> "SceneSet":
        """Read the headers of the scenes at or in `root`. `options` may depend on their names."""
        scene_set = cls(find_scenes(root))

        def try_open(name: str) -> Scene | SceneError:
            path, *others = scene_set.paths[name]
            try:
                if others:
                    raise SceneError(f"{path} and {others[0]} have the same name. Rename one.")
                require_short_name(name, path)
                scene = read_scene(path, options(name) if callable(options) else options)
                _ = scene.grid.to_ground  # cached, so that planning does not project it serially
                return scene
            except SceneError as error:
                return error

        names = list(scene_set.paths)
        if scene_set.is_local:
            results = map_parallel("Opening", try_open, names, may_use_processes=True)
        else:
            with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS) as pool:
                results = list(pool.map(try_open, names))
        for name, result in zip(scene_set.paths, results, strict=True):
            if isinstance(result, SceneError):
                scene_set.skip(name, result)
            else:
                scene_set.usable[name] = result
        return scene_set

    @property
    def is_local(self) -> bool:
        return all(is_local_scene(paths[0]) for paths in self.paths.values())

    @property
    def grids(self) -> dict[str, Grid | None]:
        return dict.fromkeys(self.skipped) | {name: x.grid for name, x in self.usable.items()}

    def skip(self, name: str, reason: SceneError) -> None:
        self.usable.pop(name, None)
        self.skipped[name] = str(reason)

    def apply_to_each(
        self, names: Iterable[str], function: Callable[[Scene], object], title: str
    ) -> None:
        """Call `function` on each of the named scenes, and skip those for which it raises."""
        for name in show_progress([name for name in names if name in self.usable], title):
            try:
                function(self.usable[name])
            except SceneError as error:
                self.skip(name, error)

    def compute_stretch(self, names: Iterable[str], bands: Sequence[str]) -> Stretch:
        """Return one stretch for the raw scenes among `names`, in which each counts the same."""
        samples = []

        def sample_scene(scene: Scene) -> None:
            if scene.is_raw:
                image = scene.read_decimated(
                    bands, max(scene.grid.bounds.shape) // _SAMPLE_SIZE + 1
                )
                indexes = np.linspace(0, image[0].size - 1, _SAMPLE_SIZE**2, dtype=int)
                samples.append(image.reshape(len(bands), -1)[:, indexes])

        self.apply_to_each(names, sample_scene, "Finding the stretch")
        return compute_stretch(np.concatenate(samples, axis=1), bands) if samples else {}


def is_local_scene(path: Location) -> bool:
    """Whether `path` is a local file. A URL or a STAC item needs this process's caches."""
    return not (isinstance(path, RemotePath) or split_item_path(path))


def select_common_bands(scenes: Iterable[Scene], chosen: Sequence[str] = ()) -> list[str]:
    return list(sort_bands(chosen or set.intersection(*(set(scene.bands) for scene in scenes))))


def get_common_values(scenes: Iterable[Scene]) -> RadiometryType:
    """Return the kind of values of the training scenes, which must be of one nature."""
    first, *others = scenes
    for other in others:
        if other.values.category != first.values.category:
            raise CloudtagError(
                f"{first.path} holds {first.values.category}, but {other.path} holds "
                f"{other.values.category}. One model cannot learn from both: give each its own run."
            )
    kinds = {scene.values for scene in (first, *others)}
    if kinds >= {RadiometryType.TOP, RadiometryType.SURFACE}:
        _log.info("The scenes mix top-of-atmosphere and surface reflectance; both are learnt.")
    return get_common_radiometry(kinds)


def select_model_resolution(
    pixel_sizes: Collection[float | None], chosen: float | None
) -> float | None:
    """Return the `chosen` pixel size or the median one, if most of the scenes state theirs."""
    sizes = sorted(filter(None, pixel_sizes))
    if 2 * len(sizes) <= len(pixel_sizes):
        return None
    return chosen or round(sizes[len(sizes) // 2], 4)


def log_notes(notes: Iterable[Iterable[str]]) -> None:
    """Log what was assumed, from each scene's notes."""
    for note, count in Counter(note for scene in notes for note in scene).items():
        _log.info("In %d of the scenes, %s.", count, note)
