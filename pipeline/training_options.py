"""The options of TrainSegmenter, and which of them are the segmenter's own."""

from pathlib import Path

import luigi

from cloudtag.data.io.locations import Location, parse_location
from cloudtag.pipeline.options import LabellingOptions
from cloudtag.pipeline.parameters import LocalPath, PathOrUrl, WholeNumber
from cloudtag.pixel_nets.registry import NETS, READY_MODEL, resolve_net_name


class _NetName(luigi.Parameter):
    def normalize(self, x: str) -> str:
        return resolve_net_name(x)


class TrainingOptions(LabellingOptions):
    net = _NetName("fast", description=f"One of {', '.join(NETS)}.")
    steps = WholeNumber(0, description="The network's training steps. Default: its recipe's.")
    masks = PathOrUrl("", description="Masks named as the scenes, or products; for --tags.")
    coding = luigi.Parameter("", description="How --masks are coded, such as binary or sparcs.")
    backbone = luigi.Parameter("", description="The network's backbone. Default: its own.")
    scene_backbone = luigi.Parameter("", description="The scene net's RegNetY, if it differs.")
    scene_weights = LocalPath("", description="Local file of that RegNetY's weights.")

    @property
    def mask_root(self) -> Location | None:
        return parse_location(self.masks) if self.masks else None

    @property
    def corrections_path(self) -> Path | None:
        return None if self.masks else super().corrections_path

    @property
    def start_file(self) -> Path | None:
        """As for labelling, where a choice of the scene net's backbone also selects ImageNet."""
        file = super().start_file
        has_backbone = not self.masks and (self.scene_backbone or self.scene_weights)
        return None if file == READY_MODEL and has_backbone else file

    @property
    def net_backbone(self) -> str:
        return NETS[self.net].resolve_backbone(self.backbone if self.is_backbone_for_net else "")

    @property
    def net_weights(self) -> Path | None:
        return self.weights_file if self.is_backbone_for_net else None

    @property
    def is_backbone_for_net(self) -> bool:
        """Whether --backbone and --weights are the segmenter's, and not only the scene net's."""
        is_regnet = self.backbone_name.startswith("regnety_")
        return bool(self.masks or (NETS[self.net].backbone and not is_regnet))
