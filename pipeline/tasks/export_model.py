"""Export a model file as ONNX."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cloudtag.data.errors import ModelError
from cloudtag.data.io.locations import Location
from cloudtag.pipeline.options import OutOptions
from cloudtag.pipeline.parameters import expand_path
from cloudtag.pipeline.state.completion import Completion
from cloudtag.pipeline.state.outputs import Outputs
from cloudtag.pipeline.tasks.base import CloudtagTask, log
from cloudtag.pipeline.tasks.predict import PredictMasks
from cloudtag.pipeline.tasks.targets import Result
from cloudtag.pixel_nets.registry import READY_MODEL


class ExportModel(OutOptions, CloudtagTask):
    """Write `NET.onnx`, which carries its bands and classes as metadata."""

    model = PredictMasks.model
    weights = PredictMasks.weights

    @property
    def model_file(self) -> Path:
        return expand_path(self.model) if self.model else READY_MODEL

    def list_input_files(self) -> Iterable[Location]:
        return [self.model_file]

    def output(self) -> Result:
        from cloudtag.engine.model_file import read_model

        network = self.model_file.stem
        with suppress(ModelError):  # another task may be about to write it
            network = read_model(self.model_file)[0].network
        return Result(self.output_directory, f"{network}.onnx", self.compute_input_key)

    def run(self) -> None:
        from cloudtag.pixel_nets.model import export_onnx

        outputs = Outputs(self.output_directory)
        name = self.output().record
        key = self.compute_input_key()
        outputs.require_free([name])
        graph = export_onnx(self.model_file, expand_path(self.weights) if self.weights else None)
        outputs.publish_bytes(name, key, graph, Completion({}, {}, {}))
        self.finish()

    def log_result(self, opening: str) -> None:
        log.info("%s the ONNX file %s", opening, self.output().path)
