"""Hashes of a task's inputs: of their file signatures, and of their content."""

from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from cloudtag.data.io.files import (
    compute_file_digest,
    compute_fingerprint,
    get_file_signature,
    read_json,
    write_json,
)
from cloudtag.data.io.locations import Location
from cloudtag.data.scenes.discovery import RECORDS_DIRECTORY

if TYPE_CHECKING:
    from cloudtag.data.scenes.scene import Scene

RELEASE = version("cloudtag")


def hash_input_files(files: Iterable[Location], *settings: object) -> str:
    """Return a hash of the release, `settings` and the signatures of `files`. No file is read."""
    return compute_fingerprint(
        RELEASE, settings, [(str(file), get_file_signature(file)) for file in files]
    )


class Digests:
    """Content hashes, cached between runs. A touched file is hashed again, but nothing is redone.

    Args:
        output_directory: The directory under which the cache is stored.
        cache_name: The stem of the cache file.
        cluster: The URL of a dask scheduler on which to hash, if any.
    """

    def __init__(
        self, output_directory: Path, cache_name: str = "digests", cluster: str = ""
    ) -> None:
        self._cluster = cluster
        self._path = output_directory / RECORDS_DIRECTORY / f"{cache_name}.json"
        self._cache: dict[str, Sequence[str]] = read_json(self._path)  # a signature and a hash
        self.signatures: dict[str, str] = {}  # the signatures of the files that this run has used
        self._unhashed: set[Location] = set()

    def use_signatures_for(self, scenes: Iterable["Scene"]) -> None:
        """Identify the files of `scenes` by signature: hashing would outlast masking an area."""
        self._unhashed = {file for x in scenes for file in x.files if isinstance(file, Path)}

    def get_digest(self, file: Location) -> str:
        """Return the content hash of `file`."""
        self.signatures[str(file)] = signature = get_file_signature(file)
        if self._cache.get(str(file), [""])[0] != signature:
            if file in self._unhashed:
                return compute_fingerprint(str(file), signature)
            self._cache[str(file)] = signature, compute_file_digest(file)
        return self._cache[str(file)][1]

    def hash_all(self, scenes: Iterable["Scene"], *other_files: Location | None) -> None:
        """Hash the files of `scenes` and `other_files` in parallel, and save the cache."""
        from cloudtag.pipeline.execution.threads import map_parallel  # imports OpenCV

        files = [*(file for scene in scenes for file in scene.files), *filter(None, other_files)]
        signatures = {file: get_file_signature(file) for file in files}
        changed = [
            file
            for file, signature in signatures.items()
            if self._cache.get(str(file), [""])[0] != signature and file not in self._unhashed
        ]
        hashes = map_parallel("Checking for changes", compute_file_digest, changed, self._cluster)
        self._cache |= {
            str(x): (signatures[x], sha) for x, sha in zip(changed, hashes, strict=True)
        }
        self.signatures |= {str(file): signature for file, signature in signatures.items()}
        write_json(
            self._path, {name: self._cache[name] for name in self.signatures if name in self._cache}
        )

    def compute_scene_key(self, scene: "Scene", bands: Sequence[str]) -> str:
        """Return a hash of everything that determines the reflectance of `bands` in `scene`."""
        used = {
            name: (
                self.get_digest(band.source.file),
                band.index,
                band.scale,
                band.offset,
                band.nodata,
            )
            for name, band in scene.bands.items()
            if name in bands
        }
        band_files = {band.source.file for band in scene.bands.values()}
        others = [
            self.get_digest(x) for x in scene.files if x not in band_files
        ]  # such as VRT sources
        return compute_fingerprint(scene.name, str(scene.grid), used, others)
