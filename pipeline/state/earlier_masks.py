"""The masks that are in `--out` already: which of them stay, and which move to `kept/`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cloudtag.data.errors import CloudtagError
from cloudtag.pipeline.state.exports import discard_stale_exports
from cloudtag.pipeline.state.layout import (
    AREA_TABLE,
    LAYERS,
    RECORDS,
    get_image_name,
    get_layer_names,
)
from cloudtag.pipeline.state.lock import lock_directory
from cloudtag.pipeline.state.outputs import Outputs
from cloudtag.pipeline.state.records import MaskMetadata, MaskOrigin, RunRecord, SceneRecord
from cloudtag.pipeline.state.stale_evaluation import withdraw_stale_evaluation


@dataclass(frozen=True)
class EarlierMask:
    scene: SceneRecord
    origin: MaskOrigin

    @property
    def is_stale(self) -> bool:
        """A prediction's mask outlives its scene, so that downloads can be deleted in a loop."""
        return self.scene.has_changed(if_gone=self.origin.task != "PredictMasks")


def find_earlier_masks(outputs: Outputs) -> dict[str, EarlierMask]:
    """Return each mask of ours that is there, even from a run that was killed, by its scene."""
    record = RunRecord.read(outputs.root)
    masks = {}
    for file in outputs.list_names(LAYERS[0]):
        name = Path(file).stem
        metadata = outputs.read_metadata(file, MaskMetadata, even_if_changed=True)
        listed = record.scenes.get(name) if record else None
        if metadata and metadata.scene and metadata.origin:
            # Only `run.json` follows a scene that was moved, since its mask stays as it is.
            is_listed = listed and listed.key == metadata.scene.key
            masks[name] = EarlierMask(
                listed if listed and is_listed else metadata.scene, metadata.origin
            )
        elif metadata and record and listed:  # a receipt of 0.1.0
            masks[name] = EarlierMask(listed, record.origin)
    return masks


def move_scene_to_backup(outputs: Outputs, scene: str, reason: str) -> None:
    for name in get_layer_names(scene):
        outputs.move_to_backup(name, reason)
    outputs.discard(get_image_name(scene))


@contextmanager
def lock_masks(output_directory: Path) -> Iterator[None]:
    """Lock `output_directory`. If the run fails, move stale masks and their summary to kept/."""
    with lock_directory(output_directory):
        try:
            yield
        except CloudtagError:
            outputs = Outputs(output_directory)
            reason = "a scene is gone or has changed"
            stale = [name for name, mask in find_earlier_masks(outputs).items() if mask.is_stale]
            for scene in stale:
                move_scene_to_backup(outputs, scene, reason)
            for name in (*RECORDS, AREA_TABLE) if stale else ():
                outputs.move_to_backup(name, reason)
            if stale:
                discard_stale_exports(outputs, {}, "")
            withdraw_stale_evaluation(outputs)
            raise
