"""Match the scene names in tags and corrections to the scenes."""

import difflib
from collections.abc import Iterable
from pathlib import Path

from cloudtag.data.errors import TagError
from cloudtag.data.scenes.discovery import get_scene_name
from cloudtag.data.scenes.names import normalize_scene_name


class UnmatchedSceneError(TagError):
    """A row, a feature or a file belongs to none of the scenes."""


class SceneNames:
    """Looks up scenes by name or file name, ignoring case and Unicode normalisation."""

    def __init__(self, scenes: Iterable[str]) -> None:
        self._names = {normalize_scene_name(name): name for name in scenes}

    def find(self, text: str) -> str | None:
        """Return the scene that `text` names, or None."""
        # A leading apostrophe keeps a spreadsheet from running a name as a formula.
        for spelling in (text, text.removeprefix("'")):
            if name := self._names.get(normalize_scene_name(spelling)):
                return name
        return self._names.get(normalize_scene_name(get_scene_name(Path(text))))

    def find_nearest(self, text: str) -> str:
        """Return the scene whose name is most similar to `text`."""
        return self._names[
            difflib.get_close_matches(normalize_scene_name(text), self._names, 1, 0)[0]
        ]

    def require(self, text: str) -> str:
        """Return the scene that `text` names, or raise UnmatchedSceneError."""
        if name := self.find(text):
            return name
        raise UnmatchedSceneError(
            f"unknown scene {text!r}; the nearest is {self.find_nearest(text)!r}. Correct the "
            "name, add the scene, or delete the row."
        )
