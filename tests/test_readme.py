"""The README's commands, as written and in their order, in one working directory.

Only `luigi.cfg` differs from a user's session: it shortens the trainings and picks a free port.
"""

import json
import os
import re
import shlex
from pathlib import Path

import products
import requests
from browser import build_page_url
from forks import start_fork
from helpers import read, run_successfully
from wheels import LIST_OUR_FILES_AT_EXIT, assert_ran_from

from cloudtag.data.io.tables import format_csv
from cloudtag.data.synthetic import demo

REPOSITORY = Path(__file__).parents[1]
LUIGI_CONFIG = """
[BuildPseudoLabels]
scene_steps = 1
refine_steps = 1
[TagTiles]
port = 0
"""


def parse_commands(markdown):
    lines = "".join(re.findall(r"```sh\n(.*?)```", markdown, re.DOTALL)).splitlines()
    return [shlex.split(line, comments=True) for line in lines]


def run_to_completion(command, cwd):
    with start_fork(command, cwd) as (process, stream):
        output = stream.read()
        process.join()
    assert process.exitcode == 0, output
    return output


def tag_tiles(command, cwd, rows):
    """Check that the server of `command` offers tiles, and save `rows` as its tags."""
    with start_fork(command, cwd) as (_, stream), requests.Session() as session:
        url = next(filter(None, (re.search(r"Open (http\S+)", line) for line in stream)))[1]
        session.trust_env = False  # no proxy
        assert session.post(build_page_url(url, "sheet"), json={"passed": []}).json()["tiles"]
    (cwd / command[command.index("--tags") + 1]).write_text(format_csv(rows))


def run_demo_from_wheel(site, cwd):
    """Run the Makefile's recipe for `demo` in a new interpreter that imports only the wheel."""
    recipe = re.search(r"^demo:.*\n\t(.*)", (REPOSITORY / "Makefile").read_text(), re.MULTILINE)[1]
    assert shlex.split(recipe)[:3] == ["$(VENV)/bin/luigi", "--module", "pipeline"]
    arguments = shlex.split(recipe)[3:]
    (cwd / "hooks").mkdir()
    (cwd / "hooks/sitecustomize.py").write_text(LIST_OUR_FILES_AT_EXIT)
    path = os.pathsep.join([str(site), str(cwd / "hooks")])
    output = run_successfully(*arguments, cwd=cwd, PYTHONPATH=path)
    assert_ran_from(site, cwd)
    assert "Nothing to do" in run_successfully(*arguments, cwd=cwd, PYTHONPATH=path)
    return output


def test_the_commands_run_in_their_order(site, tmp_path):
    (tmp_path / "luigi.cfg").write_text(LUIGI_CONFIG)
    products.pack_directory(products.write_sentinel2(tmp_path, "1C"), "zip").rename(
        tmp_path / "S2A_MSIL1C.zip"
    )
    image, cloud = demo.generate_cloudy_scene(0, 256)
    for path in (tmp_path / "scenes/a.tif", tmp_path / "new-scenes/b.tif"):
        path.parent.mkdir()
        demo.write_scene(path, image)

    reports = []
    for command in parse_commands((REPOSITORY / "README.md").read_text("utf-8")):
        if command[:2] in (["pip", "install"], ["make", "test"]):
            continue  # `site` is the installation, and this is the test run
        if command == ["make", "demo"]:
            output = run_demo_from_wheel(site, tmp_path)
            assert float(re.search(r"Cloud F1.*: (\d\.\d+)", output)[1]) > 0.7
        elif {"TagTiles", "tag"} & set(command):
            tag_tiles(command, tmp_path, demo.derive_tag_rows("a", cloud, 32))
            continue
        else:
            assert command[0] in ("cloudtag", "luigi")
            output = run_to_completion(command, tmp_path)
        reports.append(Path(re.search(r"Report: (.*)", output)[1]))

    runs = [json.loads(report.with_name("run.json").read_text()) for report in reports]
    assert [len(run["scenes"]) for run in runs] == [1, 1, 1, 6]  # no command replaced a result
    assert runs[2]["model"]["sha256"] == runs[1]["refiner"]["sha256"]
    labelled, masked = (read(next(x.parent.glob("masks/*.tif"))) for x in reports[1:3])
    assert (labelled == masked).all()
    assert all(report.is_file() for report in reports)
