"""Save and load the scene net, in a file of its own or inside that of a pixel net."""

from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from cloudtag.engine.export import replace_weights, serialise_graph, trace_fully_convolutional
from cloudtag.engine.model_file import (
    GRAPH,
    SCENE_NET_PREFIX,
    Arrays,
    ModelCard,
    read_model,
    write_model,
)
from cloudtag.engine.weights import (
    convert_to_state_dict,
    create_random_backbone,
    get_state_arrays,
    preserve_random_state,
)
from cloudtag.scene_nets.network import SceneNet
from cloudtag.scene_nets.widening import widen_channels


class Bundle(NamedTuple):
    """A scene net as a pixel net's file holds it."""

    backbone: str = ""
    arrays: Arrays = MappingProxyType({})

    @classmethod
    def from_model(cls, card: ModelCard, arrays: Arrays) -> "Bundle":
        """Extract the scene net from a model file's content. The bundle is empty if it has none.

        Args:
            card: The file's card.
            arrays: The file's arrays.
        """
        if card.network != "scene-net":
            prefixed = {n: x for n, x in arrays.items() if n.startswith(SCENE_NET_PREFIX)}
            return cls(card.scene_backbone, prefixed)
        empty_graph = replace_weights(arrays[GRAPH], dict.fromkeys(arrays, np.empty(0, np.float32)))
        arrays = {**arrays, GRAPH: serialise_graph(empty_graph)}
        return cls(card.backbone, {SCENE_NET_PREFIX + n: x for n, x in arrays.items()})

    @property
    def unprefixed_arrays(self) -> dict[str, np.ndarray]:
        return {name.removeprefix(SCENE_NET_PREFIX): x for name, x in self.arrays.items()}


def read_bundle(path: Path) -> Bundle:
    """Read the scene net in the model file `path`."""
    return Bundle.from_model(*read_model(path))


def save_scene_net(
    network: SceneNet, card: ModelCard, path: Path, graph: np.ndarray | None = None
) -> None:
    """Write a scene net's weights and ONNX graph to a model file.

    Args:
        network: The trained network.
        card: The model's card.
        path: The file to write.
        graph: The graph of the starting model, to reuse. None traces a new one.
    """
    arrays = get_state_arrays(network)
    widened_network = widen_channels(network)
    if graph is None:
        model = trace_fully_convolutional(widened_network, len(card.inputs), "logits")
    else:
        model = replace_weights(graph, get_state_arrays(widened_network))
    write_model(path, replace(card, scene_backbone=""), arrays | {GRAPH: serialise_graph(model)})


def restore_scene_net(card: ModelCard, arrays: Arrays) -> SceneNet:
    """Build a scene net in evaluation mode.

    Args:
        card: Gives the backbone, the bands and the normalisation.
        arrays: The weights.
    """
    with preserve_random_state():
        network = SceneNet(create_random_backbone(card.backbone), card.inputs, card.normalisation)
    network.load_state_dict(convert_to_state_dict(arrays))
    return network.eval()
