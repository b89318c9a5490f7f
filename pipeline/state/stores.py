"""One scene's intermediate results under `work/`: a directory for each stage."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import msgspec
import numpy as np

from cloudtag.data.grid.previews import Preview
from cloudtag.data.grid.stores import ZarrRaster
from cloudtag.data.grid.tiling import Tiling
from cloudtag.data.io.files import read_json, write_atomically, write_json
from cloudtag.fusion.settings import MethodSettings


@dataclass
class StageMetadata:
    """The scene-wide values that a stage may compute."""

    threshold: float = 0.5
    boundary: int = 0  # pixels of steep boundary inside the cell map's mask
    inside: int = 0
    shadow_shift: tuple[int, int] | None = None  # px down and across


@dataclass(frozen=True)
class SceneStores:
    """The inputs of a step for one scene. It is small, since it is pickled to dask workers."""

    directories: Mapping[str, Path]
    bands: Sequence[str]
    tiling: Tiling
    method: MethodSettings

    def open_raster(self, store: str) -> ZarrRaster:
        """Open the result in `store`."""
        return ZarrRaster(self.directories[store] / "result")

    def read_metadata(self, store: str) -> StageMetadata:
        """Read the scene-wide values in `store`."""
        return msgspec.convert(read_json(self.directories[store] / "facts.json"), StageMetadata)

    def open_preview(self, store: str, layer_count: int) -> Preview:
        """Open the preview in `store`, which has `layer_count` layers."""
        return Preview(self.directories[store], self.tiling, layer_count)

    def split_bands(self, image: np.ndarray) -> dict[str, np.ndarray]:
        """Return the layers of `image` by band name."""
        return dict(zip(self.bands, image, strict=True))

    @contextmanager
    def write_store(self, store: str) -> Iterator[tuple[Path, StageMetadata]]:
        """Yield a directory and metadata to fill, which become `store` only on success."""
        with write_atomically(self.directories[store]) as temporary_path:
            yield temporary_path, (metadata := StageMetadata())
            write_json(temporary_path / "facts.json", asdict(metadata))
