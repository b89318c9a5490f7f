"""From scenes and tags, or scenes and masks, to a segmenter's model file."""

from collections.abc import Iterable

from cloudtag.data.errors import Option
from cloudtag.data.io.files import compute_fingerprint, read_json
from cloudtag.data.io.locations import Location
from cloudtag.data.labels.cloud_layers import list_mask_dependencies
from cloudtag.pipeline.config import DEFAULT_BACKBONE, SegmenterConfig
from cloudtag.pipeline.options import LabellingOptions
from cloudtag.pipeline.parameters import check_option
from cloudtag.pipeline.state.layout import RUN_RECORD, get_segmenter_files
from cloudtag.pipeline.state.outputs import Outputs
from cloudtag.pipeline.tasks.base import log
from cloudtag.pipeline.tasks.label import BuildPseudoLabels, LabellingTask
from cloudtag.pipeline.tasks.targets import Result
from cloudtag.pipeline.training_options import TrainingOptions
from cloudtag.pixel_nets.registry import READY_MODEL


class TrainSegmenter(TrainingOptions, LabellingTask):
    """Write `models/NET.safetensors`. With --tags, first bring the pseudo-labels up to date."""

    def output(self) -> Result:
        files = get_segmenter_files(self.net)
        return Result(
            self.output_directory,
            files.record,
            self.compute_input_key,
            file=files.model,
            attempt=self.attempt if self.retrain else "",
            others=lambda: [self.labelling.get_result(self.attempt)] if self.labelling else [],
        )

    def prepare(self) -> LabellingOptions | None:
        from cloudtag.pipeline.state.plan import Plan

        self._validate_choices()
        if not (labelling := self.labelling):
            return None
        if not Plan.load(self.output_directory, self.attempt):  # the stages have not started
            if labelling.get_result(self.attempt).exists():
                return None
            from cloudtag.pipeline.steps.train import validate_network

            validate_network(self.build_config(SegmenterConfig))  # before minutes of labelling
        return labelling.prepare()

    def conclude(self) -> None:
        if self.labelling:
            self.labelling.evaluate_demo()
        key = self.compute_input_key()
        from cloudtag.pipeline.steps.train import publish_segmenter

        publish_segmenter(self.build_config(SegmenterConfig), key)
        self.finish("Model:")

    def log_result(self, prefix: str) -> None:
        files = get_segmenter_files(self.net)
        if (score := read_json(self.output_directory / files.record)["held_out_f1"]) is not None:
            reference = "your masks" if self.masks else "the pseudo-labels, which is not accuracy"
            log.info("On crops of held-out scenes, cloud F1 against %s: %.3f", reference, score)
        log.info("Loss curves: %s", self.output_directory / files.loss_plot)
        log.info("%s %s", prefix, self.output().path)

    @property
    def labelling(self) -> BuildPseudoLabels | None:
        if self.masks:
            return None
        backbone, weights = ("", "") if self.is_backbone_for_net else (self.backbone, self.weights)
        return self.clone(
            BuildPseudoLabels,
            backbone=self.scene_backbone or backbone or DEFAULT_BACKBONE,
            weights=self.scene_weights or ("" if self.scene_backbone else weights),
        )

    @property
    def scene_root(self) -> Location:
        return self.labelling.resolved.scene_root if self.labelling else super().scene_root

    def list_input_files(self) -> Iterable[Location]:
        # Each labelling run ends by writing run.json, which thus represents the pseudo-labels.
        labels = (
            list_mask_dependencies(self.mask_root, self.coding, "--masks")
            if self.mask_root
            else [self.output_directory / RUN_RECORD]
        )
        return [*super().list_input_files(), *labels]

    def compute_input_key(self) -> str:
        return compute_fingerprint(
            super().compute_input_key(), self.device
        )  # a GPU has another recipe

    def _validate_choices(self) -> None:
        _ = self.net_backbone
        if self.labelling:
            check_option(
                not self.coding,
                Option("coding"),
                " says how masks are coded. Add ",
                Option("masks"),
                ", or drop it.",
            )
            self.labelling.resolved.check_labelling_options()
        else:
            from cloudtag.data.labels.codings import resolve_coding_name

            check_option(
                not self.tags,
                Option("masks"),
                " excludes ",
                Option("tags"),
                ". Give only one of them.",
            )
            check_option(
                not self.points,
                Option("masks"),
                " excludes ",
                Option("points"),
                ". Give only one of them.",
            )
            check_option(
                not self.corrections,
                Option("corrections"),
                " applies only to pseudo-labels. Edit your masks instead.",
            )
            check_option(
                self.net == "fast" or self.start_file in (None, READY_MODEL),
                Option("start", self.start),
                ": only the network `fast` can start from a model. Drop one of them.",
            )
            self.require_options("scenes", "coding")
            resolve_coding_name(self.coding)
        self.check_options()
        Outputs(self.output_directory).require_free(get_segmenter_files(self.net))
