"""A model file: weights, and all that is needed to use them. Loading runs no code from it.

Nothing here imports torch, which takes longer to start than `fast` takes to mask a scene.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import msgspec
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from cloudtag.data.errors import ModelError
from cloudtag.data.scenes.values import RadiometryType, Stretch
from cloudtag.engine.normalisation import Normalisation
from cloudtag.engine.optional_bands import select_optional_bands

FORMAT_VERSION = 3
GRAPH = "onnx"
"""The name of the array of bytes that holds a network's ONNX graph, if the file has one."""
CONTEXT_GRAPH = "onnx.context"
"""The name of the graph of a two-scale network's context branch, whose output GRAPH takes."""
SCENE_NET_PREFIX = "scene_net."
"""Starts the names of the arrays of a scene net that lies in a pixel net's file."""

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class ModelCard:
    network: str
    backbone: str
    bands: tuple[str, ...]
    normalisation: Normalisation
    classes: tuple[str, ...] = ("clear", "cloud")
    resolution: float | None = None  # in metres; None where the scenes did not state theirs
    values: RadiometryType = RadiometryType.UNKNOWN
    stretch: Stretch = field(default_factory=dict)  # for uncalibrated values
    window: int = 0  # the side of the squares in which a segmenter masks a scene
    backbone_sha256: str = ""  # of frozen weights, which the file names and does not hold
    optional_bands: tuple[str, ...] = ()  # used where a scene has them
    unused_bands: tuple[str, ...] = ()  # optional ones that the model's trainer left out
    finest_resolution: float | None = None  # in metres; finer pixels are reduced to it
    learnt_from: tuple[str, ...] = ()  # hashes of the names of its training scenes
    scene_backbone: str = ""  # of the scene net that the file holds too, if it does
    architecture: str = "u-net"  # of `fast`: a key of its ARCHITECTURES
    margin: int = 128  # pixels of context that a local network needs around a window
    format_version: int = FORMAT_VERSION

    @property
    def inputs(self) -> tuple[str, ...]:
        """The network's input channels. See `optional_bands` for those that a scene lacks."""
        return tuple(dict.fromkeys((*self.bands, *self.optional_bands, *self.unused_bands)))

    @property
    def mirrors_small_scenes(self) -> bool:
        """Whether small scenes are mirrored. Format versions 1 and 2 define masks without that."""
        return self.format_version >= 3

    @property
    def used_optional_bands(self) -> tuple[str, ...]:
        return tuple(band for band in self.optional_bands if band not in self.unused_bands)

    def select_bands(self, available: Collection[str], values: RadiometryType) -> tuple[str, ...]:
        """Return the bands to read from a scene that has the `available` ones."""
        return *self.bands, *select_optional_bands(self.used_optional_bands, available, values)

    def has_learnt(self, scene: str) -> bool:
        return _hash_name(scene) in self.learnt_from

    def add_training_scenes(self, scenes: Iterable[str]) -> "ModelCard":
        hashes = {*self.learnt_from, *map(_hash_name, scenes)}
        return replace(self, learnt_from=tuple(sorted(hashes)))


def _hash_name(scene: str) -> str:
    """A model file gets passed around, so it does not list the names themselves."""
    return hashlib.sha256(scene.casefold().encode()).hexdigest()[:12]


def compute_checksum(arrays: Arrays, *more: object) -> str:
    total = hashlib.sha256(json.dumps(more, sort_keys=True).encode())
    for name in sorted(arrays):
        total.update(f"{name}{arrays[name].dtype}{arrays[name].shape}".encode())
        total.update(np.ascontiguousarray(arrays[name]).data)
    return total.hexdigest()


def write_model(path: Path, card: ModelCard, arrays: Arrays) -> None:
    fields = asdict(card) | {"format_version": FORMAT_VERSION}  # `card` may be from an older file
    # One entry: safetensors writes several in random order, and equal models should be equal files.
    metadata = {"cloudtag": json.dumps(fields | {"sha256": compute_checksum(arrays, fields)})}
    packed = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    path.write_bytes(save(packed, metadata))


def read_model(path: Path) -> tuple[ModelCard, dict[str, np.ndarray]]:
    if not path.is_file():
        raise ModelError(f"{path}: no such file. Give a .safetensors file from a run's models/.")
    try:
        with safe_open(path, "numpy") as file:
            fields = dict(json.loads((file.metadata() or {}).get("cloudtag", "{}")))
            if "format_version" not in fields:
                raise ValueError("it has no cloudtag header")
            if (version := fields["format_version"]) not in range(1, FORMAT_VERSION + 1):
                raise ModelError(f"{path}: its format version, {version}, needs a newer cloudtag.")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if fields.pop("sha256") != compute_checksum(arrays, fields):
            raise ValueError("its checksum does not match")
        return msgspec.convert(fields, ModelCard), arrays
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ModelError(
            f"{path}: not a cloudtag model, or damaged ({error}). Copy or train it again."
        ) from error
