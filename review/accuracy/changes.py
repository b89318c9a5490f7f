"""Count and map the pixels in which a run's mask differs from the starting model's."""

from dataclasses import dataclass

import cv2
import numpy as np

from cloudtag.data.grid.scratch import decimate_image
from cloudtag.data.grid.windows import Box, BoxReader
from cloudtag.review.error_codes import compute_error_codes

_ADDED = 1
_REMOVED = 2
_BOTH = 3
CHANGE_COLOURS = {
    _ADDED: ("cloud added", (255, 140, 0)),
    _REMOVED: ("cloud removed", (0, 220, 220)),
}
_BLOCK_SIZE = 1024
_MAP_SIZE = 256


@dataclass(frozen=True)
class MaskChanges:
    """`counts` has the valid pixels by their `compute_error_codes`, and `codes` is a preview."""

    counts: np.ndarray
    codes: np.ndarray

    @property
    def added(self) -> float:
        return self._get_fraction(_ADDED)

    @property
    def removed(self) -> float:
        return self._get_fraction(_REMOVED)

    @property
    def start_cover(self) -> float:
        return self._get_fraction(_REMOVED, _BOTH)

    @property
    def run_cover(self) -> float:
        return self._get_fraction(_ADDED, _BOTH)

    def encode_map(self) -> bytes:
        """Return a PNG that is transparent except for the changes, or no bytes if it has none."""
        palette = np.zeros((256, 4), np.uint8)
        for code, (_, colour) in CHANGE_COLOURS.items():
            palette[code] = *colour[::-1], 255
        image = palette.take(self.codes, axis=0)
        return cv2.imencode(".png", image)[1].tobytes() if image.any() else b""

    def _get_fraction(self, *codes: int) -> float:
        return float(self.counts[list(codes)].sum() / max(self.counts.sum(), 1))


def measure_changes(box: Box, read_start: BoxReader, read_run: BoxReader) -> MaskChanges:
    """Compare `box` of the (H, W) classes that `read_start` and `read_run` read."""
    step = -(-max(box.shape) // _MAP_SIZE)
    counts = np.zeros(4, np.int64)
    preview = np.empty(Box.from_shape(box.shape).convert_to_cells(step).shape, np.uint8)
    for block in box.split_into_tiles(_BLOCK_SIZE):
        codes = compute_error_codes(read_run(block), read_start(block))
        counts += [np.count_nonzero(codes == code) for code in range(4)]
        window, samples = decimate_image(codes, block.make_relative_to(box), step)
        preview[window.slices] = samples
    return MaskChanges(counts, preview)
