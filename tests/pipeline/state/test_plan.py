from dataclasses import fields, replace

import pytest

from cloudtag.data.scenes.values import RadiometryType
from cloudtag.fusion.settings import MaskSettings, MethodSettings
from cloudtag.pipeline.config import LabellingConfig
from cloudtag.pipeline.state.plan import Plan
from cloudtag.pipeline.state.records import SceneRecord
from cloudtag.pipeline.steps.labelling.run import LabellingRun
from cloudtag.pipeline.steps.labelling.stages import STAGES

SCENE = SceneRecord(
    "key", (9, 9), "a.tif", "raster", RadiometryType.TOP, 9, 9, "", {}, None, (), {}
)
PLAN = Plan(
    "BuildPseudoLabels",
    "",
    MaskSettings(),
    {},
    {},
    {"a": SCENE},
    attempt="one",
    start_digest="start",
)
STORES = [stage.store for stage in STAGES if stage.store]
FIRST_READER = {
    "thickness": "thickness",
    "fusion": "fusion",
    "threshold": "first",
    "rules": "shadows",
    "shadows": "shadows",
    "targets": "second",
    "tags": "labels",
}


@pytest.mark.parametrize("section", [field.name for field in fields(MethodSettings)])
def test_a_changed_setting_makes_stale_exactly_what_reads_it(tmp_path, section):
    config = LabellingConfig(scene_root=tmp_path, output_directory=tmp_path)
    settings = getattr(config.method, section)
    method = replace(
        config.method, **{section: replace(settings, **{fields(settings)[0].name: -1})}
    )
    before = LabellingRun(config, PLAN, STAGES)
    after = LabellingRun(replace(config, method=method), PLAN, STAGES)
    stale = [
        store for store in STORES if before.compute_key(store, "a") != after.compute_key(store, "a")
    ]
    first = STORES.index(FIRST_READER[section]) if section in FIRST_READER else len(STORES)
    assert stale == STORES[first:]
    assert before.refiner_key != after.refiner_key


def test_a_saved_plan_is_loaded_only_by_its_own_attempt(tmp_path):
    PLAN.save(tmp_path)
    Plan.delete(tmp_path, "another")
    assert Plan.load(tmp_path, "one") == PLAN
    assert Plan.load(tmp_path, "another") is None
