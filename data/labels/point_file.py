"""Change single rows of a point file, and leave every other byte as the user saved it."""

from collections.abc import Mapping

from cloudtag.data.io.tables import Row, Table
from cloudtag.data.labels.points import (
    COLUMNS,
    REQUIRED_COLUMNS,
    Point,
    PointKey,
    PointLabel,
    build_point_row,
    parse_point_row,
    resolve_duplicate,
)
from cloudtag.data.labels.table_file import Change, TableFile

PointChange = Change[PointKey, Point]


class PointFile(TableFile[PointKey, Point]):
    """The CSV of points at `path`, for the scenes in `grids`."""

    _OPTION = "points"
    _REQUIRED_COLUMNS = REQUIRED_COLUMNS
    _COLUMNS = COLUMNS
    _LABEL_COLUMN = "label"
    _ANY_LABEL = PointLabel.CLEAR

    def _parse_cells(self, cells: Mapping[str, str], table: Table) -> tuple[PointKey, Point]:
        name, point = parse_point_row(cells, self._names, self._grids, table.delimiter)
        return PointKey(name, point.x, point.y), point

    def _resolve_duplicate(self, first: Point, second: Point) -> Point:
        return resolve_duplicate(first, second)

    def _format_cells(self, key: PointKey, entry: Point, row: Row | None) -> Mapping[str, str]:
        cells = build_point_row(key.scene, entry)
        return {name: cells[name] for name in ("label", "split", "weight")} if row else cells
