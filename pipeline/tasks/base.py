"""What the tasks that users call have in common."""

import logging
import multiprocessing
import uuid
from typing import Any

import luigi

from cloudtag.pipeline.execution.messages import raise_for_skipped
from cloudtag.pipeline.options import CloudtagOptions
from cloudtag.pipeline.tasks.targets import Masks, Result

log = logging.getLogger("cloudtag")


class CloudtagTask(CloudtagOptions):
    """A task that logs the path of its `Result`, whether it had to run or not."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.attempt = uuid.uuid4().hex  # identifies this invocation's plan and models

    def output(self) -> Result:
        raise NotImplementedError

    def log_result(self, prefix: str) -> None:
        """Log where the result is, after `prefix`."""
        raise NotImplementedError

    def run_in_process(self) -> None:
        self.attempt = uuid.uuid4().hex  # Luigi caches instances, but each call is a new attempt
        if self.complete():
            _log_up_to_date(self)
        else:
            with self.limit_resources():
                self.execute()

    def execute(self) -> None:
        """Do the work of `run`, without Luigi's scheduler."""
        self.run()

    def finish(self, prefix: str = "Wrote") -> None:
        """Log the result after `prefix`, and raise if any scene was skipped."""
        self.log_result(prefix)
        raise_for_skipped(self.output().skipped)


@CloudtagTask.event_handler(luigi.Event.DEPENDENCY_PRESENT)
def _log_up_to_date(task: CloudtagTask) -> None:
    task.log_result("Nothing to do. Up to date:")


class AlwaysRuns(CloudtagOptions):
    """A task with no result that could be up to date."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.has_run = multiprocessing.Event()  # with `--workers`, `run` is in a child process


def log_masks(result: Masks, prefix: str) -> None:
    """Log the scene count and the paths of `result`, after `prefix`."""
    scenes = "1 scene" if (count := len(result.masks)) == 1 else f"{count} scenes"
    log.info("%s masks, classes and probability for %s in %s", prefix, scenes, result.directory)
    log.info("Report: %s", result.directory / "report.html")
