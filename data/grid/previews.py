"""A small copy of a raster, gathered while its windows pass, so that no second pass is needed."""

from pathlib import Path

import numpy as np

from cloudtag.data.grid.scratch import Memory, ScratchRaster, decimate_box
from cloudtag.data.grid.tiling import Tiling
from cloudtag.data.grid.windows import Box, BoxReader

PREVIEW_SIZE = 400


def get_preview_step(bounds: Box) -> int:
    """Return the decimation step for the preview of a scene of `bounds`."""
    return max(max(bounds.shape) // PREVIEW_SIZE, 1)


class Preview:
    """It is stored in `directory`, since dask workers may write it. `extent` crops its image."""

    def __init__(
        self,
        directory: Path,
        tiling: Tiling,
        layers: int,
        dtype: type = np.float32,
        extent: Box | None = None,
        memory: Memory | None = None,
    ) -> None:
        extent = extent or tiling.bounds
        self._pixels = ScratchRaster(
            directory / "pixels", tiling, layers, dtype, get_preview_step(extent), memory
        )
        self._extent = decimate_box(extent, self._pixels.step)
        self._peaks = ScratchRaster(directory / "peaks", tiling, 1, dtype, tiling.window, memory)

    def write(self, box: Box, image: np.ndarray) -> None:
        """Record the windows that `box` contains. `image` holds the values of `box`."""
        for window in filter(box.contains, self._pixels.find_windows(box)):
            values = image[:, *window.make_relative_to(box).slices]
            self._pixels.write(window, values)
            self._peaks.write(window, np.fmax.reduce(values, axis=None, keepdims=True))

    def wrap_reader(self, read: BoxReader) -> BoxReader:
        """Return `read`, made to write all that it reads to this preview."""

        def read_and_write(box: Box) -> np.ndarray:
            self.write(box, image := read(box))
            return image

        return read_and_write

    def read_image(self) -> np.ndarray:
        return self._pixels.read(self._extent)

    def read_maximum(self) -> float:
        """Return the highest value at full resolution, or NaN if none was valid."""
        return float(np.fmax.reduce(self._peaks.read(self._peaks.bounds), axis=None))
