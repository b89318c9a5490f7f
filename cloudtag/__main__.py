"""The `cloudtag` command. Its options and help are the tasks' own parameters and docstrings."""

import argparse
import re
import sys
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from cloudtag import pipeline
from cloudtag.pipeline.execution.command_line import get_user_message, set_up_process
from cloudtag.pipeline.options import CloudtagOptions
from cloudtag.pipeline.state.hashes import RELEASE
from cloudtag.pipeline.tasks.invocation import create_task

# Each command's task, and the option that its first argument stands for.
COMMANDS: dict[str, tuple[type[CloudtagOptions], str]] = {
    "mask": (pipeline.PredictMasks, "scenes"),
    "label": (pipeline.BuildPseudoLabels, "scenes"),
    "tag": (pipeline.TagTiles, "scenes"),
    "view": (pipeline.ViewMasks, "scenes"),
    "train": (pipeline.TrainSegmenter, "scenes"),
    "evaluate": (pipeline.Evaluate, "masks"),
    "inspect": (pipeline.InspectScenes, "scenes"),
    "export-model": (pipeline.ExportModel, "model"),
    "export-dataset": (pipeline.ExportDataset, "scenes"),
}
_INTERRUPTED = 130  # as shells report Ctrl-C


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, and return 0, or 1 if it failed or skipped a scene."""
    task_class, options = _parse_arguments(sys.argv[1:] if arguments is None else arguments)
    set_up_process()
    try:
        create_task(task_class, options).run_in_process()
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from the finished work.", file=sys.stderr)
        return _INTERRUPTED
    except Exception as error:
        if not (message := get_user_message(error)):
            raise
        print(f"ERROR: {message}", file=sys.stderr)
        return 1
    return 0


def describe_option(name: str, parameter: Any) -> str:
    """Return the help of the Luigi `parameter` called `name`, with its default."""
    description = parameter.description or ""
    if (default := parameter.task_value("cloudtag", name)) and "Default" not in description:
        description += f" Default: {default}."
    return description


def _parse_arguments(arguments: Sequence[str]) -> tuple[type[CloudtagOptions], dict[str, object]]:
    parser = argparse.ArgumentParser("cloudtag", description="Cloud masks for satellite scenes.")
    parser.add_argument("--version", action="version", version=f"cloudtag {RELEASE}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    for name, (task_class, positional) in COMMANDS.items():
        description = task_class.__doc__ or ""
        _add_options(
            commands.add_parser(name, help=description, description=description),
            task_class,
            positional,
        )
    if not (name := parser.parse_args(arguments[:1]).command):
        parser.exit(2, parser.format_help())

    command = commands.choices[name]
    task_class, positional = COMMANDS[name]
    options = vars(command.parse_intermixed_args(_join_negative_values(arguments[1:])))
    values = [*options.pop("positional"), *filter(None, [options[positional]])]
    if len(values) > 1 and positional == "model":
        command.error(f"give one {positional.upper()}, not {len(values)}")
    return task_class, options | {positional: values or None}


def _join_negative_values(arguments: Sequence[str]) -> list[str]:
    """Join `--offset -0.1,0` into `--offset=-0.1,0`, whose value argparse takes for an option."""
    joined: list[str] = []
    for previous, argument in pairwise(["", *arguments]):
        is_value = re.fullmatch(r"--[\w-]+", previous) and re.match(r"-\.?\d", argument)
        joined.append(f"{joined.pop()}={argument}" if is_value else argument)
    return joined


def _add_options(
    parser: argparse.ArgumentParser, task_class: type[CloudtagOptions], positional: str
) -> None:
    parser.allow_abbrev = False  # or a new option could break a script
    for name, parameter in task_class.get_params():
        flag = f"--{name.replace('_', '-')}"
        description = describe_option(name, parameter).replace("%", "%%")
        if name == positional:
            parser.add_argument(
                "positional", nargs="*", metavar=positional.upper(), help=description
            )
            parser.add_argument(flag, help=argparse.SUPPRESS)
        elif isinstance(parameter.task_value("cloudtag", name), bool):
            parser.add_argument(flag, action="store_true", default=None, help=description)
        else:
            parser.add_argument(flag, help=description)


if __name__ == "__main__":
    sys.exit(main())
