"""Make, save and load segmenters."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import torch

from cloudtag.data.errors import ModelError
from cloudtag.engine.export import replace_weights, serialise_graph, trace_fully_convolutional
from cloudtag.engine.graphs import LOG_ODDS
from cloudtag.engine.model_file import (
    CONTEXT_GRAPH,
    GRAPH,
    Arrays,
    ModelCard,
    compute_checksum,
    read_model,
    write_model,
)
from cloudtag.engine.weights import (
    convert_to_state_dict,
    create_random_backbone,
    get_state_arrays,
    load_pretrained_backbone,
    preserve_random_state,
)
from cloudtag.pixel_nets.registry import NETS, import_network_class
from cloudtag.pixel_nets.segmenter import Segmenter
from cloudtag.scene_nets.storage import Bundle

_FROZEN = "backbone."


def create_network(card: ModelCard, weights: Path | None) -> Segmenter:
    """Return a network whose backbone, if it has one, is pretrained.

    Args:
        card: The model's card.
        weights: A local file of the backbone's weights. None downloads them.
    """
    network_type = import_network_class(card.network)
    with preserve_random_state():
        backbone = load_pretrained_backbone(card.backbone, weights) if card.backbone else None
        if backbone is not None and network_type.has_frozen_backbone:
            card = replace(card, backbone_sha256=compute_checksum(get_state_arrays(backbone)))
        return _convert_to_channels_last(network_type(card, backbone))


def load_for_fine_tuning(card: ModelCard, start: Path) -> Segmenter:
    """Return a `fast` network with the weights of another model.

    Args:
        card: The new card.
        start: The model file to take the weights from.
    """
    return restore_network(start, card, read_model(start)[1], None)


def save_network(
    network: Segmenter, path: Path, scene_net: Bundle = Bundle(), start: Path | None = None
) -> None:
    """Write a model file.

    Args:
        network: The trained network.
        path: The file to write.
        scene_net: A scene net to store in the same file.
        start: A model file whose ONNX graph is reused. With None, `fast` is traced.
    """
    arrays = {
        name: x for name, x in get_state_arrays(network).items() if not name.startswith(_FROZEN)
    }
    if NETS[network.card.network].holds_graph:
        graphs = _reuse_graphs(start, arrays) if start else _trace_fast(network)
        arrays |= {name: serialise_graph(graph) for name, graph in graphs.items()}
    card = replace(network.card, scene_backbone=scene_net.backbone)
    write_model(path, card, {**arrays, **scene_net.arrays})


def _reuse_graphs(start: Path, weights: Arrays) -> dict[str, onnx.ModelProto]:
    stored = read_model(start)[1]
    return {x: replace_weights(stored[x], weights) for x in (GRAPH, CONTEXT_GRAPH) if x in stored}


def _trace_fast(fast: Any) -> dict[str, onnx.ModelProto]:
    """Trace `fast` up to its log odds, and its context branch if it has one."""

    def trace(method: str, output: str, context_width: int = 0) -> onnx.ModelProto:
        trunk = copy.copy(fast)  # a shallow copy keeps the names of its weights
        vars(trunk)["forward"] = getattr(trunk, method)
        return trace_fully_convolutional(trunk, len(fast.card.inputs), output, context_width)

    if not fast.context:
        return {GRAPH: trace("compute_log_odds", LOG_ODDS)}
    return {
        GRAPH: trace("compute_log_odds", LOG_ODDS, fast.context.skip.out_channels),
        CONTEXT_GRAPH: trace("compute_context", "context"),
    }


def restore_network(path: Path, card: ModelCard, arrays: Arrays, weights: Path | None) -> Segmenter:
    """Build the network of a model file, in evaluation mode.

    Args:
        path: The file, for error messages.
        card: The file's card.
        arrays: The file's arrays.
        weights: A local file of the frozen backbone's weights. None downloads them.
    """
    network_type = import_network_class(card.network)
    tensors = convert_to_state_dict(arrays)
    if network_type.has_frozen_backbone:
        network = create_network(card, weights)
        if network.card != card:
            raise ModelError(
                f"{path}: was trained on other weights of {card.backbone} than those of "
                f"{weights or 'the hub'}. Give --weights the file that it was trained with."
            )
        tensors |= {n: x for n, x in network.state_dict().items() if n.startswith(_FROZEN)}
    else:
        with preserve_random_state():
            backbone = create_random_backbone(card.backbone) if card.backbone else None
            network = _convert_to_channels_last(network_type(card, backbone))
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise ModelError(
            f"{path}: its weights do not fit {card.network}. Use the cloudtag that wrote it, or "
            "train it again."
        ) from error
    return network.eval()


def _convert_to_channels_last(network: Segmenter) -> Segmenter:
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d):
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    return network
