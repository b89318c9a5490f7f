import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cloudtag.data.grid.windows import Box
from cloudtag.data.scenes.values import DISPLAY_OFFSET, DISPLAY_SCALE
from cloudtag.review.pictures import render_true_colour
from cloudtag.review.report.sheets import Sheet

SIZES = st.integers(1, 1300)


@given(SIZES, SIZES, st.integers(0, 3), st.booleans())
def test_each_panel_lies_where_the_sheet_says(height, width, crops, has_stages):
    bounds = Box(0, 0, height, width)
    sheet = Sheet.create_layout(
        [(bounds, []), *[(Box.create_square(0, 0, 192) & bounds, ["nir"])] * crops], has_stages
    )
    rows = [sheet.scene, *sheet.crops, *[sheet.stages] * has_stages]
    greys = iter(range(0, 255, 10))
    panels = [[np.full((5, 5, 3), next(greys), np.uint8) for _ in range(x.count)] for x in rows]
    image = cv2.imdecode(np.frombuffer(sheet.encode_jpeg(panels), np.uint8), cv2.IMREAD_GRAYSCALE)
    for row, own in zip(rows, panels, strict=True):
        for index, panel in enumerate(own):
            shown = image[:, index * row.pitch :][row.first.slices]
            assert shown.shape == row.first.shape
            assert abs(shown.astype(int) - panel.flat[0]).max() <= 2


def test_64_sheets_of_noise_stay_under_20_megabytes():
    sheet = Sheet.create_layout(
        [(Box.create_square(0, 0, size), ["nir"]) for size in (1000, 192, 192, 192)], True
    )
    noise = np.random.default_rng(0).integers(64, 192, (400, 400, 3), np.uint8)
    rows = sheet.scene, *sheet.crops, sheet.stages
    panels = [[noise[: row.first.shape[0], : row.first.shape[1]]] * row.count for row in rows]
    assert 64 * len(sheet.encode_jpeg(panels)) < 19e6


def test_a_picture_keeps_its_own_colours_and_nodata_is_grey():
    values = np.float32([[0, 1, 100, 255, np.nan]]) * DISPLAY_SCALE + DISPLAY_OFFSET
    bands = dict.fromkeys(("blue", "green", "red"), values)
    assert render_true_colour(bands, is_rgb8=True)[0, :, 0].tolist() == [0, 1, 100, 255, 128]
    assert render_true_colour(bands)[0, -1].tolist() == [128] * 3
