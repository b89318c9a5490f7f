"""A trained segmenter, ready to mask scenes and arrays."""

import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from cloudtag.data.errors import (
    ModelError,
    OptionError,
    describe_missing_package,
    spell_as_keywords,
)
from cloudtag.data.grid.tiling import WINDOW, Tiling
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.files import get_file_signature
from cloudtag.data.resources import get_thread_count, limit_resources
from cloudtag.data.scenes.arrays import open_array
from cloudtag.data.scenes.pixel_size import Gridded
from cloudtag.engine.coarse_to_fine import MAX_SINGLE_PASS_PIXELS
from cloudtag.engine.inference import TiledInference
from cloudtag.engine.model_file import GRAPH, Arrays, ModelCard, read_model
from cloudtag.engine.optional_bands import ABSENT, pad_missing_bands
from cloudtag.fusion.layers import create_mask_layers
from cloudtag.fusion.settings import MaskSettings
from cloudtag.pixel_nets.prediction import Predictor
from cloudtag.pixel_nets.registry import NETS, READY_MODEL, is_graph_only
from cloudtag.pixel_nets.runtime import LoadedModel, StoredNetwork

if TYPE_CHECKING:
    import xarray as xr

    from cloudtag.data.scenes.cubes.series import Factor


@dataclass(frozen=True)
class Prediction:
    """What `Model.predict` returns for an array.

    Attributes:
        mask: (H, W) uint8: 0 clear, 1 cloud, 255 nodata.
        classes: (H, W) uint8: 0 clear, 1 thick cloud, 2 thin cloud, 3 shadow, 255 nodata.
        probability: (H, W) float32 cloud probability from 0 to 1, with NaN for nodata.
    """

    mask: np.ndarray
    classes: np.ndarray
    probability: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Model(LoadedModel):
    """A loaded model. `path`, `device` and `weights` are the arguments of `load_model`."""

    path: Path
    device: str
    weights: Path | None
    file_signature: str

    def get_verified_path(self) -> Path:
        """Return `path`, for a task that loads the model again. It must hold this model still."""
        if get_file_signature(self.path) != self.file_signature:
            raise ModelError(
                f"{self.path}: was changed or deleted after load_model read it. Load it again."
            )
        return self.path

    @overload
    def predict(
        self,
        array: np.ndarray,
        bands: Sequence[str],
        threshold: float = 0.5,
        buffer: int = 0,
        *,
        shadow_threshold: float = 0.5,
        shadow_buffer: int = 0,
        scale: float | Sequence[float] | None = None,
        offset: float | Sequence[float] | None = None,
        resolution: float | None = None,
        threads: int | None = None,
    ) -> Prediction: ...

    @overload
    def predict(
        self,
        array: "xr.DataArray | xr.Dataset",
        bands: Sequence[str] | None = None,
        threshold: float = 0.5,
        buffer: int = 0,
        *,
        shadow_threshold: float = 0.5,
        shadow_buffer: int = 0,
        scale: "Factor" = None,
        offset: "Factor" = None,
        resolution: float | None = None,
        threads: int | None = None,
    ) -> "xr.Dataset": ...

    @spell_as_keywords()
    def predict(
        self,
        array: Any,
        bands: Sequence[str] | None = None,
        threshold: float = 0.5,
        buffer: int = 0,
        *,
        shadow_threshold: float = 0.5,
        shadow_buffer: int = 0,
        scale: "Factor" = None,
        offset: "Factor" = None,
        resolution: float | None = None,
        threads: int | None = None,
    ) -> "Prediction | xr.Dataset":
        """Mask a NumPy array or an xarray cube.

        Args:
            array: A (bands, H, W) array, in which NaN is nodata. Or a cube: a DataArray with a
                `band` dimension, or a Dataset of bands.
            bands: A name for each band. A cube may state its own.
            threshold: The probability from which a pixel is cloud.
            buffer: The number of pixels by which the cloud is dilated.
            shadow_threshold: The probability from which a pixel without cloud is shadow.
            shadow_buffer: The number of pixels by which the shadow is dilated.
            scale: With `offset`, converts values to reflectance. It overrides a cube's attributes.
            offset: Is added after `scale`. Each is one number, or one for each band.
            resolution: In metres. For a cube with a CRS, the working pixel size. For any other
                input, its own pixel size, from which the model chooses the working one.
            threads: The most threads that compute. A lazy cube runs on dask's scheduler instead.

        Returns:
            For an array, a `Prediction`. For a cube, a Dataset of `mask`, `classes` and
            `probability`, which is lazy if the cube is.
        """
        for name, value in (("threshold", threshold), ("shadow_threshold", shadow_threshold)):
            if not 0 < value < 1:
                raise OptionError(f"{name} must be in (0, 1), got {value}.")
        sizes = {"buffer": buffer, "shadow_buffer": shadow_buffer}
        for name, value in (
            sizes | {"resolution": resolution or 0, "threads": threads or 0}
        ).items():
            if not 0 <= value < np.inf:
                raise OptionError(f"{name} must be finite and at least 0, got {value}.")
        settings = MaskSettings(threshold, buffer, shadow_threshold, shadow_buffer)
        arguments = scale, offset, resolution, self.card.values, self.card.stretch
        if hasattr(array, "coords"):
            # xarray is optional, and slow to import.
            from cloudtag.data.scenes.cubes.series import SceneSeries
            from cloudtag.pixel_nets.cubes import predict_cube

            series = SceneSeries.open(array, bands, *arguments)
            self._warn_of_pixel_size(series, resolution)
            with limit_resources(threads):
                return predict_cube(self, series, settings, resolution if series.grid.crs else None)
        if bands is None:
            raise OptionError("An array needs bands, a name for each layer.")
        scene = open_array(array, bands, *arguments)
        self._warn_of_pixel_size(scene, resolution)
        with limit_resources(threads):
            return _predict_in_memory(Predictor.create(self, scene), settings)

    def _warn_of_pixel_size(self, scene: Gridded, resolution: float | None) -> None:
        for note in self.validate_pixel_size(scene, resolution):
            warnings.warn(f"{scene.path}: {note}.", stacklevel=4)


def _predict_in_memory(predictor: Predictor, settings: MaskSettings) -> Prediction:
    bounds = predictor.scene.grid.bounds
    working_bounds = predictor.working_bounds
    # Each task needs about one new window of the network, and finds the adjacent ones cached.
    window_size = predictor.model.inference.create_tiling(working_bounds).window
    cache_capacity = 3 * working_bounds.convert_to_cells(window_size).right + get_thread_count()
    predictor = replace(predictor, cache_capacity=cache_capacity)
    predictor = predictor.share_reads(predictor.model.inference.create_tiling(working_bounds))
    tiling = Tiling(bounds, round(window_size * min(bounds.right / working_bounds.right, 1)))
    layers = np.empty((3, *bounds.shape), np.uint8)
    probability = np.empty(bounds.shape, np.float32)

    def predict(window: Box) -> None:
        prediction = predictor.predict_window(window)
        probability[window.slices] = prediction.cloud
        encoded = prediction.encoded
        layers[:, *window.slices] = (
            encoded if settings.margin else create_mask_layers(encoded, settings)
        )

    with predictor.model.shared_threads(), ThreadPoolExecutor(get_thread_count()) as pool:
        list(pool.map(predict, tiling.list_windows()))
    # A buffer extends across windows.
    mask, classes, _ = create_mask_layers(layers, settings) if settings.margin else layers
    return Prediction(mask, classes, probability)


def load_model(
    path: str | PathLike[str] | None = None,
    device: str = "auto",
    weights: str | PathLike[str] | None = None,
) -> Model:
    """Load a model.

    Args:
        path: A model file. None selects the ready model.
        device: "auto", "cpu", or the name of a torch device such as "cuda:0".
        weights: A local copy of the frozen backbone of a cloud-adapter model.
    """
    file = READY_MODEL if path is None else Path(path).absolute()
    weights_file = Path(weights).absolute() if weights else None
    file_signature = get_file_signature(file)
    card, arrays = read_segmenter(file)
    device = "cpu" if is_graph_only(card) else device
    network = StoredNetwork(file, card, arrays, device, weights_file)
    try:
        runner = network.runner
    except ModuleNotFoundError as error:
        raise ModelError(f"{file}: {describe_missing_package(error)}") from error
    is_local = NETS[card.network].is_local
    inference = TiledInference(
        network.run,
        len(card.classes),
        max(card.window, WINDOW) if is_local else card.window,  # or margins would dominate
        is_local,
        runner.has_fixed_size,
        card.margin,
        partial(pad_missing_bands, bands=card.inputs, inputs=card.inputs, fill_value=ABSENT),
        network.prepare,
        card.mirrors_small_scenes,
    )
    return Model(
        card,
        inference,
        runner.shared_threads,
        # Only the ready model, and those adapted from it, have learnt several pixel sizes.
        MAX_SINGLE_PASS_PIXELS if is_local and card.finest_resolution else np.inf,
        path=file,
        device=device,
        weights=weights_file,
        file_signature=file_signature,
    )


def read_segmenter(path: Path) -> tuple[ModelCard, Arrays]:
    card, arrays = read_model(path)
    if card.network not in NETS:
        raise ModelError(
            f"{path}: holds a {card.network}, which is none of {', '.join(NETS)}. Give a file "
            "that TrainSegmenter wrote, such as models/fast.safetensors."
        )
    return card, arrays


def export_onnx(path: Path, weights: Path | None) -> bytes:
    """Return the ONNX file of the model at `path`, whose frozen backbone may be in `weights`."""
    card, arrays = read_segmenter(path)
    if is_graph_only(card):
        return arrays[GRAPH].tobytes()

    from cloudtag.pixel_nets.export import export_graph
    from cloudtag.pixel_nets.storage import restore_network

    return export_graph(restore_network(path, card, arrays, weights))
