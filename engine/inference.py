"""Run a network over an image of any size, window by window."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import cv2
import numpy as np

from cloudtag.data.grid.compute import Compute
from cloudtag.data.grid.nodata import fill_nodata, has_nodata
from cloudtag.data.grid.tiling import Tiling, blend_windows
from cloudtag.data.grid.windows import Box, BoxReader

STRIDE = 32
MARGIN = 128
"""The default number of pixels of context around a local network's window."""
MAX_LOG_ODDS = 80
"""Its exponential still fits float32."""
MAX_MIRRORED_SIZE = 128
"""An image up to this height or width is extended by its mirror image."""
_MAX_OVERLAP = 32
_MIN_INPUT_SIZE = 512

BandPadder = Callable[[np.ndarray], np.ndarray]
"""Adds a network's missing input channels to a (bands, H, W) image."""
NetworkInputs = tuple[Sequence[np.ndarray], Box]
"""The arguments of a network, and the position of the requested region in its output."""


def prepare_whole_image(image: np.ndarray, region: Box, pad_bands: BandPadder) -> NetworkInputs:
    """Return the inputs of a network that processes all of `image` to predict `region`."""
    return [pad_bands(image)], region


@dataclass(frozen=True)
class TiledInference:
    """Splits an image into fixed windows for a network.

    A local network's windows only need a margin. The output of any other network depends on its
    whole input, through pooling or attention, so its windows overlap and are cross-faded.

    Attributes:
        run: Maps (bands, H, W) reflectance to (classes, H, W) probabilities, from any thread. It
            may instead return log odds against the first class, at stride 2.
        classes: The number of classes.
        window: The window size in pixels.
        is_local: Whether the receptive field is within `margin`.
        has_fixed_size: Whether the network takes only inputs of the window size.
        margin: The pixels of context above and left of a local network's window. Below and right
            of it, there is one stride less.
        pad_bands: Adds the input channels that the image lacks.
        prepare: Converts an image to the arguments of `run`.
        mirrors_small_images: Whether a local network's input is extended as `predict_box` states.
    """

    run: Callable[..., np.ndarray]
    classes: int
    window: int
    is_local: bool
    has_fixed_size: bool = False
    margin: int = MARGIN
    pad_bands: BandPadder = np.asarray
    prepare: Callable[[np.ndarray, Box, BandPadder], NetworkInputs] = prepare_whole_image
    mirrors_small_images: bool = True
    stride: ClassVar[int] = STRIDE  # a local network's windows must start on multiples of it

    def create_tiling(self, bounds: Box, chunk_size: int = 0) -> Tiling:
        """Return the windows of an image of `bounds`, in tasks of about `chunk_size` pixels."""
        if overlap := self._get_overlap(bounds):
            return Tiling(bounds, self.window - 2 * overlap)
        return Tiling(bounds, self.window, max(chunk_size // self.window, 1))

    def predict_tiling(
        self,
        predict: BoxReader,
        tiling: Tiling,
        consume: Callable[[Box, np.ndarray], object],
        compute: Compute,
    ) -> None:
        """Predict every window once.

        Args:
            predict: Returns the probabilities of a window's extent, as `predict_box` does.
            tiling: The result of `self.tiling`, which may be restricted to some windows.
            consume: Is called with each window and its (classes, H, W) probabilities.
            compute: Runs the tasks.
        """
        bounds = tiling.bounds
        if not (overlap := self._get_overlap(bounds)):
            compute(*tiling.create_tasks(predict, consume))
            return
        for tasks in tiling.group_blend_tasks(predict, consume, overlap):
            compute(
                *tasks, progress_fraction=len(tasks) / bounds.convert_to_cells(tiling.window).area
            )

    def find_windows(self, box: Box, bounds: Box) -> dict[Box, Box]:
        """Map each window of `bounds` that contributes to `box` to the pixels predicted for it."""
        overlap = self._get_overlap(bounds)
        windows = bounds.find_tiles(box.pad(overlap) & bounds, self.create_tiling(bounds).window)
        return {window: window.pad(overlap) & bounds for window in windows}

    def merge_windows(self, predict: BoxReader, bounds: Box, box: Box) -> np.ndarray:
        """Return `box` of `bounds` as `predict_tiling` does. `predict` takes a window's extent."""
        windows = self.find_windows(box, bounds)
        # Concurrent callers share their first windows, so each starts with one that is its own.
        outputs = [predict(extent) for extent in reversed(windows.values())][::-1]
        if overlap := self._get_overlap(bounds):
            return blend_windows(list(windows), bounds, overlap, box, *outputs)
        merged = np.empty((self.classes, *box.shape), np.float32)
        for window, output in zip(windows, outputs, strict=True):
            shared = window & box
            merged[:, *shared.make_relative_to(box).slices] = output[
                :, *shared.make_relative_to(window).slices
            ]
        return merged

    def get_context(self, box: Box, bounds: Box) -> Box:
        """Return the pixels of `bounds` that the network receives to predict `box`."""
        if self._get_overlap(bounds):
            # A narrow window at the edge is widened, so that it has as much context as the others.
            return box.fit_window(bounds, max(*box.shape, min(self.window, _MIN_INPUT_SIZE)))
        after = box.pad(max(self.margin - STRIDE, 0))  # strided convolutions extend up and left
        before = box.pad(self.margin)
        context = Box(before.top, before.left, after.bottom, after.right)
        return context.convert_to_cells(STRIDE).convert_to_pixels(STRIDE) & bounds

    def predict_box(self, read: BoxReader, bounds: Box, box: Box) -> np.ndarray:
        """Return the probabilities of `box` from one network call on its context in `bounds`.

        Along a short axis of `bounds`, a local network's input is mirrored. Every pixel would else
        be near the convolutions' zero padding, where bright ground is often taken for cloud.
        """
        context = self.get_context(box, bounds)
        image = read(context)
        region = box.make_relative_to(context)
        rows, columns = (STRIDE * (length <= MAX_MIRRORED_SIZE) for length in bounds.shape)
        if self.is_local and self.mirrors_small_images and (rows or columns):
            image = np.pad(image, [(0, 0), (rows, rows), (columns, columns)], "reflect")
            region = region.offset_by(Box.create_square(rows, columns, 0))
        return self.predict(image, region)

    def predict(self, image: np.ndarray, region: Box | None = None) -> np.ndarray:
        """Return the probabilities of (bands, H, W) `image`, or of a `region` of it."""
        region = region or Box.from_shape(image.shape)
        if not has_nodata(image[0]):
            return self._run_network(image, region)
        is_nodata = np.isnan(image[0][region.slices])
        if is_nodata.all():
            return np.full((self.classes, *region.shape), np.nan, np.float32)
        probabilities = self._run_network(fill_nodata(image), region)
        return np.where(is_nodata, np.float32(np.nan), probabilities)

    def _run_network(self, image: np.ndarray, region: Box) -> np.ndarray:
        if self.has_fixed_size:
            padding = [(0, 0), *((0, self.window - length) for length in image.shape[1:])]
            image = np.pad(image, padding, mode="symmetric")
        inputs, region = self.prepare(image, region, self.pad_bands)
        output = self.run(*inputs)
        if len(output) == self.classes:
            return output[:, *region.slices]
        return _compute_softmax(output, region)

    def _get_overlap(self, bounds: Box) -> int:
        is_cropped = self.is_local or max(bounds.shape) <= self.window
        return 0 if is_cropped else min(self.window // 8, _MAX_OVERLAP)


def _compute_softmax(log_odds: np.ndarray, region: Box) -> np.ndarray:
    """Return the probabilities of `region`, from log odds against the first class at stride 2.

    In ONNX Runtime this takes a quarter of the network's time, and includes the margins.
    """
    cells = region.convert_to_cells(2).pad(1) & Box.from_shape(log_odds.shape)
    inside = region.make_relative_to(cells.convert_to_pixels(2)).slices
    clear, *others = probabilities = np.empty((len(log_odds) + 1, *region.shape), np.float32)
    clear[:] = 1
    for coarse, odds in zip(log_odds[:, *cells.slices], others, strict=True):
        fine = cv2.resize(np.minimum(coarse, MAX_LOG_ODDS), None, fx=2, fy=2)
        clear += cv2.exp(fine[inside], odds)
    probabilities[1:] *= np.reciprocal(clear, out=clear)
    return probabilities
