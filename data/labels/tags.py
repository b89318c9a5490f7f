"""Read a tag file, and validate it against the scenes."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from cloudtag.data.errors import TagError
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.rasters import Grid
from cloudtag.data.io.tables import Table
from cloudtag.data.labels.records import (
    REMOVED,
    Record,
    RecordErrors,
    is_vector_file,
    parse_choice,
    parse_pixel_count,
)
from cloudtag.data.labels.scene_names import SceneNames
from cloudtag.data.labels.tiles import Tile, TileTag

COLUMNS = ("scene", "x", "y", "size", "tag")
AUTO = "auto"
"""In the column `source`, it marks a tag that no person has accepted."""
CONFIRMED = "confirmed"
"""In the column `source`, it marks a tag that the user has checked again, which always wins."""

_UNBOUNDED = Box.create_square(0, 0, 2**31)
_WHOLE_SCENE_HINT = ", or leave x, y and size all empty to tag the whole scene"

_Record = Record[tuple[str, list[Tile], str]]
"""It parses to a scene's name, its tiles and their lower-case `source`."""


def read_tags(path: Path, grids: Mapping[str, Grid | None]) -> dict[str, list[Tile]]:
    """Return each tagged scene's tiles, clipped to it and sorted.

    An automatic tag is dropped if it contradicts another tag.

    Args:
        path: A CSV or vector file.
        grids: Each scene's grid, or None for a scene that is skipped.
    """
    # For each scene and tile: the index and the location of its first record.
    records: dict[str, dict[Tile, tuple[int, str]]] = defaultdict(dict)
    accepted = set()
    errors = RecordErrors(path)
    parsed = errors.parse_records(_read_records(path, grids))
    for index, (location, (name, tiles, source)) in enumerate(parsed):
        for tile in tiles:
            records[name].setdefault(tile, (index, location))
            if source != AUTO:
                accepted.add((name, tile))
    for name, by_tile in records.items():
        for pair in _find_contradictions(list(by_tile)) if grids[name] else ():
            if automatic := [tile for tile in pair if (name, tile) not in accepted]:
                for tile in automatic:
                    by_tile.pop(tile, None)
                continue
            first, second = sorted(pair, key=by_tile.__getitem__)
            errors.add(
                by_tile[second][1],
                f"'{second.tag}' contradicts '{first.tag}' on {by_tile[first][1]}, for the same "
                f"pixels of {name}. Correct or delete one.",
            )
            break
    errors.raise_if_any()
    if not any(records.values()):
        raise TagError(f"{path}: no tags below the header. Add a row for each tagged tile.")
    return {name: sorted(records[name]) for name in sorted(records) if records[name]}


def read_confirmed_tags(path: Path, grids: Mapping[str, Grid | None]) -> dict[str, list[Tile]]:
    """Return those tiles of `read_tags(path, grids)` whose `source` is CONFIRMED."""
    confirmed = defaultdict(set)
    errors = RecordErrors(path)
    for _, (name, tiles, source) in errors.parse_records(_read_records(path, grids)):
        if source == CONFIRMED:
            confirmed[name].update(tiles)
    errors.raise_if_any()
    return {name: sorted(confirmed[name]) for name in sorted(confirmed)}


def build_tag_row(scene: str, tile: Tile) -> dict[str, object]:
    """Return the row of COLUMNS for `tile` of `scene`."""
    box = tile.box
    return dict(zip(COLUMNS, (scene, box.left, box.top, max(box.shape), tile.tag), strict=True))


def parse_row(
    row: Mapping[str, str], names: SceneNames, grids: Mapping[str, Grid | None]
) -> tuple[str, Tile, str]:
    """Return a CSV row's scene, its tile, and its lower-case `source`.

    Args:
        row: The row's text by column name.
        names: The names of the scenes.
        grids: Each scene's grid, or None for a scene that is skipped.
    """
    name = names.require(row["scene"])
    grid = grids[name]
    box = _parse_box(row, grid.bounds if grid else _UNBOUNDED)
    return name, Tile(box, parse_choice(row["tag"], TileTag, "tag")), _get_source(row)


def is_contradictory(tile: Tile, other: Tile) -> bool:
    """Return whether the tags of `tile` and `other` cannot both be true."""
    return _excludes(tile, other) or _excludes(other, tile)


def _get_source(fields: Mapping[str, str]) -> str:
    return fields.get("source", "").casefold()


def _read_records(path: Path, grids: Mapping[str, Grid | None]) -> Iterator[_Record]:
    return (_read_vector_records if is_vector_file(path) else _read_csv_records)(path, grids)


def _read_csv_records(path: Path, grids: Mapping[str, Grid | None]) -> Iterator[_Record]:
    names = SceneNames(grids)

    def parse_cells(cells: Mapping[str, str]) -> tuple[str, list[Tile], str]:
        name, tile, source = parse_row(cells, names, grids)
        return name, [tile], source

    table = Table.read(path, COLUMNS)
    rows = (row for row in table.iterate_rows() if row.cells["tag"].casefold() != REMOVED)
    return ((table.describe_line(row), partial(parse_cells, row.cells)) for row in rows)


def _read_vector_records(path: Path, grids: Mapping[str, Grid | None]) -> Iterator[_Record]:
    # shapely and pyogrio are slow to import.
    from cloudtag.data.labels.drawn_tags import POINT_TILE_SIZE, FeatureLocator, convert_to_boxes
    from cloudtag.data.labels.vector_files import Feature, read_tagged_features

    locator = FeatureLocator(grids)

    def parse_feature(feature: Feature) -> tuple[str, list[Tile], str]:
        tag = parse_choice(feature.fields["tag"], TileTag, "tag")
        size = parse_pixel_count(feature.fields.get("size") or str(POINT_TILE_SIZE), "size")
        name, geometry = locator.locate(feature)
        boxes = [_UNBOUNDED]
        if grid := grids[name]:
            boxes = convert_to_boxes(geometry, tag is not TileTag.CLOUDY, size, grid.bounds)
        return name, [Tile(box, tag) for box in boxes], _get_source(feature.fields)

    features = read_tagged_features(path, "clear, cloudy or overcast")
    return ((feature.location, partial(parse_feature, feature)) for feature in features)


def _parse_box(row: Mapping[str, str], bounds: Box) -> Box:
    if not (row["x"] or row["y"] or row["size"]):
        return bounds
    left, top, size = (
        parse_pixel_count(row[column], column, _WHOLE_SCENE_HINT) for column in ("x", "y", "size")
    )
    if size == 0:
        raise TagError("size is 0. Give the tile's width in pixels.")
    box = Box.create_square(top, left, size) & bounds
    if not box.area:
        raise TagError(
            f"the tile at x={left}, y={top} lies outside its scene, where x runs to "
            f"{bounds.right - 1} and y to {bounds.bottom - 1}. Give pixels, not map coordinates."
        )
    return box


def _find_contradictions(tiles: list[Tile]) -> Iterator[tuple[Tile, Tile]]:
    # A spatial hash keeps the time linear in the number of tiles.
    cell_size = max(int(statistics.median(max(tile.box.shape) for tile in tiles)), 32)
    tiles_by_cell: dict[Box, list[Tile]] = defaultdict(list)
    for tile in tiles:
        for cell in tile.box.convert_to_cells(cell_size).split_into_tiles(1):
            for other in tiles_by_cell[cell]:
                if is_contradictory(tile, other):
                    yield tile, other
            tiles_by_cell[cell].append(tile)


def _excludes(tile: Tile, other: Tile) -> bool:
    if tile.tag is other.tag:
        return False
    if tile.tag is TileTag.CLEAR and other.tag is TileTag.OVERCAST:
        return (tile.box & other.box).area > 0
    return tile.box.contains(other.box) if tile.tag is TileTag.CLEAR else tile.box == other.box
