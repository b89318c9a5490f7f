"""Find undeclared fill: a solid area of a fill value that touches the scene's edge.

The search reads only the scene's outermost pixels until it meets a fill value there. It then
flood-fills on fixed tiles, so no result depends on the windows that callers read.
"""

import threading
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import cv2
import numpy as np

from cloudtag.data.grid.windows import Box
from cloudtag.data.scenes.reflectance import MAX_REFLECTANCE

RawReader = Callable[[Sequence[str], Box], np.ndarray]
"""Returns the (bands, H, W) float32 raw values of a box, with NaN for declared nodata."""

_LIMITS = np.array([65535, 32767, 6.5535, 3.2767], np.float32)  # as counts, and times 0.0001
_SMALLEST_OFFSET = 0.05  # water may be clamped to just under 0 in all bands
_TILE_SIZE = 1024
_MARGIN = 32
_SOLID_SIZE = 4  # an area is solid if it holds a square of this size, or a line 3 times as long
_SOLID_ZEROS_SIZE = 7  # more than one pixel of a band that is 6 times coarser than the grid
_NOISE_WINDOW, _NOISE_HOLES = 21, 3  # this many small holes in such a window are noise


class UndeclaredFill:
    """The fill in a scene's `used` bands, searched for once and on demand. Thread-safe."""

    def __init__(
        self,
        read: RawReader,
        bounds: Box,
        bands: Sequence[str],
        used: Sequence[str],
        is_limit_data: bool,
    ) -> None:
        """Read nothing yet.

        Args:
            read: Reads the raster.
            bounds: Its size.
            bands: All of its bands.
            used: The bands in use.
            is_limit_data: Whether 65535 and 32767 mean saturation, and never fill.
        """
        self._read = read
        self._bounds = bounds
        self._bands = bands
        self._used = used
        self._is_limit_data = is_limit_data
        self._borders: list[_Border] | None = None
        self._lock: AbstractContextManager[object] = threading.Lock()

    def complete(self) -> None:
        """Find all fill now. The object then reads no pixel again, and can be pickled."""
        for border in self._get_borders():
            border.flood(self._read)
        self._lock = nullcontext()
        del self._read

    def erase(self, image: np.ndarray, raw: Mapping[str, np.ndarray], box: Box) -> None:
        """Set the fill in the (bands, H, W) `image` of `box` to NaN, given its `raw` values."""
        layers = dict(zip(raw, image, strict=True))
        if (
            box == self._bounds
            and raw.keys() >= {*self._used}
            and all(map(_is_fill_free, raw.values()))
        ):
            self._borders = []  # so a chip's edges need not be read again
        if not _may_hold_fill(layers, raw):
            return
        for border in self._get_borders():
            for band in border.values.keys() & raw.keys():
                with np.errstate(over="ignore"):
                    is_value = raw[band].astype(np.float32) == border.values[band]
                if (is_value & ~np.isnan(layers[band])).any():
                    with self._lock:
                        if border.pending:
                            border.flood(self._read)
                    np.copyto(layers[band], np.nan, where=is_value & border.read(box))

    def list_notes(self, may_search: bool) -> tuple[str, ...]:
        """Return a short phrase for each fill value. Unless `may_search`, no pixel is read."""
        borders = self._get_borders() if may_search else self._borders or []
        values = (f"{next(iter(border.values.values())):.5g}" for border in borders)
        return tuple(
            f"an undeclared border of {value} is taken as nodata" for value in dict.fromkeys(values)
        )

    def _get_borders(self) -> list["_Border"]:
        with self._lock:
            if self._borders is None:
                self._borders = self._search_edges()
            return self._borders

    def _search_edges(self) -> list["_Border"]:
        borders: dict[tuple[tuple[str, float], ...], _Border] = {}
        for tile in self._bounds.split_into_tiles(_TILE_SIZE):
            for edge in _list_edges(self._bounds, tile):
                for values in self._find_candidates(edge.pad(1) & self._bounds):
                    border = _Border(self._bounds, values)
                    borders.setdefault(tuple(values.items()), border).pending.add(tile)
        return [border for border in borders.values() if border.is_solid(self._read)]

    def _find_candidates(self, edge: Box) -> list[dict[str, float]]:
        """Return what may be fill along an edge, each as a value for one band or for all."""
        line = self._read(self._used, edge).reshape(len(self._used), -1)
        candidates = [{band: 0.0} for band, row in zip(self._used, line, strict=True) if 0 in row]
        if self._is_fill_in_all(line).any():
            line = self._read(self._bands, edge).reshape(len(self._bands), -1)
            pixels, counts = np.unique(
                line.T[self._is_fill_in_all(line)], axis=0, return_counts=True
            )
            # Dark water can be negative in all bands too, but its values vary.
            for pixel in pixels[np.argsort(-counts)[: min(np.count_nonzero(counts > 1), 3)]]:
                if pixel.min() < pixel.max() or abs(pixel[0]) >= _SMALLEST_OFFSET:
                    candidates.append(dict(zip(self._bands, pixel.tolist(), strict=True)))
        return candidates

    def _is_fill_in_all(self, line: np.ndarray) -> np.ndarray:
        """Return which of (bands, N) pixels are negative in all bands, or at a limit in all."""
        is_high_fill = is_limit(line).all(axis=0) & (not self._is_limit_data)
        return np.asarray((line < 0).all(axis=0) | is_high_fill)


class _Border:
    """The area that holds `values` and is connected to the edge, as compressed bits per tile."""

    def __init__(self, bounds: Box, values: Mapping[str, float]) -> None:
        self._bounds = bounds
        self.values = values
        self.pending: set[Box] = set()
        self._bits: dict[Box, bytes] = {}

    def is_solid(self, read: RawReader) -> bool:
        """Flood only as far as the first solid area, and return whether there is one."""
        while self.pending and not self._bits:
            self._flood_next_tile(read)
        return bool(self._bits)

    def flood(self, read: RawReader) -> None:
        while self.pending:
            self._flood_next_tile(read)

    def read(self, box: Box) -> np.ndarray:
        """Return where in `box` the flood has reached."""
        area = np.zeros(box.shape, bool)
        for tile in self._bounds.find_tiles(box, _TILE_SIZE):
            if tile in self._bits:
                packed = np.frombuffer(zlib.decompress(self._bits[tile]), np.uint8)
                bits = np.unpackbits(packed, count=tile.area).reshape(tile.shape)
                overlap = tile & box
                area[overlap.make_relative_to(box).slices] = bits[
                    overlap.make_relative_to(tile).slices
                ]
        return area

    def _flood_next_tile(self, read: RawReader) -> None:
        tile = min(self.pending)  # row by row, as files are stored
        box = tile.pad(_MARGIN) & self._bounds
        values = np.array(list(self.values.values()), np.float32)
        equal = read(list(self.values), box) == values[:, None, None]
        # Footprints differ between bands, and no data but a count of 0 becomes the offset itself.
        passable = equal.any(axis=0) if values[0] < 0 else equal.all(axis=0)
        count, labels = _label_components(passable if values[0] else _remove_noise(passable))
        known = self.read(box)
        is_reached = np.zeros(count, bool)
        if edges := _list_edges(self._bounds, box):
            touching = np.concatenate(
                [labels[e.make_relative_to(box).slices].ravel() for e in edges]
            )
            cores = _find_solid_cores(
                equal.all(axis=0), _SOLID_SIZE if values[0] else _SOLID_ZEROS_SIZE
            )
            is_reached[touching] = True
            is_reached &= np.bincount(labels[cores], minlength=count) > 0
        is_reached[labels[known]] = True
        is_reached[0] = False
        area = is_reached.take(labels) | known
        for neighbour in self._bounds.find_tiles(box, _TILE_SIZE):
            overlap = (neighbour & box).make_relative_to(box).slices
            if (area[overlap] & ~known[overlap]).any():
                bits = self.read(neighbour)
                bits[(neighbour & box).make_relative_to(neighbour).slices] = area[overlap]
                self._bits[neighbour] = zlib.compress(np.packbits(bits).tobytes(), 1)
                self.pending.add(neighbour)
        self.pending.remove(tile)


def find_isolated_pixels(area: np.ndarray) -> np.ndarray:
    """Return the pixels of boolean `area` that have at most one of their 8 neighbours in it."""
    return np.asarray(area & (_count_neighbours(area, 3) <= 2))


def _get_max_data_value(values: np.ndarray) -> float:
    return MAX_REFLECTANCE if values.dtype.kind == "f" else 32766


def _is_fill_free(values: np.ndarray) -> bool:
    return bool(values.min() > 0 and values.max() <= _get_max_data_value(values))


def _may_hold_fill(layers: Mapping[str, np.ndarray], raw: Mapping[str, np.ndarray]) -> bool:
    """Whether a pixel that is still valid has a value that fill could have."""
    is_high: np.ndarray | bool = True
    for band, values in raw.items():
        if not values.min(initial=1) > 0 and ((values <= 0) & ~np.isnan(layers[band])).any():
            return True
        if np.any(is_high):
            is_high &= values > _get_max_data_value(values)
    return bool(np.any(is_high) and not np.isnan(layers[band][is_high]).all())


def is_limit(values: np.ndarray) -> np.ndarray:
    """Return which of the raw `values` are the limit of a 16-bit integer, or that times 0.0001."""
    return np.asarray(np.isclose(values[..., None], _LIMITS, rtol=1e-6).any(axis=-1))


def list_edge_strips(bounds: Box) -> list[Box]:
    """Return the strips of a raster of size `bounds` that the search for fill always reads."""
    return [edge.pad(1) & bounds for edge in _list_edges(bounds, bounds)]


def _list_edges(bounds: Box, box: Box) -> list[Box]:
    """Return the parts of the scene's outermost rows and columns that lie in `box`."""
    height, width = bounds.shape
    rows = [Box(top, 0, top + 1, width) for top in (0, height - 1)]
    columns = [Box(0, left, height, left + 1) for left in (0, width - 1)]
    return [overlap for line in rows + columns if (overlap := line & box).area]


def _label_components(area: np.ndarray) -> tuple[int, np.ndarray]:
    return cv2.connectedComponents(area.view(np.uint8), connectivity=4)


def _find_solid_cores(area: np.ndarray, size: int) -> np.ndarray:
    """Return the centres of the squares and lines that make `area` solid."""
    kernels = (np.ones(shape, np.uint8) for shape in ((size, size), (1, 3 * size), (3 * size, 1)))
    eroded = [cv2.erode(area.view(np.uint8), kernel, borderValue=0) for kernel in kernels]
    return np.asarray(np.any(eroded, axis=0))


def _remove_noise(zeros: np.ndarray) -> np.ndarray:
    """Leave out zeros that have many small holes of data, as where dark water was clipped at 0."""
    _, _, stats, centres = cv2.connectedComponentsWithStats((~zeros).view(np.uint8))
    columns, rows = centres[1:][stats[1:, cv2.CC_STAT_AREA] < _SOLID_ZEROS_SIZE**2].astype(int).T
    holes = np.zeros(zeros.shape, bool)
    holes[rows, columns] = True
    square = np.ones((_NOISE_WINDOW, _NOISE_WINDOW), np.uint8)
    unbroken = cv2.morphologyEx(zeros.view(np.uint8), cv2.MORPH_OPEN, square, borderValue=0)
    return np.asarray(
        zeros & (_count_neighbours(holes, _NOISE_WINDOW) < _NOISE_HOLES) | (unbroken > 0)
    )


def _count_neighbours(area: np.ndarray, size: int) -> np.ndarray:
    pixels = area.view(np.uint8)
    return cv2.boxFilter(pixels, -1, (size, size), normalize=False, borderType=cv2.BORDER_CONSTANT)
