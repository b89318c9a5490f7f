"""The record that a task has finished."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from cloudtag.pipeline.state.outputs import Outputs


@dataclass(frozen=True)
class Completion:
    """Stored in the receipt of a task's last file. The field names are stored keys."""

    keys: Mapping[str, str | None]  # the cache keys of its other output files
    stamps: Mapping[str, str]  # the signatures of input files that it discovered while it ran
    skipped: Mapping[str, str]  # the reason for each skipped scene
    attempt: str = ""

    @classmethod
    def create(
        cls,
        outputs: Outputs,
        names: Iterable[str],
        signatures: Mapping[str, str],
        skipped: Mapping[str, str],
        attempt: str = "",
    ) -> "Completion":
        """Return the record of the files `names` in `outputs`. The other arguments are fields."""
        return cls({name: outputs.get_key(name) for name in names}, signatures, skipped, attempt)
