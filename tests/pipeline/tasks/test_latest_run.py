"""Which run TagTiles shows when it is given no --out."""

import numpy as np
from helpers import BANDS, write

import cloudtag
from cloudtag.pipeline.steps.latest_run import RunFinder


def test_the_latest_run_of_the_same_scenes_is_found(tmp_path):
    may, june = (
        write(tmp_path / f"{month}/a.tif", np.full((4, 32, 32), value, np.float32), BANDS)
        for month, value in (("may", 0.1), ("june", 0.2))
    )

    def find_latest():
        return RunFinder(tmp_path, {"a": cloudtag.open_scene(may)}).find_latest()

    assert find_latest() is None
    for name, path in (("out", may), ("cloudtag-out", may), ("other", june)):
        cloudtag.mask(path, out=tmp_path / name)
    assert find_latest() == tmp_path / "cloudtag-out"
    record = tmp_path / "out/run.json"
    record.write_text(record.read_text().replace("PredictMasks", "BuildPseudoLabels"))
    (tmp_path / "cloudtag-out/run.json").touch()
    assert find_latest() == tmp_path / "out"
