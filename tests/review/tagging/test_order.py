from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.tag_file import TileKey
from cloudtag.data.labels.tiles import TileTag
from cloudtag.review.tagging.masks import MaskProducer
from cloudtag.review.tagging.order import select_next_tiles
from cloudtag.review.tagging.tiles import Candidate


def create_tiles(
    scene, count, feature, tag=TileTag.CLEAR, uncertainty=0.0, producer=MaskProducer.RUN
):
    return [
        Candidate(
            TileKey(scene, Box.create_square(0, number, 1)),
            tag,
            uncertainty,
            (feature, number / 1000),
            producer,
        )
        for number in range(count)
    ]


def select_scenes(*arguments):
    return [candidate.key.scene for candidate in select_next_tiles(*arguments)]


def test_common_ground_comes_first_and_each_kind_before_any_twice():
    candidates = (
        create_tiles("salt", 1, 9) + create_tiles("forest", 30, 0) + create_tiles("sand", 8, 3)
    )
    assert select_scenes(candidates, [], {}, 3) == ["forest", "sand", "salt"]
    assert select_scenes(candidates, [(candidates[5], TileTag.CLEAR)], {TileTag.CLEAR: 1}, 2) == [
        "sand",
        "salt",
    ]


def test_the_most_needed_tag_and_then_uncertainty_decide():
    candidates = create_tiles("clear", 5, 0) + create_tiles("sure", 5, 3, TileTag.CLOUDY)
    candidates += create_tiles("doubtful", 5, 6, TileTag.CLOUDY, 0.8)
    assert select_scenes(candidates, [], {TileTag.CLEAR: 30}, 2) == ["doubtful", "sure"]
    assert len({tile.key for tile in select_next_tiles(candidates, [], {}, 99)}) == 15


def test_a_sheet_offers_the_tag_that_is_short_although_other_tiles_are_less_certain():
    candidates = create_tiles("cloudy", 30, 0, TileTag.CLOUDY, 0.9, MaskProducer.READY)
    candidates += create_tiles("clear", 30, 5, TileTag.CLEAR, 0, MaskProducer.READY)
    assert select_scenes(candidates, [], {TileTag.CLOUDY: 60}, 20) == ["clear"] * 20
    assert select_scenes(candidates, [], {}, 9).count("clear") == 3
