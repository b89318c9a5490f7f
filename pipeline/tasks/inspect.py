"""Show what was found, and how it will be read. Nothing is written."""

from cloudtag.pipeline.config import ReadingConfig
from cloudtag.pipeline.options import ReadingOptions
from cloudtag.pipeline.parameters import LocalPath, expand_path
from cloudtag.pipeline.tasks.base import AlwaysRuns
from cloudtag.pipeline.tasks.targets import Finished


class InspectScenes(ReadingOptions, AlwaysRuns):
    """List each scene's family, size, bands and scaling, and count its tags."""

    tags = LocalPath("", description="A tag file to check against the scenes.")

    def output(self) -> Finished:
        return Finished(self.has_run, self.scenes)

    def run(self) -> None:
        from cloudtag.pipeline.steps.inspect import inspect_scenes

        self.require_options("scenes")
        self.check_options()
        inspect_scenes(
            self.build_config(ReadingConfig), expand_path(self.tags) if self.tags else None
        )
        self.has_run.set()
