"""The main job: from scenes and tile tags to a cloud mask for every scene."""

from collections.abc import Iterator
from dataclasses import replace

import luigi

from cloudtag.data.io.files import read_json
from cloudtag.pipeline.config import LabellingConfig
from cloudtag.pipeline.options import LabellingOptions
from cloudtag.pipeline.parameters import expand_path
from cloudtag.pipeline.state.layout import ACCURACY, RUN_RECORD
from cloudtag.pipeline.tasks.base import CloudtagTask, log, log_masks
from cloudtag.pipeline.tasks.evaluate import Evaluate
from cloudtag.pipeline.tasks.targets import Masks

_DEMO_STEPS = 250


class LabellingTask(CloudtagTask):
    """A task that may run the stages of a labelling run: as Luigi tasks, or in this process."""

    def prepare(self) -> LabellingOptions | None:
        """Validate the options. Return those of the labelling run, or None if none is needed."""
        raise NotImplementedError

    def conclude(self) -> None:
        """Do the work that follows the stages."""
        raise NotImplementedError

    def run(self) -> Iterator[luigi.Task]:
        # Luigi calls `run` again after each task that it has yielded.
        if options := self.prepare():
            from cloudtag.pipeline.state.plan import Plan
            from cloudtag.pipeline.tasks.stages import STAGE_TASKS, SurveyInputs

            # The survey is yielded alone, because its plan decides which stages are complete.
            yield options.clone(SurveyInputs, attempt=self.attempt)
            yield options.clone(STAGE_TASKS[-1], attempt=self.attempt)
            Plan.delete(options.output_directory, self.attempt)
        self.conclude()

    def execute(self) -> None:
        if options := self.prepare():
            from cloudtag.pipeline.steps.labelling.stages import label_scenes

            config = replace(options.build_config(LabellingConfig), attempt=self.attempt)
            label_scenes(config, options.compute_input_key())
        self.conclude()


class BuildPseudoLabels(LabellingOptions, LabellingTask):
    """Label every scene. Without --tags, tag tiles itself. Without --scenes too, run the demo."""

    def output(self) -> Masks:
        return self.get_result(self.attempt)

    def get_result(self, attempt: str) -> Masks:
        """Return the target, which with --retrain exists only if `attempt` produced it."""
        return Masks(
            self.output_directory,
            RUN_RECORD,
            self.resolved.compute_input_key,
            attempt=attempt if self.retrain else "",
            others=lambda: [self._demo_evaluation.output()] if self.is_demo else [],
        )

    def prepare(self) -> LabellingOptions:
        self.resolved.check_labelling_options()
        if self.is_demo:
            from cloudtag.pipeline.steps.demo import write_demo_inputs

            write_demo_inputs(expand_path(self.out))
        return self.resolved

    def conclude(self) -> None:
        self.evaluate_demo()
        self.finish()

    def evaluate_demo(self) -> None:
        """Score the demo's masks against its truth, if this is the demo and they have changed."""
        if self.is_demo and not self._demo_evaluation.complete():
            self._demo_evaluation.run()

    def log_result(self, prefix: str) -> None:
        accuracy = read_json(self.output_directory / ACCURACY)
        if summary := accuracy.get("summary"):
            log.info("%s", summary)
        if reason := accuracy.get("kept_start"):
            log.warning("The starting model's masks were kept. %s", reason)
        if self.is_demo:
            score = read_json(self.demo_directory / "metrics.json")["pooled"]["f1"]
            log.info("Cloud F1 on the demo's synthetic scenes: %.3f (not real accuracy).", score)
        log_masks(self.output(), prefix)

    @property
    def resolved(self) -> LabellingOptions:
        """These options, with the demo's paths filled in if this is the demo."""
        if not self.is_demo:
            return self
        return self.clone(
            scenes=self.demo_directory / "scenes",
            tags=self.demo_directory / "tags.csv",
            out=self.output_directory,
            scene_steps=self.scene_steps or (0 if self.start_file else _DEMO_STEPS),
        )

    @property
    def _demo_evaluation(self) -> Evaluate:
        masks = self.output_directory / "masks"
        truth = self.demo_directory / "truth"
        return Evaluate(masks=masks, truth=truth, coding="binary", out=self.demo_directory)
