"""Invalid options and minimal inputs on the command line."""

import socket
from functools import partial

import huggingface_hub as hub
import pytest
from helpers import run


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--scenes", "nowhere"), "nowhere: no such file or "),
        (("--tags", "nothing.csv"), "nothing.csv: no such file"),
        (("--seed", "one"), "'one' is not a whole number"),
        (("--threshold", "50"), "between 0 and 1"),
        (("--backbone", "resnet18"), "give a RegNetY"),
        (("--use-bands", "blue,green,swir1"), "no swir1 band"),
        (("--out", "tags.csv"), "tags.csv"),
        (("--sede", "1"), "unrecognized arguments"),
    ],
)
def test_invalid_input_gets_a_message_and_changes_no_result(project, options, message):
    before = project.get_modification_times("[!.]*/*")
    code, output = run("BuildPseudoLabels", *project.get_arguments(*options), cwd=project.root)
    assert code != 0
    assert message in output.splitlines()[-1]
    assert project.get_modification_times("[!.]*/*") == before


def test_a_bad_tagged_scene_stops_the_run_and_loses_its_mask(project):
    project.build()  # so that the run's records name this copy's scenes
    (project.root / "scenes/a.tif").write_bytes(b"no raster")
    assert "A tagged scene cannot be used" in project.build(code=1)
    assert sorted(path.stem for path in project.get_modification_times("masks/*.tif")) == [
        "b",
        "c",
        "clear",
    ]
    assert (project.root / "out/kept/masks/a.tif").exists()
    assert not (project.root / "out/summary.csv").exists()


def test_tags_must_show_some_ground(project, weights):
    (project.root / "tags.csv").write_text("scene,x,y,size,tag\na,,,,overcast\n")
    assert "every tile is tagged 'overcast'" in project.build("--weights", weights, code=1)


@pytest.mark.parametrize("start", ["ready", "imagenet"])
def test_clear_tags_alone_give_masks(small, weights, start):
    options = ["--weights", weights] if start == "imagenet" else []
    (small.root / "tags.csv").write_text("scene,x,y,size,tag\na,0,0,256,clear\n")
    assert "Wrote masks" in small.build(*options, "--scene-steps", 1, "--refine", 0)


def test_the_users_own_files_are_never_replaced(project):
    (project.root / "truth").rename(project.root / "masks")
    assert "no record of writing it" in project.build("--out", ".", code=1)


def test_weights_that_cannot_be_downloaded_name_the_option(small, monkeypatch):
    options = ("--scenes", "scenes", "--tags", "tags.csv", "--start", "imagenet")
    with socket.socket() as closed:  # bound but not listening, so it refuses every connection
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setattr(hub, "hf_hub_url", partial(hub.hf_hub_url, endpoint=endpoint))
        monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(small.root / "cache"))
        monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(hub.constants, "HF_HUB_ETAG_TIMEOUT", 10)
        code, output = run("BuildPseudoLabels", *options, cwd=small.root)
    assert code == 1
    assert "Retry" not in output
    assert "Connection refused" in output
    assert "--weights" in output.splitlines()[-1]
    assert not list(small.root.glob("cloudtag-out/models/*"))


def test_evaluate_needs_a_coding_and_follows_its_inputs(project):
    options = ("--masks", "out/masks", "--truth", "truth")
    assert run("Evaluate", *options, cwd=project.root)[0] == 1
    first = run("Evaluate", *options, "--coding", "binary", cwd=project.root)
    assert run("Evaluate", *options, "--coding", "binary", cwd=project.root) == first
    (project.root / "truth/b.tif").unlink()
    assert (
        "no truth: 2, such as b"
        in run("Evaluate", *options, "--coding", "Binary", cwd=project.root)[1]
    )
