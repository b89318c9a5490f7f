"""The table of stages, which defines the Luigi tasks, the stores and the in-process run."""

from collections.abc import Callable, Sequence
from functools import partial

from cloudtag.data.grid.compute import Compute
from cloudtag.pipeline.config import LabellingConfig
from cloudtag.pipeline.state.earlier_masks import lock_masks
from cloudtag.pipeline.state.layout import REFINER, SCENE_NET
from cloudtag.pipeline.state.plan import Plan
from cloudtag.pipeline.state.progress import track_stage
from cloudtag.pipeline.state.stores import SceneStores
from cloudtag.pipeline.steps.labelling import first_pass, results, shadows, training
from cloudtag.pipeline.steps.labelling.run import LabellingRun, SceneStep, Stage
from cloudtag.pipeline.steps.labelling.survey import survey_inputs

_Execute = Callable[[LabellingRun, Sequence[str]], None]


def _map_scenes(title: str, step: SceneStep) -> _Execute:
    return partial(LabellingRun.process_scenes, title=title, step=step)


def _map_stores(title: str, step: Callable[[SceneStores, Compute], None]) -> _Execute:
    return _map_scenes(title, lambda run, scene, compute: step(run.get_stores(scene), compute))


STAGES = (
    Stage("Ingest", _map_scenes("Reading scenes", first_pass.ingest_scene), store="ingest"),
    Stage("PredictStart", results.predict_start, store="start", uses_gpu=True),
    Stage("TrainSceneNet", training.publish_scene_net, model=SCENE_NET, uses_gpu=True),
    Stage(
        "MapScenes", _map_scenes("Scene maps", first_pass.map_scene), store="maps", uses_gpu=True
    ),
    Stage(
        "EstimateThickness",
        _map_stores("Thickness maps", first_pass.estimate_thickness),
        store="thickness",
        sections=("thickness",),
    ),
    Stage(
        "FuseMaps",
        _map_stores("Fusion", first_pass.fuse_probabilities),
        store="fusion",
        sections=("fusion",),
    ),
    Stage(
        "ThresholdMaps",
        _map_stores("Thresholds", first_pass.apply_threshold),
        store="first",
        sections=("threshold",),
    ),
    Stage(
        "MatchShadows",
        _map_scenes("Matching shadows", shadows.match_shadows),
        store="shadows",
        sections=("rules", "shadows"),
        is_second_pass=True,
    ),
    Stage(
        "TrainRefiner", training.publish_refiner, model=REFINER, uses_gpu=True, is_second_pass=True
    ),
    Stage(
        "RedrawMasks",
        results.redraw_masks,
        store="second",
        sections=("targets",),
        uses_gpu=True,
        is_second_pass=True,
    ),
    Stage("WriteLayers", results.write_layers, store="labels", sections=("tags",)),
    Stage("WriteReport", results.write_report),
)
"""The stages that follow `survey_inputs`, in order."""


def survey_scenes(config: LabellingConfig, input_key: str) -> Plan:
    """Return `survey_inputs(config, input_key)`, and record it as the run's progress."""
    with track_stage(config.output_directory, config.scene_root, "SurveyInputs", 0, len(STAGES)):
        return survey_inputs(config, input_key)


def label_scenes(config: LabellingConfig, input_key: str) -> None:
    """Run each stage that is out of date, in this process.

    Args:
        config: The run's options.
        input_key: The hash of the options and input files, under which the result is recorded.
    """
    with lock_masks(config.output_directory):
        plan = survey_scenes(config, input_key)
        for stage in STAGES:
            run = LabellingRun(config, plan, STAGES)
            if not run.is_done(stage):
                run.execute(stage)
