"""Parse the metadata of products, which may be damaged or hostile."""

import json
import math
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from cloudtag.data.errors import SceneError
from cloudtag.data.io.sources import Source
from cloudtag.data.scenes.options import parse_number
from cloudtag.data.scenes.product import read_metadata

Groups = dict[str, dict[str, str]]


def read_xml(source: Source) -> Element:
    """Return the root element of `source`, with no namespace in any tag. Entities are refused."""
    try:
        root: Element = ElementTree.fromstring(read_metadata(source))
    except (ParseError, ValueError, LookupError) as error:
        raise create_metadata_error(source, f"it is not plain XML: {error}") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def read_groups(source: Source) -> Groups:
    """Return the MTL `source` by group, since Level 2 repeats its keys with Level-1 values."""
    if source.name.casefold().endswith(".xml"):
        return {group.tag: {e.tag: e.text or "" for e in group} for group in read_xml(source)}
    text = read_metadata(source).decode("utf-8-sig", "replace")
    if source.name.casefold().endswith(".json"):
        try:
            sections = json.loads(text)["LANDSAT_METADATA_FILE"].items()
            return {name: {key: str(v) for key, v in group.items()} for name, group in sections}
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise create_metadata_error(source, "it is not an MTL in JSON") from error
    groups: Groups = {}
    group: dict[str, str] = {}
    is_complete = False
    for line in text.splitlines():
        key, _, value = (part.strip().strip('"') for part in line.partition("="))
        if key == "GROUP":
            group = groups.setdefault(value, {})
        group[key] = value
        is_complete |= key == "END_GROUP" and value.endswith("METADATA_FILE")
    if not is_complete:
        raise create_metadata_error(source, "it ends early")  # perhaps in the middle of a number
    return groups


def parse_field(text: str | None, field: str, source: Source, is_positive: bool = False) -> float:
    """Return a finite number from metadata, or raise `SceneError`.

    Args:
        text: The field's text, or None if it is missing.
        field: Its name.
        source: The metadata file.
        is_positive: Whether it must be above 0.
    """
    value = parse_number(text or "")
    if not math.isfinite(value) or (is_positive and value <= 0):
        raise create_metadata_error(
            source, f"{field} is {text[:40]!r}" if text else f"it has no {field}"
        )
    return value


def create_metadata_error(source: Source, cause: str) -> SceneError:
    """Return the error for the metadata file `source`, which is unusable because of `cause`."""
    return SceneError(f"{source}: cannot be used, since {cause}. Download the product again.")
