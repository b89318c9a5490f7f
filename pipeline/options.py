"""The options that tasks share, and their validation."""

import platform
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import fields
from difflib import get_close_matches
from functools import wraps
from inspect import isgeneratorfunction
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import luigi
from luigi.configuration import get_config

from cloudtag.data.errors import Option, OptionError
from cloudtag.data.io.locations import (
    Location,
    SignedUrlCarrier,
    clear_metadata_cache,
    parse_location,
)
from cloudtag.data.io.side_files import SIDE_FILES
from cloudtag.data.resources import limit_resources
from cloudtag.data.scenes.discovery import find_scenes, iterate_files
from cloudtag.data.scenes.options import UNUSED_BAND, ReadOptions, parse_bands
from cloudtag.data.scenes.watched_files import list_watched_files
from cloudtag.engine.gpu import may_use_gpu
from cloudtag.fusion.settings import MaskSettings, MethodSettings
from cloudtag.pipeline.config import DEFAULT_BACKBONE, DEFAULT_OUTPUT_DIRECTORY, ReadingConfig
from cloudtag.pipeline.parameters import (
    LocalPath,
    Number,
    PathOrUrl,
    WholeNumber,
    check_option,
    expand_path,
)
from cloudtag.pipeline.state.hashes import hash_input_files
from cloudtag.pipeline.state.layout import DEMO_SCENES, LAYERS, get_layer_names
from cloudtag.pipeline.state.outputs import Outputs
from cloudtag.pixel_nets.registry import READY_MODEL, SCENE_NET

Config = TypeVar("Config", bound=ReadingConfig)

_MAX_BUFFER = 500  # px
_SHAPEFILE_SUFFIXES = (".dbf", ".shx", ".prj", ".cpg")
# These affect only how the work is done, or are covered by `list_input_files`.
_UNHASHED_OPTIONS = (
    *("retrain", "device", "chunk_size", "cluster", "threads", "progress", "no_progress"),
    *("out", "scenes", "tags", "points"),
)


def _run_within_limits(run: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return the method `run`, which may yield tasks, within its task's `limit_resources`."""

    def run_function(task: Any) -> Any:
        with task.limit_resources():
            return run(task)

    def run_generator(task: Any) -> Any:
        with task.limit_resources():
            yield from run(task)

    return wraps(run)(run_generator if isgeneratorfunction(run) else run_function)


class CloudtagOptions(luigi.Task):
    """A task that refuses a mistyped key in Luigi's config, of which Luigi would only warn."""

    method: ClassVar[MethodSettings] = MethodSettings()

    threads = WholeNumber(0, description="The most threads that compute. Default: one per core.")
    progress = luigi.BoolParameter(description="Show progress bars outside a terminal too.")
    no_progress = luigi.BoolParameter(description="Show no progress bars.")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if run := vars(cls).get("run"):  # Luigi's worker calls it directly
            cls.run = _run_within_limits(run)  # type: ignore[method-assign]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        config = get_config()
        family = self.get_task_family()
        known = self.get_param_names(True)
        for section in config.sections():
            if section == family:
                for key in set(config[section]) - set(config.defaults()):
                    check_option(
                        key.replace("-", "_") in known,
                        f"The Luigi config has {key!r} under [{family}], which is no option. The "
                        f"nearest is {get_close_matches(key, known, 1, 0)[0]!r}.",
                    )
            elif get_close_matches(section.casefold(), [family.casefold()], 1, 0.9):
                raise OptionError(f"The Luigi config has a section [{section}]. Write [{family}].")
        super().__init__(*args, **kwargs)
        self._signed_urls = SignedUrlCarrier()  # pickled with the task, for a spawned worker

    def run_in_process(self) -> None:
        """Run the task in this thread. Luigi's worker would catch errors and set up logging."""
        clear_metadata_cache()
        self.run()

    def limit_resources(self) -> AbstractContextManager[None]:
        """Return a context in which --threads, --progress and --no-progress apply."""
        return limit_resources(self.threads, False if self.no_progress else self.progress or None)

    def require_options(self, *names: str) -> None:
        """Raise if one of the options `names` is empty."""
        for name, parameter in self.get_params():
            is_given = name not in names or getattr(self, name)
            check_option(is_given, Option(name), f" is missing. {parameter.description}")

    @property
    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.get_param_names() if name != "attempt"}

    def list_input_files(self) -> Iterable[Location]:
        """Return every file whose change makes the task's result stale."""
        return ()

    def compute_input_key(self) -> str:
        """Return a hash of the options, the method and the input files' signatures."""
        settings = self.settings | dict.fromkeys(_UNHASHED_OPTIONS)
        return hash_input_files(self.list_input_files(), settings, self.method)


class OutOptions(CloudtagOptions):
    out = LocalPath(DEFAULT_OUTPUT_DIRECTORY, description="Directory for the results.")

    @property
    def output_directory(self) -> Path:
        return expand_path(self.out)


class SceneInput(CloudtagOptions):
    scenes = PathOrUrl("", description="A scene, a directory, a quoted glob, STAC or a URL.")

    @property
    def scene_root(self) -> Location:
        return parse_location(self.scenes)

    def list_input_files(self) -> Iterable[Location]:
        scenes = find_scenes(self.scene_root, splits_dates=False).values()
        return [file for paths in scenes for path in paths for file in list_watched_files(path)]


class PointOptions(CloudtagOptions):
    points = LocalPath("", description="CSV of scene,x,y,label,split,weight; or a GIS layer.")

    @property
    def point_file(self) -> Path | None:
        return expand_path(self.points) if self.points else None


class ReadingOptions(SceneInput):
    """How scenes are read."""

    bands = luigi.Parameter("", description="Band names for files without, as blue,green,red,nir.")
    scale = luigi.Parameter(
        "", description="Reflectance = value * scale + offset. One or per band."
    )
    offset = luigi.Parameter("", description="Added after --scale, as -0.1. One or per band.")
    calibration = LocalPath("", description="CSV of scene,band,scale,offset. Overrides all else.")
    uncalibrated = luigi.BoolParameter(description="Stretch counts whose scale nobody knows.")
    resolution = Number(0.0, description="Working pixel size in metres. Default: as it is.")

    @property
    def calibration_file(self) -> Path | None:
        return expand_path(self.calibration) if self.calibration else None

    def build_config(self, config_class: type[Config]) -> Config:
        """Return a `config_class` whose fields are this task's attributes of the same names."""
        return config_class(**{x.name: getattr(self, x.name) for x in fields(config_class)})

    def list_input_files(self) -> Iterable[Location]:
        return [*super().list_input_files(), *filter(None, [self.calibration_file])]

    def check_options(self) -> None:
        """Raise for an invalid option that can be detected without opening a scene."""
        ReadOptions.parse(str(self.bands), str(self.scale), str(self.offset))
        check_option(
            0 <= self.resolution < 1e5,
            Option("resolution", self.resolution),
            ": give metres, as 30.",
        )
        check_option(
            not (self.uncalibrated and (self.scale or self.offset)),
            Option("uncalibrated"),
            " excludes ",
            Option("scale"),
            " and ",
            Option("offset"),
            ". Give only one or the other.",
        )


class MaskingOptions(ReadingOptions, OutOptions):
    """How masks are made from the scenes."""

    weights = LocalPath("", description="Local file of the backbone's pretrained weights.")
    threshold = Number(0.5, description="The probability that counts as cloud.")
    buffer = WholeNumber(0, description="Pixels by which the cloud is grown.")
    shadow_threshold = Number(0.5, description="The probability that counts as shadow.")
    shadow_buffer = WholeNumber(0, description="Pixels by which the shadow is grown.")
    stac = luigi.BoolParameter(description="Also write a STAC catalogue, stac/catalog.json.")
    device = luigi.Parameter("auto", description="auto, cpu, or a GPU such as cuda:0.")
    chunk_size = WholeNumber(1024, description="Size of one task's chunk in px. Changes no result.")
    cluster = luigi.Parameter("", description="A dask scheduler's URL, as tcp://host:8786.")

    @property
    def gpu_resources(self) -> dict[str, int]:
        """The Luigi resource that gives one task at a time the GPU. CPU tasks need none."""
        return {f"gpu-{platform.node()}": 1} if may_use_gpu(self.device) else {}

    @property
    def mask_settings(self) -> MaskSettings:
        return MaskSettings.from_options(self.settings)

    @property
    def weights_file(self) -> Path | None:
        return expand_path(self.weights) if self.weights else None

    def list_input_files(self) -> Iterable[Location]:
        return [*super().list_input_files(), *filter(None, [self.weights_file])]

    def check_options(self) -> None:
        super().check_options()
        self.mask_settings.validate(_MAX_BUFFER)
        check_option(
            not self.weights or expand_path(self.weights).is_file(),
            Option("weights", self.weights),
            ": no such file. Check the path.",
        )
        check_option(
            self.output_directory.resolve() != self.scene_root.resolve(),
            Option("out", self.out),
            ": the same as ",
            Option("scenes"),
            ". Give another directory, or one inside it.",
        )


class LabellingOptions(MaskingOptions, PointOptions):
    scenes = PathOrUrl("", description="A scene, directory, glob, STAC or URL. Default: the demo.")
    tags = LocalPath("", description="CSV of scene,x,y,size,tag; or GeoJSON or GeoPackage.")
    corrections = LocalPath(
        "",
        description="Directory of repainted masks or polygons. Default: corrections, if it exists.",
    )
    start = LocalPath("ready", description="The initial model: ready, imagenet or a model file.")
    use_bands = luigi.Parameter("", description="Bands to learn from. Default: all shared ones.")
    backbone = luigi.Parameter(DEFAULT_BACKBONE, description="A RegNetY, by its name in timm.")
    scene_steps = WholeNumber(0, description="The scene net's steps. Default: by the tagged area.")
    refine = WholeNumber(1, description="Rounds of the second pass. 0 gives SpecMCD alone.")
    refine_steps = WholeNumber(0, description="The steps of a round. Default: by the scenes' area.")
    retrain = luigi.BoolParameter(description="Train again although the tags are unchanged.")
    seed = WholeNumber(0, description="The seed; the same one gives the same masks.")

    @property
    def is_demo(self) -> bool:
        return not (self.scenes or self.tags or self.points)

    @property
    def demo_directory(self) -> Path:
        return expand_path(self.out) / "demo"

    @property
    def output_directory(self) -> Path:
        """--out, or for the demo its `demo/` if --out holds the masks of other scenes."""
        directory = expand_path(self.out)
        masks = Outputs(directory).list_names(LAYERS[0]) if self.is_demo else []
        has_other_scenes = set(masks) - {get_layer_names(name)[0] for name in DEMO_SCENES}
        return self.demo_directory if has_other_scenes else directory

    @property
    def tag_file(self) -> Path | None:
        return expand_path(self.tags) if self.tags else None

    @property
    def corrections_path(self) -> Path | None:
        """--corrections, or else the directory in which TagTiles saves them, if it exists."""
        if self.corrections:
            return expand_path(self.corrections)
        directory = expand_path("corrections")
        paths = self.output_directory, self.scene_root
        has_other_use = any(path.resolve() == directory.resolve() for path in paths)
        return directory if directory.is_dir() and not has_other_use else None

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {
            "corrections": self.corrections or str(self.corrections_path or "")
        }

    @property
    def is_default_corrections(self) -> bool:
        return not self.corrections

    @property
    def chosen_bands(self) -> list[str]:
        return [band for band in parse_bands(self.use_bands, "--use-bands") if band != UNUSED_BAND]

    @property
    def backbone_name(self) -> str:
        return str(self.backbone).casefold().replace("-", "_")

    @property
    def start_file(self) -> Path | None:
        """The model to start from, or None for ImageNet, which a choice of backbone implies."""
        word = str(self.start).strip().casefold()
        has_backbone = self.weights or self.backbone_name not in ("", DEFAULT_BACKBONE)
        if word == "imagenet" or (word == "ready" and has_backbone):
            return None
        return READY_MODEL if word == "ready" else expand_path(self.start)

    @property
    def correction_files(self) -> list[Path]:
        if not (root := self.corrections_path):
            return []
        files = (
            iterate_files(root) if root.is_dir() else filter(Path.exists, list_with_sidecars(root))
        )
        return [file for file in sorted(files) if not file.name.endswith("-shm")]

    def list_input_files(self) -> Iterable[Location]:
        answers = [*list_with_sidecars(self.tag_file), *list_with_sidecars(self.point_file)]
        start = filter(None, [self.start_file])
        return [*super().list_input_files(), *answers, *start, *self.correction_files]

    def check_options(self) -> None:
        _ = self.chosen_bands
        check_option(
            0 <= self.seed < 2**63, Option("seed", self.seed), ": give a smaller whole number."
        )
        if (start := self.start_file) and start != READY_MODEL:
            check_option(
                start.is_file(),
                Option("start", self.start),
                ": give ready, imagenet or a model's file.",
            )
            check_option(
                not start.resolve().is_relative_to(self.output_directory.resolve() / "models"),
                Option("start", self.start),
                ": the run would replace it. Give a copy, or another output directory.",
            )
        super().check_options()

    def check_labelling_options(self) -> None:
        """Call `check_options`, and validate the options that only a labelling run reads."""
        check_option(
            self.scenes,
            Option("tags" if self.tags else "points"),
            " needs ",
            Option("scenes"),
            ". Add it, or leave both out for the demo.",
        )
        check_option(
            0 <= self.refine <= 10, Option("refine", self.refine), ": give 0 to 10 rounds."
        )
        if self.corrections:
            root = expand_path(self.corrections).resolve()
            check_option(
                root.exists(), Option("corrections", root), ": no such directory. Check the path."
            )
            check_corrections(root, self.output_directory)
        check_option(
            self.backbone_name.startswith("regnety_"),
            Option("backbone", self.backbone),
            ": give a RegNetY, such as regnety_002 or regnety_040.",
        )
        SCENE_NET.resolve_backbone(self.backbone)
        check_option(
            self.start_file in (None, READY_MODEL)
            or not (self.weights or self.backbone_name != DEFAULT_BACKBONE),
            Option("start", self.start),
            " includes a scene net. Drop it, or the backbone and weights.",
        )
        self.check_options()


def check_corrections(root: Path, output_directory: Path) -> None:
    """Raise if a run in `output_directory` would write to the corrections directory `root`."""
    root = root.resolve()
    output_directory = output_directory.resolve()
    is_in_layer = any(root.is_relative_to(output_directory / layer) for layer in LAYERS)
    check_option(
        root != output_directory and not is_in_layer,
        Option("corrections", root),
        ": the run writes there. Keep your corrections in a separate directory, and give that.",
    )


def list_with_sidecars(file: Path | None) -> list[Path]:
    """Return `file` and its possible sidecar files, such as a shapefile's .dbf. None gives []."""
    if not file:
        return []
    suffixes = _SHAPEFILE_SUFFIXES if file.suffix.casefold() == ".shp" else (".tfw",)
    siblings = [file.parent / f"{file.stem}{case}" for x in suffixes for case in (x, x.upper())]
    return [file, *siblings, *(Path(f"{file}{suffix}") for suffix in ("-wal", *SIDE_FILES))]
