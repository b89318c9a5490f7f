"""The pages' persistent state, in a hidden file beside the tag file."""

from dataclasses import astuple, replace
from pathlib import Path

import msgspec

from cloudtag.data.io.edits import edit_file
from cloudtag.data.io.files import read_json
from cloudtag.data.labels.tag_file import TagChange, TagFile


class _State(msgspec.Struct, omit_defaults=True):
    view: str = "true"
    tile_size: int = 0
    confirmed: list[str] = []  # written by 0.3.0; see `migrate_confirmations`


class PageState:
    """The selected view and the tile size. Without `tag_path`, they are kept only in memory."""

    def __init__(self, tag_path: Path | None) -> None:
        self._path = tag_path and tag_path.with_name(f".{tag_path.name}.page.json")
        self._unsaved = _State()

    @property
    def view(self) -> str:
        return self._read_state().view

    @property
    def tile_size(self) -> int:
        return self._read_state().tile_size

    def update(self, **values: object) -> None:
        """Save `values`, which are `view` or `tile_size`."""

        def edit_state() -> tuple[bytes | None, None]:
            before = self._read_state()
            self._unsaved = after = msgspec.structs.replace(before, **values)
            return None if after == before else msgspec.json.encode(after), None

        if self._path:
            edit_file(self._path, edit_state)
        else:
            edit_state()

    def migrate_confirmations(self, tag_file: TagFile) -> None:
        """Move the confirmations that 0.3.0 stored here to `tag_file`, where a run reads them."""
        stored = set(self._read_state().confirmed)
        changes = {
            text: TagChange(key, entry, replace(entry, is_confirmed=True))
            for key, entry in tag_file.get_entries().items()
            if (text := ",".join(map(str, (key.scene, *astuple(key.box), entry.tag)))) in stored
        }
        if changes:
            tag_file.apply_changes(list(changes.values()))
            self.update(confirmed=sorted(stored - changes.keys()))

    def _read_state(self) -> _State:
        try:
            return msgspec.convert(read_json(self._path), _State) if self._path else self._unsaved
        except msgspec.ValidationError:
            return _State()
