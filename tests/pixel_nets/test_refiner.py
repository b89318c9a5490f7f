import numpy as np

from cloudtag.data.grid.windows import Box
from cloudtag.engine.model_file import ModelCard
from cloudtag.engine.normalisation import Normalisation
from cloudtag.engine.settings import PixelNetSettings
from cloudtag.fusion.settings import MethodSettings
from cloudtag.pixel_nets.patches import LabelledScene, gather_patches
from cloudtag.pixel_nets.samples import TargetSampler

CARD = ModelCard("fast", "", ("blue", "green"), Normalisation(), resolution=10)


def test_a_small_correction_in_a_large_run_is_learnt_often(tmp_path):
    spot = Box.create_square(2600, 700, 12)

    def read_target(box):
        layers = np.full((4, *box.shape), 60, np.uint8)
        layers[:, *(spot & box).make_relative_to(box).slices] = np.uint8([0, 255, 0, 1])[
            :, None, None
        ]
        return layers

    def read_image(box):
        return np.full((2, *box.shape), 0.3, np.float32)

    scene = LabelledScene(
        "a", Box(0, 0, 4096, 4096), read_image, read_target, lambda box: box.contains(spot)
    )
    rng = np.random.default_rng(0)
    patches = gather_patches([scene], 1, rng, tmp_path / "patches")
    _, targets = TargetSampler(
        patches, CARD, 128, rng, MethodSettings(), PixelNetSettings().refiner
    ).draw(200)
    assert len(patches) < 20
    assert (targets[:, 0] == 0).any(axis=(1, 2)).mean() > 0.08
