"""The inputs of the demo."""

import logging
from pathlib import Path

from cloudtag.data.io.tables import format_csv
from cloudtag.pipeline.state.layout import DEMO_SCENES
from cloudtag.pipeline.state.lock import lock_directory
from cloudtag.pipeline.state.outputs import Outputs

_log = logging.getLogger("cloudtag")
_TAG_FILE = "demo/tags.csv"
_RASTERS = [f"demo/{kind}/{name}.tif" for kind in ("scenes", "truth") for name in DEMO_SCENES]


def write_demo_inputs(output_directory: Path) -> None:
    """Write synthetic scenes, their truth and their tags to `demo/` in `output_directory`.

    Nothing is written if all the files exist, even if the user has edited them.
    """
    outputs = Outputs(output_directory)
    if all(outputs.read_receipt(name, even_if_changed=True) for name in (_TAG_FILE, *_RASTERS)):
        return
    from cloudtag.data.synthetic import demo

    outputs.require_free([_TAG_FILE, *_RASTERS])
    _log.info("No --scenes given: running the demo on %d synthetic scenes.", len(DEMO_SCENES))
    rows = []
    with lock_directory(outputs.root):
        for seed, name in enumerate(DEMO_SCENES):
            image, cloud = demo.generate_cloudy_scene(seed)
            with outputs.publish(f"demo/scenes/{name}.tif", name) as temporary_path:
                demo.write_scene(temporary_path, image, index=seed)
            with outputs.publish(f"demo/truth/{name}.tif", name) as temporary_path:
                demo.write_truth(temporary_path, cloud, index=seed)
            if name != DEMO_SCENES[-1]:
                rows += demo.derive_tag_rows(name, cloud, 128)
        outputs.publish_text(_TAG_FILE, "tags", format_csv(rows))
