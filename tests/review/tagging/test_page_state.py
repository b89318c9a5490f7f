import json

from cloudtag.data.io.rasters import Grid
from cloudtag.data.labels.tag_file import TagFile
from cloudtag.review.tagging.page_state import PageState


def test_confirmations_of_0_3_0_move_to_the_tag_file(tmp_path):
    path = tmp_path / "tags.csv"
    path.write_text("scene,x,y,size,tag\na,64,0,64,cloudy\na,0,0,64,cloudy\n")
    confirmed = ["a,0,0,64,64,clear", "a,0,64,64,128,cloudy", "b,0,0,64,64,clear"]
    state_file = tmp_path / ".tags.csv.page.json"
    state_file.write_text(json.dumps({"view": "haze", "confirmed": confirmed}))
    tag_file = TagFile(path, {"a": Grid(128, 128)})
    PageState(path).migrate_confirmations(tag_file)
    assert [entry.is_confirmed for entry in tag_file.get_entries().values()] == [True, False]
    assert json.loads(state_file.read_text()) == {"view": "haze", "confirmed": confirmed[::2]}
