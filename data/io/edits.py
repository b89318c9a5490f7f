"""Edit a user's file, which other programs may write concurrently."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from cloudtag.data.io.files import compute_fingerprint, create_temporary_sibling, get_file_signature

Result = TypeVar("Result")


def edit_file(path: Path, edit: Callable[[], tuple[bytes | None, Result]]) -> Result:
    """Replace `path` atomically. `edit` reads it, and returns any new content and a result.

    `edit` is called again if the file changes meanwhile, so the other writer loses nothing.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{compute_fingerprint(path.name)}.lock")):
        while True:
            file_signature = get_file_signature(path)
            content, result = edit()
            if content is None:
                return result
            with create_temporary_sibling(path) as temporary_path:
                with temporary_path.open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                if get_file_signature(path) == file_signature:
                    if path.exists():
                        shutil.copymode(path, temporary_path)
                    temporary_path.replace(path)
                    return result
