"""A scene's date, from its metadata or its name."""

import pytest
from products import write_sentinel2

from cloudtag import open_scene
from cloudtag.data.scenes.dates import find_timestamp_in_name


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("S2B_MSIL2A_20230122T231849_N0400_R087_T01UBT_20230124T042703", "2023-01-22T23:18:49Z"),
        ("T33TWL_20230501T101559_B02.jp2 T33TWL_20230501T101559_B03.jp2", "2023-05-01T10:15:59Z"),
        ("LC08_L2SP_008059_20191201_20200825_02_T1", "2019-12-01"),
        ("LC80010812013365LGN00_18", "2013-12-31"),
        ("MOD09GA.A2020060.h18v04.061.2020338075513", "2020-02-29"),
        ("20170831_172754_101c_3B_AnalyticMS", "2017-08-31"),
        ("GF1_WFV1_E113.0_N28.0_20150101_L1A0000553271", "2015-01-01"),
        ("2023-05-01-00_00_2023-05-01-23_59_Sentinel-2_L2A_B02_(Raw)", "2023-05-01"),
        ("median_2023-06-01_2023-08-31", ""),
        ("chip_20231341", ""),
        ("chip_120230501", ""),
    ],
)
def test_a_name_gives_only_a_date_that_it_states_clearly(name, expected):
    assert find_timestamp_in_name(name) == expected


def test_a_products_metadata_wins_over_its_name(tmp_path):
    safe = write_sentinel2(tmp_path, "1C").rename(tmp_path / "copy_2001-01-01")
    file = safe / "MTD_MSIL1C.xml"
    start, bracket, end = file.read_text().rpartition("</")
    time = "<PRODUCT_START_TIME>2023-05-01T10:15:59.024Z</PRODUCT_START_TIME>"
    file.write_text(start + time + bracket + end)
    assert open_scene(safe).acquired == "2023-05-01T10:15:59Z"
