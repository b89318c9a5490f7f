"""Luigi parameters with plain error messages."""

from pathlib import Path

import luigi

from cloudtag.data.errors import Option, OptionError
from cloudtag.data.io.locations import is_url, parse_location, redact_location


class WholeNumber(luigi.IntParameter):
    def parse(self, x: str) -> int:
        if not x.strip().isdecimal():
            raise OptionError(
                f"{x!r} is not a whole number from 0 up. Give one: {self.description}"
            )
        return int(x)


class Number(luigi.FloatParameter):
    def parse(self, x: str) -> float:
        try:
            return float(x)
        except ValueError:
            raise OptionError(f"{x!r} is not a number. Give one: {self.description}") from None


class PathOrUrl(luigi.Parameter):
    """Luigi logs its value, so credentials and signatures are removed from it."""

    def normalize(self, x: object) -> str:
        return redact_location(str(x))


class LocalPath(luigi.Parameter):
    def normalize(self, x: object) -> str:
        if is_url(str(x)):
            raise OptionError(f"{parse_location(str(x))}: only --scenes takes a URL. Give a path.")
        return str(x)


def expand_path(text: str) -> Path:
    """Return `text` as an absolute path, with `~` expanded."""
    return Path(text).expanduser().absolute()


def check_option(condition: object, *message: str | Option) -> None:
    """Raise OptionError with the parts of `message` unless `condition` is true."""
    if not condition:
        raise OptionError(*message)
