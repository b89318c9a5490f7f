"""Errors that a user can fix. Each message names the file, the cause and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby


def escape_surrogates(text: str) -> str:
    """Escape the lone surrogates that stand for the bytes of a file name that is not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


@dataclass(frozen=True)
class Option:
    """An option in an error message.

    Attributes:
        name: Its Python keyword, such as `use_bands`.
        value: A number, the text of one, or a list of strings. None shows only the name.
    """

    name: str
    value: object = None

    def format_flag(self) -> str:
        """Return the command-line spelling, such as `--use-bands blue,green`."""
        value = ",".join(self.value) if isinstance(self.value, list) else self.value
        return f"--{self.name.replace('_', '-')}{'' if value is None else f' {value}'}"

    def format_keyword(self) -> str:
        """Return the Python spelling, such as `use_bands=['blue', 'green']`."""
        return f"{self.name}={'' if self.value is None else self.value}"


class CloudtagError(Exception):
    """The root of all errors that are shown without a traceback.

    Its arguments are the parts of the message: strings, and an `Option` for each option.

    >>> str(CloudtagError("Add ", Option("scale", 0.0001), Option("offset", 0), "."))
    'Add --scale 0.0001 --offset 0.'
    """

    uses_keywords = False

    @property
    def option(self) -> str | None:
        """The name of the first option in the message."""
        return next((part.name for part in self.args if isinstance(part, Option)), None)

    def __str__(self) -> str:
        separator = ", " if self.uses_keywords else " "
        spell = Option.format_keyword if self.uses_keywords else Option.format_flag
        texts = (
            separator.join(map(spell, parts)) if is_option else "".join(map(str, parts))
            for is_option, parts in groupby(self.args, lambda part: isinstance(part, Option))
        )
        return escape_surrogates("".join(texts))


@contextmanager
def spell_as_keywords() -> Iterator[None]:
    """Make each error that is raised within spell its options as Python keywords."""
    try:
        yield
    except CloudtagError as error:
        error.uses_keywords = True
        raise


class SceneError(CloudtagError):
    """A scene cannot be used."""


class TagError(CloudtagError):
    """A tag file cannot be used."""


class MaskError(CloudtagError):
    """A mask, its truth or a correction cannot be used."""


class CodingError(MaskError):
    """A mask is in another coding than the one given."""


class ModelError(CloudtagError):
    """A network cannot be built, trained or loaded."""


class OptionError(CloudtagError):
    """An option has a value that cannot be used."""


def describe_missing_package(error: ModuleNotFoundError) -> str:
    """Return the cause and the remedy for a dependency that the install for masking leaves out."""
    package = str(error.name).partition(".")[0]
    remedy = (
        "Run `pip install pyogrio`"  # all that GIS files need
        if package == "pyogrio"
        else "Install cloudtag in full, with torch: run `pip install .` in its checkout, or give "
        "pip its git URL without #subdirectory=light"
    )
    return f"This needs the package {package}, which is not installed. {remedy}."
