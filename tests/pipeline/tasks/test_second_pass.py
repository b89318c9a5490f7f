"""Shadows, automatic and wrong tags, and the user's corrections."""

import json
import shutil

import numpy as np
import pytest
import rasterio
from helpers import compute_f1, read_rows, run_successfully, write

from cloudtag.data.synthetic import demo
from cloudtag.data.synthetic.painting import generate_fractal_field


@pytest.mark.parametrize("original", ["trained", "imagenet_project"])
def test_shadows_are_found_in_an_added_scene_and_refine_0_has_none(original, request, tmp_path):
    project = request.getfixturevalue(original).copy_to(tmp_path / "project")
    rng = np.random.default_rng(5)
    image = demo.generate_landscape(rng, 512)
    cloud = generate_fractal_field(rng, 512, 90, 2.2) > 1.2
    shadow = np.roll(cloud, (-28, 40), (0, 1)) & ~cloud
    image[:, shadow] *= np.float32([[0.8], [0.7], [0.6], [0.4]])
    image[:, cloud] = 0.6
    demo.write_scene(project.root / "scenes/new.tif", image)
    project.build()
    if original == "imagenet_project":  # adaptation uses only the network's shadows
        record = json.loads((project.root / "out/run.json").read_text())
        assert record["scenes"]["new"]["shadow_shift"] == [-28, 40]
        assert compute_f1(project.read_layer("new", "classes") == 3, shadow) > 0.7
    assert (project.read_layer("clear", "classes") == 3).mean() < 0.01
    np.testing.assert_array_equal(
        project.read_layer("new", "probability") >= 50, project.read_layer("new")
    )
    project.build("--refine", 0)
    assert project.get_executed_stages() == {"WriteLayers"}
    assert project.read_layer("new", "classes").max() < 3


@pytest.mark.parametrize("start", ["ready", "imagenet"])
def test_without_tags_it_tags_keeps_them_and_takes_the_users_edits(small, weights, start):
    project = small
    clouds = {}
    for seed, name in enumerate("ab"):  # without the lakes, which mislead the rules that tag
        image, clouds[name] = demo.generate_cloudy_scene(seed, 512)
        demo.write_scene(project.root / f"scenes/{name}.tif", image)
    clear = demo.generate_landscape(np.random.default_rng(9), 512)
    demo.write_scene(project.root / "scenes/clear.tif", clear)

    def label_scenes():
        options = ["--scenes", "scenes", "--out", "out", "--scene-steps", 1, "--refine", 0]
        options += ["--weights", weights] if start == "imagenet" else []
        return run_successfully("BuildPseudoLabels", *options, cwd=project.root)

    label_scenes()
    path = project.root / "out/auto-tags.csv"
    rows = read_rows(path)
    assert {row["source"] for row in rows} == {"auto"}
    assert {"clear", "cloudy"} <= {row["tag"] for row in rows}
    for row in (row for row in rows if row["scene"] != "clear"):
        x, y, size = (int(row[key]) for key in ("x", "y", "size"))
        fraction = clouds[row["scene"]][y : y + size, x : x + size].mean()
        assert fraction < 0.1 if row["tag"] == "clear" else fraction > 0
    shutil.copy(project.root / "scenes/a.tif", project.root / "scenes/added.tif")
    label_scenes()
    assert "TrainSceneNet" not in project.get_executed_stages()
    edited = next(row for row in rows if row["scene"] == "clear")
    path.write_text(
        text := path.read_text().replace(
            ",".join(edited.values()),
            f"clear,{edited['x']},{edited['y']},{edited['size']},overcast,",
        )
    )
    assert "Using your corrected" in label_scenes()
    assert path.read_text() == text
    if start == "ready":  # one step from ImageNet gives no mask that could contradict it
        contradicted = read_rows(project.root / "out/contradicted-tags.csv")
        assert "overcast" in {row["tag"] for row in contradicted}


def test_corrections_win_even_over_the_buffer_and_train_two_rounds(project):
    with rasterio.open(project.root / "out/masks/a.tif") as mask:
        repainted = mask.read(1)
        georeference = {"crs": mask.crs, "transform": mask.transform}
    repainted[:60], repainted[60:120], repainted[120:] = 1, 0, 255
    write(project.root / "repairs/a.tif", repainted, **georeference)
    assert "the run writes there" in project.build("--corrections", "out/masks", code=1)
    before = project.read_layer("a")
    project.build("--corrections", "repairs", "--buffer", 3, "--refine", 2, "--refine-steps", 3)
    assert project.get_executed_stages() == {"TrainRefiner", "RedrawMasks", "WriteLayers"}
    np.testing.assert_array_equal(project.read_layer("a")[:120], repainted[:120])
    np.testing.assert_array_equal(
        project.read_layer("a", "probability")[:120], 100 * repainted[:120]
    )
    assert compute_f1(project.read_layer("a")[120:] == 1, before[120:] == 1) > 0.6
    assert "in 6 steps" in (project.root / "out/report.html").read_text("utf-8")
