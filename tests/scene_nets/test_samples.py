from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloudtag.data.errors import TagError
from cloudtag.data.grid.cells import average_cells
from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.tiles import Tile, TileTag
from cloudtag.data.synthetic.demo import derive_tiles
from cloudtag.data.synthetic.settings import PaintSettings
from cloudtag.engine.model_file import ModelCard
from cloudtag.engine.normalisation import Normalisation
from cloudtag.engine.settings import SceneNetSettings
from cloudtag.fusion.settings import MethodSettings
from cloudtag.scene_nets.patches import TaggedScene, gather_patches
from cloudtag.scene_nets.samples import Sampler

BANDS = ("blue", "green")
CARD = ModelCard("scene-net", "regnety_002", BANDS, Normalisation())
UNPAINTED = PaintSettings(bright_ground_fraction=0, other_ground_fraction=0, water_fraction=0)
PLAIN = SceneNetSettings(painted_fraction=0, gains=(0, 0), paint=UNPAINTED)


def gather_test_patches(cloud, tiles, **changes):
    image = np.stack([cloud, cloud]).astype(np.float32)
    scene = TaggedScene(Box.from_shape(cloud.shape), tiles, lambda box: image[:, *box.slices])
    method = MethodSettings(scene_net=SceneNetSettings(**changes))
    return gather_patches([scene], CARD, np.random.default_rng(0), method)


@given(st.integers(30, 700), st.integers(30, 700), st.sampled_from([50, 64, 128, 256, 300, 700]))
def test_tags_stay_true_in_patches(height, width, size):
    cloud = np.zeros((height, width), bool)
    cloud[height // 2 :, width // 3 :] = True
    clear = Tile(Box.create_square(0, 0, 8), TileTag.CLEAR)  # or gaps would be guessed
    patches = gather_test_patches(cloud, [clear, *derive_tiles(cloud, size)])
    assert patches
    for patch in patches:
        for tile in patch.tiles:
            fraction = patch.image[0][tile.box.slices].mean(dtype=float)
            low, high = {
                TileTag.CLEAR: (0, 0.02),
                TileTag.CLOUDY: (1e-4, 1),
                TileTag.OVERCAST: (0.9, 1),
            }[tile.tag]
            assert low <= fraction <= high


def test_labels_turn_with_their_samples():
    cloud = np.zeros((400, 400), bool)
    cloud[128:, 160:] = True
    sampler = Sampler(
        gather_test_patches(cloud, derive_tiles(cloud, 128)),
        CARD,
        np.random.default_rng(0),
        PLAIN,
    )
    for size in (256, 128):
        samples = sampler.draw(size, 30)
        fractions = np.stack([average_cells(image[0]) for image in samples.images])
        assert np.abs(fractions - samples.cover)[samples.known].max() < 0.3
        assert len(samples.bags)
        for bag, owner in zip(samples.bags, samples.owners, strict=True):
            assert 0 < fractions[owner][bag].mean() < 1


def test_nodata_is_not_trained_on():
    image = np.zeros((256, 256), np.float32)
    image[:, 128:] = np.nan
    tiles = [Tile(Box(0, 0, 256, 256), TileTag.CLEAR), Tile(Box(0, 192, 64, 256), TileTag.CLOUDY)]
    sampler = Sampler(
        gather_test_patches(image, tiles), CARD, np.random.default_rng(0), SceneNetSettings()
    )
    samples = sampler.draw(256, 6)
    assert np.isfinite(samples.images).all()
    assert (samples.known.mean(), len(samples.bags)) == (0.5, 0)
    with pytest.raises(TagError, match="tiles are nodata"):
        gather_test_patches(image, tiles[1:])


def test_past_the_memory_budget_rare_tags_are_kept():
    cloud = np.zeros((256, 2560), bool)
    cloud[:9, :9] = True
    patches = gather_test_patches(cloud, derive_tiles(cloud, 256), patch_bytes=4 * 5 * 256**2)
    tags = [patch.tiles[0].tag for patch in patches]
    assert sorted(tags) == [TileTag.CLEAR] * 3 + [TileTag.CLOUDY]


def test_without_clear_tags_the_gaps_of_cloudy_tiles_stand_in():
    cloud = np.full((256, 256), 0.6)
    cloud[32:96, 64:128] = 0.05
    tiles = [
        Tile(Box.create_square(0, 0, 128), TileTag.CLOUDY),
        Tile(Box.create_square(128, 0, 128), TileTag.OVERCAST),
    ]
    (patch,) = gather_test_patches(cloud, tiles)
    gaps = [tile.box for tile in patch.tiles if tile.tag is TileTag.CLEAR]
    assert gaps
    assert all(Box(32, 64, 96, 128).contains(box) for box in gaps)
    (patch,) = gather_test_patches(
        cloud, [*tiles, Tile(Box.create_square(32, 64, 64), TileTag.CLEAR)]
    )
    assert len(patch.tiles) == 3


def test_a_hazy_tile_is_asked_for_few_gaps_and_much_overcast_is_drawn_often():
    cloud = np.zeros((256, 1024), bool)
    cloud[:, 256:500], cloud[:, 512:] = True, True
    patches = gather_test_patches(cloud, derive_tiles(cloud, 256))
    samples = Sampler(patches, CARD, np.random.default_rng(0), PLAIN).draw(256, 20)
    np.testing.assert_allclose(samples.gaps, [0.01] * 8)
    assert (samples.cover.min(axis=(1, 2)) == 1).sum() == 5


def test_an_optional_band_keeps_its_channel_when_an_earlier_one_is_missing():
    card = replace(CARD, optional_bands=("nir", "swir1"))
    image = np.full((3, 256, 256), 0.2, np.float32)
    bounds = Box.from_shape(image.shape)
    scene = TaggedScene(bounds, [Tile(bounds, TileTag.CLEAR)], lambda _: image, (*BANDS, "swir1"))
    rng = np.random.default_rng(0)
    samples = Sampler(gather_patches([scene], card, rng, MethodSettings()), card, rng, PLAIN)
    np.testing.assert_allclose(samples.draw(64, 1).images[0, :, 0, 0], [0.2, 0.2, -1, 0.2], 1e-3)
