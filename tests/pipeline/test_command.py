"""The `cloudtag` command."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import parse_imported_modules, read

from cloudtag import __main__ as command
from cloudtag import pipeline


@pytest.fixture
def cloudtag(trained, tmp_path, monkeypatch, capsys, caplog):
    """Return a function that runs the command beside two scenes and a model, in this process."""
    monkeypatch.chdir(tmp_path)
    caplog.set_level("INFO", "cloudtag")
    for file in ("scenes/a.tif", "scenes/b.tif", "out/models/refiner.safetensors"):
        shutil.copy(trained.root / file, tmp_path)

    def run(line):
        caplog.clear()
        try:
            code = command.main(line.replace("MODEL", "refiner.safetensors").split())
        except SystemExit as stop:
            code = stop.code
        return code, caplog.text + "".join(capsys.readouterr())

    return run


def test_every_task_is_a_command_whose_help_has_every_option(capsys):
    assert sorted(kind.__name__ for kind, _ in command.COMMANDS.values()) == pipeline.__all__
    for name, (kind, first) in command.COMMANDS.items():
        with pytest.raises(SystemExit, match="0"):
            command.main([name, "--help"])
        shown = "".join(capsys.readouterr().out.split())
        for option, parameter in kind.get_params():
            assert option == first or f"--{option.replace('_', '-')}" in shown
            assert "".join(parameter.description.split()) in shown


def test_scenes_are_masked_scored_and_not_masked_twice(cloudtag, trained, tmp_path):
    line = "mask a.tif --model MODEL b.tif --offset -0.0,0,0,0"
    assert cloudtag(line)[0] == 0
    masks = sorted((tmp_path / "cloudtag-out/masks").glob("*.tif"))
    assert [mask.stem for mask in masks] == ["a", "b"]
    assert np.mean(read(masks[0]) == trained.read_layer("a")) > 0.9
    assert "Nothing to do" in cloudtag(line)[1]
    code, output = cloudtag(
        f"evaluate cloudtag-out/masks --truth {masks[0].parent} --coding binary"
    )
    assert (code, "1.000" in output) == (0, True)


def test_inspecting_several_scenes_writes_nothing(cloudtag, tmp_path):
    before = set(tmp_path.iterdir())
    code, output = cloudtag("inspect a.tif b.tif")
    assert (code, output.count("512 x 512") > 0, set(tmp_path.iterdir())) == (0, True, before)


def test_a_bad_scene_fails_the_command_after_the_others_are_masked(cloudtag, tmp_path):
    (tmp_path / "b.tif").write_text("no raster")
    code, output = cloudtag("mask a.tif b.tif --model MODEL --out out")
    assert (code, "b.tif: cannot be read" in output) == (1, True)
    assert (tmp_path / "out/masks/a.tif").exists()


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "export-dataset"),
        ("msak a.tif", 2, "invalid choice"),
        ("mask a.tif --thres 0.4", 2, "unrecognized arguments: --thres"),
        ("export-model MODEL MODEL", 2, "give one MODEL"),
        ("mask --model MODEL", 1, "--scenes is missing"),
        ("mask c.tif --model MODEL", 1, "c.tif"),
        ("mask a.tif --model MODEL --buffer -1", 1, "not a whole number"),
        ("mask a.tif --model MODEL --out b.tif", 1, "Check that path"),
    ],
)
def test_invalid_input_gets_a_message(cloudtag, line, status, message):
    code, output = cloudtag(line)
    assert code == status
    assert message in output


def test_masking_a_chip_imports_no_library_that_it_does_not_need(trained, tmp_path):
    model, scene = trained.root / "out/models/refiner.safetensors", trained.root / "scenes/a.tif"
    words = [sys.executable, "-X", "importtime", "-m", "cloudtag", "mask", scene, "--model", model]
    done = subprocess.run([*words, "--device", "cpu"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip().endswith("report.html"), done.stderr[-2000:]
    slow = {"dask", "matplotlib", "pandas", "pystac", "scipy", "shapely", "torch", "xarray", "zarr"}
    assert slow & parse_imported_modules(done.stderr) == set()
