"""What --stac and --polygons add to a run."""

import logging
from collections.abc import Mapping

from cloudtag.data.io.files import compute_file_digest, compute_fingerprint
from cloudtag.data.labels.codings import SHADOW
from cloudtag.pipeline.state.exports import RUN_OUTLINES, discard_stale_exports, has_run_outlines
from cloudtag.pipeline.state.hashes import RELEASE
from cloudtag.pipeline.state.layout import CATALOGUE, OUTLINES, get_item_name, get_layer_names
from cloudtag.pipeline.state.outputs import Outputs
from cloudtag.pipeline.state.records import SceneRecord, Setting

_log = logging.getLogger("cloudtag")


def publish_exports(
    outputs: Outputs, scenes: Mapping[str, SceneRecord], settings: Mapping[str, Setting]
) -> list[str]:
    """Write what the options ask for, discard what is stale, and return the names of the former.

    Args:
        outputs: The run's files.
        scenes: All scenes whose layers were published there.
        settings: The run's options.
    """
    has_stac = bool(settings.get("stac"))
    has_polygons = bool(settings.get("polygons"))
    has_earlier = has_run_outlines(outputs) or (outputs.root / CATALOGUE).parent.exists()
    if not (has_stac or has_polygons or has_earlier):
        return []
    keys = {name: key for name in sorted(scenes) if (key := _hash_layers(outputs, name))}
    key = compute_fingerprint(keys)
    names = [CATALOGUE, *map(get_item_name, keys)] * has_stac + [OUTLINES] * has_polygons
    outputs.require_free(names)
    discard_stale_exports(outputs, keys, key)
    if has_stac:
        from cloudtag.pipeline.steps.catalogue import publish_catalogue  # imports shapely

        publish_catalogue(outputs, {name: scenes[name] for name in keys}, keys, key)
    if has_polygons:
        if not outputs.is_current(OUTLINES, key):
            _publish_outlines(outputs, list(keys), key)
        _log.info("Outlines of cloud and shadow: %s", outputs.root / OUTLINES)
    return names


def _hash_layers(outputs: Outputs, scene: str) -> str | None:
    """Return a hash of the layers of `scene`, or None if the user has deleted one."""
    names = get_layer_names(scene)
    if not all((outputs.root / name).is_file() for name in names):
        return None
    versions = [outputs.get_key(name) or compute_file_digest(outputs.root / name) for name in names]
    return compute_fingerprint(RELEASE, versions)


def _publish_outlines(outputs: Outputs, scenes: list[str], key: str) -> None:
    from cloudtag.data.labels.outlines import Region, write_outlines  # imports pyogrio

    regions = {}
    for name in scenes:
        mask, classes, _ = (outputs.root / file for file in get_layer_names(name))
        regions[name] = Region("cloud", mask, 1), Region("shadow", classes, SHADOW)
    with outputs.publish(OUTLINES, key, RUN_OUTLINES) as temporary_path:
        write_outlines(temporary_path, regions)
