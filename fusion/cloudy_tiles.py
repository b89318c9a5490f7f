"""Locate the probable cloud and the probable gaps in a `cloudy` tile."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from cloudtag.data.grid.windows import Box
from cloudtag.engine.settings import SceneNetSettings
from cloudtag.spectral.rules import Bands, compute_green_haze


def find_cloudiest_windows(
    tile: Box, size: int, read: Callable[[Box], Bands], settings: SceneNetSettings
) -> list[Box]:
    """Return the haziest `size` px squares of `tile`, since the others may have no cloud.

    `read` returns the bands of a box, and `settings` gives the fraction that is selected.
    """
    windows = [box.fit_window(tile, size) for box in tile.split_into_tiles(size)]
    if len(windows) == 1:
        return windows
    peaks = {box: -_compute_haze_peak(compute_green_haze(read(box)), settings) for box in windows}
    return _select_lowest(peaks, settings.trusted_fraction)


def find_likely_gaps(
    bands: Bands, valid: np.ndarray, tiles: Sequence[Box], settings: SceneNetSettings
) -> list[Box]:
    """Return the least hazy `valid` squares of cloudy `tiles`, as a substitute for `clear` tags.

    Also select squares of `bands` whose peak haze is below `dim_haze` and whose blue standard
    deviation is below `even_blue`, because the least hazy squares are mostly shadow.
    """
    haze = compute_green_haze(bands)
    blue = bands["blue"].astype(np.float32)
    clearest: dict[Box, float] = {}
    tile_fraction, overall_fraction = settings.clearest_fractions
    dim = []
    for tile in tiles:
        squares = [
            box for box in tile.split_into_tiles(settings.square_size) if valid[box.slices].all()
        ]
        peaks = {box: _compute_haze_peak(haze[box.slices], settings) for box in squares}
        clearest |= {box: peaks[box] for box in _select_lowest(peaks, tile_fraction)}
        dim += [box for box in squares if peaks[box] < settings.dim_haze]
    even = [box for box in dim if blue[box.slices].std() < settings.even_blue]
    # A tile that is nearly overcast has few gaps, so the hazier of all tiles' squares are dropped.
    return sorted({*_select_lowest(clearest, overall_fraction), *even})


def _compute_haze_peak(haze: np.ndarray, settings: SceneNetSettings) -> float:
    return float(np.percentile(np.nan_to_num(haze, nan=-1.0), settings.haze_percentile))


def _select_lowest(scores: Mapping[Box, float], fraction: float) -> list[Box]:
    return sorted(scores, key=scores.__getitem__)[: math.ceil(fraction * len(scores))]
