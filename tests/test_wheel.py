"""The wheel, unpacked outside the checkout: what it holds, and what importing it does."""

import os
import subprocess
import sys
from importlib.metadata import distributions

from wheels import LIST_OUR_FILES_AT_EXIT, assert_ran_from

USE_THE_PUBLIC_NAMES = """
import cloudtag, cloudtag.pipeline

for package in (cloudtag, cloudtag.pipeline):
    assert [getattr(package, name) for name in package.__all__]
"""
COMPARE_SETTINGS = """
import logging, os, sys, warnings
import luigi, numpy  # these add filters for their own warnings

def settings():
    config = luigi.configuration.get_config()
    logs = map(logging.getLogger, ("", "cloudtag", "luigi", "luigi-interface", "py.warnings"))
    return {
        "environment": dict(os.environ),
        "luigi": {section: dict(config.items(section)) for section in config.sections()},
        "logging": [(log.level, log.propagate, log.handlers[:], log.filters[:]) for log in logs],
        "warnings": (warnings.filters[:], warnings.showwarning),
        "output": (sys.stdout, sys.stdout.errors, sys.excepthook),
    }

before = settings()
import cloudtag, cloudtag.pipeline
print(*(name for name, value in settings().items() if value != before[name]))
"""


def run_python(script, site, cwd):
    """Return what a script prints. It inherits no variable that an import here may have set."""
    environment = {name: os.environ.get(name, "") for name in ("PATH", "LD_LIBRARY_PATH")}
    environment["PYTHONPATH"] = str(site)
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_it_holds_one_package_and_the_module_for_luigi(site):
    names = {path.name for path in site.iterdir() if path.suffix != ".dist-info"}
    assert names - {"__pycache__"} == {"cloudtag", "pipeline.py"}
    for name in (
        "pipeline/__init__.py",
        "review/tagging/templates/sheets.html",
        "review/tagging/static/sheets/main.js",
    ):
        assert (site / "cloudtag" / name).exists()


def test_it_installs_the_command(site, tmp_path):
    (entry,) = next(distributions(name="cloudtag", path=[str(site)])).entry_points
    script = f"from {entry.module} import {entry.attr} as main; main(['--version'])"
    assert (entry.group, entry.name) == ("console_scripts", "cloudtag")
    assert run_python(script, site, tmp_path).startswith("cloudtag ")


def test_its_own_code_runs_beside_a_users_modules(site, tmp_path):
    for name in ("data", "engine", "spectral", "pipeline"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit(f'{__file__} was imported')")
    run_python(LIST_OUR_FILES_AT_EXIT + USE_THE_PUBLIC_NAMES, site, tmp_path)
    assert_ran_from(site, tmp_path)


def test_importing_it_changes_no_setting(site, tmp_path):
    assert run_python(COMPARE_SETTINGS, site, tmp_path).split() == []
