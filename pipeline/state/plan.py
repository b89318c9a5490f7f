"""A run's plan: its scenes and settings, and the cache keys of its results."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from cloudtag.data.errors import CloudtagError
from cloudtag.data.io.files import compute_fingerprint, read_json, remove_path, write_json
from cloudtag.data.labels.points import Point, select_training_points
from cloudtag.data.labels.tiles import Tile, TileTag
from cloudtag.data.scenes.discovery import RECORDS_DIRECTORY
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.values import RadiometryType
from cloudtag.engine.model_file import ModelCard
from cloudtag.engine.optional_bands import select_optional_bands
from cloudtag.fusion.settings import MaskSettings, MethodSettings
from cloudtag.pipeline.execution.messages import format_reasons
from cloudtag.pipeline.state.hashes import RELEASE
from cloudtag.pipeline.state.layout import get_result_names
from cloudtag.pipeline.state.outputs import Outputs, convert_record
from cloudtag.pipeline.state.records import MaskOrigin, ModelMetadata, SceneRecord, Stretch

_PLAN_FILE = Path(RECORDS_DIRECTORY, "plan.json")


@dataclass(frozen=True)
class CorrectionRecord:
    key: str
    raster: str
    has_classes: bool
    shapes: list[tuple[int, str]]


@dataclass
class Plan:
    """Under Luigi, a labelling run saves it for its stages, which may be in other processes."""

    task: str
    input_key: str
    mask: MaskSettings
    signatures: dict[str, str]
    skipped: dict[str, str]
    scenes: dict[str, SceneRecord] = field(default_factory=dict)
    # The model's inputs
    bands: list[str] = field(default_factory=list)
    optional_bands: list[str] = field(default_factory=list)
    values: RadiometryType = RadiometryType.UNKNOWN
    stretch: Stretch = field(default_factory=dict)
    resolution: float | None = None
    finest_resolution: float | None = None
    model_key: str = ""  # the hash of a prediction's model file, or of the scene net's inputs
    model_file: str = ""  # in a prediction
    # In a labelling run
    attempt: str = ""
    tags: dict[str, list[Tile]] = field(default_factory=dict)  # on each scene's native grid
    confirmed_tags: dict[str, list[Tile]] = field(default_factory=dict)
    points: dict[str, list[Point]] = field(default_factory=dict)  # of both splits
    start_digest: str = ""  # the hash of the starting model's file, if there is one
    has_auto_tags: bool = False
    has_unedited_auto_tags: bool = False
    corrections: dict[str, CorrectionRecord] = field(default_factory=dict)
    steps: int = 0
    refiner_recipe: str = ""  # a hash of the second pass's options, points and corrections
    seconds: dict[str, float] = field(default_factory=dict)
    is_reported: bool = False

    @property
    def training_points(self) -> dict[str, list[Point]]:
        return select_training_points(self.points)

    @classmethod
    def load(cls, output_directory: Path, attempt: str) -> "Plan | None":
        """Return the plan in `output_directory`, if `attempt` saved it."""
        content = read_json(output_directory / _PLAN_FILE)
        return convert_record(content, cls) if content.get("attempt") == attempt else None

    @classmethod
    def delete(cls, output_directory: Path, attempt: str) -> None:
        """Delete the plan of `attempt` in `output_directory`, so that a rerun surveys again."""
        if cls.load(output_directory, attempt):
            (output_directory / _PLAN_FILE).unlink()

    def save(self, output_directory: Path) -> None:
        """Write the plan under `output_directory`."""
        write_json(output_directory / _PLAN_FILE, msgspec.to_builtins(self))

    def count_tags(self) -> Counter[TileTag]:
        """Return the number of tiles with each tag."""
        return Counter(tile.tag for tiles in self.tags.values() for tile in tiles)

    def set_model_inputs(self, card: ModelCard) -> None:
        """Set the bands, values, stretch and resolutions to those of `card`."""
        self.bands = list(card.bands)
        self.optional_bands = list(card.used_optional_bands)
        self.values = card.values
        self.stretch = {band: list(pair) for band, pair in card.stretch.items()}
        self.resolution = card.resolution
        self.finest_resolution = card.finest_resolution

    def apply_to_card(self, card: ModelCard) -> ModelCard:
        """Return `card` with the plan's resolution, values and stretch."""
        return replace(card, resolution=self.resolution, values=self.values, stretch=self.stretch)

    def get_bands(self, scene: Scene | SceneRecord) -> tuple[str, ...]:
        """Return the bands that the model reads from `scene`."""
        return *self.bands, *select_optional_bands(self.optional_bands, scene.bands, scene.values)

    def skip_scenes(self, reasons: dict[str, str], has_others: bool = False) -> None:
        """Remove scenes from the run. Raise if one has the user's answers, or if none is left.

        Args:
            reasons: The error message of each scene to remove.
            has_others: True if usable scenes have yet to be added to the plan.
        """
        self.skipped |= reasons
        for scene in self.skipped:
            self.scenes.pop(scene, None)
            if self.has_auto_tags:
                self.tags.pop(scene, None)
        is_empty = not (self.scenes or has_others)
        annotated = self.tags.keys() | self.points.keys()
        if fatal := [text for name, text in self.skipped.items() if name in annotated or is_empty]:
            subject = "No scene can" if is_empty else "A tagged scene cannot"
            raise CloudtagError(f"{subject} be used, so the run stopped.\n{format_reasons(fatal)}")


@dataclass(frozen=True)
class TrainedModel:
    digest: str
    metadata: ModelMetadata


class Run:
    """A prediction's plan and its results on disk. A labelling run adds models and stores."""

    scene_net: TrainedModel | None = None
    refiner: TrainedModel | None = None

    def __init__(self, output_directory: Path, plan: Plan, method: MethodSettings) -> None:
        self.plan = plan
        self.method = method
        self.outputs = Outputs(output_directory)
        self.model_digest = plan.model_key
        self._store_keys = {"labels": compute_fingerprint(RELEASE, plan.model_key, plan.mask)}

    @property
    def origin(self) -> MaskOrigin:
        return MaskOrigin(self.plan.task, self.model_digest, self.plan.mask)

    def compute_key(self, store: str, scene: str) -> str:
        """Return a hash of everything that the `store` of `scene` depends on."""
        record = self.plan.scenes[scene]
        correction = self.plan.corrections.get(scene) if store == "labels" else None
        correction_key = correction and correction.key
        return compute_fingerprint(
            self._store_keys[store], record.key, record.sun, correction_key, record.acquired
        )

    def get_store_path(self, store: str, scene: str) -> Path:
        """Return the directory of the `store` of `scene`, which is named by its key."""
        return self.outputs.root / "work" / store / f"{self.compute_key(store, scene)}.zarr"

    def remove_stale_stores(self) -> None:
        """Delete the stores under `work/` that no scene of the plan uses, and unfinished ones."""
        key_pattern = "[0-9a-f]" * 24
        current = {
            self.get_store_path(x, scene) for x in self._store_keys for scene in self.plan.scenes
        }
        for pattern in (f"work/*/{key_pattern}.zarr", f"work/*/.{key_pattern}.draft"):
            for path in set(self.outputs.root.glob(pattern)) - current:
                remove_path(path)

    def list_stale_scenes(self) -> list[str]:
        """Return the scenes of which a published layer is missing or out of date."""
        return list(self.iterate_stale_scenes())

    def iterate_stale_scenes(self) -> Iterator[str]:
        """Yield the scenes of `list_stale_scenes`, and check each only when it is reached."""
        for scene in self.plan.scenes:
            key = self.compute_key("labels", scene)
            if not all(self.outputs.is_current(name, key) for name in get_result_names(scene)):
                yield scene
