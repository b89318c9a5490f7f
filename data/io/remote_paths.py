"""The path of a remote file or directory. `s3` and `web` implement it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import PurePosixPath
from typing import IO, Any, ClassVar, Self
from urllib.parse import urlsplit

from cloudtag.data.errors import SceneError
from cloudtag.data.io.redaction import redact_logs, redact_urls
from cloudtag.data.io.side_files import list_side_file_names

_BUFFER_BYTES = 2**20


@dataclass(frozen=True)
class FileStatus:
    """A server's answer about one file. By default, that it does not exist."""

    size: int = 0
    signature: str = ""  # changes whenever the content does
    error: str = ""  # why the server does not deliver the file, or not say whether it exists
    content: bytes = b""  # the start of the file or all of it, if that came with the answer


@dataclass(frozen=True, order=True)
class RemotePath(ABC):
    """Has the methods of `Path` that finding and reading scenes need.

    Attributes:
        root: The scheme with the host or bucket.
        key: The path below `root`.
        query: Stands for the parameters of the URL that select the file, as `?query-id=HASH`.
        signed: The full URL, if that has a password or a query. It is never shown or stored.
    """

    root: str
    key: PurePosixPath
    query: str = ""
    signed: str = field(default="", compare=False, repr=False)
    is_s3: ClassVar[bool] = False
    request_errors: ClassVar[tuple[type[Exception], ...]]
    credentials_hint: ClassVar[str]

    @abstractmethod
    def request_status(self) -> FileStatus:
        """Ask the server about the file. `get_status` caches the answer."""

    @abstractmethod
    def request_range(self, start: int, end: int) -> bytes:
        """Download the bytes from `start` up to but excluding `end`, with retries."""

    def request_listing(self) -> dict[str, FileStatus]:
        """Return the status of each name in the directory. That of a subdirectory is empty."""
        return {}

    @property
    @abstractmethod
    def gdal_path(self) -> str:
        """The file's name in GDAL's virtual file system."""

    @abstractmethod
    def get_gdal_options(self) -> dict[str, Any]:
        """Return the arguments of `rasterio.Env` that reading `gdal_path` needs."""

    @abstractmethod
    def link_side_files(self) -> AbstractContextManager[str | None]:
        """Let GDAL find the side files, and yield the path to open if that is not `gdal_path`."""

    def get_status(self) -> FileStatus:
        """Return the file's status, as of its first request since `clear_caches`."""
        if listing := _listings.get(self.parent):
            return listing.get(self.name, FileStatus())
        return _request_status(self) if self.name else FileStatus()

    def get_signature(self) -> str:
        """Return a text that changes with the file or its side files, or "" if it is missing."""
        files = [self, *self.list_side_files()] if self.is_file() else []
        return "+".join(file.get_status().signature for file in files)

    def list_side_files(self) -> list[Self]:
        """Return the side files that exist, if this is a raster."""
        return [x for x in map(self.with_name, list_side_file_names(self.name)) if x.is_file()]

    def require_access(self) -> None:
        """Raise a `SceneError` unless the server has the file or states that it has not."""
        if error := self.get_status().error:
            raise self._build_error(error)

    def read_range(self, start: int, end: int) -> bytes:
        """Return the bytes from `start` up to `end` or the end of the file."""
        status = self.get_status()
        end = min(end, status.size)
        if start >= end or end <= len(status.content):
            return status.content[start:end]
        with self.translate_errors():
            return self.request_range(start, end)

    def open(self, _mode: str) -> IO[bytes]:
        """Open the file for seekable, binary reading."""
        from fsspec.spec import AbstractBufferedFile  # slow to import

        class RemoteFile(AbstractBufferedFile):
            _fetch_range = self.read_range

        self.require_access()
        file: IO[bytes] = RemoteFile(
            None, str(self), "rb", _BUFFER_BYTES, size=self.get_status().size
        )
        return file

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Turn a failed request into a `SceneError`, with no secret in it or in any log."""
        try:
            with redact_logs():
                yield
        except self.request_errors as error:
            raise self._build_error(str(error)) from None  # the cause holds the secrets

    def redact_secrets(self, text: str) -> str:
        """Return a library's message `text` without passwords and URL queries."""
        parts = urlsplit(self.signed)
        text = redact_urls(text)
        for secret in filter(None, (parts.query, parts.password)):
            text = text.replace(secret, "")
        return text

    def _build_error(self, cause: str) -> SceneError:
        return SceneError(
            f"{self}: cannot be reached ({self.redact_secrets(cause)}). "
            "Check the URL, the network, "
            f"and {self.credentials_hint}."
        )

    def _get_listing(self) -> dict[str, FileStatus]:
        if (listing := _listings.get(self)) is None:
            with self.translate_errors():
                listing = _listings[self] = self.request_listing()
        return listing

    def __str__(self) -> str:
        return "/".join([self.root, *self.key.parts]) + self.query

    def __truediv__(self, name: str) -> Self:
        return replace(self, key=self.key / name)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return self.key.suffix

    @property
    def parent(self) -> Self:
        return type(self)(self.root, self.key.parent)

    def with_name(self, name: str) -> Self:
        return self.parent / name

    def with_suffix(self, suffix: str) -> Self:
        return type(self)(self.root, self.key.with_suffix(suffix))

    def relative_to(self, other: Self) -> PurePosixPath:
        return self.key.relative_to(other.key)

    def resolve(self) -> Self:
        return self

    def is_file(self) -> bool:
        return bool(self.get_status().signature)

    def is_dir(self) -> bool:
        return not self.is_file() and bool(self._get_listing())

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def iterdir(self) -> Iterator[Self]:
        return (self / name for name in self._get_listing())

    def walk(self) -> Iterator[tuple[Self, list[str], list[str]]]:
        listing = self._get_listing()
        directories = [name for name in listing if not listing[name].signature]
        yield self, directories, [name for name in listing if listing[name].signature]
        for name in directories:
            yield from (self / name).walk()


_listings: dict[RemotePath, dict[str, FileStatus]] = {}


@cache
def _request_status(path: RemotePath) -> FileStatus:
    with path.translate_errors():
        return path.request_status()


def clear_caches() -> None:
    """Discard all listings and statuses."""
    _listings.clear()
    _request_status.cache_clear()
