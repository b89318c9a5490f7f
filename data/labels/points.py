"""Labelled pixels, and the reader of a point file."""

import difflib
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from cloudtag.data.errors import TagError
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.rasters import Grid
from cloudtag.data.io.tables import Table
from cloudtag.data.labels import codings
from cloudtag.data.labels.records import (
    REMOVED,
    Record,
    RecordErrors,
    is_vector_file,
    parse_choice,
    parse_pixel_count,
)
from cloudtag.data.labels.scene_names import SceneNames

REQUIRED_COLUMNS = ("scene", "x", "y", "label")
COLUMNS = (*REQUIRED_COLUMNS, "split", "weight")

_MIN_WEIGHT = 1e-9
_MAX_WEIGHT = 1e15


class PointLabel(StrEnum):
    """What a pixel shows. UNSURE is the answer "cannot tell", which never trains."""

    CLOUD = "cloud"
    THIN = "thin"
    SHADOW = "shadow"
    CLEAR = "clear"
    UNSURE = "unsure"

    @property
    def is_cloud(self) -> bool:
        return self in (PointLabel.CLOUD, PointLabel.THIN)

    @property
    def class_code(self) -> int:
        """Its value in a layer of classes. UNSURE is nodata."""
        return _CLASS_CODES[self]


class Split(StrEnum):
    """Whether a point trains, or measures accuracy."""

    TRAIN = "train"
    TEST = "test"


_CLASS_CODES = {
    PointLabel.CLOUD: codings.THICK,
    PointLabel.THIN: codings.THIN,
    PointLabel.SHADOW: codings.SHADOW,
    PointLabel.CLEAR: codings.CLEAR,
    PointLabel.UNSURE: codings.NODATA,
}
_LABEL_SYNONYMS = {
    "thick": PointLabel.CLOUD,
    "thick cloud": PointLabel.CLOUD,
    "thin cloud": PointLabel.THIN,
    "cloud shadow": PointLabel.SHADOW,
    "cannot tell": PointLabel.UNSURE,
}
_SPLIT_SYNONYMS = {"": Split.TRAIN, "training": Split.TRAIN, "testing": Split.TEST}


@dataclass(frozen=True, order=True)
class Point:
    """A labelled pixel of a scene's native grid.

    Attributes:
        x: Its column.
        y: Its row.
        label: What it shows.
        split: Whether it trains, or measures accuracy.
        weight: The inverse of its sampling probability, up to a factor that all points share.
    """

    x: int
    y: int
    label: PointLabel
    split: Split = Split.TRAIN
    weight: float = 1.0

    @property
    def box(self) -> Box:
        return Box.create_square(self.y, self.x, 1)


class PointKey(NamedTuple):
    """A scene's name, and a pixel's column and row."""

    scene: str
    x: int
    y: int


ScenePoints = Mapping[str, Sequence[Point]]
_Record = Record[tuple[str, list[Point]]]


def read_points(path: Path, grids: Mapping[str, Grid | None]) -> dict[str, list[Point]]:
    """Return the sorted points of each scene that has any, with one point per pixel.

    Args:
        path: A CSV or vector file.
        grids: Each scene's grid, or None for a scene that is skipped.
    """
    errors = RecordErrors(path)
    read_records = _read_vector_records if is_vector_file(path) else _read_csv_records
    by_pixel: dict[PointKey, tuple[Point, str]] = {}
    for location, (name, points) in errors.parse_records(read_records(path, grids)):
        for point in points:
            key = PointKey(name, point.x, point.y)
            first, first_location = by_pixel.setdefault(key, (point, location))
            if len({first.label, point.label} - {PointLabel.UNSURE}) > 1 and grids[name]:
                errors.add(
                    location,
                    f"'{point.label}' contradicts '{first.label}' on {first_location}, for the "
                    f"same pixel of {name}. Correct or delete one.",
                )
            elif resolve_duplicate(first, point) is not first:
                by_pixel[key] = point, location
    errors.raise_if_any()
    by_scene = defaultdict(list)
    for key in sorted(by_pixel):
        by_scene[key.scene].append(by_pixel[key][0])
    return dict(by_scene)


def is_point_file(path: Path) -> bool:
    """Return whether the CSV or vector file at `path` has labels of points, and not tags."""
    if not is_vector_file(path):
        return "tag" not in Table.read(path, ("scene", "x", "y")).header
    from cloudtag.data.labels.vector_files import read_layers  # pyogrio is slow to import

    return not any("tag" in x.fields for layer in read_layers(path) for x in layer)


def resolve_duplicate(first: Point, second: Point) -> Point:
    """Return the one of two points on a pixel that counts: a test point, then an answered one."""
    return max(first, second, key=lambda x: (x.split is Split.TEST, x.label != PointLabel.UNSURE))


def select_training_points(points: ScenePoints) -> dict[str, list[Point]]:
    """Return those of `points` that train: the answered ones whose split is TRAIN."""
    return _select_points(points, Split.TRAIN, set(PointLabel) - {PointLabel.UNSURE})


def select_test_points(points: ScenePoints) -> dict[str, list[Point]]:
    """Return those of `points` whose split is TEST, including the UNSURE ones."""
    return _select_points(points, Split.TEST, set(PointLabel))


def build_point_row(scene: str, point: Point) -> dict[str, str]:
    """Return the row of COLUMNS for `point` of `scene`."""
    weight = repr(float(point.weight)).removesuffix(".0")
    weight += "0" * bool(re.search(r"\.\d{3}$", weight))  # 1.234 may be read as a thousand
    cells = scene, point.x, point.y, point.label, point.split, weight
    return dict(zip(COLUMNS, map(str, cells), strict=True))


def parse_point_row(
    row: Mapping[str, str], names: SceneNames, grids: Mapping[str, Grid | None], delimiter: str
) -> tuple[str, Point]:
    """Return a CSV row's scene and its point.

    Args:
        row: The row's text by column name.
        names: The names of the scenes.
        grids: Each scene's grid, or None for a scene that is skipped.
        delimiter: The file's delimiter, which suggests its decimal separator.
    """
    name = names.require(row["scene"])
    x, y = (parse_pixel_count(row[column], column) for column in ("x", "y"))
    if (grid := grids[name]) and (x >= grid.width or y >= grid.height):
        raise TagError(
            f"the point at x={x}, y={y} lies outside its scene, where x runs to {grid.width - 1} "
            f"and y to {grid.height - 1}. Give pixels, not map coordinates."
        )
    return name, Point(x, y, *_parse_answer(row["label"], row, "." if delimiter == ";" else ","))


def _select_points(
    points: ScenePoints, split: Split, labels: set[PointLabel]
) -> dict[str, list[Point]]:
    return {
        name: selected
        for name, scene_points in points.items()
        if (selected := [x for x in scene_points if x.split == split and x.label in labels])
    }


def _read_csv_records(path: Path, grids: Mapping[str, Grid | None]) -> Iterator[_Record]:
    names = SceneNames(grids)
    table = Table.read(path, REQUIRED_COLUMNS, COLUMNS)

    def parse_cells(cells: Mapping[str, str]) -> tuple[str, list[Point]]:
        name, point = parse_point_row(cells, names, grids, table.delimiter)
        return name, [point]

    rows = (row for row in table.iterate_rows() if row.cells["label"].casefold() != REMOVED)
    return ((table.describe_line(row), partial(parse_cells, row.cells)) for row in rows)


def _read_vector_records(path: Path, grids: Mapping[str, Grid | None]) -> Iterator[_Record]:
    # shapely and pyogrio are slow to import.
    from cloudtag.data.labels.drawn_tags import FeatureLocator, convert_to_pixels
    from cloudtag.data.labels.vector_files import Feature, read_tagged_features

    locator = FeatureLocator(grids)

    def parse_feature(feature: Feature) -> tuple[str, list[Point]]:
        answer = _parse_answer(feature.fields["tag"], feature.fields, ",")
        name, geometry = locator.locate(feature)
        grid = grids[name]
        pixels = convert_to_pixels(geometry, grid.bounds) if grid else [(0, 0)]
        return name, [Point(x, y, *answer) for x, y in pixels]

    features = read_tagged_features(path, "cloud, thin, shadow or clear", "label")
    return ((feature.location, partial(parse_feature, feature)) for feature in features)


def _parse_answer(
    label: str, fields: Mapping[str, str], thousands_separator: str
) -> tuple[PointLabel, Split, float]:
    for column in ("split", "weight"):
        if column not in fields and (name := _find_misspelling(column, tuple(fields))):
            raise TagError(f"the column {name!r} is not {column!r}. Correct its name.")
    return (
        parse_choice(label, PointLabel, "label", _LABEL_SYNONYMS),
        parse_choice(fields.get("split", ""), Split, "split", _SPLIT_SYNONYMS),
        _parse_weight(fields.get("weight") or "1", thousands_separator),
    )


@lru_cache(16)
def _find_misspelling(column: str, names: tuple[str, ...]) -> str | None:
    """Return the one of `names` that was meant as `column`. Else a test point might train."""
    similar = [name for name in names if name[:1] == column[0]]
    return next(iter(difflib.get_close_matches(column, similar, 1, 0.8)), None)


def _parse_weight(text: str, thousands_separator: str) -> float:
    if re.fullmatch(rf"[1-9]\d{{0,2}}[{thousands_separator}]\d{{3}}", text):
        raise TagError(
            f"weight is {text!r}, in which {thousands_separator!r} may separate thousands or "
            "decimals. Write it with no thousands separator, or with a fourth decimal."
        )
    is_number = re.fullmatch(r"\+?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", text)
    weight = float(text.replace(",", ".")) if is_number else math.nan
    if not _MIN_WEIGHT <= weight <= _MAX_WEIGHT:
        raise TagError(
            f"weight is {text!r}. Write a number from {_MIN_WEIGHT:g} to {_MAX_WEIGHT:g}, with no "
            "thousands separator, or leave it empty for 1."
        )
    return weight
