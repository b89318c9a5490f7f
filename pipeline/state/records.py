"""What is recorded of scenes, masks and models, in `run.json` and in receipts."""

from dataclasses import dataclass, field
from pathlib import Path

from cloudtag.data.errors import SceneError
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.files import compute_file_digest, get_file_signature, read_json
from cloudtag.data.io.locations import Location, parse_location
from cloudtag.data.labels.tiles import Tile
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.sun import Sun
from cloudtag.data.scenes.values import RadiometryType
from cloudtag.fusion.settings import MaskSettings
from cloudtag.pipeline.state.layout import RUN_RECORD
from cloudtag.pipeline.state.outputs import convert_record

Stretch = dict[str, list[float]]
Setting = str | int | float | bool


@dataclass(frozen=True)
class BandRecord:
    file: str
    index: int
    scale: float
    offset: float
    nodata: str | None


@dataclass(frozen=True)
class SceneRecord:
    """How a scene was read. `key` is a hash of all that decides its reflectance."""

    key: str
    worked_at: tuple[int, int]
    path: str
    family: str
    values: RadiometryType
    height: int
    width: int
    grid: str
    bands: dict[str, BandRecord]
    sun: Sun | None
    notes: tuple[str, ...]
    files: dict[str, tuple[str, str]]  # each one's signature and content hash
    pixel_size: float | None = None
    options: dict[str, str] = field(default_factory=dict)  # those that it was read with
    area: str = ""  # a hash of --aoi. With one, the height, width and grid are those of the layers
    acquired: str = ""  # as in `Scene`

    @property
    def bounds(self) -> Box:
        return Box(0, 0, self.height, self.width)

    @property
    def working_bounds(self) -> Box:
        return Box(0, 0, *self.worked_at)

    @property
    def scaling(self) -> dict[str, tuple[float, float]]:
        return {name: (band.scale, band.offset) for name, band in self.bands.items()}

    def has_changed(self, if_gone: bool) -> bool:
        """Whether one of its files holds something else now. One that is gone gives `if_gone`."""
        files = {parse_location(file): content for file, (_, content) in self.files.items()}
        try:
            return any(self._get_digest(f) != files[f] if f.is_file() else if_gone for f in files)
        except SceneError:
            return False  # an unreachable URL is no evidence of a change

    def has_content_of(self, scene: Scene) -> bool:
        """Whether this was made from the scene's files, at whichever path."""
        return sorted(map(self._get_digest, scene.files)) == self._contents

    def require_unchanged(self) -> None:
        if any(
            get_file_signature(parse_location(file)) != old for file, (old, _) in self.files.items()
        ):
            raise SceneError(f"{self.path}: changed during the run. Run the command again.")

    def is_at(self, path: Location) -> bool:
        return parse_location(self.path).resolve() == path.resolve()

    def is_same_scene(self, other: "SceneRecord") -> bool:
        """Whether both have the same path or the same content."""
        return self.is_at(parse_location(other.path)) or self._contents == other._contents

    @property
    def _contents(self) -> list[str]:
        return sorted(content for _, content in self.files.values())

    def _get_digest(self, file: Location) -> str:
        old_signature, content = self.files.get(str(file), ("", ""))
        return content if old_signature == get_file_signature(file) else compute_file_digest(file)


@dataclass(frozen=True)
class MaskOrigin:
    """What made a mask from its scene. Masks of one origin can share a summary."""

    task: str
    model: str  # the hash of its file
    settings: MaskSettings


@dataclass(frozen=True)
class MaskMetadata:
    """A mask's metadata: all that the report needs, so that `work/` may be deleted."""

    cloud_cover: float | None
    nodata_share: float
    threshold: float
    doubt: float | None
    is_clipped: bool = False
    shadow_shift: tuple[int, int] | None = None
    contradicted: tuple[dict[str, Setting], ...] = ()  # rows of `contradicted-tags.csv`
    fill_notes: tuple[str, ...] = ()
    scene: SceneRecord | None = None
    origin: MaskOrigin | None = None
    shadow_cover: float | None = None
    doubtful_places: tuple[Box, ...] = ()


@dataclass
class ModelMetadata:
    """The metadata in the scene net's receipt, or the refiner's."""

    attempt: str
    losses: list[float] = field(default_factory=list)
    steps: int = 0
    bands: list[str] = field(default_factory=list)
    bands_chosen: bool = False
    stretch: Stretch = field(default_factory=dict)
    scenes_key: str = ""  # a hash of the content of the scenes that it was trained for
    rejected_tags: dict[str, list[tuple[Tile, str]]] = field(default_factory=dict)  # with reasons


@dataclass(frozen=True)
class ModelRecord:
    file: str
    sha256: str
    steps: int | None


@dataclass(frozen=True)
class RunRecord:
    """The content of `run.json`."""

    format_version: int
    task: str
    labels: str
    settings: dict[str, Setting]
    bands: list[str]
    values: RadiometryType
    stretch: Stretch
    model: ModelRecord
    refiner: ModelRecord | None
    automatic_tags: bool
    corrected_scenes: list[str]
    scenes: dict[str, SceneRecord]
    skipped: dict[str, str]
    versions: dict[str, str]
    seconds: dict[str, float]

    @classmethod
    def read(cls, output_directory: Path) -> "RunRecord | None":
        return convert_record(read_json(output_directory / RUN_RECORD), cls)

    @property
    def origin(self) -> MaskOrigin:
        settings = MaskSettings.from_options(self.settings)
        return MaskOrigin(self.task, self.model.sha256, settings)
