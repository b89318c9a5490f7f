"""Resumable training: the checkpoint directory, and the publication of the model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from cloudtag.data.io.files import (
    compute_fingerprint,
    read_json,
    remove_path,
    write_atomically,
    write_json,
)
from cloudtag.data.resources import limit_library_threads
from cloudtag.pipeline.state.outputs import Outputs


class ModelMetadata(Protocol):
    scenes_key: str  # from `hash_scene_contents`


def hash_scene_contents(digests: Iterable[Iterable[str]]) -> str:
    """Return a key for a set of scenes, from the `digests` of each one's files."""
    return compute_fingerprint(sorted(map(sorted, digests)))


@contextmanager
def publish_trained_model(
    outputs: Outputs, names: Sequence[str], key: str, metadata: ModelMetadata, variant: str = ""
) -> Iterator[tuple[Path, Path]]:
    """Yield a path that is published on success, and a checkpoint directory that survives a kill.

    An existing model is replaced only if it is for the same scenes. Otherwise it moves to `kept/`.

    Args:
        outputs: The run's published files.
        names: The model's path under the output directory, followed by those of its records.
        key: The hash of the training's inputs. Checkpoints of other keys are deleted.
        metadata: Stored in the model's receipt when the block ends.
        variant: A hash of further inputs, on which only the checkpoints depend.
    """
    name = names[0]
    directory = outputs.root / "work" / f"training-{Path(name).stem}" / f"{key}{variant}"
    directory.mkdir(parents=True, exist_ok=True)
    scratch_directories = filter(Path.is_dir, directory.iterdir())  # of a killed process
    for path in {*directory.parent.iterdir(), *scratch_directories} - {directory}:
        remove_path(path)
    with limit_library_threads(), outputs.publish(name, key, metadata) as temporary_path:
        yield temporary_path, directory
        previous = outputs.read_metadata(name, dict[str, object])
        if previous and previous.get("scenes_key") != metadata.scenes_key:
            outputs.move_group_to_backup(names, "it is for other scenes, or from another release")
    remove_path(directory.parent)


def train_once(file: Path, train: Callable[[Path], list[float]]) -> list[float]:
    """Return the losses of the model in `file`. If it is missing, `train` writes it first."""
    losses_file = file.with_suffix(".json")
    if not file.exists():
        with write_atomically(file) as temporary_path:
            write_json(losses_file, {"losses": train(temporary_path)})
    return list(read_json(losses_file)["losses"])
