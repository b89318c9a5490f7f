"""Sheets of a set's scenes, each beside its errors and its probability, the worst first."""

from pathlib import Path

import cv2
import numpy as np

from benchmarks.runs import read_band
from benchmarks.scene_sets import SceneSet
from cloudtag.data.labels.codings import convert_to_fractions
from cloudtag.data.scenes.values import RadiometryType
from cloudtag.review import pictures
from cloudtag.review.evaluation.comparison import ERROR_COLOURS

_PANEL_SIZE = 330
_CAPTION_HEIGHT = 22
_ACROSS = 2
_DOWN = 4
_MAX_SHEET_COUNT = 4
_VISIBLE = ("blue", "green", "red")


def write_sheets(scenes: SceneSet, out: Path, stem: Path) -> None:
    """Write `stem`-1.png and so on, of the run in `out`. Orange is a false alarm, blue a miss."""
    ratings = {name: scenes.rate_scene(out, name) for name in scenes.names}
    names = sorted(ratings, key=ratings.__getitem__, reverse=True)
    count = _ACROSS * _DOWN
    stem.parent.mkdir(parents=True, exist_ok=True)
    for number, start in enumerate(range(0, len(names), count)[:_MAX_SHEET_COUNT], 1):
        cards = [
            _render_card(scenes, out, name, ratings[name][1]) for name in names[start:][:count]
        ]
        cards += [np.zeros_like(cards[0])] * (-len(cards) % _ACROSS)
        rows = [np.hstack(cards[first:][:_ACROSS]) for first in range(0, len(cards), _ACROSS)]
        Path(f"{stem}-{number}.png").write_bytes(pictures.encode_image(np.vstack(rows), ".png"))


def _render_card(scenes: SceneSet, out: Path, name: str, caption: str) -> np.ndarray:
    scene = scenes.open(name)
    colours = {code: rgb for code, (_, rgb) in ERROR_COLOURS.items()}
    panels = (
        pictures.render_true_colour(
            {colour: scene.read(colour) for colour in _VISIBLE},
            scene.values is RadiometryType.DISPLAY,
        ),
        pictures.apply_palette(scenes.map_errors(out, name), colours),
        pictures.render_heatmap(
            convert_to_fractions(read_band(out / "probability" / f"{name}.tif"))
        ),
    )
    size = _PANEL_SIZE, _PANEL_SIZE
    row = np.hstack([cv2.resize(x, size, interpolation=cv2.INTER_AREA) for x in panels])
    card = np.pad(row, ((_CAPTION_HEIGHT, 0), (0, 8), (0, 0)))
    font = cv2.FONT_HERSHEY_SIMPLEX
    return cv2.putText(card, f"{name}: {caption}", (2, 16), font, 0.55, (255,) * 3, 1, cv2.LINE_AA)
