"""Match one scene's clouds to their shadows."""

from functools import partial

import numpy as np

from cloudtag.data.grid.compute import Compute
from cloudtag.data.grid.stores import write_raster
from cloudtag.data.grid.tiling import Tiling
from cloudtag.data.grid.windows import Box
from cloudtag.data.labels.codings import convert_to_fractions
from cloudtag.fusion import shadows
from cloudtag.pipeline.steps.labelling.run import LabellingRun
from cloudtag.spectral.rules import compute_log_infrared

_COARSE_WINDOW = 512


def match_shadows(run: LabellingRun, name: str, compute: Compute) -> None:
    """Store the cloud-to-shadow shift of the scene `name`, and the cast shadows, in cells."""
    stores = run.get_stores(name)
    scene = run.open_scene(name)
    image, first, thickness = map(stores.open_raster, ("ingest", "first", "thickness"))
    settings = stores.method.shadows
    cell = settings.cell
    coarse = Tiling(image.bounds.convert_to_cells(cell), _COARSE_WINDOW)

    def read_evidence(cells: Box) -> np.ndarray:
        box = cells.convert_to_pixels(cell) & image.bounds
        cloud = convert_to_fractions(first.read(box, slice(1)))[0]
        dense = thickness.read(box, slice(1))[0]
        light = compute_log_infrared(stores.split_bands(image.read(box)), stores.method.rules)
        return shadows.compute_evidence(cloud, dense, light, settings)

    def correlate_window(window: Box) -> np.ndarray:
        around = window.pad(settings.max_shift + 3 * settings.detail_sigma) & coarse.bounds
        core = np.zeros(around.shape, bool)
        core[window.make_relative_to(around).slices] = True
        return shadows.compute_match_sums(evidence.read(around), core, settings)

    def cast_window(cells: Box) -> np.ndarray:
        cloud, light = evidence.read(cells, slice(1, 3))
        return shadows.cast_shadows(cloud, light, shift, settings)

    if per_km := scene.sun.compute_shadow_shift(scene.grid) if scene.sun else None:
        zoom = coarse.bounds.right / scene.grid.width
        per_km = per_km[0] * zoom, per_km[1] * zoom
    with stores.write_store("shadows") as (directory, metadata):
        cells = stores.tiling.convert_to_cells(cell)
        evidence = write_raster(
            compute,
            directory / "evidence",
            cells,
            read_evidence,
            3,
            np.float16,
            progress_fraction=0.6,
        )
        total = np.sum(
            compute(
                *(partial(correlate_window, x) for x in coarse.list_windows()),
                progress_fraction=0.2,
            ),
            axis=0,
        )
        shift = shadows.find_best_shift(total, per_km, settings)
        margin = shadows.compute_cast_margin(shift, settings)
        write_raster(compute, directory / "result", coarse, cast_window, 3, np.float16, margin, 0.2)
        metadata.shadow_shift = (cell * shift[0], cell * shift[1]) if shift else None
