"""Move an evaluation in `--out` to `kept/` when the masks that it scored change."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from cloudtag.data.io.files import compute_file_digest, read_json
from cloudtag.pipeline.state.layout import (
    ERROR_MAPS,
    EVALUATION,
    METRICS,
    METRICS_TABLE,
    get_layer_names,
)
from cloudtag.pipeline.state.outputs import Outputs


@dataclass(frozen=True)
class ScoredMasks:
    """Stored in the receipt of `metrics.csv`: the hash of each scored mask under `--out`."""

    digests: dict[str, str]

    @classmethod
    def hash_masks(cls, masks: Iterable[Path], output_directory: Path) -> "ScoredMasks":
        """Return the hashes of those `masks` that are under `output_directory`."""
        root = output_directory.resolve()
        inside = (mask for mask in map(Path.resolve, masks) if mask.is_relative_to(root))
        return cls(
            {mask.relative_to(root).as_posix(): compute_file_digest(mask) for mask in inside}
        )


def withdraw_stale_evaluation(outputs: Outputs) -> None:
    """Move the evaluation among `outputs` to `kept/`, if a mask that it scored has changed."""
    if outputs.read_receipt(METRICS, even_if_changed=True) and _is_stale(outputs):
        names = [METRICS, METRICS_TABLE, EVALUATION, *outputs.list_names(ERROR_MAPS)]
        outputs.move_group_to_backup(names, "the masks that it scored have changed")


def _is_stale(outputs: Outputs) -> bool:
    root = outputs.root
    if scored := outputs.read_metadata(METRICS_TABLE, ScoredMasks, even_if_changed=True):
        pairs = ((root / name, old) for name, old in scored.digests.items())
        return any(not mask.is_file() or compute_file_digest(mask) != old for mask, old in pairs)
    # 0.1.0 did not record what it scored, so modification times are compared.
    masks = (
        root / get_layer_names(scene)[0] for scene in read_json(root / METRICS).get("scenes", ())
    )
    scored_at = (root / METRICS).stat().st_mtime_ns
    return any(not mask.is_file() or mask.stat().st_mtime_ns > scored_at for mask in masks)
