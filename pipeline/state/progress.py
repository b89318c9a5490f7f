"""The stage that a labelling run has reached, recorded so that the pages can follow any run."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from cloudtag.data.errors import CloudtagError
from cloudtag.data.io.files import read_json, write_json
from cloudtag.data.io.locations import Location
from cloudtag.pipeline.state.lock import PROGRESS_FILE
from cloudtag.pipeline.state.outputs import convert_record


@dataclass(frozen=True)
class Progress:
    """The stage that a process has started. It is still running while it holds the lock."""

    host: str
    process_id: int
    scene_root: str
    stage: str
    stage_index: int
    stage_count: int
    error: str = ""

    @classmethod
    def read(cls, output_directory: Path) -> "Progress | None":
        """Return the progress of the unfinished run in `output_directory`, if there is one."""
        return convert_record(read_json(output_directory / PROGRESS_FILE), cls)


@contextmanager
def track_stage(
    output_directory: Path, scene_root: Location, name: str, index: int, count: int
) -> Iterator[None]:
    """Record that a stage is running, and its error if it fails.

    Args:
        output_directory: The run's directory, whose lock the caller holds.
        scene_root: The run's scenes.
        name: The stage's name.
        index: Its position, from 0 to `count`. The record is deleted after stage `count`.
        count: The index of the last stage.
    """
    path = output_directory / PROGRESS_FILE
    progress = Progress(platform.node(), os.getpid(), str(scene_root.resolve()), name, index, count)
    write_json(path, asdict(progress))
    try:
        yield
    except Exception as error:
        with suppress(OSError):  # a full disk must not replace `error`
            message = str(error) if isinstance(error, CloudtagError | OSError) else repr(error)
            write_json(path, asdict(replace(progress, error=message)))
        raise
    if index == count:
        path.unlink()
