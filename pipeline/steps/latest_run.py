"""Find the run whose masks the pages show, and the directory for the run that they start."""

import itertools
import threading
import time
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path

from cloudtag.data.io.files import get_file_signature
from cloudtag.data.scenes.discovery import RECORDS_DIRECTORY
from cloudtag.data.scenes.scene import Scene
from cloudtag.pipeline.config import DEFAULT_OUTPUT_DIRECTORY
from cloudtag.pipeline.state.layout import RUN_RECORD
from cloudtag.pipeline.state.records import RunRecord

LABELLING_TASK = "BuildPseudoLabels"

_CACHE_SECONDS = 0.2  # each map tile and each row of the scene list causes a search


class RunFinder:
    """Searches for runs that masked any of `scenes`. Thread-safe.

    Args:
        root: The directory whose subdirectories are searched.
        scenes: The scenes, by name.
        run_directory: The only directory to consider, apart from those that are added later.
    """

    def __init__(
        self, root: Path, scenes: Mapping[str, Scene], run_directory: Path | None = None
    ) -> None:
        self._root = root
        self._scenes = scenes
        self._run_directory = run_directory
        self._added_directories = {run_directory} if run_directory else set()
        self._lock = threading.Lock()
        self._get_rank = lru_cache(1024)(self._compute_rank)
        self._read_record = lru_cache(8)(lambda directory, _signature: RunRecord.read(directory))
        self._latest: Path | None = None
        self._expiry = -1.0

    def add_directory(self, directory: Path) -> None:
        """Include `directory` in every later search."""
        self._added_directories = self._added_directories | {directory}

    def list_directories(self) -> set[Path]:
        """Return the output directories that are searched, including those of unfinished runs."""
        names = () if self._run_directory else (RECORDS_DIRECTORY, RUN_RECORD)
        found = {path.parent for name in names for path in self._root.glob(f"*/{name}")}
        return self._added_directories | found

    def find_latest(self) -> Path | None:
        """Return the directory of the latest labelling run, or else of the latest prediction."""
        with self._lock:
            if time.monotonic() > self._expiry:
                ranks = {
                    x: rank
                    for x in self.list_directories()
                    if (rank := self._get_rank(x, get_file_signature(x / RUN_RECORD)))
                }
                self._latest = max(ranks, key=ranks.__getitem__, default=None)
                self._expiry = time.monotonic() + _CACHE_SECONDS
            return self._latest

    def select_output_directory(
        self, can_replace: Callable[[RunRecord, bool], bool]
    ) -> tuple[Path, RunRecord | None]:
        """Return the directory for the next labelling run, and the record of the run in it.

        Args:
            can_replace: Whether the next run may replace a labelling run. Its second argument is
                True if the user has named that run's directory.
        """
        first = self._run_directory or self._root / DEFAULT_OUTPUT_DIRECTORY
        numbered = (Path(f"{first}-{number}") for number in itertools.count(2))
        for directory in itertools.chain(filter(None, [self.find_latest(), first]), numbered):
            file = directory / RUN_RECORD
            record = self._read_record(directory, get_file_signature(file))
            is_labelling = record and record.task == LABELLING_TASK
            is_named = directory == self._run_directory
            if not file.exists() or (record and is_labelling and can_replace(record, is_named)):
                break
        return directory, record

    def _compute_rank(self, directory: Path, _file_signature: str) -> tuple[bool, int] | None:
        record = RunRecord.read(directory)
        if record and any(
            name in self._scenes and not scene.area and scene.has_content_of(self._scenes[name])
            for name, scene in record.scenes.items()
        ):
            return record.task == LABELLING_TASK, (directory / RUN_RECORD).stat().st_mtime_ns
        return None
