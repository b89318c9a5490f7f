"""The precedence of scales and offsets, and how errors spell their options."""

import pickle

import numpy as np
import pytest
from helpers import BANDS, write
from products import FILL, GROUND, assert_reads_as_the_ground, encode_counts

from cloudtag import CloudtagError, ReadOptions, open_scene
from cloudtag.data.errors import spell_as_keywords
from cloudtag.data.scenes.arrays import open_array
from cloudtag.data.scenes.calibration import read_calibration
from cloudtag.data.scenes.scaling import ScalingInputs, resolve_scaling
from cloudtag.data.scenes.source import Band, Basis, Scaling


@pytest.mark.parametrize(
    ("declared", "scale", "offset", "calibration", "expected"),
    [
        (Scaling(2, 3, Basis.PRODUCT), 2, 5, {"blue": (6, 7)}, (6, 7)),
        (Scaling(2, 3, Basis.PRODUCT), 2, 5, {}, (2, 3)),
        (Scaling(2, 3, Basis.TAGS), 4, 5, {}, (2, 3)),
        (Scaling(2, 3, Basis.TAGS), 2, 5, {}, (2, 5)),
        (Scaling(2, 3, Basis.TAGS), None, 5, {}, (2, 5)),
        (Scaling(2, 3, Basis.TAGS), None, None, {}, (2, 3)),
        (Scaling(), (8, 4), (9, 5), {}, (4, 5)),
        (Scaling(), 4, None, {}, (4, 0)),
        (Scaling(), None, None, {}, (1, 0)),
    ],
)
def test_precedence(declared, scale, offset, calibration, expected):
    bands = {"blue": Band("a.tif", 2, "float32", declared, None)}
    options = ReadOptions.parse("", scale, offset)
    resolved, _ = resolve_scaling(ScalingInputs(bands, [None, "blue"], options, calibration))
    assert resolved["blue"].scaling[:2] == expected


def test_each_interface_spells_options_its_own_way(tmp_path):
    path = write(tmp_path / "--scale 1.tif", encode_counts(1e-4), BANDS)
    with pytest.raises(CloudtagError, match=r"as in --scale 0\.0001 --offset 0,"):
        open_scene(path)
    with pytest.raises(CloudtagError) as raised, spell_as_keywords():
        open_scene(path)
    error = pickle.loads(pickle.dumps(raised.value))
    assert error.option == "scale"
    assert str(error).startswith(f"{path}: ")
    assert "as in scale=0.0001, offset=0," in str(error)


@pytest.mark.parametrize(
    ("scale", "offset"), [(1e-4, -0.1), (2.75e-5, -0.2), ([1e-4, 2e-5, 3e-5, 4e-5], 0)]
)
def test_an_array_takes_a_scale_an_offset_and_a_pixel_size(scale, offset):
    scene = open_array(
        encode_counts(np.reshape(scale, (-1, 1, 1)), offset), BANDS, scale, offset, 3
    )
    assert_reads_as_the_ground(scene)
    assert scene.grid.pixel_size == 3


def test_a_scale_alone_is_refused_for_counts_that_may_hold_1000(tmp_path):
    values = encode_counts(1e-4, -0.1)
    with pytest.raises(CloudtagError, match=r"The array.*may hold the 1000"):
        open_array(values, BANDS, 1e-4)
    options = ReadOptions.parse(scale=1e-4)
    with pytest.raises(CloudtagError, match=r"S2A_a\.tif.*may hold the 1000"):
        open_scene(write(tmp_path / "S2A_a.tif", values, BANDS), options)
    unnamed = open_scene(write(tmp_path / "a.tif", values, BANDS), options)
    assert "the offset is taken as 0" in unnamed.notes


def test_masked_elements_of_an_array_are_nodata():
    assert_reads_as_the_ground(open_array(np.ma.array(GROUND, mask=[FILL] * 4), BANDS))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("minus", ["-", "\N{MINUS SIGN}", "\N{EN DASH}"])
def test_a_typographic_minus_in_a_calibration_is_read(tmp_path, encoding, minus):
    text = f"scene,band,scale,offset\na,blue,1e{minus}4,{minus}0.1\n"
    (tmp_path / "gains.csv").write_text(text, encoding)
    assert read_calibration(tmp_path / "gains.csv", ["a"]) == {"a": {"blue": (1e-4, -0.1)}}
    assert ReadOptions.parse(offset=f"{minus}0.1").offset == (-0.1,)
