"""Write a run's results as a static STAC catalogue."""

import json
import logging
from collections.abc import Mapping
from datetime import UTC, datetime
from os.path import relpath
from pathlib import Path
from typing import Any

import shapely

from cloudtag.data.errors import MaskError
from cloudtag.data.grid.nodata import NODATA
from cloudtag.data.io.locations import parse_location
from cloudtag.data.io.rasters import Grid, open_raster
from cloudtag.data.labels.geometry import compute_geojson_footprint
from cloudtag.data.scenes.dates import parse_timestamp
from cloudtag.data.scenes.discovery import list_sibling_items
from cloudtag.data.scenes.stac.sources import find_source_href
from cloudtag.pipeline.execution.messages import show_progress
from cloudtag.pipeline.state.layout import CATALOGUE, get_item_name, get_layer_names
from cloudtag.pipeline.state.outputs import Outputs
from cloudtag.pipeline.state.records import SceneRecord
from cloudtag.pipeline.steps.layer_metadata import LAYER_STYLES, LayerStyle

Json = dict[str, Any]

_log = logging.getLogger("cloudtag")
_STAC_VERSION = "1.1.0"
_EXTENSION_VERSIONS = {
    "projection": "2.0.0",
    "raster": "1.1.0",
    "classification": "2.0.0",
    "eo": "1.1.0",
}
_ASSET_KEYS = ("mask", "classes", "probability")  # as the variables of a cube's result
_COG = "image/tiff; application=geotiff; profile=cloud-optimized"
_FIRST_LAUNCH = "1972-07-23T00:00:00Z"  # of Landsat 1
_NUMBER_TAGS = ("threshold", "buffer", "shadow_threshold", "shadow_buffer")


def publish_catalogue(
    outputs: Outputs, scenes: Mapping[str, SceneRecord], keys: Mapping[str, str], key: str
) -> None:
    """Write the catalogue, and each item that is out of date.

    Args:
        outputs: The run's files.
        scenes: The scenes whose layers are there.
        keys: A hash of each scene's layers.
        key: A hash of all of those.
    """
    for name in show_progress(scenes, "Writing STAC items"):
        if not outputs.is_current(get_item_name(name), keys[name]):
            item = _create_item(outputs.root, name, scenes[name])
            outputs.publish_text(get_item_name(name), keys[name], json.dumps(item, indent=2))
    directory = Path(CATALOGUE).parent
    hrefs = (Path(get_item_name(name)).relative_to(directory).as_posix() for name in scenes)
    catalogue = {
        "type": "Catalog",
        "stac_version": _STAC_VERSION,
        "id": "cloudtag",
        "description": "Cloud and shadow masks from cloudtag. They are model-labelled.",
        "links": [
            {"rel": "root", "href": "./catalog.json", "type": "application/json"},
            *({"rel": "item", "href": f"./{x}", "type": "application/geo+json"} for x in hrefs),
        ],
    }
    outputs.publish_text(CATALOGUE, key, json.dumps(catalogue, indent=2))
    _log.info("STAC catalogue: %s", outputs.root / CATALOGUE)


def _create_item(root: Path, name: str, scene: SceneRecord) -> Json:
    files = get_layer_names(name)
    with open_raster(root / files[0], MaskError) as dataset:
        grid = Grid.from_dataset(dataset)
        tags = dataset.tags()
    created = parse_timestamp(datetime.fromtimestamp((root / files[0]).stat().st_mtime, UTC))
    properties = {"created": created, **_describe_time(scene.acquired, created)}
    properties |= _describe_grid(grid) | _describe_result(tags)
    extensions = [x for x in _EXTENSION_VERSIONS if x != "eo" or "eo:cloud_cover" in properties]
    links = [
        {"rel": relation, "href": "../catalog.json", "type": "application/json"}
        for relation in ("root", "parent")
    ]
    if href := _find_source_link(scene, (root / get_item_name(name)).parent):
        links.append({"rel": "derived_from", "href": href, "type": "application/geo+json"})
    footprint = compute_geojson_footprint(grid)
    return {
        "type": "Feature",
        "stac_version": _STAC_VERSION,
        "stac_extensions": [
            f"https://stac-extensions.github.io/{x}/v{_EXTENSION_VERSIONS[x]}/schema.json"
            for x in extensions
        ],
        "id": name,
        "geometry": shapely.geometry.mapping(footprint[0]) if footprint else None,
        **({"bbox": footprint[1]} if footprint else {}),
        "properties": properties,
        "links": links,
        "assets": {
            key: _create_asset(f"../../{file}", style)
            for key, file, style in zip(_ASSET_KEYS, files, LAYER_STYLES, strict=True)
        },
    }


def _describe_time(acquired: str, created: str) -> Json:
    """An item must have a time, so an unknown one becomes the interval in which it must lie."""
    if not acquired:
        return {"datetime": None, "start_datetime": _FIRST_LAUNCH, "end_datetime": created}
    return {"datetime": acquired if "T" in acquired else f"{acquired}T00:00:00Z"}


def _describe_grid(grid: Grid) -> Json:
    fields: Json = {"proj:code": None, "proj:shape": list(grid.bounds.shape)}
    if not (grid.crs and grid.transform):
        return fields
    fields["proj:transform"] = list(grid.transform[:6])
    if authority := grid.crs.to_authority(confidence_threshold=100):
        return fields | {"proj:code": ":".join(authority)}
    return fields | {"proj:wkt2": grid.crs.to_wkt(version="WKT2_2019")}


def _describe_result(tags: Mapping[str, str]) -> Json:
    """Return a mask's GeoTIFF `tags` as properties. Covers are in percent, as eo defines them."""
    covers = {"eo:cloud_cover": "cloud_cover", "cloudtag:shadow_cover": "shadow_cover"}
    texts = {"cloudtag:model_sha256": "model_sha256", "cloudtag:version": "cloudtag_version"}
    return {
        **{name: round(100 * float(tags[tag]), 4) for name, tag in covers.items() if tag in tags},
        **{f"cloudtag:{tag}": json.loads(tags[tag]) for tag in _NUMBER_TAGS if tag in tags},
        **{name: tags[tag] for name, tag in texts.items() if tag in tags},
    }


def _create_asset(href: str, style: LayerStyle) -> Json:
    band: Json = {"data_type": "uint8", "nodata": NODATA}
    if style.palette:
        band["classification:classes"] = [
            {"value": value, "name": name, "color_hint": bytes(style.palette[value]).hex().upper()}
            for value, name in enumerate(style.class_names)
        ]
    else:
        band["unit"] = "percent"
    roles = ["data", "cloud"]
    return {
        "href": href,
        "type": _COG,
        "title": style.title,
        "roles": roles,
        "raster:bands": [band],
    }


def _find_source_link(scene: SceneRecord, directory: Path) -> str | None:
    """Return a URL, or a path from `directory`, of the item that `scene` came from."""
    path = parse_location(scene.path)
    documents = [parse_location(file) for file in scene.files if file.endswith(".json")]
    href = find_source_href(path, [*documents, *list_sibling_items(path)])
    return Path(relpath(href, directory)).as_posix() if href and "://" not in href else href
