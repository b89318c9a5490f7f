"""File names that are not UTF-8."""

import os

import numpy as np
import pytest
from helpers import BANDS, write

from cloudtag.data.errors import CloudtagError
from cloudtag.data.io.tables import format_csv, format_text_table
from cloudtag.data.labels.masks import read_grid
from cloudtag.data.scenes.readers import open_scene

NAME = os.fsdecode("café".encode("latin-1"))


@pytest.mark.parametrize("relative_path", [f"{NAME}.tif", f"{NAME}/a.tif"])
@pytest.mark.parametrize("read", [open_scene, read_grid])
def test_the_file_is_named_in_a_message_that_can_be_printed(tmp_path, relative_path, read):
    values = np.full((len(BANDS), 9, 9), 0.1, "f4")
    (tmp_path / NAME).mkdir()
    path = write(tmp_path / "plain.tif", values, BANDS).rename(tmp_path / relative_path)
    with pytest.raises(CloudtagError, match=r"caf\\udce9.*not UTF-8"):
        read(path)


@pytest.mark.parametrize("format_rows", [format_csv, format_text_table])
def test_tables_escape_the_name(format_rows):
    assert rb"caf\udce9" in format_rows([{"scene": NAME}]).encode()
