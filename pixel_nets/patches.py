"""Copy labelled pixels into memory-mapped files, from which training cuts its crops."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cloudtag.data.grid.nodata import fill_nodata
from cloudtag.data.grid.resampling import create_resampling_reader
from cloudtag.data.grid.windows import Box, BoxReader
from cloudtag.data.labels.codings import NODATA, SHADOW
from cloudtag.data.resources import get_thread_count

PATCH_SIZE = 512
_CODES = np.arange(SHADOW + 1)[:, None, None]


@dataclass(frozen=True)
class LabelledScene:
    """`image` gives (bands, H, W) reflectance; `labels` gives (H, W) class codes, or NODATA.

    Labels may also be several layers of bytes, of which the first says what is known. Boxes that
    are `has_priority` are gathered first if the scenes exceed the pixel budget.
    """

    name: str
    bounds: Box
    image: BoxReader
    labels: Callable[[Box], np.ndarray]
    has_priority: Callable[[Box], bool] = lambda _: False
    bands: Sequence[str] = ()  # names the layers of `image`; empty means the model's first inputs

    def resample_to(self, bounds: Box) -> "LabelledScene":
        """Return this scene resampled to `bounds`. Labels are resampled by majority."""
        if bounds == self.bounds:
            return self

        def read_one_hot(box: Box) -> np.ndarray:
            codes = self.labels(box)
            return np.where(codes == NODATA, np.nan, codes == _CODES)

        def read_labels(box: Box) -> np.ndarray:
            votes = create_resampling_reader(read_one_hot, self.bounds, bounds)(box)
            return np.where(np.isnan(votes[0]), NODATA, votes.argmax(0)).astype(np.uint8)

        image = create_resampling_reader(self.image, self.bounds, bounds)
        return LabelledScene(self.name, bounds, image, read_labels, bands=self.bands)


@dataclass(frozen=True)
class Patch:
    """A file of filled float16 bands, with the labels as further layers."""

    path: Path
    scene: str
    band_count: int
    counts: np.ndarray  # of the pixels with each value in the first layer of labels
    shape: tuple[int, int]
    bands: tuple[str, ...]  # as in `LabelledScene`

    def read_label_layers(self) -> np.ndarray:
        return np.asarray(np.load(self.path, mmap_mode="r")[self.band_count :], np.uint8)

    def read_random_crop(
        self, rng: np.random.Generator, size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the image and label layers of a square of `size` px, positioned with `rng`."""
        # Clipping a wider range samples the patch's border as often as its centre.
        top, left = (int(rng.integers(-size // 2, length - size // 2)) for length in self.shape)
        return self.read_crop(top, left, size)

    def read_crop(self, top: int, left: int, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the image and label layers of a square, shifted into the patch and padded.

        Args:
            top: The first row.
            left: The first column.
            size: Height and width in pixels.
        """
        box = Box.create_square(top, left, size).fit_window(Box.from_shape(self.shape), size)
        square = np.asarray(np.load(self.path, mmap_mode="r"))[:, *box.slices]
        padding = [(0, 0), *((0, size - length) for length in box.shape)]
        image = np.pad(square[: self.band_count].astype(np.float32), padding, mode="symmetric")
        return image, np.pad(
            square[self.band_count :].astype(np.uint8), padding, constant_values=NODATA
        )


def gather_patches(
    scenes: Sequence[LabelledScene], pixels: int, rng: np.random.Generator, directory: Path
) -> list[Patch]:
    """Write and return all labelled patches, or a random sample of them.

    Args:
        scenes: The labelled scenes.
        pixels: Sampling stops once the patches have this many pixels.
        rng: The random generator.
        directory: Receives a file for each patch.
    """
    directory.mkdir(exist_ok=True)
    windows = [
        (s, box.fit_window(s.bounds, PATCH_SIZE))
        for s in scenes
        for box in s.bounds.split_into_tiles(PATCH_SIZE)
    ]

    def write_patch(index: int) -> Patch | None:
        scene, box = windows[index]
        labels = np.array(scene.labels(box), ndmin=3)
        if (labels[0] == NODATA).all():
            return None
        image = scene.image(box)
        path = directory / f"{index}.npy"
        labels[:, np.isnan(image[0])] = NODATA
        np.save(path, np.concatenate([fill_nodata(image), labels], dtype=np.float16))
        counts = np.bincount(labels[0].ravel(), minlength=NODATA)[:NODATA]
        patch = Patch(path, scene.name, len(image), counts, box.shape, tuple(scene.bands))
        return patch if counts.any() else None

    patches: list[Patch] = []
    is_urgent = [scene.has_priority(box) for scene, box in windows]
    order = sorted(rng.permutation(len(windows)), key=lambda index: not is_urgent[index])
    with ThreadPoolExecutor(get_thread_count()) as pool:
        for group in np.array_split(order, len(order) // 16 + 1):
            patches += (written := [patch for patch in pool.map(write_patch, group) if patch])
            if (pixels := pixels - sum(math.prod(patch.shape) for patch in written)) <= 0:
                break
    return patches
