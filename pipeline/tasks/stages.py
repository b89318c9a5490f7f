"""The Luigi tasks inside a labelling run: `SurveyInputs`, and one class for each row of `STAGES`.

A stage is one task for all scenes, because a process per scene would spend longer importing
torch than labelling a chip. The tasks may run in different processes, so they share a saved plan.
"""

from typing import ClassVar

import luigi

from cloudtag.pipeline.config import LabellingConfig
from cloudtag.pipeline.options import LabellingOptions
from cloudtag.pipeline.state.earlier_masks import lock_masks
from cloudtag.pipeline.state.lock import create_in_use_error
from cloudtag.pipeline.state.plan import Plan
from cloudtag.pipeline.steps.labelling.run import LabellingRun, Stage
from cloudtag.pipeline.steps.labelling.stages import STAGES, survey_scenes


class _AttemptTask(LabellingOptions):
    task_namespace = "cloudtag"  # a user's own pipeline may have a WriteReport too
    attempt = luigi.Parameter(description="Identifies one invocation of BuildPseudoLabels.")


class SurveyInputs(_AttemptTask):
    """Validate the scenes' headers and the tags, and save the plan."""

    def complete(self) -> bool:
        return Plan.load(self.output_directory, self.attempt) is not None

    def run(self) -> None:
        key = (
            self.compute_input_key()
        )  # before the lock, so that a mistyped --scenes creates no --out
        with lock_masks(self.output_directory):
            survey_scenes(self.build_config(LabellingConfig), key).save(self.output_directory)


class _StageTask(_AttemptTask):
    stage: ClassVar[Stage]

    def process_resources(self) -> dict[str, int]:
        return self.gpu_resources if self.stage.uses_gpu else {}

    def requires(self) -> list[luigi.Task]:
        # All earlier stages, since Luigi ignores the requirements of a complete task.
        earlier = STAGE_TASKS[: STAGES.index(self.stage)]
        return [self.clone(task_class) for task_class in (SurveyInputs, *earlier)]

    def complete(self) -> bool:
        run = self._load_run()
        return run is not None and run.is_done(self.stage)

    def run(self) -> None:
        with lock_masks(self.output_directory):
            if not (run := self._load_run()):
                raise create_in_use_error(self.output_directory)
            try:
                if not run.is_done(self.stage):
                    run.execute(self.stage)
                    run.plan.save(self.output_directory)
            except BaseException:
                Plan.delete(self.output_directory, self.attempt)
                raise

    def _load_run(self) -> LabellingRun | None:
        plan = Plan.load(self.output_directory, self.attempt)
        return LabellingRun(self.build_config(LabellingConfig), plan, STAGES) if plan else None


STAGE_TASKS: list[type[_StageTask]] = [
    type(stage.name, (_StageTask,), {"stage": stage, "__module__": __name__}) for stage in STAGES
]
globals().update({task.__name__: task for task in STAGE_TASKS})  # pickle looks them up by name
