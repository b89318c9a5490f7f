"""Atomic writes, and the hashes and signatures that show whether a file has changed."""

import hashlib
import json
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cloudtag.data.io.locations import Location
from cloudtag.data.io.remote_paths import RemotePath


@contextmanager
def create_temporary_sibling(path: Path) -> Iterator[Path]:
    """Yield a hidden path beside `path`, and remove whatever is left there afterwards."""
    if not (directory := path.parent).is_dir():
        directory.mkdir(parents=True, exist_ok=True)
    temporary_path = directory / f".{compute_fingerprint(path.name)}.draft"
    remove_path(temporary_path)
    try:
        yield temporary_path
    finally:
        remove_path(temporary_path)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `path` on success."""
    with create_temporary_sibling(path) as temporary_path:
        yield temporary_path
        temporary_path.replace(path)


def remove_path(path: Path) -> None:
    """Delete the file, link or directory tree at `path`, if there is one."""
    try:
        mode = path.lstat().st_mode
    except FileNotFoundError:
        return
    (shutil.rmtree if stat.S_ISDIR(mode) else Path.unlink)(path)


def write_json(path: Path, content: object) -> None:
    """Write `content` as JSON to `path`, atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(content), "utf-8")


def read_json(path: Path) -> dict[str, Any]:
    """Return the object in the JSON file `path`, or {} if the file is missing or damaged."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def compute_fingerprint(*parts: object) -> str:
    """Return a short hash of `parts`, as JSON. Other types count by their `repr`."""
    text = json.dumps(parts, sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def compute_file_digest(path: Location) -> str:
    """Return the SHA-256 of the local file `path`, or a hash of the signature of a remote one."""
    if isinstance(path, RemotePath):  # hashing would download it
        return compute_fingerprint(path.get_signature())
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_file_signature(path: Location) -> str:
    """Return the size of `path` with its times or ETag, which change with it; or "missing"."""
    if isinstance(path, RemotePath):
        return path.get_signature() or "missing"
    try:
        status = path.stat()
    except OSError:
        return "missing"
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
