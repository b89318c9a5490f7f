"""The Luigi tasks: `luigi --module pipeline TASK`, or `from cloudtag.pipeline import TASK`.

Tasks import heavy libraries inside `run`, which keeps `--help` and a finished rerun quick.
"""

import warnings

with warnings.catch_warnings():
    # On import, Luigi warns of a default that no task here uses.
    warnings.filterwarnings("ignore", category=DeprecationWarning, module="luigi")
    import luigi  # noqa: F401

from cloudtag.pipeline.execution.command_line import apply_defaults, is_worker_of_command_line
from cloudtag.pipeline.tasks.evaluate import Evaluate
from cloudtag.pipeline.tasks.export_dataset import ExportDataset
from cloudtag.pipeline.tasks.export_model import ExportModel
from cloudtag.pipeline.tasks.inspect import InspectScenes
from cloudtag.pipeline.tasks.label import BuildPseudoLabels
from cloudtag.pipeline.tasks.predict import PredictMasks
from cloudtag.pipeline.tasks.tag import TagTiles, ViewMasks
from cloudtag.pipeline.tasks.train import TrainSegmenter

__all__ = [
    "BuildPseudoLabels",
    "Evaluate",
    "ExportDataset",
    "ExportModel",
    "InspectScenes",
    "PredictMasks",
    "TagTiles",
    "TrainSegmenter",
    "ViewMasks",
]

# Run from a checkout, `--module pipeline` finds this directory before the installed `launcher.py`.
if __name__ == "pipeline" or is_worker_of_command_line():
    apply_defaults()
