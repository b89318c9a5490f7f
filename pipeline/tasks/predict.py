"""Mask scenes with the ready model, or with a model file alone."""

from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

import luigi

from cloudtag.data.io.locations import Location
from cloudtag.pipeline.config import PredictionConfig
from cloudtag.pipeline.options import MaskingOptions, list_with_sidecars
from cloudtag.pipeline.parameters import LocalPath, expand_path
from cloudtag.pipeline.state.layout import RUN_RECORD
from cloudtag.pipeline.tasks.base import CloudtagTask, log_masks
from cloudtag.pipeline.tasks.targets import Masks
from cloudtag.pixel_nets.registry import READY_MODEL


class PredictMasks(MaskingOptions, CloudtagTask):
    """Write masks, classes and probability for every scene."""

    model = LocalPath("", description="A run's refiner or a segmenter. Default: the ready model.")
    weights = LocalPath("", description="Local file of cloud-adapter's frozen backbone.")
    aoi = LocalPath("", description="Polygons to mask alone, as GeoJSON, GeoPackage or shapefile.")
    polygons = luigi.BoolParameter(
        description="Also write the outlines of cloud and shadow to clouds.gpkg."
    )

    @property
    def aoi_file(self) -> Path | None:
        return expand_path(self.aoi) if self.aoi else None

    @property
    def model_file(self) -> Path:
        return expand_path(self.model) if self.model else READY_MODEL

    def list_input_files(self) -> Iterable[Location]:
        return [*super().list_input_files(), *list_with_sidecars(self.aoi_file), self.model_file]

    def output(self) -> Masks:
        return Masks(self.output_directory, RUN_RECORD, self.compute_input_key)

    def run(self) -> None:
        self.require_options("scenes")
        self.check_options()
        if self.polygons:
            import_module("pyogrio")  # which a light install lacks: fail before the work
        key = self.compute_input_key()
        from cloudtag.pipeline.steps.predict import predict_all

        predict_all(self.build_config(PredictionConfig), key)
        self.finish()

    def log_result(self, opening: str) -> None:
        log_masks(self.output(), opening)
