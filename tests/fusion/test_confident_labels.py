import numpy as np

from cloudtag.data.labels.codings import CLEAR, NODATA, SHADOW, THICK, THIN
from cloudtag.fusion.layers import select_confident_labels
from cloudtag.fusion.settings import TagSettings


def test_uncertain_pixels_nodata_and_the_buffer_are_not_trained_on():
    percent = np.array([5, 39, 40, 59, 60, 99, NODATA, 5, 45], np.uint8)
    classes = np.array([THIN, CLEAR, CLEAR, THIN, THIN, THICK, NODATA, SHADOW, SHADOW], np.uint8)
    expected = [NODATA, CLEAR, NODATA, NODATA, THIN, THICK, NODATA, SHADOW, NODATA]
    assert select_confident_labels(classes, percent, 0.5, TagSettings()).tolist() == expected
