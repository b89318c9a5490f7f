"""The scenes that runs in one output directory have skipped, and no later run has masked."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from cloudtag.data.io.files import get_file_signature, read_json, write_json
from cloudtag.data.io.locations import Location
from cloudtag.data.scenes.discovery import RECORDS_DIRECTORY
from cloudtag.pipeline.state.plan import Plan


def record_skipped_scenes(
    output_directory: Path, plan: Plan, paths: Mapping[str, Sequence[Location]]
) -> list[tuple[str, str]]:
    """Merge a run's skipped scenes into the stored list, and return each entry's name and reason.

    An entry is replaced by a run on the same path, and removed once its file is gone and a scene of
    its name is masked. So the list outlives downloads that a loop deletes.

    Args:
        output_directory: The run's `--out`.
        plan: The run's plan. Its result is made to depend on the stored list.
        paths: The paths of the scenes that the run has processed, by name.
    """
    file = output_directory / RECORDS_DIRECTORY / "skipped.json"
    processed = {str(path.resolve()) for group in paths.values() for path in group}
    entries = {
        path: (name, reason)
        for path, (name, reason) in read_json(file).items()
        if path not in processed and (name not in plan.scenes or _may_exist(path))
    }
    for name in plan.skipped.keys() & paths.keys():
        entries[str(paths[name][0].resolve())] = name, plan.skipped[name]
    if entries:
        write_json(file, entries)
        plan.signatures[str(file)] = get_file_signature(file)
    else:
        file.unlink(missing_ok=True)
    return sorted(entries.values())


def _may_exist(path: str) -> bool:
    return "://" in path or Path(path).exists()
