"""The files that a task publishes, and receipts that tell them from the user's own.

A receipt is written before its file takes its name, and also remembers the version before, so a
kill at any moment leaves every file recognisable.
"""

import itertools
import json
import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import msgspec

from cloudtag.data.errors import OptionError
from cloudtag.data.io.files import (
    compute_file_digest,
    create_temporary_sibling,
    get_file_signature,
    read_json,
    write_atomically,
)
from cloudtag.data.scenes.discovery import RECORDS_DIRECTORY
from cloudtag.pipeline.state.hashes import RELEASE
from cloudtag.pipeline.state.layout import SIDECAR_SUFFIX

Record = TypeVar("Record")

_log = logging.getLogger("cloudtag")
_MAX_SIGNATURE_LENGTH = 64
_CHANGED = "it had been changed"


def convert_record(content: object, record_class: type[Record]) -> Record | None:
    """Return JSON `content` as the dataclass `record_class`, or None if it does not fit."""
    try:
        return msgspec.convert(content, record_class)
    except msgspec.ValidationError:
        return None


@dataclass(frozen=True)
class Receipt:
    key: str  # a hash of all that went into the file
    digest: str
    facts: object  # the writer's metadata
    release: str = ""


@dataclass(frozen=True)
class _History:
    versions: tuple[Receipt, ...]  # the newest first
    stamp: str = ""  # of the newest, once it has its name


@lru_cache(2**16)
def _get_cached_digest(path: Path, _file_signature: str) -> str:
    """In a copied directory no file signature matches, and every stage checks every file."""
    return compute_file_digest(path)


def _encode_history(versions: tuple[Receipt, ...], signature: str) -> bytes:
    return json.dumps(msgspec.to_builtins(_History(versions, signature))).encode()


def _get_sidecar_path(path: Path) -> Path:
    return Path(f"{path}{SIDECAR_SUFFIX}")


def _move_with_sidecar(source: Path, destination: Path) -> None:
    source.rename(destination)
    with suppress(FileNotFoundError):
        _get_sidecar_path(source).rename(_get_sidecar_path(destination))


class Outputs:
    """Files are named by their path under `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._receipts = root / RECORDS_DIRECTORY / "receipts"

    def read_receipt(self, name: str, even_if_changed: bool = False) -> Receipt | None:
        """Return the receipt of a file that is there, and as we wrote it."""
        path = self.root / name
        if not path.is_file():
            return None
        if not (history := convert_record(read_json(self._get_receipt_path(name)), _History)):
            return None
        if history.stamp == get_file_signature(path):
            return history.versions[0]
        content = _get_cached_digest(path, get_file_signature(path))
        last = history.versions[0] if even_if_changed else None
        return next((version for version in history.versions if version.digest == content), last)

    def get_key(self, name: str) -> str | None:
        return receipt.key if (receipt := self.read_receipt(name)) else None

    def read_metadata(
        self, name: str, record_class: type[Record], even_if_changed: bool = False
    ) -> Record | None:
        receipt = self.read_receipt(name, even_if_changed)
        return convert_record(receipt.facts, record_class) if receipt else None

    def is_current(self, name: str, key: str) -> bool:
        return self.get_key(name) == key

    def is_changed(self, name: str) -> bool:
        """Whether a file of ours is still there, but no longer as we wrote it."""
        return bool(self.read_receipt(name, even_if_changed=True)) and not self.read_receipt(name)

    def list_names(self, directory: str) -> list[str]:
        records = sorted((self._receipts / directory).glob("*.json"))
        return [f"{directory}/{record.stem}" for record in records]

    def require_free(self, names: Iterable[str]) -> None:
        """Refuse to go on if one of the names is taken by a file that was never ours."""
        for name in names:
            if (self.root / name).exists() and not self._get_receipt_path(name).exists():
                raise OptionError(
                    f"{self.root / name}: this run would replace it, but cloudtag has no record of "
                    "writing it. Move it away, or choose another --out."
                )

    @contextmanager
    def publish(
        self, name: str, key: str, metadata: object = None, sidecar: str = ""
    ) -> Iterator[Path]:
        """Yield a path to write to, which then takes the file's name.

        Args:
            name: The file's path under `root`.
            key: A hash of all that goes into the file.
            metadata: Stored in its receipt. It is read last.
            sidecar: The text of a raster's `.aux.xml`. That has no receipt, since a GIS adds to it.
        """
        path = self.root / name
        with create_temporary_sibling(path) as temporary_path:
            yield temporary_path
            previous = self.read_receipt(name)
            if path.exists() and not previous:
                self._rename_to_backup(name, _CHANGED)
            elif previous and previous.release != RELEASE and path.suffix == ".safetensors":
                self._rename_to_backup(
                    name, "another release trained it, so it could not be made again"
                )
            versions = (
                Receipt(key, compute_file_digest(temporary_path), metadata, RELEASE),
                *filter(None, [previous]),
            )
            receipt_path = self._get_receipt_path(name)
            with write_atomically(receipt_path) as temporary_receipt:
                temporary_receipt.write_bytes(
                    _encode_history(versions, " " * _MAX_SIGNATURE_LENGTH)
                )
            if sidecar:
                _get_sidecar_path(path).write_text(sidecar)
            elif previous:
                _get_sidecar_path(path).unlink(missing_ok=True)  # a GIS's statistics of the old one
            temporary_path.replace(path)
            # In place: a second rename would make the file system flush the first version.
            with receipt_path.open("r+b", buffering=0) as file:
                signature = get_file_signature(path)
                padding = b" " * (_MAX_SIGNATURE_LENGTH - len(signature))
                file.write(_encode_history(versions, signature) + padding)

    def publish_bytes(self, name: str, key: str, content: bytes, metadata: object = None) -> None:
        with self.publish(name, key, metadata) as temporary_path:
            temporary_path.write_bytes(content)

    def publish_text(self, name: str, key: str, text: str, metadata: object = None) -> None:
        self.publish_bytes(name, key, text.encode(), metadata)

    def move_to_backup(self, name: str, reason: str) -> None:
        """Move a file out of the current result, to `kept/`."""
        if (self.root / name).exists() and self._get_receipt_path(name).exists():
            self._rename_to_backup(name, reason)
        self._get_receipt_path(name).unlink(missing_ok=True)

    def move_group_to_backup(self, names: Sequence[str], reason: str) -> None:
        """Move files that refer to each other to `kept/`, or to `kept/2/` and so on."""
        first = self.root / "kept"
        directories = itertools.chain(
            [first], (first / str(number) for number in itertools.count(2))
        )
        backup = next(x for x in directories if not any((x / name).exists() for name in names))
        for name in reversed(names):  # after a kill, the first is still there to start again from
            if (self.root / name).exists() and self._get_receipt_path(name).exists():
                (backup / name).parent.mkdir(parents=True, exist_ok=True)
                _move_with_sidecar(self.root / name, backup / name)
            self._get_receipt_path(name).unlink(missing_ok=True)
        _log.warning("Moved %s and the files that go with it to %s: %s.", names[0], backup, reason)

    def discard(self, name: str) -> None:
        """Delete a file that can be made again, unless the user has changed it."""
        if self.read_receipt(name):
            (self.root / name).unlink()
            _get_sidecar_path(self.root / name).unlink(missing_ok=True)
        self.move_to_backup(name, _CHANGED)

    def discard_others(self, directory: str, current: Collection[str]) -> None:
        for name in self.list_names(directory):
            if name not in current:
                self.discard(name)

    def _rename_to_backup(self, name: str, reason: str) -> None:
        first = self.root / "kept" / name
        later = (first.with_stem(f"{first.stem}-{number}") for number in itertools.count(2))
        backup = next(path for path in itertools.chain([first], later) if not path.exists())
        backup.parent.mkdir(parents=True, exist_ok=True)
        _move_with_sidecar(self.root / name, backup)
        _log.warning("Moved %s to %s: %s.", name, backup, reason)

    def _get_receipt_path(self, name: str) -> Path:
        return self._receipts / f"{name}.json"
