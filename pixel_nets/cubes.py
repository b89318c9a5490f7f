"""Schedule a `Predictor` over the dates and blocks of a lazy xarray cube."""

from dataclasses import astuple, dataclass, replace

import numpy as np
import xarray as xr

from cloudtag.data.grid.nodata import NODATA
from cloudtag.data.grid.resampling import get_source_box
from cloudtag.data.grid.tiling import WINDOW
from cloudtag.data.grid.windows import Box, LazyRaster
from cloudtag.data.labels.codings import CLASS_NAMES, MASK_NAMES
from cloudtag.data.scenes import subsampling
from cloudtag.data.scenes.cubes.series import SceneSeries
from cloudtag.data.scenes.scene import Scene
from cloudtag.fusion.layers import create_mask_layers
from cloudtag.fusion.settings import MaskSettings
from cloudtag.pixel_nets.prediction import Predictor
from cloudtag.pixel_nets.runtime import LoadedModel

_WORKING_PIXEL = np.dtype([("probability", "f4"), ("encoded", "u1", 3)], align=True)
_PIXEL = np.dtype([("probability", "f4"), ("mask", "u1"), ("classes", "u1")], align=True)
_ATTRIBUTES: dict[str, dict[str, object]] = {
    "mask": {"nodata": NODATA, "flag_values": [0, 1], "flag_meanings": " ".join(MASK_NAMES)},
    "classes": {
        "nodata": NODATA,
        "flag_values": [0, 1, 2, 3],
        "flag_meanings": " ".join(CLASS_NAMES),
    },
    "probability": {"nodata": np.nan, "long_name": "cloud probability"},
}


def predict_cube(
    model: LoadedModel, series: SceneSeries, settings: MaskSettings, resolution: float | None
) -> xr.Dataset:
    """Return the mask, the classes and the probability of a cube.

    Args:
        model: The model.
        series: The cube's dates.
        settings: The threshold and the buffer.
        resolution: The working pixel size in metres, or None for the model's.
    """
    model = model.select_bands(series.bands, series.values)
    bounds = series.grid.bounds
    working_bounds = model.get_working_bounds(series, resolution)
    tasks = _BlockTasks(model, settings, resolution, bounds, working_bounds)
    upstream = None
    get_context = tasks.get_network_context
    if working_bounds != bounds or settings.margin:
        # Adjacent blocks then need the same network output, so it gets tasks of its own.
        chunks = _split_into_blocks(working_bounds)
        output = series.map_blocks(
            tasks.run_network, model.bands, chunks, get_context, _WORKING_PIXEL
        )
        upstream = output, tasks.get_working_box
        get_context = tasks.pad_by_buffer
    pixels = series.map_blocks(
        tasks.mask_block, model.bands, _split_into_blocks(bounds), get_context, _PIXEL, upstream
    )
    return series.cube.build_dataset(
        {
            name: (pixels.map_blocks(_get_field, name, dtype=_PIXEL[name]), attributes)
            for name, attributes in _ATTRIBUTES.items()
        }
    )


@dataclass(frozen=True)
class _BlockTasks:
    """The functions of the dask graph, for images of `bounds`."""

    model: LoadedModel
    settings: MaskSettings
    resolution: float | None
    bounds: Box
    working_bounds: Box

    def get_network_context(self, block: Box) -> Box:
        """Return the cube's pixels on which a block of the working grid depends."""
        extents = self.model.inference.find_windows(block, self.working_bounds).values()
        corners = np.array(
            [astuple(self.model.get_context(x, self.working_bounds)) for x in extents]
        )
        context = Box(*corners[:, :2].min(0).tolist(), *corners[:, 2:].max(0).tolist())
        if self.bounds == subsampling.TILE_BOUNDS:
            context = context.pad(subsampling.REACH) & self.working_bounds
        return get_source_box(context, self.bounds, self.working_bounds)

    def pad_by_buffer(self, block: Box) -> Box:
        return block.pad(self.settings.margin) & self.bounds

    def get_working_box(self, block: Box) -> Box:
        return get_source_box(self.pad_by_buffer(block), self.working_bounds, self.bounds)

    def run_network(self, scene: Scene, working_block: Box) -> np.ndarray:
        predictor = Predictor.create(self.model, scene, self.resolution)
        cloud, encoded = self.model.encode(predictor.predict_working_window(working_block))
        pixels = np.empty(working_block.shape, _WORKING_PIXEL)
        pixels["probability"] = np.minimum(cloud, 1)
        pixels["encoded"] = np.moveaxis(encoded, 0, -1)
        return pixels

    def mask_block(self, scene: Scene, block: Box, output: np.ndarray | None = None) -> np.ndarray:
        """Return the pixels of `block`. `output` is `run_network`'s result for its working box."""
        predictor = Predictor.create(self.model, scene, self.resolution)
        if output is not None:
            encoded = np.moveaxis(output["encoded"], -1, 0).copy()
            origin = self.get_working_box(block)
            stored = LazyRaster(
                self.working_bounds, lambda box: encoded[:, *box.make_relative_to(origin).slices]
            )
            predictor = replace(predictor, stored=stored)
        context = self.pad_by_buffer(block)
        prediction = predictor.predict_window(context)
        inside = block.make_relative_to(context).slices
        pixels = np.empty(block.shape, _PIXEL)
        layers = create_mask_layers(prediction.encoded, self.settings)
        pixels["mask"], pixels["classes"], _ = layers[:, *inside]
        if output is not None and self.working_bounds == self.bounds:
            pixels["probability"] = output["probability"][inside]  # not rounded to percent
        else:
            pixels["probability"] = prediction.cloud[inside]
        return pixels


def _split_into_blocks(bounds: Box) -> list[tuple[int, ...]]:
    return [tuple(np.diff([*range(0, x, WINDOW), x]).tolist()) for x in bounds.shape]


def _get_field(pixels: np.ndarray, name: str) -> np.ndarray:
    return pixels[name].copy()
