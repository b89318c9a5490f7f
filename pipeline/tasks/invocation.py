"""Create a task from the arguments of the `cloudtag` command or of a Python call."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import TypeVar

import luigi

from cloudtag.data.errors import Option, OptionError
from cloudtag.data.scenes.listing import create_scenes_argument
from cloudtag.pipeline.config import DEFAULT_OUTPUT_DIRECTORY
from cloudtag.pipeline.options import OutOptions
from cloudtag.pipeline.parameters import LocalPath, expand_path

AnyTask = TypeVar("AnyTask", bound=luigi.Task)
_SCENE_LIST_OPTIONS = ("scenes", "masks", "truth")


def create_task(task_class: type[AnyTask], options: Mapping[str, object]) -> AnyTask:
    """Return a `task_class` with `options` parsed as on a command line. None selects a default."""
    parameters = dict(task_class.get_params())
    values = {}
    for name, value in options.items():
        if name not in parameters:
            nearest = get_close_matches(name, parameters, 1, 0)[0]
            task_name = task_class.__name__
            raise OptionError(f"{name} is no option of {task_name}. The nearest is {nearest}.")
        if value is not None:
            if name in _SCENE_LIST_OPTIONS:
                value = create_scenes_argument(value, _get_list_directory(task_class, options))
            elif isinstance(parameters[name], LocalPath):
                value = _convert_to_path(name, value)
            try:
                values[name] = parameters[name].parse(_format_value(value))
            except ValueError as error:
                raise OptionError(f"{name}: {error}.") from None
    return task_class(**values)


def _convert_to_path(name: str, value: object) -> str:
    """Return the path that the option `name` has as `value`, which may be a loaded model."""
    if isinstance(value, list) and len(value) == 1:  # the command's first argument
        value = value[0]
    if name in ("model", "start") and hasattr(value, "get_verified_path"):
        value = value.get_verified_path()
    if not isinstance(value, str | os.PathLike):
        raise OptionError(Option(name), f" must be a path, got a {type(value).__name__}.")
    return os.fspath(value)


def _get_list_directory(task_class: type[luigi.Task], options: Mapping[str, object]) -> Path:
    """Return the directory under which a list of scenes is saved."""
    if issubclass(task_class, OutOptions):
        return expand_path(str(options.get("out") or task_class().out or DEFAULT_OUTPUT_DIRECTORY))
    atexit.register(shutil.rmtree, directory := tempfile.mkdtemp())
    return Path(directory)


def _format_value(value: object) -> str:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(map(str, value))
    return str(value)
