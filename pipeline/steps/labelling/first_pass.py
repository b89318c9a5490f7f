"""SpecMCD on one scene. Each step reads stores, calls functions of arrays, and writes a store.

A step takes the scene's `stores`, or the `run` and the scene's `name`; `compute` runs its tasks.
"""

from dataclasses import replace

import numpy as np

from cloudtag.data.grid.cells import CELL, compute_cell_means
from cloudtag.data.grid.compute import Compute
from cloudtag.data.grid.previews import Preview
from cloudtag.data.grid.stores import ZarrRaster, write_raster
from cloudtag.data.grid.tiling import Tiling
from cloudtag.data.grid.windows import Box
from cloudtag.data.scenes.working_grid import create_working_reader
from cloudtag.fusion.layers import encode
from cloudtag.fusion.probability import fuse_maps
from cloudtag.fusion.threshold import compute_adaptive_threshold, compute_first_pass_probability
from cloudtag.pipeline.execution.model_cache import get_cached_scene_net
from cloudtag.pipeline.state.stores import SceneStores
from cloudtag.pipeline.steps.labelling.run import LabellingRun
from cloudtag.scene_nets.maps import CONTEXT, SCALES, pool_scene_maps
from cloudtag.spectral import thickness


def ingest_scene(run: LabellingRun, name: str, compute: Compute) -> None:
    """Store the reflectance on the working grid, with nodata as NaN in all bands."""
    stores = run.get_stores(name)
    scene = run.open_scene(name)
    tiling = stores.tiling
    band_count = len(stores.bands)
    read = create_working_reader(scene, stores.bands, tiling.bounds)
    with stores.write_store("ingest") as (directory, _):
        preview = Preview(directory, tiling, band_count)
        write_raster(
            compute, directory / "result", tiling, preview.wrap_reader(read), band_count, np.float16
        )
        scene.validate_max_reflectance(preview.read_maximum())
        run.plan.scenes[name].require_unchanged()


def map_scene(run: LabellingRun, name: str, compute: Compute) -> None:
    """Store the scene net's cell map and its 64, 128 and 256 px maps, in cells."""
    stores = run.get_stores(name)
    image = stores.open_raster("ingest")
    cell_map = get_cached_scene_net(run.scene_net_file, run.config.device)

    def predict_cells(cells: Box) -> np.ndarray:
        return cell_map(image.read(cells.convert_to_pixels(CELL) & image.bounds), stores.bands)[
            None
        ]

    def pool_scales(cells: Box) -> np.ndarray:
        return pool_scene_maps(cloud.read(cells)[0])

    with stores.write_store("maps") as (directory, _):
        cells = stores.tiling.convert_to_cells()
        wide = _get_wide_cell_tiling(stores.tiling)
        cloud = write_raster(
            compute, directory / "cells", cells, predict_cells, 1, np.float32, CONTEXT // CELL, 0.95
        )
        write_raster(
            compute,
            directory / "result",
            wide,
            pool_scales,
            4,
            np.float32,
            max(SCALES) // CELL,
            0.05,
        )


def estimate_thickness(stores: SceneStores, compute: Compute) -> None:
    """Store the thickness of dense cloud and that of large-area cloud."""
    image, maps = map(stores.open_raster, ("ingest", "maps"))
    settings = stores.method.thickness
    tiling = stores.tiling
    blue = stores.bands.index("blue")

    def read_thickness(box: Box) -> np.ndarray:
        return thickness.compute_thickness(*image.read(box, slice(blue, blue + 2)))

    def read_cell_means(cells: Box) -> np.ndarray:
        return compute_cell_means(read_thickness(cells.convert_to_pixels(CELL) & image.bounds))[
            None
        ]

    def compute_levels(cells: Box) -> np.ndarray:
        return thickness.estimate_clear_levels(means.read(cells)[0], maps.read(cells)[0], settings)

    def refine_thickness(box: Box) -> np.ndarray:
        excess = read_thickness(box) - levels.read_as_pixels(box)
        return thickness.compute_refined_thickness(
            excess, maps.read_as_pixels(box, slice(2)), settings
        )

    with stores.write_store("thickness") as (directory, _):
        cells = tiling.convert_to_cells()
        wide = _get_wide_cell_tiling(tiling)
        reach = 3 * max(settings.wide_sigmas)
        means = write_raster(
            compute,
            directory / "means",
            cells,
            read_cell_means,
            1,
            np.float32,
            progress_fraction=0.2,
        )
        levels = write_raster(
            compute, directory / "levels", wide, compute_levels, 2, np.float32, round(reach), 0
        )
        result = ZarrRaster.create(directory / "result", tiling, 2, np.float16)
        compute(
            *tiling.create_blend_tasks(
                refine_thickness, result.write, settings.svd_margin
            ).values(),
            progress_fraction=0.8,
        )


def fuse_probabilities(stores: SceneStores, compute: Compute) -> None:
    """Store the fused probability and the dense map's weight, and count the boundary pixels."""
    image, maps, refined = map(stores.open_raster, ("ingest", "maps", "thickness"))
    settings = stores.method.fusion

    def fuse_window(box: Box) -> np.ndarray:
        valid = ~np.isnan(image.read(box, slice(1))[0])
        thicknesses = refined.read(box)
        gradient = thickness.compute_gradient_magnitude(thicknesses[0])
        layers = fuse_maps(maps.read_as_pixels(box), thicknesses, gradient, valid, settings)
        preview.write(box, np.stack([thicknesses[0], gradient, layers[0]]))
        return layers

    def write_window(window: Box, layers: np.ndarray) -> list[int]:
        result.write(window, layers[:2])
        return [int(np.count_nonzero(layer > 0)) for layer in layers[2:]]

    with stores.write_store("fusion") as (directory, metadata):
        preview = Preview(directory, stores.tiling, 3)
        result = ZarrRaster.create(directory / "result", stores.tiling, 2, np.float16)
        counts = compute(
            *stores.tiling.create_tasks(
                fuse_window, write_window, round(4 * settings.gradient_sigma)
            )
        )
        metadata.boundary, metadata.inside = np.concatenate(counts).sum(axis=0).tolist()


def apply_threshold(stores: SceneStores, compute: Compute) -> None:
    """Store the first pass's encoded probabilities, and the scene's adaptive threshold."""
    fused, refined = map(stores.open_raster, ("fusion", "thickness"))
    method = stores.method
    counts = stores.read_metadata("fusion")
    threshold = compute_adaptive_threshold(counts.boundary, counts.inside, method.threshold)

    def encode_window(box: Box) -> np.ndarray:
        probability, denseness = fused.read(box)
        cloud = compute_first_pass_probability(probability, denseness, threshold, method.threshold)
        return encode(cloud, refined.read(box, slice(1))[0] < method.thickness.thick_from)

    with stores.write_store("first") as (directory, metadata):
        reach = method.threshold.reach
        write_raster(
            compute, directory / "result", stores.tiling, encode_window, 3, np.uint8, reach
        )
        metadata.threshold = threshold


def _get_wide_cell_tiling(tiling: Tiling) -> Tiling:
    """Return a tiling of cells in windows of `tiling.window` cells, for wide filters."""
    return replace(tiling.convert_to_cells(), window=tiling.window)
