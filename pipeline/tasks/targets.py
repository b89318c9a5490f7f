"""What the tasks' `output()` return. `exists()` writes nothing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.synchronize import Event
from pathlib import Path

import luigi

from cloudtag.data.errors import CloudtagError
from cloudtag.data.io.files import get_file_signature, read_json
from cloudtag.data.io.locations import clear_metadata_cache, parse_location
from cloudtag.pipeline.state.completion import Completion
from cloudtag.pipeline.state.layout import RUN_RECORD, get_layer_names
from cloudtag.pipeline.state.outputs import Outputs


class Result(luigi.LocalTarget):
    """A file that exists only while its task's whole result is up to date, with no scene skipped.

    Args:
        directory: The output directory.
        record: The file whose receipt holds the `Completion`.
        input_key: Computes the key under which `record` must have been published.
        file: The target's `path` under `directory`, if it is not `record`.
        attempt: If given, the attempt that must have produced the result.
        others: Returns further targets that must exist.
    """

    def __init__(
        self,
        directory: Path,
        record: str,
        input_key: Callable[[], str],
        file: str = "",
        attempt: str = "",
        others: Callable[[], Sequence[luigi.Target]] = tuple,
    ) -> None:
        super().__init__(directory / (file or record))
        self.directory = directory
        self.record = record
        self._input_key = input_key
        self._attempt = attempt
        self._others = others

    @property
    def skipped(self) -> Mapping[str, str]:
        """Why the last run could not use some scenes, by their names."""
        completion = Outputs(self.directory).read_metadata(self.record, Completion)
        return completion.skipped if completion else {}

    def exists(self) -> bool:
        clear_metadata_cache()  # or a long-lived process would not see remote changes
        outputs = Outputs(self.directory)
        try:
            completion = outputs.read_metadata(self.record, Completion)
            return (
                completion is not None
                and not completion.skipped
                and self._attempt in ("", completion.attempt)
                and outputs.is_current(self.record, self._input_key())
                and all(
                    get_file_signature(parse_location(file)) == old
                    for file, old in completion.stamps.items()
                )
                and all(outputs.get_key(name) == key for name, key in completion.keys.items())
                and all(other.exists() for other in self._others())
            )
        except (CloudtagError, OSError):
            return False  # the task's `run` will raise it again


class Masks(Result):
    """`run.json` of a labelling or a prediction. Each layer maps a scene's name to its file."""

    @property
    def masks(self) -> dict[str, Path]:
        return self._get_layer_paths(0)

    @property
    def classes(self) -> dict[str, Path]:
        return self._get_layer_paths(1)

    @property
    def probability(self) -> dict[str, Path]:
        return self._get_layer_paths(2)

    def _get_layer_paths(self, index: int) -> dict[str, Path]:
        scenes = read_json(self.directory / RUN_RECORD).get("scenes", {})
        return {scene: self.directory / get_layer_names(scene)[index] for scene in scenes}


@dataclass
class Finished(luigi.Target):
    """The output of a task that runs each time. It exists once `has_run` is set."""

    has_run: Event
    path: str

    def exists(self) -> bool:
        return self.has_run.is_set()
