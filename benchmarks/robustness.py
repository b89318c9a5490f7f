"""Kinds of error that pooled scores hide: missed opaque cloud, wide shadows, shifts and seams."""

import json
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import rasterio

import cloudtag
from benchmarks.runs import read_band
from benchmarks.scene_sets import MIN_CLOUD_COVER, SceneSet, read_run_classes
from benchmarks.trial import Row, Trial, write_raster
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.sources import Source
from cloudtag.data.labels.codings import NODATA, SHADOW, THICK, THIN, convert_to_fractions, decode
from cloudtag.data.scenes.metadata import read_groups
from cloudtag.review.evaluation.scores import compute_cloud_scores, compute_confusion_matrix

_SPARCS_BANDS = ("blue", "green", "red", "swir1")
_SEAM_SHIFT = 256
_INNER_DISTANCE = 128
_LATTICE_BLOCK = 32
_OPAQUE_BLUE = 0.4
_SCL_SHADOW = 3
_SCL_CLOUD = 9
_BRIGHT_SCENE = "LC82010332014105"
_BRIGHT_WINDOW = Box(0, 400, 600, 1000)
_LANDSAT_7_PATTERN = "LE07_L1TP_*"
_LANDSAT_7_BANDS = 1, 2, 3, 5
_SUN_ELEVATION = 60


def measure_opaque(trial: Trial) -> Iterator[Row]:
    scenes = trial.sets["earth-search"]
    out = trial.review_masks("earth-search")
    yield "`earth-search`, F1 against SCL", scenes.compute_figures(out)["f1"]
    classes = []
    for name, scl in scenes.truth.items():
        is_opaque = (scenes.open(name).read("blue") > _OPAQUE_BLUE) & (read_band(scl) == _SCL_CLOUD)
        classes.append(read_run_classes(out, name)[is_opaque])
    is_missed = ~np.isin(np.concatenate(classes), (THICK, THIN, NODATA))
    yield "Its opaque cloud that is called clear or shadow, %", 100 * is_missed.mean()


def measure_shadows(trial: Trial) -> Iterator[Row]:
    (product,) = trial.corpus.glob("full-size/*.SAFE")
    (path,) = trial.predict_masks("full-size", SceneSet(product)).glob("classes/*.tif")
    is_found = read_band(path)[::2, ::2] == SHADOW
    is_shadow = read_band(next(product.rglob("*_SCL_20m.jp2"))) == _SCL_SHADOW
    yield "`full-size`, SCL's shadow that is found", is_found[is_shadow].mean()
    yield "Our shadow there that SCL marks too", is_shadow[is_found].mean()


def measure_calibration(trial: Trial) -> Iterator[Row]:
    """The mean gap between the stated probability and the truth's cloud fraction, in ten bins."""
    scenes = trial.sets["sparcs"]
    out = trial.predict_masks("sparcs", scenes)
    gaps = np.zeros(11)
    pixel_count = 0
    for name, truth in scenes.truth.items():
        percent = read_band(out / "probability" / f"{name}.tif").ravel()
        is_cloud = decode(read_band(truth), "sparcs", None).ravel() == THICK
        gaps += np.bincount(percent // 10, (percent + 0.5) / 100 - is_cloud, 11)
        pixel_count += percent.size
    yield "`sparcs`, calibration error", float(np.abs(gaps).sum() / pixel_count)


def measure_uncalibrated(trial: Trial) -> Iterator[Row]:
    scenes = trial.sets["sparcs"]
    directory = trial.work / "scenes/uncalibrated"
    for name in scenes.names:
        with rasterio.open(scenes.scenes / f"{name}.tif") as scene:
            write_raster(directory / f"{name}.tif", scene.read().astype(np.uint16), _SPARCS_BANDS)
    out = trial.predict_masks("uncalibrated", replace(scenes, scenes=directory), "--uncalibrated")
    yield "`sparcs` as bare counts, `--uncalibrated`, F1", scenes.compute_figures(out)["f1"]


def measure_saturated(trial: Trial) -> Iterator[Row]:
    """Part of a SPARCS scene with bright cloud, as the 8-bit counts of a real Landsat 7 product."""
    (source,) = trial.data.glob(f"sparcs/scenes/{_BRIGHT_SCENE}*.tif")
    (metadata,) = trial.data.glob(f"products/{_LANDSAT_7_PATTERN}/*_MTL.txt")
    directory = trial.work / "scenes/saturated"
    product = metadata.parent.name
    image = cloudtag.open_scene(source).read_stack(_SPARCS_BANDS, _BRIGHT_WINDOW)
    groups = read_groups(Source(metadata))
    groups["IMAGE_ATTRIBUTES"]["SUN_ELEVATION"] = str(_SUN_ELEVATION)
    factors = groups["LEVEL1_RADIOMETRIC_RESCALING"]
    for number, reflectance in zip(_LANDSAT_7_BANDS, image, strict=True):
        gain, bias = (float(factors[f"REFLECTANCE_{x}_BAND_{number}"]) for x in ("MULT", "ADD"))
        counts = np.rint((reflectance * np.sin(np.radians(_SUN_ELEVATION)) - bias) / gain)
        path = directory / product / groups["PRODUCT_CONTENTS"][f"FILE_NAME_BAND_{number}"]
        write_raster(path, counts.clip(1, 255).astype(np.uint8)[None])
    (directory / product / f"{product}_MTL.json").write_text(
        json.dumps({"LANDSAT_METADATA_FILE": groups})
    )
    write_raster(directory / "plain.tif", image, _SPARCS_BANDS)
    truth = dict.fromkeys(("plain", product), trial.work / "saturated-truth.tif")
    classes = read_band(trial.data / "sparcs/truth" / source.name)
    write_raster(truth["plain"], classes[None, *_BRIGHT_WINDOW.slices])
    scenes = SceneSet(directory, truth, "sparcs")
    out = trial.review_masks("saturated", scenes)
    for title, name in zip(("plain", "saturated as by Landsat 7"), truth, strict=True):
        yield f"A bright SPARCS scene, {title}, F1", scenes.compute_figures(out, [name])["f1"]


def _predict_shifted(trial: Trial, shift: int) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield each SPARCS scene's mask, and that of the scene with `shift` px cut off, aligned."""
    scenes = trial.sets["sparcs"]
    whole = trial.predict_masks("sparcs", scenes)
    cut = trial.predict_masks(f"shift-{shift}", trial.copy_set("sparcs", _SPARCS_BANDS, shift))
    for name in scenes.names:
        before, after = (read_band(out / "masks" / f"{name}.tif") for out in (whole, cut))
        yield name, before[shift:, shift:], after


def measure_shifts(trial: Trial) -> Iterator[Row]:
    truth = trial.sets["sparcs"].truth
    scores = [
        compute_cloud_scores(compute_confusion_matrix(after, before))["f1"]
        for name, before, after in _predict_shifted(trial, 1)
        if (decode(read_band(truth[name]), "sparcs", None) == THICK).mean() > MIN_CLOUD_COVER
    ]
    yield "`sparcs` against itself moved by 1 px, F1 of the worst cloudy scene", min(scores)
    changed = [
        100 * (before != after)[_INNER_DISTANCE:, _INNER_DISTANCE:].mean()
        for _, before, after in _predict_shifted(trial, _SEAM_SHIFT)
    ]
    yield "256 px cut off, % of inner pixels changed in the worst scene", max(changed)


def measure_lattice(trial: Trial) -> Iterator[Row]:
    """The strongest checkerboard of 2 px in any whole, valid block of the runs so far."""
    size = _LATTICE_BLOCK
    strongest = 0.0
    for percent in map(read_band, trial.work.glob("*/probability/*.tif")):
        down, across = (length // size for length in percent.shape)
        blocks = 100 * convert_to_fractions(percent[: down * size, : across * size])
        phases = blocks.reshape(down, size // 2, 2, across, size // 2, 2).mean((1, 4))
        (a, b), (c, d) = phases.transpose(1, 3, 0, 2)
        strongest = max(strongest, float(np.nan_to_num(abs(a - b - c + d)).max()))
    yield "The strongest 2x2 lattice, in points of probability", strongest
