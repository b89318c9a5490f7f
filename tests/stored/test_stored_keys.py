"""The field names of stored dataclasses are JSON keys, so renaming one orphans users' files.

A record that fails to convert is treated as absent, without an error. New keys need a default.
"""

import msgspec
import pytest

from cloudtag.data.grid.windows import Box
from cloudtag.data.scenes.sun import Sun
from cloudtag.engine.model_file import ModelCard
from cloudtag.engine.normalisation import Normalisation
from cloudtag.fusion.settings import MaskSettings
from cloudtag.pipeline.state import outputs, records
from cloudtag.pipeline.state.completion import Completion
from cloudtag.pipeline.state.stale_evaluation import ScoredMasks
from cloudtag.pipeline.state.stores import StageMetadata
from cloudtag.pipeline.steps import export_dataset, train
from cloudtag.pixel_nets.segmenter import Budget
from cloudtag.review.report.sheets import Row, Sheet
from cloudtag.review.tagging import page_state

# The keys that 0.3.0 wrote. Those after "|" are absent from older files, or may be omitted.
STORED_KEYS = {
    Box: "top left bottom right",
    Sun: "azimuth height",
    Normalisation: "| floor centre spread",
    ModelCard: """network backbone bands normalisation | classes resolution values stretch window
        backbone_sha256 optional_bands unused_bands finest_resolution learnt_from scene_backbone
        format_version""",
    MaskSettings: "| threshold buffer",
    outputs.Receipt: "key digest facts | release",
    outputs._History: "versions | stamp",
    records.BandRecord: "file index scale offset nodata",
    records.SceneRecord: """key worked_at path family values height width grid bands sun notes files
        | pixel_size options area""",
    records.MaskOrigin: "task model settings",
    records.MaskMetadata: """cloud_cover nodata_share threshold doubt | is_clipped shadow_shift
        contradicted fill_notes scene origin shadow_cover doubtful_places""",
    records.ModelMetadata: "attempt | losses steps bands bands_chosen stretch",
    records.ModelRecord: "file sha256 steps",
    records.RunRecord: """format_version task labels settings bands values stretch model refiner
        automatic_tags corrected_scenes scenes skipped versions seconds""",
    Completion: "keys stamps skipped | attempt",
    ScoredMasks: "digests",
    StageMetadata: "| threshold boundary inside shadow_shift",
    Row: "first count",
    Sheet: "height width scene crops stages",
    Budget: "steps side crops window | parts",
    train._SegmenterMetadata: "| losses validation record",
    export_dataset._Chip: "split image mask classes scene x y cloud_share ignored_share",
    page_state._State: "| view confirmed",
}


@pytest.mark.parametrize("record_type", STORED_KEYS, ids=lambda record_type: record_type.__name__)
def test_stored_keys_remain_and_no_further_key_is_required(record_type):
    required, _, optional = (text.split() for text in STORED_KEYS[record_type].partition("|"))
    fields = msgspec.inspect.type_info(record_type).fields
    assert {field.encode_name for field in fields} >= {*required, *optional}
    assert {field.encode_name for field in fields if field.required} <= set(required)
