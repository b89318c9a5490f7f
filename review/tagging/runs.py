"""The labelling run that the pages start and follow. The pipeline supplies the implementation."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol


class RunState(StrEnum):
    IDLE = "idle"
    RUNNING = "running"
    STOPPED = "stopped"
    FAILED = "failed"


@dataclass(frozen=True)
class RunActivity:
    """What a run is doing. `message` is its stage, or the cause of its failure."""

    state: RunState = RunState.IDLE
    message: str = ""
    fraction: float = 0.0
    can_cancel: bool = False


@dataclass(frozen=True)
class RunCommands:
    """The shell commands for the next run and its export, and whether that run is up to date."""

    label: str
    export: str
    is_up_to_date: bool


class Runner(Protocol):
    """Thread-safe."""

    def get_activity(self) -> RunActivity:
        """Return what the latest run of the scenes is doing, whichever process started it."""

    def get_commands(self) -> RunCommands:
        """Return the commands for the current tags, points and corrections."""

    def start_run(self) -> None:
        """Start a run, unless one is running."""

    def cancel_run(self) -> None:
        """Stop the run that is running, if any. Its finished stages are kept."""
