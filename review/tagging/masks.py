"""The masks that the pages show. The pipeline supplies them, since `review` runs no network."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

import numpy as np

from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.tag_file import TileKey
from cloudtag.data.labels.tiles import TileTag


class MaskProducer(StrEnum):
    """What produced a mask or a proposed tag. The pages display the values."""

    RUN = "the last run"
    PREVIOUS_RUN = "the previous run"
    READY = "the ready model"
    START = "the starting model"
    RULES = "rules"


@dataclass(frozen=True)
class MaskStatistics:
    """A scene's cloud cover and doubt, as in `summary.csv`. None means unknown."""

    cloud_cover: float | None = None
    doubt: float | None = None
    is_estimate: bool = False


@dataclass(frozen=True)
class SceneMask:
    """The mask of one scene.

    Attributes:
        producer: What produced it. A model's is computed as it is read, only at step 1.
        key: Changes whenever the mask does.
        read: `read(box, step)` returns (2, H, W) classes and percent, for cells of `step` pixels.
        estimate: `estimate(box)` approximates `read(box, 1)` well enough to propose a tag.
        statistics: Those that its run has recorded.
        run_directory: The name of its run's output directory.
    """

    producer: MaskProducer
    key: str
    read: Callable[[Box, int], np.ndarray] = field(compare=False)
    estimate: Callable[[Box], np.ndarray] = field(compare=False)
    statistics: MaskStatistics | None = None
    run_directory: str = ""

    @property
    def is_stored(self) -> bool:
        return self.producer in (MaskProducer.RUN, MaskProducer.PREVIOUS_RUN)


@dataclass(frozen=True)
class Contradiction:
    """A `tag` that the last run contradicts or did not use. `finding` is displayed with it."""

    tag: TileTag
    finding: str


@dataclass(frozen=True)
class RunSummary:
    """The run whose masks are shown.

    Attributes:
        version: Changes whenever the run's results do. It is empty if there is no run.
        is_labelling: Whether it learnt from labels, as opposed to only applying a model.
        kept_start: The reason why it published the starting model's masks, if it did.
        contradicted: The tags that it contradicts or did not use.
    """

    version: str = ""
    is_labelling: bool = False
    kept_start: str = ""
    contradicted: Mapping[TileKey, Contradiction] = field(default_factory=dict)


class MaskProvider(Protocol):
    """Thread-safe. The results change when another run finishes."""

    def get_run(self) -> RunSummary:
        """Return the summary of the last run."""

    def get_mask(self, scene: str) -> SceneMask | None:
        """Return the last run's mask of `scene`, or else the ready model's if that supports it."""

    def get_starting_mask(self, scene: str) -> SceneMask | None:
        """Return the mask of `scene` from the model that the last run started from."""

    def get_previous_mask(self, scene: str) -> SceneMask | None:
        """Return the mask of `scene` that the last run replaced while the server was running."""
