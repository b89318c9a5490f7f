"""The report and the evaluation, in a real browser, and what becomes of a stale evaluation."""

import csv
import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from browser import CHROMIUM, launch_chromium
from helpers import BANDS, compute_f1, read, run, write

import cloudtag
from cloudtag.data.labels.codings import THICK
from cloudtag.data.synthetic import demo
from cloudtag.engine.model_file import read_model, write_model
from cloudtag.pipeline.state.outputs import Outputs
from cloudtag.review.pictures import render_false_colour, render_true_colour
from cloudtag.review.report.pages import render_report
from cloudtag.review.report.sheets import Sheet

needs_browser = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
MODEL = "out/models/refiner.safetensors"


@pytest.fixture
def show():
    """Return a function that opens a file. A script error or a request elsewhere fails the test."""
    faults = []

    def open_page(file):
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        home = file.parent.as_uri()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(home) or faults.append(request))
        page.goto(file.as_uri())
        return page

    with launch_chromium() as browser:
        yield open_page
    assert not faults


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def get_scene_names(page):
    return page.locator("main > section:not([hidden]) h3").all_text_contents()


def capture_pixels(view):
    """Return what an element shows, as RGB."""
    view.evaluate("view => view.scrollIntoView({block: 'center'})")
    view.evaluate("view => Promise.all([...view.querySelectorAll('img')].map(i => i.decode()))")
    image = cv2.imdecode(np.frombuffer(view.screenshot(), np.uint8), cv2.IMREAD_COLOR)
    return image[..., ::-1].astype(int)


def evaluate(root, masks, out):
    options = "--masks", masks, "--truth", "truth", "--coding", "binary", "--out", out
    return run("Evaluate", *options, cwd=root)[0]


@needs_browser
def test_the_report_names_its_origin_and_is_searched_and_sorted(trained, show):
    page = show(trained.root / "out/report.html")
    summary = read_rows(trained.root / "out/summary.csv")
    record = json.loads((trained.root / "out/run.json").read_text())
    origin = page.inner_text("#origin")
    cloudy = sum(row["tag"] == "cloudy" for row in read_rows(trained.root / "tags.csv"))
    for text in record["refiner"]["sha256"][:12], f"{cloudy} cloudy", "tags.csv", "steps\xa02":
        assert text in origin

    def sort_by(column, sign):
        return [row["scene"] for row in sorted(summary, key=lambda row: sign * float(row[column]))]

    assert get_scene_names(page) == sort_by("doubt", -1)
    for order, expected in (
        ("most cloud", sort_by("cloud_cover", -1)),
        ("least cloud", sort_by("cloud_cover", 1)),
        ("name", ["a", "b", "c", "clear"]),
    ):
        page.select_option("#order", label=order)
        assert get_scene_names(page) == expected
    page.fill("#search", "C")
    assert (get_scene_names(page), page.inner_text("#shown")) == (["c", "clear"], "2 of 4")
    page.locator("main summary:visible").first.click()
    assert page.locator("figcaption:visible", has_text="Fused probability").count() == 1


@needs_browser
def test_the_accuracy_heads_the_output_and_the_report_with_the_changes(project, show):
    assert "Accuracy from" not in (project.root / "out/report.html").read_text()
    assert "200 test points" in (project.root / "out/report.html").read_text()
    truth = read(project.root / "truth/a.tif") > 0
    pixels = np.random.default_rng(0).integers(512, size=(60, 2)).tolist()
    rows = "".join(f"a,{x},{y},{'cloud' if truth[y, x] else 'clear'},test\n" for y, x in pixels)
    (project.root / "points.csv").write_text(f"scene,x,y,label,split\n{rows}")
    output = project.build("--points", "points.csv")
    accuracy = json.loads((project.root / "out/accuracy.json").read_text())
    mask, expected = (x[*np.transpose(pixels)] for x in (project.read_layer("a") == 1, truth))
    f1 = accuracy["run"]["f1"]
    assert f1["estimate"] == pytest.approx(compute_f1(mask, expected))
    text = f"{f1['estimate']:.3f} ({f1['low']:.3f} to {f1['high']:.3f})"
    page = show(project.root / "out/report.html")
    assert text in page.inner_text("h1 + #accuracy")
    assert text in output
    changes = accuracy["changes"]
    page.select_option("#order", label="most change")
    name = get_scene_names(page)[0]
    assert name == max(changes, key=lambda x: changes[x]["added"] + changes[x]["removed"])
    card = page.locator("main section").first
    assert f"added {100 * changes[name]['added']:.1f}" in card.inner_text()
    assert not card.locator("img.change").is_visible()
    page.check("#change")
    assert card.locator("img.change").evaluate("x => x.decode().then(() => x.checkVisibility())")


@needs_browser
def test_the_report_says_why_the_start_was_kept_and_lists_unused_tags(project, show, monkeypatch):
    row = {"scene": "a", "x": 0, "y": 0, "size": 8, "tag": "clear", "cloud_cover": 1}
    rows = [row | {"status": status} for status in ("set aside: <b>unlike</b> others", "used")]

    def render_rejected_run(report):
        evidence = replace(report.evidence, kept_start="F1 fell.")
        return render_report(replace(report, evidence=evidence, contradicted=rows))

    monkeypatch.setattr("cloudtag.pipeline.steps.report.render_report", render_rejected_run)
    (project.root / "out/report.html").unlink()
    project.build()
    page = show(project.root / "out/report.html")
    assert "F1 fell." in page.inner_text("h1 + #kept-start")
    assert page.locator("#unused td:last-child").all_inner_texts() == ["<b>unlike</b> others"]
    assert page.locator("#contradicted a").count() == 1


@needs_browser
def test_a_crop_shows_its_region_pixel_for_pixel(trained, show):
    page = show(trained.root / "out/report.html")
    scene = cloudtag.open_scene(trained.root / "scenes/a.tif")
    page.uncheck("#outlines")
    crop = (
        page.locator("main section", has=page.get_by_role("heading", name="a", exact=True))
        .locator(".crop")
        .first
    )
    x, y = (int(part.split()[-1]) for part in crop.locator("figcaption").text_content().split(","))
    region = np.s_[y : y + 192, x : x + 192]
    plain, masked = crop.locator(".view").all()
    bands = {band: scene.read(band)[region] for band in scene.bands}

    def measure_distance(view, expected):
        """Under the caption. A view may lie between two of the screen's pixels."""
        shown = capture_pixels(view)
        parts = (shown[down:, across:][24:190, :190] for down in (0, 1) for across in (0, 1))
        return min(abs(part - expected[24:190, :190]).mean() for part in parts)

    assert (
        measure_distance(plain, render_true_colour(bands))
        < 5
        < measure_distance(plain, render_false_colour(bands))
    )
    red, green, _ = capture_pixels(masked)[:192, :192].transpose(2, 0, 1)
    is_thick = trained.read_layer("a", "classes")[region] == THICK
    assert (red - green)[is_thick].mean() > 50 > (red - green)[~is_thick].mean()
    page.uncheck("#cloud")
    page.uncheck("#shadow")
    assert measure_distance(masked, render_true_colour(bands)) < 5
    page.check("#false")
    assert measure_distance(plain, render_false_colour(bands)) < 5


@needs_browser
def test_contradicted_tags_are_outlined_where_they_lie(trained, show):
    page = show(trained.root / "out/report.html")
    listed = read_rows(trained.root / "out/contradicted-tags.csv")
    page.fill("#search", "no such scene")
    page.click("#contradicted summary")
    page.locator("#contradicted a").first.click()
    card = page.locator(":target")
    own = [x for x in listed if x["scene"] == listed[0]["scene"]]
    assert card.locator("h3").text_content() == own[0]["scene"]
    view = card.locator(".view").first.bounding_box()
    for outline, row in zip(card.locator(".contradicted").all(), own, strict=True):
        box = outline.bounding_box()
        zoom = 512 / view["width"]
        shown = [
            zoom * length for length in (box["x"] - view["x"], box["y"] - view["y"], box["width"])
        ]
        assert shown == pytest.approx([int(row[key]) for key in ("x", "y", "size")], abs=1)


@needs_browser
def test_the_evaluation_shows_scenes_classes_and_what_it_could_not_score(project, show):
    truth = project.root / "truth"
    (truth / "c.tif").write_bytes(b"cut short")
    shutil.copy(truth / "a.tif", truth / "<b>lone.tif")
    assert evaluate(project.root, "out/classes", "scores") == 1
    page = show(project.root / "scores/evaluation.html")
    metrics = json.loads((project.root / "scores/metrics.json").read_text())
    reasons = dict(x.split(": ", 1) for x in page.locator("#unscored li").all_inner_texts())
    assert reasons.keys() == {"c", "clear", "<b>lone"}
    assert ("c.tif" in reasons["c"], "--truth" in reasons["clear"]) == (True, True)
    assert f"{metrics['pooled']['classes']['clear']['iou']:.3f}" in page.inner_text("#classes")
    page.select_option("#order", label="lowest F1")
    assert get_scene_names(page) == sorted("ab", key=lambda name: metrics["scenes"][name]["f1"])
    page.fill("#search", "a")
    scene = cloudtag.open_scene(project.root / "scenes/a.tif")
    expected = render_true_colour({band: scene.read(band) for band in scene.bands})
    shown, errors = np.array_split(capture_pixels(page.locator(".pair:visible")), 2, axis=1)
    small = [
        cv2.resize(np.uint8(x), (16, 16), interpolation=cv2.INTER_AREA)
        for x in (shown, expected, errors)
    ]
    assert cv2.absdiff(*small[:2]).mean() < 6 < cv2.absdiff(*small[1:]).mean()


def test_false_colour_reads_an_unused_band_only_where_that_is_cheap(stored_model, tmp_path):
    card, arrays = read_model(stored_model)
    bands = (*card.bands[:3], "swir2")
    write_model(tmp_path / "model", replace(card, bands=bands, optional_bands=()), arrays)
    image, _ = demo.generate_cloudy_scene(0, 256)
    for name, copies in ("small", (1, 1, 1)), ("large", (1, 1, 17)):
        write(
            tmp_path / f"scenes/{name}.tif",
            np.tile(image[[0, 1, 2, 3, 3]], copies),
            (*bands, "nir"),
        )
    assert run("PredictMasks", "--scenes", "scenes", "--model", "model", cwd=tmp_path)[0] == 0
    outputs = Outputs(tmp_path / "cloudtag-out")
    small, large = (
        outputs.read_metadata(f"report/{name}.jpg", Sheet) for name in ("small", "large")
    )
    assert (small.scene.count, large.scene.count, large.crops[0].count) == (4, 3, 4)
    shown = cv2.imread(str(outputs.root / "report/small.jpg"))[:, -256:, ::-1]
    assert cv2.absdiff(shown, render_false_colour(dict(zip(BANDS, image, strict=True)))).mean() < 5


def test_an_evaluation_moves_to_kept_when_its_masks_change(trained, tmp_path):
    image = np.stack([cloudtag.open_scene(trained.root / "scenes/a.tif").read(x) for x in BANDS])
    write(tmp_path / "truth/a.tif", read(trained.root / "truth/a.tif")[:128, :128])
    write(tmp_path / "a.tif", image[:, :128, :128], BANDS)
    write(tmp_path / "b.tif", image[:, 128:256, :128], BANDS)
    out = tmp_path / "out"

    def predict(scene, *more):
        options = "--scenes", scene, "--model", trained.root / MODEL, "--out", out, *more
        assert run("PredictMasks", *options, cwd=tmp_path)[0] == 0

    def read_evaluation(directory):
        files = [
            *directory.glob("metrics.*"),
            *directory.glob("evaluation.html"),
            *directory.glob("evaluation/*"),
        ]
        return {file.relative_to(directory): file.read_bytes() for file in files}

    predict("a.tif")
    for buffer, kept in (3, "kept"), (6, "kept/2"):
        assert evaluate(tmp_path, "out/masks", out) == 0
        before = read_evaluation(out)
        if buffer == 3:  # another scene's mask changes no score
            predict("b.tif")
            assert (read_evaluation(out), len(before)) == (before, 5)
        predict("a.tif", "--buffer", buffer)
        assert (read_evaluation(out), read_evaluation(out / kept)) == ({}, before)
