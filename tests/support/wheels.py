"""Build the wheel, and check that a process has imported cloudtag from it alone."""

import subprocess
import sys
import zipfile
from pathlib import Path

LIST_OUR_FILES_AT_EXIT = """
import atexit, pathlib, sys

@atexit.register
def list_files():
    ours = [name for name in sys.modules if name.partition(".")[0] in ("cloudtag", "pipeline")]
    files = [str(sys.modules[name].__file__) for name in ours]  # None if __init__.py is missing
    if files:  # not in multiprocessing's own helper processes
        pathlib.Path("imported.txt").write_text("\\n".join(files))
"""


def unpack_wheel(site):
    """Build the wheel beside the directory `site`, and unpack it there."""
    directory = site.with_name("dist")
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, capture_output=True)
    with zipfile.ZipFile(next(directory.glob("*.whl"))) as wheel:
        wheel.extractall(site)


def assert_ran_from(site, cwd):
    files = (cwd / "imported.txt").read_text().splitlines()
    assert files
    assert [file for file in files if not Path(file).is_relative_to(site)] == []
