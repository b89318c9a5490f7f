"""The types of the keywords of `mask`, `label` and `train`. None selects an option's default."""

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, TypedDict

if TYPE_CHECKING:
    from cloudtag.pixel_nets.model import Model

File = str | PathLike[str] | None


class CommonKeywords(TypedDict, total=False):
    """How scenes are read and masked."""

    bands: Sequence[str] | None
    scale: float | Sequence[float] | str | None
    offset: float | Sequence[float] | str | None
    calibration: File
    uncalibrated: bool | None
    resolution: float | None
    weights: File
    threshold: float | None
    buffer: int | None
    shadow_threshold: float | None
    shadow_buffer: int | None
    stac: bool | None
    device: str | None
    chunk_size: int | None
    cluster: str | None
    threads: int | None
    progress: bool | None


class MaskKeywords(CommonKeywords, total=False):
    """The keywords of `mask`."""

    aoi: File
    polygons: bool | None


class LabelKeywords(CommonKeywords, total=False):
    """The keywords of `label`."""

    points: File
    corrections: File
    start: "File | Model"
    use_bands: Sequence[str] | None
    backbone: str | None
    scene_steps: int | None
    refine: int | None
    refine_steps: int | None
    retrain: bool | None
    seed: int | None


class TrainKeywords(LabelKeywords, total=False):
    """The keywords of `train`."""

    net: str | None
    steps: int | None
    masks: object  # as `scenes`
    coding: str | None
    scene_backbone: str | None
    scene_weights: File
