"""Export a run's labels as a training set."""

from collections.abc import Iterable
from pathlib import Path

import luigi

from cloudtag.data.io.files import read_json
from cloudtag.data.io.locations import Location
from cloudtag.pipeline.options import OutOptions, SceneInput
from cloudtag.pipeline.parameters import LocalPath, WholeNumber, check_option, expand_path
from cloudtag.pipeline.state.layout import MANIFEST, RUN_RECORD, get_layer_names
from cloudtag.pipeline.tasks.base import CloudtagTask, log
from cloudtag.pipeline.tasks.targets import Result


class ExportDataset(SceneInput, OutOptions, CloudtagTask):
    """Write image and mask chips, split by footprint. Scenes are read as by their run."""

    labels = LocalPath("", description="The --out of the run whose masks are exported.")
    chip_size = WholeNumber(256, description="The width and height of a chip in px.")
    polygons = luigi.BoolParameter(description="Also write the clouds' outlines to clouds.gpkg.")
    seed = WholeNumber(0, description="The seed of the split.")

    @property
    def labels_directory(self) -> Path:
        return expand_path(self.labels)

    def list_input_files(self) -> Iterable[Location]:
        scenes = read_json(self.labels_directory / RUN_RECORD).get("scenes", {})
        names = [RUN_RECORD, *(name for scene in scenes for name in get_layer_names(scene))]
        return [*super().list_input_files(), *(self.labels_directory / name for name in names)]

    def output(self) -> Result:
        return Result(self.output_directory, MANIFEST, self.compute_input_key)

    def run(self) -> None:
        from cloudtag.pipeline.steps.export_dataset import DatasetExporter, ExportConfig

        self.require_options("scenes", "labels")
        check_option(
            16 <= self.chip_size <= 4096, f"--chip-size {self.chip_size}: give 16 to 4096 pixels."
        )
        config = ExportConfig(
            scene_root=self.scene_root,
            labels_directory=self.labels_directory,
            output_directory=self.output_directory,
            chip_size=self.chip_size,
            seed=self.seed,
            polygons=self.polygons,
            method=self.method,
        )
        DatasetExporter(config).publish(self.compute_input_key())
        self.finish()

    def log_result(self, opening: str) -> None:
        splits = read_json(self.output_directory / MANIFEST)["splits"]
        counts = ", ".join(f"{split['chips']} {name}" for name, split in splits.items())
        log.info("%s model-labelled chips (%s) in %s", opening, counts, self.output_directory)
