"""Serve overlapping boxes of a raster, and read each of its pixels once."""

import threading
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import astuple
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from cloudtag.data.grid.resampling import downsample_image
from cloudtag.data.grid.tiling import WINDOW
from cloudtag.data.grid.windows import Box, BoxReader


class Request(NamedTuple):
    """The pixels of `box`, downsampled by `factor`. The box must start on a multiple of that."""

    box: Box
    factor: int = 1


class ReadOnce:
    """A `BoxReader` for threads that will make each of `requests` once, roughly row by row.

    It reads in blocks that align with a file whose tiles are `tile_size` px, and keeps of each
    only the pieces that other requests still need. Any other request goes to `read` itself.
    `tile_size` must be a multiple of each request's factor.
    """

    def __init__(
        self, read: BoxReader, bounds: Box, requests: Iterable[Request], tile_size: int
    ) -> None:
        self._read = read
        self._lock = threading.Lock()
        self._consumers: dict[Box, list[Request]] = defaultdict(list)  # of the blocks not yet begun
        self._pieces: dict[Request, dict[Box, Future[np.ndarray]]] = {}
        # Blocks end one tile past a window, so that a margin reads as few extra pixels as possible.
        block_size = max(WINDOW // tile_size, 1) * tile_size
        rows, columns = (
            list(pairwise([0, *range(min(tile_size, block_size), length, block_size), length]))
            for length in bounds.shape
        )
        for request in dict.fromkeys(requests):
            box = request.box
            spans = product(
                [span for span in rows if span[0] < box.bottom and box.top < span[1]],
                [span for span in columns if span[0] < box.right and box.left < span[1]],
            )
            blocks = [Box(top, left, bottom, right) for (top, bottom), (left, right) in spans]
            self._pieces[request] = {block: Future() for block in blocks}
            for block in blocks:
                self._consumers[block].append(request)
        self._pending = set(self._pieces)

    def __call__(self, box: Box, factor: int = 1) -> np.ndarray:
        request = Request(box, factor)
        with self._lock:
            is_expected = request in self._pending
            self._pending.discard(request)
        if not is_expected:
            return downsample_image(self._read(box), factor)
        for block in self._pieces[request]:  # first those that no other thread is reading
            with self._lock:
                consumers = self._consumers.pop(block, [])
            if consumers:
                self._distribute_block(block, consumers, request)
        pieces = {block & box: piece.result() for block, piece in self._pieces[request].items()}
        del self._pieces[request]
        first = next(iter(pieces.values()))
        image = np.empty((len(first), *box.convert_to_cells(factor).shape), first.dtype)
        for region, values in pieces.items():
            image[:, *region.make_relative_to(box).convert_to_cells(factor).slices] = values
        return image

    def _distribute_block(self, block: Box, consumers: list[Request], reader: Request) -> None:
        corners = np.array([astuple(block & consumer.box) for consumer in consumers])
        needed = Box(*corners[:, :2].min(0).tolist(), *corners[:, 2:].max(0).tolist())
        pieces = {consumer: self._pieces[consumer][block] for consumer in consumers}
        try:
            image = self._read(needed)
            images = {x: downsample_image(image, x) for x in {factor for _, factor in consumers}}
            for consumer, piece in pieces.items():
                box, factor = consumer
                cells = (block & box).make_relative_to(needed).convert_to_cells(factor)
                values = images[factor][:, *cells.slices]
                piece.set_result(values if consumer == reader else values.copy())
        except BaseException as error:  # or its other consumers would block forever
            for piece in pieces.values():
                if not piece.done():
                    piece.set_exception(error)
            raise
