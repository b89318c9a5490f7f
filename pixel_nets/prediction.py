"""The one route from a scene's pixels to probabilities on the scene's own grid.

The network runs on fixed windows of the working grid. Their output is encoded, resampled to the
scene's grid and given the scene's nodata, so no pixel depends on the window that a caller asks for.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from cloudtag.data.grid.compute import Compute
from cloudtag.data.grid.nodata import NODATA
from cloudtag.data.grid.read_once import ReadOnce, Request
from cloudtag.data.grid.resampling import create_resampling_reader, get_source_box, upsample_box
from cloudtag.data.grid.scratch import ScratchRaster
from cloudtag.data.grid.tiling import WINDOW, Tiling
from cloudtag.data.grid.window_cache import WindowCache
from cloudtag.data.grid.windows import Box, BoxReader, LazyRaster, Raster
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.subsampling import SubsampledReader, is_sentinel2_tile
from cloudtag.data.scenes.working_grid import SceneReader
from cloudtag.engine.coarse_to_fine import FACTOR
from cloudtag.pixel_nets.runtime import LoadedModel

_USUAL_TILE_SIZES = range(WINDOW // 4, WINDOW + 1, FACTOR)


@dataclass(frozen=True)
class WindowPrediction:
    """A window's (3, H, W) encoded probabilities, and its unrounded cloud probability if known."""

    encoded: np.ndarray
    exact_cloud: np.ndarray | None = None

    @property
    def cloud(self) -> np.ndarray:
        """The (H, W) cloud probability, with NaN for nodata. Once resampled, it is within 0.01."""
        if self.exact_cloud is not None:
            return np.minimum(self.exact_cloud, 1)
        percent = self.encoded[0]
        centre = np.minimum((percent + np.float32(0.5)) / 100, 1)  # the percent is rounded down
        return np.where(percent == NODATA, np.float32(np.nan), centre)


@dataclass(frozen=True)
class Predictor:
    """Applies one model to one scene. It is thread-safe, and can be pickled to dask workers.

    Attributes:
        model: The model, set up for the scene's bands.
        scene: The scene.
        working_bounds: The bounds of the grid on which the network runs.
        read_working: Reads the reflectance of `bands` on the working grid.
        read_nodata: Reads which pixels of the scene's own grid are nodata.
        uses_overview: Whether `read_working` reads the file's overviews.
        read_coarse: Reads `read_working` as the coarse pass takes it, if `share_reads` has set it.
        cache_capacity: How many windows of network output are kept for adjacent requests.
        stored: The encoded output on the working grid, if `precompute` has written it.
    """

    model: LoadedModel
    scene: Scene
    working_bounds: Box
    read_working: BoxReader
    read_nodata: BoxReader
    uses_overview: bool
    read_coarse: BoxReader | None = None
    cache_capacity: int = 8
    stored: Raster | None = None
    cache: WindowCache = field(default_factory=WindowCache, init=False, compare=False)

    @classmethod
    def create(
        cls, model: LoadedModel, scene: Scene, resolution: float | None = None
    ) -> "Predictor":
        """Choose the bands and the working grid. No pixel is read.

        Args:
            model: The model.
            scene: The scene, stretched already if it is uncalibrated.
            resolution: The working pixel size in metres. None or 0 means the model's.
        """
        model = model.select_bands(scene.bands, scene.values)
        bounds = model.get_working_bounds(scene, resolution)
        reader = SceneReader.create(scene, model.bands, bounds)
        read_working: BoxReader = reader.read_working
        is_two_pass = bounds == scene.grid.bounds and model.create_coarse_to_fine(bounds)
        if is_two_pass and is_sentinel2_tile(scene, model.bands):
            read_working = SubsampledReader(scene, model.bands)
        return cls(model, scene, bounds, read_working, reader.read_nodata, reader.uses_overview)

    @property
    def bands(self) -> tuple[str, ...]:
        return self.model.bands

    def predict_window(self, window: Box) -> WindowPrediction:
        """Return the prediction for `window`, which is any box of the scene's own grid."""
        if self.stored:
            return self._resample(self.stored, window)
        return self._predict_with(self.predict_working_window, window)

    def estimate_window(self, window: Box) -> WindowPrediction:
        """Approximate `predict_window` for a small, isolated `window`, at less cost."""
        return self._predict_with(self.estimate_working_window, window)

    def predict_working_window(self, window: Box) -> np.ndarray:
        """Return the (classes, H, W) probabilities of `window`, any box of the working grid."""
        inference = self.model.inference
        if list(inference.find_windows(window, self.working_bounds).values()) == [window]:
            return self._predict_fixed_window(window)
        predict = partial(
            self.cache.get, compute=self._predict_fixed_window, capacity=self.cache_capacity
        )
        return inference.merge_windows(predict, self.working_bounds, window)

    def estimate_working_window(self, window: Box) -> np.ndarray:
        """Return the probabilities of `window` of the working grid, from one network call.

        There is no coarse pass, and nodata is filled from another context than a fixed window's.
        """
        return self.model.inference.predict_box(self.read_working, self.working_bounds, window)

    def share_reads(self, tiling: Tiling) -> "Predictor":
        """Return a predictor whose threads decode each pixel once, if each window is run once.

        Args:
            tiling: The windows of the working grid that will be predicted, roughly row by row.
        """
        inference = self.model.inference
        if not inference.is_local or len(windows := tiling.list_windows()) == 1:
            return self
        requests = [Request(inference.get_context(x, tiling.bounds)) for x in windows]
        if passes := self.model.create_coarse_to_fine(tiling.bounds):
            requests += [Request(passes.get_coarse_context(x), FACTOR) for x in windows]
        tile_size = self.scene.get_block_height()
        if tiling.bounds != self.scene.grid.bounds:
            tile_size = WINDOW
        elif tile_size not in _USUAL_TILE_SIZES or self.scene.bands["blue"].wavelet_block_size:
            tile_size = WINDOW // 4  # the source caches strips, and blocks of JPEG 2000
        read = ReadOnce(self.read_working, tiling.bounds, requests, tile_size)
        return replace(self, read_working=read, read_coarse=partial(read, factor=FACTOR))

    def precompute(self, path: Path, tiling: Tiling, compute: Compute) -> "Predictor":
        """Return a predictor that reads the network's output from files, which workers can share.

        Args:
            path: The prefix of the temporary files.
            tiling: The windows of the working grid to run the network on. Others become nodata.
            compute: Runs the tasks.
        """
        stored = ScratchRaster(path, tiling, 3, is_compressed=True)
        encode = self.model.encode

        def write(window: Box, probabilities: np.ndarray) -> None:
            stored.write(window, encode(probabilities)[1])

        self.model.inference.predict_tiling(self._predict_fixed_window, tiling, write, compute)
        return replace(self, stored=stored)

    def _predict_fixed_window(self, window: Box) -> np.ndarray:
        if passes := self.model.create_coarse_to_fine(self.working_bounds):
            return passes.predict_window(self.read_working, self.read_coarse, window)
        return self.estimate_working_window(window)

    def _predict_with(self, predict_working: BoxReader, window: Box) -> WindowPrediction:
        if self.working_bounds == self.scene.grid.bounds:
            cloud, encoded = self.model.encode(predict_working(window))
            return WindowPrediction(encoded, cloud)
        raster = LazyRaster(
            self.working_bounds, lambda box: self.model.encode(predict_working(box))[1]
        )
        return self._resample(raster, window)

    def _resample(self, encoded: Raster, window: Box) -> WindowPrediction:
        bounds = self.scene.grid.bounds
        return _resample_window(encoded, bounds, self.read_nodata, self.uses_overview, window)


def resample_prediction(
    encoded: Raster, scene: Scene, bands: Sequence[str], window: Box
) -> WindowPrediction:
    """Return a window of a working-grid prediction on the scene's grid, with the scene's nodata.

    Args:
        encoded: Encoded probabilities on the working grid.
        scene: The scene that they were predicted for.
        bands: The bands that they were predicted from.
        window: A box of the scene's own grid.
    """
    reader = SceneReader.create(scene, bands, encoded.bounds)
    return _resample_window(
        encoded, scene.grid.bounds, reader.read_nodata, reader.uses_overview, window
    )


def _resample_window(
    encoded: Raster, bounds: Box, read_nodata: BoxReader, uses_overview: bool, window: Box
) -> WindowPrediction:
    if encoded.bounds == bounds:
        return WindowPrediction(encoded.read(window))
    source_box = get_source_box(window, encoded.bounds, bounds)
    source = encoded.read(source_box)
    is_nodata = source[0] == NODATA
    if is_nodata.all():
        return WindowPrediction(np.full((len(source), *window.shape), NODATA, np.uint8))
    has_nodata = is_nodata.any()
    factor = bounds.right // encoded.bounds.right
    if (
        factor.bit_count() == 1
        and encoded.bounds.convert_to_pixels(factor) == bounds
        and not has_nodata
    ):
        box = window.make_relative_to(source_box.convert_to_pixels(factor))
        values = np.stack([cv2.convertScaleAbs(x) for x in upsample_box(source, factor, box)])
    else:
        source = np.where(is_nodata, np.float32(np.nan), source)
        floats = create_resampling_reader(
            lambda box: source[:, *box.make_relative_to(source_box).slices], encoded.bounds, bounds
        )(window)
        values = np.fmin(floats.round(), NODATA).astype(np.uint8)  # NaN becomes NODATA
    # Decoding the full resolution would undo the gain of an overview that shows no nodata.
    if has_nodata or not uses_overview:
        np.copyto(values, NODATA, where=read_nodata(window))
    return WindowPrediction(values)
