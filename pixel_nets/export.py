"""Export a segmenter as one ONNX file, with its normalisation and metadata."""

import json

import onnx

from cloudtag.data.errors import ModelError
from cloudtag.engine.export import trace_network
from cloudtag.pixel_nets.segmenter import Segmenter

_MAX_GRAPH_BYTES = 2**31  # protobuf's limit


def export_graph(network: Segmenter) -> bytes:
    """Return a graph from (1, bands, H, W) `reflectance` to (1, classes, H, W) `probability`."""
    card = network.card
    model = _trace_network(network)
    metadata = {"network": card.network, "values": str(card.values), "window": str(card.window)}
    lists = {"bands": card.inputs, "classes": card.classes}
    if optional := card.inputs[len(card.bands) :]:
        lists["optional_bands"] = optional
    numbers = {"resolution": json.dumps(card.resolution), "stretch": json.dumps(card.stretch)}
    onnx.helper.set_model_props(
        model, metadata | {k: ",".join(x) for k, x in lists.items()} | numbers
    )
    return bytes(model.SerializeToString())


def _trace_network(network: Segmenter) -> onnx.ModelProto:
    card = network.card
    if sum(weight.nbytes for weight in network.parameters()) >= _MAX_GRAPH_BYTES:
        raise ModelError(
            f"{card.network} on {card.backbone} is past the 2 GiB that one ONNX file can hold. "
            "Train it on a smaller --backbone, or use it with PredictMasks."
        )
    size = (card.window,) * 2 if network.has_fixed_size else (133, 166)
    dynamic = {} if network.has_fixed_size else {2: "height", 3: "width"}
    model = trace_network(network, (1, len(card.inputs), *size), dynamic, "probability")
    for axis, name in dynamic.items():
        model.graph.output[0].type.tensor_type.shape.dim[axis].dim_param = name
    return model
