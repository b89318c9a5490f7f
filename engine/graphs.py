"""Run a model file: as its ONNX graph on a CPU, which is twice as fast, or else with torch."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np

from cloudtag.data.grid.windows import Box
from cloudtag.engine.gpu import may_use_gpu
from cloudtag.engine.inference import STRIDE, BandPadder, NetworkInputs, prepare_whole_image
from cloudtag.engine.model_file import CONTEXT_GRAPH, GRAPH, Arrays

LOG_ODDS = "log_odds"
"""The output of the graph in a file of `fast`, whose input's dimensions are multiples of STRIDE."""
_INPUT_NAMES = ("reflectance", "context")
_CONTEXT_INPUT_STRIDE = 4
_CONTEXT_OUTPUT_STRIDE = 8
_DETAIL_MARGIN = 40  # the receptive radius of the main graph, if there is a context graph


class Runner(NamedTuple):
    """A loaded network. See `TiledInference` for `run`, `has_fixed_size` and `prepare`."""

    run: Callable[..., np.ndarray]
    shared_threads: Callable[[], AbstractContextManager[object]] = nullcontext
    has_fixed_size: bool = False
    prepare: Callable[[np.ndarray, Box, BandPadder], NetworkInputs] = prepare_whole_image


def load_runner(arrays: Arrays, device: str, load_network: Callable[[], Any]) -> Runner:
    """Return the runner of a model file.

    Args:
        arrays: The file's weights and graphs.
        device: "auto", or the name of a torch device.
        load_network: Returns the torch module. It is called only if torch is used.
    """
    if GRAPH not in arrays or may_use_gpu(device):
        from cloudtag.engine.batching import create_runner
        from cloudtag.engine.device import limit_torch_threads, pick_device

        if (torch_device := pick_device(device)).type != "cpu" or GRAPH not in arrays:
            network = load_network().to(torch_device)
            is_fixed = getattr(network, "has_fixed_size", False)
            return Runner(
                create_runner(network, torch_device), partial(limit_torch_threads, 1), is_fixed
            )
    session = _create_session(arrays[GRAPH])
    run = partial(_run_session, session)
    if session.get_outputs()[0].name != LOG_ODDS:
        return Runner(run)
    context_session = _create_session(arrays[CONTEXT_GRAPH]) if CONTEXT_GRAPH in arrays else None
    return Runner(run, prepare=partial(_prepare_graph_inputs, context_session))


def _create_session(graph: np.ndarray) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # windows run in parallel
    options.enable_mem_pattern = False  # or each window size would get a buffer of its own
    return onnxruntime.InferenceSession(graph.tobytes(), options, ["CPUExecutionProvider"])


def _run_session(session: Any, *images: np.ndarray) -> np.ndarray:
    feed = {name: image[None] for name, image in zip(_INPUT_NAMES, images, strict=False)}
    return np.asarray(session.run(None, feed)[0][0])


def _prepare_graph_inputs(
    context_session: Any, image: np.ndarray, region: Box, pad_bands: BandPadder
) -> NetworkInputs:
    """Pad `image` to multiples of STRIDE. With a context graph, only that graph sees all of it."""
    if np.any(padding := [(0, 0), *((0, -length % STRIDE) for length in image.shape[1:])]):
        image = np.pad(image, padding, mode="edge")
    if context_session is None:
        return prepare_whole_image(image, region, pad_bands)
    bounds = Box.from_shape(image.shape)
    size = bounds.convert_to_cells(_CONTEXT_INPUT_STRIDE).shape[::-1]
    means = np.stack([cv2.resize(band, size, interpolation=cv2.INTER_AREA) for band in image])
    context = _run_session(context_session, pad_bands(means))
    cells = (region.pad(_DETAIL_MARGIN) & bounds).convert_to_cells(_CONTEXT_OUTPUT_STRIDE)
    crop = cells.convert_to_pixels(_CONTEXT_OUTPUT_STRIDE)
    return [pad_bands(image[:, *crop.slices]), context[:, *cells.slices]], region.make_relative_to(
        crop
    )
