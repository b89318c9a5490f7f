"""docs/reference.md is what the code generates, and leaves nothing out."""

import runpy
from pathlib import Path

import cloudtag
from cloudtag.__main__ import COMMANDS

DOCS = Path(__file__).parents[1] / "docs"
PAGE = (DOCS / "reference.md").read_text("utf-8")


def test_the_page_is_current():
    build_reference = runpy.run_path(str(DOCS / "build_reference.py"))["build_reference"]
    assert build_reference() == PAGE, "Run `make reference`."


def test_every_public_name_and_option_is_described():
    assert [name for name in cloudtag.__all__ if f"`cloudtag.{name}`" not in PAGE] == []
    for task, _ in COMMANDS.values():
        for name, parameter in task.get_params():
            assert parameter.description, name
            assert f"| `--{name.replace('_', '-')}` | {parameter.description}" in PAGE
