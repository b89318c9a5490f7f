"""A labelling run: its stages, the cache keys of their results, and each scene's inputs."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from cloudtag.data.grid.compute import Compute
from cloudtag.data.grid.resampling import rescale_box
from cloudtag.data.grid.tiling import WINDOW, Tiling
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.files import compute_fingerprint
from cloudtag.data.io.locations import parse_location
from cloudtag.data.labels.points import Point, select_test_points
from cloudtag.data.labels.tiles import Tile
from cloudtag.data.scenes.options import ReadOptions
from cloudtag.data.scenes.readers import read_scene
from cloudtag.data.scenes.scene import Scene
from cloudtag.pipeline.config import LabellingConfig
from cloudtag.pipeline.execution.model_cache import clear_cache, get_cached_model
from cloudtag.pipeline.execution.threads import run_scene_jobs
from cloudtag.pipeline.state.hashes import RELEASE
from cloudtag.pipeline.state.layout import REFINER, SCENE_NET
from cloudtag.pipeline.state.opened_scenes import get_opened_scenes
from cloudtag.pipeline.state.outputs import convert_record
from cloudtag.pipeline.state.plan import Plan, Run, TrainedModel
from cloudtag.pipeline.state.progress import track_stage
from cloudtag.pipeline.state.records import ModelMetadata
from cloudtag.pipeline.state.stores import SceneStores
from cloudtag.pipeline.steps.scenes import is_local_scene
from cloudtag.pipeline.steps.start import resolve_start
from cloudtag.pixel_nets.model import Model
from cloudtag.pixel_nets.prediction import Predictor
from cloudtag.review.accuracy.evidence import TagOutcome

if TYPE_CHECKING:
    from cloudtag.data.labels.corrections import Correction

SceneStep = Callable[["LabellingRun", str, Compute], None]


@dataclass
class RefinerMetadata(ModelMetadata):
    """The metadata in the refiner's receipt."""

    training_key: str = ""
    tag_outcomes: list[TagOutcome] = field(default_factory=list)
    kept_start: str | None = None  # why the file is the starting model, and not the trained one


@dataclass(frozen=True)
class Stage:
    """A row of the table of stages. It writes a `store` per scene, or a `model`, or the report."""

    name: str  # of its Luigi task, and its key under `seconds` in `run.json`
    execute: Callable[["LabellingRun", Sequence[str]], None]  # takes the pending scenes
    store: str = ""
    model: str = ""
    sections: tuple[str, ...] = ()  # of `MethodSettings`, which it is the first to read
    uses_gpu: bool = False
    is_second_pass: bool = False  # `--refine 0` omits it


class LabellingRun(Run):
    """A plan and the results on disk. A store's key covers its own stage and all earlier ones.

    Args:
        config: The run's options.
        plan: The result of `survey_inputs`.
        stages: The table of stages, in order.
    """

    def __init__(self, config: LabellingConfig, plan: Plan, stages: Sequence[Stage]) -> None:
        super().__init__(config.output_directory, plan, config.method)
        self.config = config
        self._opened_scenes = get_opened_scenes(plan.input_key)
        self._all_stages = stages
        self.stages = [
            stage
            for stage in stages
            if config.refine or not stage.is_second_pass
            if plan.start_digest or stage.store != "start"
        ]
        self.scene_net = self._find_model(SCENE_NET, plan.model_key)
        self.scene_net_file = self.outputs.root / SCENE_NET
        if self.scene_net:
            self.model_digest = self.scene_net.digest
        self.training_key = compute_fingerprint(
            plan.model_key, self.model_digest, plan.refiner_recipe, self.method
        )
        # Test points train nothing, but they decide whether the trained model is published.
        test_points = select_test_points(plan.points) if plan.start_digest else {}
        self.refiner_key = compute_fingerprint(
            self.training_key,
            [(plan.scenes[x].key, test_points[x], plan.mask) for x in test_points],
        )
        self.refiner = self._find_model(REFINER, self.refiner_key) if config.refine else None
        digests = {
            "start": plan.start_digest,
            SCENE_NET: self.model_digest,
            REFINER: self.refiner and self.refiner.digest,
        }
        key = RELEASE
        for stage in self.stages:
            sections = [getattr(self.method, section) for section in stage.sections]
            key = compute_fingerprint(key, sections, digests.get(stage.model or stage.store))
            if stage.store:
                # Run has set the key of "labels" to a hash of the tags and the mask settings.
                self._store_keys[stage.store] = compute_fingerprint(
                    key, self._store_keys.get(stage.store)
                )

    @property
    def refiner_metadata(self) -> RefinerMetadata | None:
        return self.outputs.read_metadata(REFINER, RefinerMetadata) if self.refiner else None

    @property
    def is_local(self) -> bool:
        """Whether worker processes can use the scenes, as `SceneSet.is_local` has it."""
        return all(is_local_scene(parse_location(x.path)) for x in self.plan.scenes.values())

    def is_done(self, stage: Stage) -> bool:
        """Return True if the result of `stage` is up to date, or is not needed."""
        if stage not in self.stages:
            return True
        if stage.store:
            paths = (self.get_store_path(stage.store, x) for x in self.iterate_stale_scenes())
            return all(path.exists() for path in paths)
        results = {SCENE_NET: self.scene_net, REFINER: self.refiner}
        return bool(results.get(stage.model, self.plan.is_reported))

    def execute(self, stage: Stage) -> None:
        """Run `stage` for the scenes with stale layers, and record its duration."""
        start_time = time.perf_counter()
        stages = self._all_stages
        position = stages.index(stage) + 1, len(stages)
        with track_stage(self.outputs.root, self.config.scene_root, stage.name, *position):
            scenes = self._list_pending(stage, self.list_stale_scenes()) if stage.store else []
            stage.execute(self, scenes)
        clear_cache()
        self.plan.seconds[stage.name] = round(time.perf_counter() - start_time, 2)

    def process_scenes(self, scenes: Sequence[str], title: str, step: SceneStep) -> None:
        """Run `step` on each of `scenes` under the progress bar `title`, and skip failed scenes."""
        pixels = {scene: self.plan.scenes[scene].working_bounds.area for scene in scenes}
        self.plan.skip_scenes(
            run_scene_jobs(title, pixels, partial(step, self), self.config.cluster, self.is_local)
        )

    def open_scene(self, scene: str) -> Scene:
        """Return the scene named `scene`, with the run's stretch."""
        record = self.plan.scenes[scene]
        opened = self._opened_scenes.load_scene(record.key)
        opened = opened or read_scene(parse_location(record.path), self._read_options)
        return opened.apply_stretch(self.plan.stretch)

    def load_start_model(self) -> Model:
        """Return the starting model, with the run's bands and resolution."""
        start = resolve_start(self.config, self.plan.bands, self.plan.values, is_quiet=True)
        assert start
        return replace(get_cached_model(start.file, self.config.device), card=start.card)

    def create_predictor(self, model: Model, scene: str) -> Predictor:
        """Return the predictor that PredictMasks would use for `model` and `scene`."""
        return Predictor.create(model, self.open_scene(scene), self.plan.resolution)

    def create_store_predictor(self, model: Model, scene: str) -> Predictor:
        """Return a predictor that reads the float16 store `ingest`, and decodes no file again."""
        image = self.get_stores(scene).open_raster("ingest")
        # A refiner from ImageNet records the median pixel size, but its run resamples no scene.
        model = replace(model, card=self.plan.apply_to_card(model.card))
        return replace(self.create_predictor(model, scene), read_working=image.read)

    def get_stores(self, scene: str) -> SceneStores:
        """Return the stores of the scene named `scene`."""
        record = self.plan.scenes[scene]
        tiling = Tiling(record.working_bounds, WINDOW, max(self.config.chunk_size // WINDOW, 1))
        directories = {store: self.get_store_path(store, scene) for store in self._store_keys}
        return SceneStores(directories, self.plan.get_bands(record), tiling, self.method)

    def get_rejected_tags(self, scene: str) -> dict[Tile, str]:
        """Return the reason for each tag of `scene` that `validate_tags` rejected."""
        return dict(self.scene_net.metadata.rejected_tags.get(scene, ())) if self.scene_net else {}

    def get_working_tiles(self, scene: str, rejected: Collection[Tile] = ()) -> list[Tile]:
        """Return the tags of `scene` that are not in `rejected`, on the working grid."""
        tiles = self.plan.tags.get(scene, [])
        return [self._rescale_tile(scene, tile) for tile in tiles if tile not in rejected]

    def get_confirmed_tiles(self, scene: str) -> set[Tile]:
        """Return the tags of `scene` that the user has confirmed, on the working grid."""
        confirmed = self.plan.confirmed_tags.get(scene, ())
        return {self._rescale_tile(scene, tile) for tile in confirmed}

    def locate_point(self, scene: str, point: Point) -> Box:
        """Return the pixel of the working grid that holds the centre of `point` of `scene`."""
        record = self.plan.scenes[scene]
        height, width = record.worked_at
        row = int((point.y + 0.5) * height / record.height)
        return Box.create_square(row, int((point.x + 0.5) * width / record.width), 1)

    def get_correction(self, scene: str) -> "Correction | None":
        """Return the user's correction of `scene`, if there is one."""
        if not (record := self.plan.corrections.get(scene)):
            return None
        from cloudtag.data.labels.corrections import Correction  # shapely is slow to import

        return Correction(record.raster, record.has_classes, record.shapes)

    @cached_property
    def _read_options(self) -> ReadOptions:
        return self.config.load_read_options()

    def _rescale_tile(self, scene: str, tile: Tile) -> Tile:
        record = self.plan.scenes[scene]
        return Tile(rescale_box(tile.box, record.bounds, record.working_bounds), tile.tag)

    def _list_pending(self, stage: Stage, scenes: Collection[str]) -> list[str]:
        return [scene for scene in scenes if not self.get_store_path(stage.store, scene).exists()]

    def _find_model(self, name: str, key: str) -> TrainedModel | None:
        receipt = self.outputs.read_receipt(name)
        metadata = convert_record(receipt.facts, ModelMetadata) if receipt else None
        if not (receipt and metadata and receipt.key == key):
            return None
        is_stale = self.config.retrain and metadata.attempt != self.plan.attempt
        return None if is_stale else TrainedModel(receipt.digest, metadata)
