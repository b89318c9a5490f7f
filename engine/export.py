"""Trace a torch module to an ONNX graph."""

import logging
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

import numpy as np
import onnx
import torch

from cloudtag.engine.model_file import Arrays

_EXPORT_LOCK = threading.Lock()  # the exporter and the warning filters are global state


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Suppress the exporter's warnings about its own internals, which no user can act on."""
    with _EXPORT_LOCK, warnings.catch_warnings(action="ignore"), ExitStack() as stack:
        for logger in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


def trace_network(
    network: torch.nn.Module,
    shape: tuple[int, ...],
    dynamic_axes: Mapping[int, str],
    output: str,
    context_shape: tuple[int, ...] = (),
) -> onnx.ModelProto:
    """Trace a network to a graph whose input is named `reflectance`.

    Only constants are folded, so the weights keep their names for `replace_weights`. ONNX Runtime
    fuses the layers itself.

    Args:
        network: It is moved to the CPU and set to evaluation mode.
        shape: The shape of the example input.
        dynamic_axes: The name of each input axis whose size is free.
        output: The name of the graph's output.
        context_shape: The shape of a second input, `context`, if the network takes one.
    """
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass  # both are slow to import
    from onnxscript import optimizer

    shapes = {"reflectance": shape} | ({"context": context_shape} if context_shape else {})
    with _silence_exporter(), torch.no_grad():
        program = torch.onnx.export(
            network.cpu().eval(),
            tuple(torch.full(size, 0.1) for size in shapes.values()),
            input_names=list(shapes),
            output_names=[output],
            dynamic_shapes=(dict(dynamic_axes),) if dynamic_axes else None,
            opset_version=18,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
        assert program is not None
        optimizer.fold_constants(program.model)
        optimizer.remove_unused_nodes(program.model)
    ClearMetadataAndDocStringPass()(program.model)  # they hold the paths of the user's machine
    return program.model_proto


def trace_fully_convolutional(
    network: torch.nn.Module, bands: int, output: str, context_width: int = 0
) -> onnx.ModelProto:
    """Trace at one size, which is three times as fast, and mark height and width as free.

    Args:
        network: No layer of it may depend on the input's size.
        bands: The number of input channels.
        output: The name of the graph's output.
        context_width: The number of channels of a second input at stride 8, or 0 for none.
    """
    context_shape = (1, context_width, 16, 20) if context_width else ()
    model = trace_network(network, (1, bands, 128, 160), {}, output, context_shape)
    del model.graph.value_info[:]
    for value_info in (*model.graph.input, *model.graph.output):
        for axis in (-2, -1):
            value_info.type.tensor_type.shape.dim[axis].dim_param = f"{value_info.name}{axis}"
    return model


def replace_weights(graph: np.ndarray, weights: Arrays) -> onnx.ModelProto:
    """Return a stored graph with new initialisers, which avoids tracing again.

    Args:
        graph: The serialised model, as uint8.
        weights: Arrays by initialiser name. Other names are ignored.
    """
    model = onnx.load_from_string(graph.tobytes())
    for tensor in model.graph.initializer:
        if tensor.name in weights:
            tensor.CopyFrom(onnx.numpy_helper.from_array(weights[tensor.name], tensor.name))
    return model


def serialise_graph(model: onnx.ModelProto) -> np.ndarray:
    """Serialise `model` to a uint8 array."""
    return np.frombuffer(model.SerializeToString(), np.uint8)
