"""The frozen inputs of the steps. A Luigi task validates its options and converts them to these."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cloudtag.data.io.locations import Location
from cloudtag.data.scenes.discovery import find_scenes
from cloudtag.data.scenes.options import ReadOptions
from cloudtag.fusion.settings import MaskSettings, MethodSettings
from cloudtag.pixel_nets.registry import READY_MODEL

DEFAULT_BACKBONE = "regnety_002"
DEFAULT_OUTPUT_DIRECTORY = "cloudtag-out"


@dataclass(frozen=True, kw_only=True)
class ReadingConfig:
    """Which scenes are read, and how. `bands`, `scale` and `offset` are comma-separated lists."""

    scene_root: Location
    bands: str = ""
    scale: str = ""
    offset: str = ""
    calibration_file: Path | None = None
    uncalibrated: bool = False
    resolution: float = 0.0  # metres; 0 selects the model's or the scene's own
    method: MethodSettings = MethodSettings()

    def load_read_options(self) -> ReadOptions:
        """Return the options for `open_scene`, with the table in `calibration_file`."""
        options = ReadOptions.parse(self.bands, self.scale, self.offset)
        options = replace(options, uncalibrated=self.uncalibrated)
        if not self.calibration_file:
            return options
        from cloudtag.data.scenes.calibration import read_calibration  # imports NumPy

        table = read_calibration(self.calibration_file, find_scenes(self.scene_root))
        return replace(options, calibration=table)


@dataclass(frozen=True, kw_only=True)
class MaskingConfig(ReadingConfig):
    """How masks are computed and where they are written."""

    output_directory: Path
    mask_settings: MaskSettings = MaskSettings()
    weights_file: Path | None = None
    device: str = "auto"
    chunk_size: int = 1024
    cluster: str = ""
    settings: Mapping[str, str | int | float | bool] = field(default_factory=dict)
    """The options as they were given, which the run records."""


@dataclass(frozen=True, kw_only=True)
class PredictionConfig(MaskingConfig):
    """The inputs of PredictMasks."""

    model_file: Path = READY_MODEL
    aoi_file: Path | None = None


@dataclass(frozen=True, kw_only=True)
class LabellingConfig(MaskingConfig):
    """The inputs of BuildPseudoLabels. A step count of 0 is computed from the scenes."""

    attempt: str = ""  # distinguishes this invocation's plan and models from earlier ones
    tag_file: Path | None = None  # None selects automatic tags
    point_file: Path | None = None
    corrections_path: Path | None = None
    is_default_corrections: bool = False  # then those of other scenes are skipped
    correction_files: Sequence[Path] = ()
    start_file: Path | None = READY_MODEL  # None selects ImageNet
    chosen_bands: Sequence[str] = ()
    backbone_name: str = DEFAULT_BACKBONE
    scene_steps: int = 0
    refine: int = 1
    refine_steps: int = 0
    retrain: bool = False
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class SegmenterConfig(LabellingConfig):
    """The inputs of TrainSegmenter."""

    net: str = "fast"
    net_backbone: str = ""
    net_weights: Path | None = None
    steps: int = 0
    mask_root: Location | None = None  # None selects the pseudo-labels in `output_directory`
    coding: str = ""
