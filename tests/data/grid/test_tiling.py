from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from cloudtag.data.grid.cells import CELL, compute_cell_means, upsample_cells
from cloudtag.data.grid.compute import compute_on_threads
from cloudtag.data.grid.float16 import copy_into
from cloudtag.data.grid.nodata import fill_nodata
from cloudtag.data.grid.previews import Preview, get_preview_step
from cloudtag.data.grid.read_once import ReadOnce, Request
from cloudtag.data.grid.scratch import ScratchRaster
from cloudtag.data.grid.stores import ZarrRaster
from cloudtag.data.grid.tiling import Tiling
from cloudtag.data.grid.windows import Box

shapes = st.tuples(st.integers(1, 90), st.integers(1, 90))
windows = st.sampled_from([16, 24, 64])
groups = st.integers(1, 4)


def create_noise(shape):
    return np.random.default_rng(0).random((1, *shape), np.float32)


def gather_windows(make_tasks, compute, margin):
    result = np.empty((1, *make_tasks.__self__.bounds.shape), np.float32)
    tasks = make_tasks(compute, lambda box, x: np.copyto(result[:, *box.slices], x), margin)
    with ThreadPoolExecutor(1) as pool:
        compute_on_threads(pool, float, *(tasks.values() if isinstance(tasks, dict) else tasks))
    return result


@given(st.tuples(st.integers(1, 2600), st.integers(1, 1300)), st.sampled_from([128, 700, 1024]))
def test_overlapping_boxes_are_served_from_one_reading(shape, tile):
    bounds = Box.from_shape(shape)
    readings = np.zeros(shape, np.uint8)
    image = np.random.default_rng(0).integers(0, 255, (2, *shape), np.uint8)

    def read(box):
        readings[box.slices] += 1
        return image[:, *box.slices]

    boxes = list(dict.fromkeys(box.pad(100) & bounds for box in bounds.split_into_tiles(1024)))
    with ThreadPoolExecutor(3) as pool:
        for box, part in zip(
            boxes, pool.map(ReadOnce(read, bounds, map(Request, boxes), tile), boxes), strict=True
        ):
            assert np.array_equal(part, image[:, *box.slices])
    assert (readings == 1).all()


def test_a_block_that_cannot_be_read_fails_every_box_on_it():
    def read(box):
        raise OSError("damaged")

    boxes = [Box(0, 0, 10, 60), Box(0, 40, 10, 100)]
    once = ReadOnce(read, Box(0, 0, 10, 100), map(Request, boxes), 256)
    for box in boxes:
        with pytest.raises(OSError, match="damaged"):
            once(box)


@given(shapes, st.integers(1, 100))
def test_tiles_cover_each_pixel_once(shape, size):
    covered = np.zeros(shape, int)
    for box in Box.from_shape(shape).split_into_tiles(size):
        covered[box.slices] += 1
    assert (covered == 1).all()


@given(shapes, windows, groups)
def test_a_filter_in_windows_equals_the_filter_on_the_whole(shape, window, group):
    image = create_noise(shape)
    tiling = Tiling(Box.from_shape(shape), window, group)
    result = gather_windows(
        tiling.create_tasks, lambda x: ndimage.maximum_filter(image[:, *x.slices], 7), 3
    )
    np.testing.assert_array_equal(result, ndimage.maximum_filter(image, 7))


@given(shapes, windows, groups)
def test_blending_keeps_values_and_ignores_the_chunks(shape, window, group):
    image = create_noise(shape)
    bounds = Box.from_shape(shape)

    def blended(function, group):
        tiling = Tiling(bounds, window, group)
        return gather_windows(
            tiling.create_blend_tasks, lambda box: function(image[:, *box.slices]), 6
        )

    def centred(piece):
        return piece - piece.mean()

    np.testing.assert_allclose(blended(np.copy, group), image, atol=1e-6)
    np.testing.assert_array_equal(blended(centred, group), blended(centred, 1))


def test_blending_leaves_no_step():
    tiling = Tiling(Box(0, 0, 1, 128), window=64)
    row = gather_windows(
        tiling.create_blend_tasks, lambda box: np.full((1, *box.shape), box.left > 0), 8
    )
    assert (row.min(), row.max()) == (0, 1)
    assert np.diff(row).max() <= 1 / 16


@given(shapes, windows, groups, st.sampled_from([np.float16, np.float32]))
def test_a_store_returns_what_was_written(tmp_path_factory, shape, window, group, dtype):
    image = create_noise(shape).astype(dtype).astype(np.float32)
    path = tmp_path_factory.mktemp("store") / "a"
    tiling = Tiling(Box.from_shape(shape), window, group)
    written = ZarrRaster.create(path, tiling, 1, dtype)
    for task in tiling.create_tasks(lambda box: image[:, *box.slices], written.write):
        task()
    raster = ZarrRaster(path)
    np.testing.assert_array_equal(zarr.open_array(path)[:], image)
    np.testing.assert_array_equal(raster.read(tiling.bounds), image)
    box = Box.create_square(shape[0] * 3, shape[1] * 5, 37) & tiling.bounds.convert_to_pixels(CELL)
    np.testing.assert_allclose(
        raster.read_as_pixels(box), upsample_cells(image)[:, *box.slices], atol=1e-6
    )


@given(shapes, st.floats(0, 0.95))
def test_fill_uses_only_valid_pixels_and_keeps_them(shape, fraction):
    image = create_noise(shape) + 1
    missing = image < 1 + fraction
    missing[0, 0, 0] = False
    filled = fill_nodata(np.where(missing, np.nan, image))
    np.testing.assert_array_equal(filled[~missing], image[~missing])
    assert np.isin(filled, image[~missing]).all()


def test_cell_means_leave_out_nodata():
    image = np.full((9, 17), 2, np.float32)
    image[:, :12] = np.nan
    np.testing.assert_array_equal(compute_cell_means(image), [[np.nan, 2, 2]] * 2)


@given(shapes, windows, groups, st.integers(0, 89), st.integers(1, 9))
def test_a_scratch_raster_returns_what_was_written(
    tmp_path_factory, shape, window, group, corner, step
):
    image = np.random.default_rng(0).random((2, *shape), np.float32)
    tiling = Tiling(Box.from_shape(shape), window, group)
    raster = ScratchRaster(tmp_path_factory.mktemp("raster") / "a", tiling, 2, np.float32)
    for task in tiling.create_tasks(lambda box: image[:, *box.slices], raster.write, 5):
        task()
    box = Box.create_square(corner % shape[0], corner % shape[1], 40) & tiling.bounds
    np.testing.assert_array_equal(raster.read(box, slice(1, 2)), image[1:, *box.slices])
    small = ScratchRaster(tmp_path_factory.mktemp("small") / "a", tiling, 2, np.float32, step)
    for task in tiling.create_tasks(lambda box: image[:, *box.slices], small.write):
        task()
    np.testing.assert_array_equal(small.read(small.bounds), image[:, ::step, ::step])


@given(st.tuples(st.integers(1, 40), st.integers(1, 2000)), st.sampled_from([64, 500]))
def test_a_preview_sees_every_pixel_of_windows_with_margins(tmp_path_factory, shape, window):
    image = create_noise(shape)
    tiling = Tiling(Box.from_shape(shape), window)
    preview = Preview(tmp_path_factory.mktemp("preview"), tiling, 1)
    step = get_preview_step(tiling.bounds)
    for task in tiling.create_tasks(
        preview.wrap_reader(lambda box: image[:, *box.slices]), lambda *_: None, 9
    ):
        task()
    np.testing.assert_array_equal(preview.read_image(), image[:, ::step, ::step])
    assert preview.read_maximum() == image.max()


@given(shapes)
def test_half_floats_round_as_numpys(shape):
    image = (create_noise(shape) ** 9 * 3 - 0.001)[:, ::-1]
    image[0, 0, 0] = np.nan
    halves = copy_into(np.empty(image.shape, np.float16), image)
    np.testing.assert_array_equal(halves, image.astype(np.float16))
    np.testing.assert_array_equal(copy_into(np.empty_like(image), halves), halves.astype("f4"))
