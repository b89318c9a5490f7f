"""Compare the names of scenes."""

import unicodedata


def normalize_scene_name(name: str) -> str:
    """Return `name` with its letter case and Unicode form normalised, for comparisons."""
    return unicodedata.normalize("NFC", name).strip().casefold()
