"""Run `cloudtag label` for the pages, and follow the runs that other processes start."""

import os
import pickle
import platform
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cloudtag.data.io.locations import Location, SignedUrlCarrier
from cloudtag.pipeline.state.layout import RUN_RECORD
from cloudtag.pipeline.state.lock import PROGRESS_FILE, is_locked
from cloudtag.pipeline.state.progress import Progress
from cloudtag.pipeline.steps.latest_run import RunFinder
from cloudtag.pipeline.steps.page_command import LabelCommand
from cloudtag.review.tagging.runs import RunActivity, RunCommands, RunState

# The signatures of URLs arrive on stdin, so that no list of processes shows them.
_BOOTSTRAP = (
    "import pickle, runpy, sys; pickle.load(sys.stdin.buffer); "
    "runpy.run_module('cloudtag', run_name='__main__')"
)
_PROGRESS_BAR = re.compile(r"(\d+)%\|.*, (\S+) left\s*$")
_LOG_TAIL_BYTES = 2**14
_STAGE_GAP_SECONDS = 2.0  # under Luigi, the lock is released between stages
_STOPPED = RunActivity(RunState.STOPPED, "Stopped. The next run reuses its work.")


class _LabelProcess:
    """`cloudtag label` with `arguments` in a child process, which writes to `directory`."""

    def __init__(self, arguments: Sequence[str], directory: Path) -> None:
        self.directory = directory
        self._is_cancelled = False
        # Unlike a pipe, a file does not make the run fail if the server is killed.
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        with tempfile.TemporaryFile() as signed_urls:
            pickle.dump(SignedUrlCarrier(), signed_urls)
            signed_urls.seek(0)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-X", "utf8", "-c", _BOOTSTRAP, "label", *arguments],
                stdin=signed_urls,
                stdout=self._log,
                stderr=subprocess.STDOUT,
                process_group=0,  # so that `terminate` reaches its worker processes too
            )

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def terminate(self) -> None:
        self._is_cancelled = self.is_running
        with suppress(ProcessLookupError):  # it has just ended
            os.killpg(self._process.pid, signal.SIGTERM)
        self._process.wait()

    def get_activity(self) -> RunActivity:
        exit_code = self._process.poll()
        size = os.fstat(self._log.fileno()).st_size
        start = max(size - _LOG_TAIL_BYTES, 0)
        output = os.pread(self._log.fileno(), _LOG_TAIL_BYTES, start).decode(errors="replace")
        if exit_code is None:
            progress = Progress.read(self.directory)
            if progress and progress.process_id == self._process.pid:
                return _describe_progress(progress, output)
            return RunActivity(RunState.RUNNING, "Working", can_cancel=True)
        if not exit_code:
            return RunActivity()
        if self._is_cancelled:
            return _STOPPED
        if exit_code < 0:
            cause = f"It was killed by signal {-exit_code}, as happens when memory runs out."
        elif message := re.search(r"ERROR: (.*)", output, re.DOTALL):
            cause = message[1].strip()
        else:
            cause = "\n".join(output.splitlines()[-12:])
        return RunActivity(RunState.FAILED, cause)


class PageRunner:
    """Implements `Runner`, for the scenes at `scene_root` and the directories of `finder`."""

    def __init__(self, command: LabelCommand, finder: RunFinder, scene_root: Location) -> None:
        self._command = command
        self._finder = finder
        self._scene_root = str(scene_root.resolve())
        self._lock = threading.RLock()
        self._process: _LabelProcess | None = None
        self._process_end_time: float | None = None
        self._last_locked_time = -_STAGE_GAP_SECONDS

    def get_activity(self) -> RunActivity:
        with self._lock:
            if self._process and self._process.is_running:
                return self._process.get_activity()
            if self._process:
                self._process_end_time = self._process_end_time or time.time()
            unfinished = self._find_unfinished_run()
            latest = self._finder.find_latest()
            finish_time = _get_modification_time(latest / RUN_RECORD) if latest else 0
            start_time = _get_modification_time(unfinished[0] / PROGRESS_FILE) if unfinished else 0
            if unfinished and self._is_active(*unfinished):
                self._process = None
                return _describe_progress(unfinished[1])
            if self._process and max(start_time, finish_time) <= (self._process_end_time or 0):
                return self._process.get_activity()
            if unfinished and start_time > finish_time:
                error = unfinished[1].error
                return RunActivity(RunState.FAILED, error) if error else _STOPPED
            return RunActivity()

    def get_commands(self) -> RunCommands:
        return self._command.build_commands()

    def start_run(self) -> None:
        with self._lock:
            if self.get_activity().state is not RunState.RUNNING:
                directory, arguments = self._command.prepare_run()
                self._finder.add_directory(directory)
                self._process = _LabelProcess([*arguments, "--progress"], directory)
                self._process_end_time = None

    def cancel_run(self) -> None:
        with self._lock:
            self.close()
            directory, progress = self._find_unfinished_run() or (None, None)
            if directory and progress and progress.host == platform.node() and is_locked(directory):
                with suppress(ProcessLookupError):  # it has just ended
                    # Not SIGINT, which a run that a script starts in the background ignores.
                    os.kill(progress.process_id, signal.SIGTERM)

    def close(self) -> None:
        """Stop the run that this object has started, if it is still running."""
        if self._process and self._process.is_running:
            self._process.terminate()

    def _find_unfinished_run(self) -> tuple[Path, Progress] | None:
        """Return the directory and the progress of the latest unfinished run of the scenes."""
        runs = [
            (directory, progress)
            for directory in self._finder.list_directories()
            if (progress := Progress.read(directory))
            if progress.scene_root == self._scene_root or directory == self._finder.find_latest()
        ]
        return max(runs, key=lambda x: _get_modification_time(x[0] / PROGRESS_FILE), default=None)

    def _is_active(self, directory: Path, progress: Progress) -> bool:
        if progress.error:
            return False
        if is_locked(directory):
            self._last_locked_time = time.monotonic()
        return time.monotonic() - self._last_locked_time < _STAGE_GAP_SECONDS


def _describe_progress(progress: Progress, output: str = "") -> RunActivity:
    """Describe a running stage. If its `output` ends in a progress bar, add the remaining time."""
    title = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", progress.stage).capitalize()
    message = f"Stage {progress.stage_index + 1} of {progress.stage_count + 1}: {title}"
    position = float(progress.stage_index)
    if (bar := _PROGRESS_BAR.search(output.splitlines()[-1] if output else "")) and bar[1] != "100":
        position += int(bar[1]) / 100
        message += f", {bar[2]} left" if bar[2] != "?" else ""
    fraction = position / (progress.stage_count + 1)
    return RunActivity(RunState.RUNNING, message, fraction, progress.host == platform.node())


def _get_modification_time(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0
