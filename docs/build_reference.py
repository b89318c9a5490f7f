"""Write reference.md from the tasks' parameters and the public names' docstrings."""

import ast
import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cloudtag
from cloudtag import keywords
from cloudtag.__main__ import COMMANDS, describe_option

REFERENCE = Path(__file__).with_name("reference.md")

_HEADER = """# Reference

`make reference` generates this page from the code.
[The command, and Python](python.md) explains how these are used.
"""
_METHODS = {"Model": ["predict"], "ReadOptions": ["parse"], "Scene": ["read"]}
_SECTIONS = {"Args": "Parameter", "Attributes": "Attribute", "Raises": "Raises"}


def build_reference() -> str:
    """Return the text of the page."""
    sections = [_HEADER, *_describe_commands(), *_describe_options(), *_describe_python_names()]
    return "\n\n".join(section.strip() for section in sections) + "\n"


def _describe_commands() -> Iterator[str]:
    yield "## Commands"
    rows = [
        (f"`cloudtag {name} {positional.upper()}`", f"`{task.__name__}`", task.__doc__ or "")
        for name, (task, positional) in COMMANDS.items()
    ]
    yield _format_table(("Command", "Luigi task", "What it does"), rows)


def _describe_options() -> Iterator[str]:
    yield "## Options"
    yield 'In Python, `--use-bands blue,red` is the keyword `use_bands=["blue", "red"]`.'
    commands = defaultdict(list)
    for command, (task, _) in COMMANDS.items():
        for name, parameter in task.get_params():
            commands[name.replace("_", "-"), describe_option(name, parameter)].append(command)
    rows = [
        (f"`--{name}`", description, "all" if len(users) == len(COMMANDS) else ", ".join(users))
        for (name, description), users in sorted(commands.items(), key=lambda row: row[0][0])
    ]
    yield _format_table(("Option", "Meaning", "Commands"), rows)


def _describe_python_names() -> Iterator[str]:
    names = {name: getattr(cloudtag, name) for name in sorted(cloudtag.__all__)}
    classes = {name: x for name, x in names.items() if inspect.isclass(x)}
    errors = {name: x for name, x in classes.items() if issubclass(x, Exception)}
    yield "## Functions"
    yield "`cloudtag.__version__` is the installed version, as text."
    for name, function in names.items():
        if inspect.isfunction(function):
            yield from _describe_function(f"cloudtag.{name}", function)
    yield "### Keywords"
    yield inspect.getdoc(keywords) or ""
    definitions = (
        x for x in _parse_source(keywords).body if isinstance(x, ast.Assign | ast.ClassDef)
    )
    yield _format_code("\n\n".join(map(ast.unparse, definitions)))
    yield "## Classes"
    for name in sorted(classes.keys() - errors.keys()):
        yield f"### `cloudtag.{name}`"
        yield from _format_docstring(classes[name])
        for method in _METHODS.get(name, ()):
            yield from _describe_function(f"{name}.{method}", getattr(classes[name], method))
    yield "## Errors"
    rows = [
        (f"`cloudtag.{name}`", f"`{x.__base__.__name__}`", (inspect.getdoc(x) or "").split("\n")[0])
        for name, x in errors.items()
    ]
    yield _format_table(("Class", "Base", "Meaning"), rows)


def _describe_function(name: str, function: Callable[..., Any]) -> Iterator[str]:
    (definition,) = _parse_source(function).body
    parameters = re.sub(r"^(self|cls), ", "", ast.unparse(definition.args))
    signature = f"{definition.name}({parameters}) -> {ast.unparse(definition.returns)}"
    # A line break may follow a parameter, but no comma within brackets.
    unbreakable = re.sub(r"(?<!,) | (?![\w*]+[:,])", "\0", signature)
    yield f"### `{name}`"
    yield _format_code(textwrap.fill(unbreakable, 100, subsequent_indent="    ").replace("\0", " "))
    yield from _format_docstring(function)


def _format_docstring(documented: object) -> Iterator[str]:
    for paragraph in (inspect.getdoc(documented) or "").split("\n\n"):
        title, _, body = paragraph.partition(":\n")
        if title in _SECTIONS:
            entries = (x.partition(": ") for x in re.split(r"\n(?=\S)", textwrap.dedent(body)))
            rows = [(f"`{name}`", text) for name, _, text in entries]
            yield _format_table((_SECTIONS[title], "Meaning"), rows)
        elif paragraph.startswith(">>>"):
            yield _format_code(paragraph)
        else:
            yield " ".join(paragraph.split())


def _parse_source(defined: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(defined)))


def _format_code(code: str) -> str:
    return f"```text\n{code}\n```"


def _format_table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    cells = ([" ".join(x.split()).replace("|", r"\|") for x in row] for row in (header, *rows))
    lines = [f"| {' | '.join(row)} |" for row in cells]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


if __name__ == "__main__":
    REFERENCE.write_text(build_reference(), "utf-8")
