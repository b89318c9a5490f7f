"""The `cloudtag label` command that the pages run: its options, and whether it is up to date."""

import os
import shlex
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from cloudtag.data.io.files import get_file_signature
from cloudtag.data.io.locations import parse_location
from cloudtag.data.scenes.discovery import iterate_files
from cloudtag.pipeline.state.layout import RUN_RECORD
from cloudtag.pipeline.state.outputs import Outputs
from cloudtag.pipeline.state.records import RunRecord, Setting
from cloudtag.pipeline.steps.latest_run import RunFinder
from cloudtag.review.tagging.runs import RunCommands

Options = Mapping[str, Setting]

_LABEL_OPTIONS = ("tags", "points", "corrections")
_ONE_TIME_OPTIONS = ("retrain", "cluster", "progress", "no_progress")


@dataclass(frozen=True)
class LabelOptions:
    """What a page knows about the task that it runs.

    Attributes:
        defaults: The default of each of that task's options.
        given: The options that the page's own task has too, apart from `out`.
        implicit: The names of those in `given` that the user has left at their defaults.
        compute_input_key: Returns that task's input key for some options.
    """

    defaults: Options
    given: Options
    implicit: Collection[str]
    compute_input_key: Callable[[Options], str]


class LabelCommand:
    """Combines the page's options with those of the run that the next one replaces.

    Args:
        options: The page's options.
        finder: Selects the output directory.
        scene_names: The names of the page's scenes.
        corrections_path: The directory in which the page saves polygons.
        list_empty_options: Returns those of `tags` and `points` whose file has no row yet.
    """

    def __init__(
        self,
        options: LabelOptions,
        finder: RunFinder,
        scene_names: Collection[str],
        corrections_path: Path,
        list_empty_options: Callable[[], Collection[str]],
    ) -> None:
        self._options = options
        self._finder = finder
        self._scene_names = set(scene_names)
        self._corrections_path = corrections_path
        self._list_empty_options = list_empty_options
        self._get_input_key = lru_cache(1)(
            lambda items, _signatures: options.compute_input_key(dict(items))
        )

    def prepare_run(self) -> tuple[Path, list[str]]:
        """Create the corrections directory if it is named, and return `--out` and all arguments."""
        directory, options = self._resolve_options()
        if "corrections" in options:
            self._corrections_path.mkdir(parents=True, exist_ok=True)
        return directory, _format_arguments(options)

    def build_commands(self) -> RunCommands:
        """Return the shell commands of the next run and of its export."""
        directory, options = self._resolve_options()
        export = {"scenes": options["scenes"], "labels": options["out"], "out": "dataset"}
        return RunCommands(
            label=shlex.join(["cloudtag", "label", *_format_arguments(options)]),
            export=shlex.join(["cloudtag", "export-dataset", *_format_arguments(export)]),
            is_up_to_date=self._is_up_to_date(directory, options),
        )

    def _resolve_options(self) -> tuple[Path, Options]:
        """Return the next run's directory, and its options that differ from their defaults."""
        directory, record = self._finder.select_output_directory(self._can_replace)
        is_inside = directory.is_relative_to(Path.cwd())
        given = self._options.given
        inherited = {
            name: value
            for name, value in (record.settings.items() if record else ())
            if name not in given or (name in self._options.implicit and name not in _LABEL_OPTIONS)
        }
        out = os.path.relpath(directory) if is_inside else str(directory)
        options = {**given, **inherited, "out": out}
        omitted = {*_ONE_TIME_OPTIONS, *self._list_empty_options()}
        defaults = self._options.defaults
        return directory, {
            name: value
            for name, value in options.items()
            if name == "out" or (name not in omitted and value != defaults.get(name, value))
        }

    def _can_replace(self, record: RunRecord, is_named: bool) -> bool:
        """Return whether the next run has all the scenes of `record`, and the same label files."""
        paths = {**self._options.given, "corrections": str(self._corrections_path)}

        def is_same_path(name: str) -> bool:
            one, other = (parse_location(str(x[name])).resolve() for x in (paths, record.settings))
            return one == other

        # A user who names both the directory and a file means to replace the run's file.
        compared = [x for x in _LABEL_OPTIONS if not is_named or x in self._options.implicit]
        used = [name for name in compared if name in paths and record.settings.get(name)]
        has_all_scenes = is_same_path("scenes") or record.scenes.keys() <= self._scene_names
        return has_all_scenes and all(map(is_same_path, used))

    def _is_up_to_date(self, directory: Path, options: Options) -> bool:
        if not (key := Outputs(directory).get_key(RUN_RECORD)):
            return False
        files = [Path(str(options[x])).expanduser() for x in ("tags", "points") if x in options]
        files += iterate_files(self._corrections_path) if self._corrections_path.is_dir() else ()
        finish_time = (directory / RUN_RECORD).stat().st_mtime_ns
        if any(file.exists() and file.stat().st_mtime_ns > finish_time for file in files):
            return False  # which saves listing the scenes after each answer
        signatures = key, *map(get_file_signature, files)
        return key == self._get_input_key(tuple(options.items()), signatures)


def _format_arguments(options: Options) -> list[str]:
    """Return the command-line arguments for `options`, with `scenes` as the positional one."""
    arguments = []
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if isinstance(value, bool):
            arguments += [flag] if value else []
        elif str(value).startswith("-"):
            arguments.append(f"{flag}={value}")
        else:
            arguments += [str(value)] if name == "scenes" else [flag, str(value)]
    return arguments
