"""Build the wheel of the project in the parent directory, without its training dependencies."""

import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.builders.wheel import WheelBuilder
from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.requirements import Requirement

_PROJECT_DIRECTORY = Path(__file__).resolve().parents[1]


class LightMetadataHook(MetadataHookInterface):
    """Copies the project's metadata, with fewer dependencies and extras."""

    def update(self, metadata: dict[str, Any]) -> None:
        project = tomllib.loads((_PROJECT_DIRECTORY / "pyproject.toml").read_text("utf-8"))[
            "project"
        ]
        metadata.update({name: project[name] for name in metadata["dynamic"]})
        metadata["dependencies"] = [
            requirement
            for requirement in project["dependencies"]
            if Requirement(requirement).name not in self.config["omitted-packages"]
        ]
        extras = project["optional-dependencies"]
        metadata["optional-dependencies"] = {name: extras[name] for name in self.config["extras"]}


class LightBuildHook(BuildHookInterface):
    """Adds the files of the project's own wheel, and its licence."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        files = WheelBuilder(str(_PROJECT_DIRECTORY)).recurse_included_files()
        build_data["force_include"] |= {file.path: file.distribution_path for file in files}
        build_data["extra_metadata"][str(_PROJECT_DIRECTORY / "LICENSE")] = "licenses/LICENSE"
