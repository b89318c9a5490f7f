"""How a labelling run and a prediction both begin: from the options to a plan."""

from collections.abc import Iterable
from pathlib import Path

from cloudtag.data.errors import Option, OptionError
from cloudtag.data.io.files import compute_fingerprint, get_file_signature
from cloudtag.data.scenes.options import ReadOptions
from cloudtag.data.scenes.pixel_size import validate_pixel_size
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.values import RadiometryType
from cloudtag.data.scenes.working_grid import get_working_bounds
from cloudtag.pipeline.config import DEFAULT_OUTPUT_DIRECTORY, LabellingConfig, MaskingConfig
from cloudtag.pipeline.execution.cluster import require_cluster
from cloudtag.pipeline.state.earlier_masks import find_earlier_masks
from cloudtag.pipeline.state.hashes import Digests
from cloudtag.pipeline.state.layout import AREA_TABLE, RECORDS, get_result_names
from cloudtag.pipeline.state.opened_scenes import get_opened_scenes
from cloudtag.pipeline.state.outputs import Outputs
from cloudtag.pipeline.state.plan import Plan
from cloudtag.pipeline.state.records import BandRecord, SceneRecord
from cloudtag.pipeline.steps.scenes import SceneSet, log_notes


class Planner:
    """Opens the scenes, and refuses an `--out` in which the run would replace other files.

    The caller then sets the model's inputs in `plan`, and calls `add_scenes`.

    Args:
        config: The run's options.
        task: The name of the Luigi task, which is recorded with each mask.
        read_options: How the scenes are read.
        input_key: The hash of the options and input files, under which the result is recorded.
    """

    def __init__(
        self, config: MaskingConfig, task: str, read_options: ReadOptions, input_key: str
    ) -> None:
        directory = config.output_directory
        require_cluster(config.cluster, directory)
        self._config = config
        self.outputs = Outputs(directory)
        self.digests = Digests(directory, cluster=config.cluster)
        self.scenes = SceneSet.open(config.scene_root, read_options)
        masks = find_earlier_masks(self.outputs)
        self.earlier = {name: mask for name, mask in masks.items() if mask.origin.task == task}
        self._superseded = sorted(masks.keys() - self.earlier.keys())
        # With default options, `cloudtag label` follows `cloudtag mask`, and that follows the demo.
        is_default = directory == Path(DEFAULT_OUTPUT_DIRECTORY).absolute()
        is_adapting = is_default and isinstance(config, LabellingConfig)
        for name in self._superseded:
            if not (is_adapting or masks[name].scene.is_at(directory / f"demo/scenes/{name}.tif")):
                raise OptionError(
                    f"{directory}: holds masks from {masks[name].origin.task}, which {task} would "
                    "replace. Give another ",
                    Option("out"),
                    ".",
                )
        names = (name for scene in self.scenes.usable for name in get_result_names(scene))
        self.outputs.require_free([*RECORDS, *names])
        signatures = self.digests.signatures
        self.plan = Plan(task, input_key, config.mask_settings, signatures, self.scenes.skipped)

    def hash_inputs(self, other_files: Iterable[Path | None]) -> None:
        """Hash the usable scenes' files and `other_files`, in parallel."""
        self.digests.hash_all(self.scenes.usable.values(), *other_files)

    def add_scenes(self) -> None:
        """Add each scene that suits the model to the plan, and skip the others."""
        self.scenes.apply_to_each(self.scenes.usable, self._add_scene, "Planning")
        self.plan.skip_scenes({})
        if isinstance(self._config, LabellingConfig) and self.scenes.is_local:
            opened = get_opened_scenes(self.plan.input_key)
            for name, record in self.plan.scenes.items():
                opened.add_scene(record.key, self.scenes.usable[name])
        log_notes(scene.notes for scene in self.plan.scenes.values())
        if self._superseded:
            results = (name for scene in self._superseded for name in get_result_names(scene))
            names = [*results, *RECORDS, AREA_TABLE]
            self.outputs.move_group_to_backup(names, f"{self.plan.task} writes new masks here")

    def _add_scene(self, scene: Scene) -> None:
        plan = self.plan
        config = self._config
        notes = scene.notes
        scene.validate_radiometry(plan.values)
        scene.require_bands(plan.bands)
        scene = scene.apply_stretch(plan.stretch)
        if plan.finest_resolution:  # the ready model, and those adapted from it
            notes += validate_pixel_size(scene, plan.resolution)
        if {scene.values, plan.values} == {RadiometryType.TOP, RadiometryType.SURFACE}:
            notes += (f"{scene.values} reflectance is masked by a model of {plan.values} values",)
        working = get_working_bounds(scene, plan.resolution, plan.finest_resolution).shape
        bands = {
            name: BandRecord(
                band.source.name,
                band.index,
                band.scale,
                band.offset,
                None if band.nodata is None else f"{band.nodata:g}",
            )
            for name, band in scene.bands.items()
        }
        plan.scenes[scene.name] = SceneRecord(
            key=compute_fingerprint(
                self.digests.compute_scene_key(scene, plan.get_bands(scene)), working
            ),
            worked_at=working,
            path=str(scene.path),
            family=scene.family,
            values=scene.values,
            height=scene.grid.height,
            width=scene.grid.width,
            grid=str(scene.grid),
            bands=bands,
            sun=scene.sun,
            acquired=scene.acquired,
            notes=notes,
            files={
                str(file): (get_file_signature(file), self.digests.get_digest(file))
                for file in scene.files
            },
            pixel_size=scene.grid.pixel_size,
            options={
                "bands": str(config.bands),
                "scale": str(config.scale),
                "offset": str(config.offset),
                "calibration": str(config.calibration_file or ""),
            },
        )
