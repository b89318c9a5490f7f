"""Serve the pages: all of them, or the viewer alone."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cloudtag.pipeline.options import ReadingOptions, check_corrections
from cloudtag.pipeline.parameters import LocalPath, WholeNumber, check_option, expand_path
from cloudtag.pipeline.tasks.base import AlwaysRuns
from cloudtag.pipeline.tasks.label import BuildPseudoLabels
from cloudtag.pipeline.tasks.targets import Finished

if TYPE_CHECKING:
    from cloudtag.pipeline.steps.page_command import LabelOptions


class _PageTask(ReadingOptions, AlwaysRuns):
    out = LocalPath(
        "",
        description="The run whose masks are shown, and which the page runs again. Default: the "
        "latest run of these scenes in a subdirectory of the working directory.",
    )
    corrections = LocalPath(
        "", description="The directory in which polygons are saved. Default: corrections."
    )
    port = WholeNumber(8765, description="The page's port on 127.0.0.1; 0 takes a free one.")

    @property
    def run_directory(self) -> Path | None:
        return expand_path(self.out) if self.out else None

    @property
    def corrections_path(self) -> Path:
        return expand_path(self.corrections or "corrections")

    @property
    def is_default_corrections(self) -> bool:
        return not self.corrections

    @property
    def label_options(self) -> "LabelOptions":
        from cloudtag.pipeline.steps.page_command import LabelOptions

        defaults = BuildPseudoLabels().param_kwargs
        given = {name: x for name, x in self.settings.items() if name in defaults and name != "out"}
        implicit = [name for name in given if not getattr(self, name)]
        return LabelOptions(defaults, given, implicit, _compute_label_key)

    def run(self) -> None:
        from cloudtag.pipeline.steps.tag import TaggingConfig, serve_pages

        self.check_options()
        serve_pages(self.build_config(TaggingConfig))
        self.has_run.set()

    def check_options(self) -> None:
        self.require_options("scenes")
        super().check_options()
        check_option(self.port <= 65535, f"--port {self.port}: give a number up to 65535.")
        corrections = self.corrections_path
        if self.run_directory:
            check_corrections(corrections, self.run_directory)
        check_option(
            corrections.is_dir() or not corrections.exists(),
            f"--corrections {corrections}: a file. Give a directory, and move that file into it.",
        )


class ViewMasks(_PageTask):
    """View masks and draw corrections in the browser. Stop it with Ctrl-C."""

    tag_file = None
    point_file = None
    tile_size = 0

    def output(self) -> Finished:
        return Finished(self.has_run, str(self.corrections_path))


class TagTiles(_PageTask):
    """Tag tiles, label points, run and repair masks in the browser. Stop it with Ctrl-C."""

    tags = LocalPath("", description="The CSV file to make or add to, such as tags.csv.")
    points = LocalPath(
        "",
        description="The CSV file of points to make or add to. Default: points.csv beside "
        "tags.csv, or NAME-points.csv beside NAME.csv.",
    )
    tile_size = WholeNumber(0, description="In px. Default: as in --tags, or by the scenes' area.")

    @property
    def settings(self) -> dict[str, Any]:
        tags = Path(self.tags)
        name = "points.csv" if tags.stem == "tags" else f"{tags.stem}-points.csv"
        return super().settings | {"points": self.points or str(tags.parent / name)}

    @property
    def tag_file(self) -> Path:
        return expand_path(self.tags)

    @property
    def point_file(self) -> Path:
        return expand_path(self.settings["points"])

    def output(self) -> Finished:
        return Finished(self.has_run, str(self.tag_file))

    def check_options(self) -> None:
        self.require_options("scenes", "tags")
        super().check_options()
        size = self.tile_size
        check_option(not size or 16 <= size <= 4096, f"--tile-size {size}: give 16 to 4096 pixels.")
        check_option(
            self.point_file.resolve() != self.tag_file.resolve(),
            f"--points {self.points}: the same as --tags. Give each a file of its own.",
        )


def _compute_label_key(options: Mapping[str, object]) -> str:
    return BuildPseudoLabels(**options).compute_input_key()
