"""The catalogue and the polygons of a run, which describe its layers and never outlast them."""

from collections.abc import Mapping
from pathlib import PurePosixPath

from cloudtag.pipeline.state.layout import CATALOGUE, OUTLINES, get_item_name
from cloudtag.pipeline.state.outputs import Outputs

RUN_OUTLINES = "run"
"""The metadata in the receipt of a run's polygons. Those of ExportDataset have none."""


def has_run_outlines(outputs: Outputs) -> bool:
    """Return whether the polygons in `outputs` are those of a run."""
    return outputs.read_metadata(OUTLINES, str, even_if_changed=True) == RUN_OUTLINES


def discard_stale_exports(outputs: Outputs, keys: Mapping[str, str], key: str) -> None:
    """Discard the items, the catalogue and the polygons that describe other layers than these.

    Args:
        outputs: The run's files.
        keys: A hash of each scene's layers.
        key: A hash of all of those.
    """
    expected = {get_item_name(name): keys[name] for name in keys} | {CATALOGUE: key}
    names = [CATALOGUE, *outputs.list_names(str(PurePosixPath(get_item_name("")).parent))]
    for name in names + [OUTLINES] * has_run_outlines(outputs):
        receipt = outputs.read_receipt(name, even_if_changed=True)
        if not receipt or receipt.key != (key if name == OUTLINES else expected.get(name)):
            outputs.discard(name)
