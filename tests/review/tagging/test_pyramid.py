import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloudtag.data.errors import SceneError
from cloudtag.data.grid.windows import Box
from cloudtag.review.tagging.jobs import JobQueue
from cloudtag.review.tagging.pyramid import MAP_TILE_SIZE, Pyramid, PyramidSource, get_max_step

IMAGE = np.random.default_rng(0).integers(0, 255, (1, 1100, 2100), np.uint8)
QUEUE = JobQueue()


def create_pyramid(image, max_read_step, on_read=lambda box: None):
    def read_box(box, step):
        on_read(box)
        return image[:, ::step, ::step][:, *box.slices]

    source = PyramidSource(read_box, max_read_step, lambda x: x[:, ::2, ::2], np.uint8([[[255]]]))
    return Pyramid(Box.from_shape(image.shape), source, QUEUE)


@given(st.integers(1, 1100), st.integers(1, 2100), st.sampled_from([1, 2, MAP_TILE_SIZE]))
def test_every_step_holds_the_same_scene_and_nothing_is_read_twice(height, width, max_read_step):
    image, boxes = IMAGE[:, :height, :width], []
    pyramid, bounds = (
        create_pyramid(image, max_read_step, boxes.append),
        Box.from_shape(image.shape),
    )
    steps = [2**power for power in range(get_max_step(bounds).bit_length())]
    for step in reversed(steps):
        values, ready_fraction = pyramid.read(bounds.convert_to_cells(step), step, 60)
        assert ready_fraction == 1
        np.testing.assert_array_equal(values, image[:, ::step, ::step])
    assert sum(box.area for box in boxes) == sum(
        bounds.convert_to_cells(step).area for step in steps if step <= max_read_step
    )


def test_a_slow_or_failed_tile_blocks_no_other():
    may_continue, is_damaged = threading.Event(), True

    def on_read(box):
        if box.left == MAP_TILE_SIZE:
            may_continue.wait()
            if is_damaged:
                raise SceneError("damaged")

    pyramid, whole = (
        create_pyramid(IMAGE[:, :MAP_TILE_SIZE, : 2 * MAP_TILE_SIZE], 1, on_read),
        Box(0, 0, 256, 512),
    )
    pyramid.read(Box(0, 0, 9, 9), 1, 60)
    values, ready_fraction = pyramid.read(whole, 2, 0.01)
    assert (ready_fraction, (values == 255).mean()) == (0.5, 0.5)
    may_continue.set()
    QUEUE.wait_until_idle()
    with pytest.raises(SceneError):
        pyramid.read(whole, 2, 60)
    is_damaged = False
    assert pyramid.read(whole, 2, 60)[1] == 1
