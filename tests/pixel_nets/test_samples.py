from dataclasses import replace

import numpy as np
import pytest

from cloudtag.data.errors import MaskError
from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.codings import CLEAR, NODATA, SHADOW, THICK, THIN
from cloudtag.engine.model_file import ModelCard
from cloudtag.engine.normalisation import Normalisation
from cloudtag.engine.settings import PixelNetSettings
from cloudtag.fusion.settings import MethodSettings
from cloudtag.pixel_nets.patches import LabelledScene, gather_patches
from cloudtag.pixel_nets.samples import LabelSampler
from cloudtag.pixel_nets.training import _infer_classes, _split_scenes
from cloudtag.spectral.settings import ThicknessSettings

CARD = ModelCard("fast", "", ("blue", "green"), Normalisation())


def create_scene(labels, name="", level=0.0):
    """Return a scene whose bands show its labels."""
    image = np.stack([np.where(labels == THICK, 0.9, 0.05) + level] * 2).astype(np.float32)
    return LabelledScene(
        name,
        Box.from_shape(labels.shape),
        lambda box: image[:, *box.slices].copy(),
        lambda box: labels[box.slices].copy(),
    )


def create_random_labels(height, width):
    return np.random.default_rng(0).integers(2, size=(height, width), dtype=np.uint8)


def create_sampler(
    labels, directory, size, classes=("clear", "cloud"), method=MethodSettings(), **options
):
    rng = np.random.default_rng(0)
    patches = gather_patches([create_scene(labels)], 10**9, rng, directory)
    return LabelSampler(patches, replace(CARD, classes=classes), size, rng, method, **options)


@pytest.mark.parametrize(
    ("counts", "names", "indices"),
    [
        ((9, 9, 0, 0), ("clear", "cloud"), [0, 1, 1, 0]),
        ((9, 9, 0, 9), ("clear", "cloud", "shadow"), [0, 1, 1, 2]),
        ((9, 9, 9, 9), ("clear", "thick", "thin", "shadow"), [0, 1, 2, 3]),
    ],
)
def test_classes_follow_the_labels(counts, names, indices, tmp_path):
    assert _infer_classes(np.array(counts)) == names
    codes = np.uint8([[CLEAR, THICK, THIN, SHADOW, NODATA]])
    _, labels = create_sampler(codes, tmp_path, 5, names, is_validation=True).draw(1)
    assert labels[0, 0].tolist() == [*indices, NODATA]


def test_painted_cloud_is_thick_from_the_methods_setting(tmp_path):
    def count_thick_pixels(thick_from):
        method = MethodSettings(thickness=ThicknessSettings(thick_from=thick_from))
        clear = np.zeros((64, 64), np.uint8)
        _, labels = create_sampler(clear, tmp_path, 64, ("clear", "thick", "thin"), method).draw(30)
        return (labels == 1).sum()

    assert count_thick_pixels(0.05) > count_thick_pixels(0.15) > 0


@pytest.mark.parametrize("shape", [(3, 20), (64, 64), (700, 530)])
def test_labels_stay_on_their_pixels(shape, tmp_path):
    images, labels = create_sampler(create_random_labels(*shape), tmp_path, 64).draw(16)
    known = labels != NODATA
    assert known.sum() == 16 * min(shape[0], 64) * min(shape[1], 64)
    np.testing.assert_array_equal((images[:, 0] > 0.3)[known], labels[known])


@pytest.mark.parametrize(("rescale", "widths"), [((2, 2), (16, 16)), ((0.5, 2), (6, 13))])
def test_rescaling_zooms_image_and_labels_together(rescale, widths, tmp_path):
    board = (np.indices((512, 512)) // 8).sum(0).astype(np.uint8) % 2
    images, labels = create_sampler(board, tmp_path, 128, rescale=rescale).draw(40)
    assert ((images[:, 0] > 0.45) == labels).mean() > 0.93
    actual_widths = 128 / np.count_nonzero(np.diff(labels[:, 0]), axis=1)
    assert actual_widths.min() <= widths[0]
    assert widths[1] <= actual_widths.max() < 19


def test_validation_holds_out_whole_scenes(tmp_path):
    scenes = [
        create_scene(create_random_labels(600, 40), str(number), number) for number in range(20)
    ]
    *groups, held_out = _split_scenes(
        scenes, CARD, 0, np.random.default_rng(0), tmp_path, PixelNetSettings()
    )
    trained, validated = ({str(int(np.load(p.path)[0].min())) for p in group} for group in groups)
    assert validated == set(held_out)
    assert (len(trained), len(validated), trained & validated) == (18, 2, set())


@pytest.mark.parametrize(("learnt", "expected"), [(19, ["19"]), (20, [])])
def test_no_scene_that_the_start_has_learnt_is_held_out(learnt, expected, tmp_path):
    scenes = [create_scene(create_random_labels(40, 40), str(number)) for number in range(20)]
    card = CARD.add_training_scenes(map(str, range(learnt)))
    rng = np.random.default_rng(0)
    assert _split_scenes(scenes, card, 0, rng, tmp_path, PixelNetSettings())[2] == expected


def test_labels_without_cloud_are_refused(tmp_path):
    with pytest.raises(MaskError, match="no cloud"):
        _split_scenes(
            [create_scene(np.zeros((9, 9), np.uint8))],
            CARD,
            0,
            np.random.default_rng(0),
            tmp_path,
            PixelNetSettings(),
        )


def test_an_optional_band_keeps_its_channel_when_an_earlier_one_is_missing(tmp_path):
    card = replace(CARD, optional_bands=("nir", "swir1"))
    image = np.full((3, 64, 64), 0.2, np.float32)
    labelled = replace(
        create_scene(create_random_labels(64, 64)),
        image=lambda _: image,
        bands=("blue", "green", "swir1"),
    )
    rng = np.random.default_rng(0)
    patches = gather_patches([labelled], 10**9, rng, tmp_path)
    images, _ = LabelSampler(patches, card, 64, rng, MethodSettings(), is_validation=True).draw(1)
    np.testing.assert_allclose(images[0, :, 0, 0], [0.2, 0.2, -1, 0.2], atol=1e-3)
