"""The networks by name. A network's module, and torch with it, is imported only when needed."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import cloudtag
from cloudtag.data.errors import ModelError, OptionError

if TYPE_CHECKING:
    from cloudtag.engine.model_file import ModelCard
    from cloudtag.pixel_nets.segmenter import Segmenter

READY_MODEL = Path(cloudtag.__file__).with_name("ready.safetensors")

_DINO = "vit_{}_patch14_dinov2"
_SHORT_NAMES = {
    **{size: _DINO.format(size) for size in ("small", "base", "large")},
    **{f"dinov2_{size}": _DINO.format(size) for size in ("small", "base", "large")},
    **{f"sam_{size}": f"samvit_{size}_patch16" for size in ("base", "large", "huge")},
    "sam": "samvit_base_patch16",
}
_FOUNDATION_MODELS = tuple(dict.fromkeys(_SHORT_NAMES.values()))
# Not regnety_040_sgn, whose group norm is not local, nor regnety_2560, too large for an ONNX file.
_REGNETS = (
    *(f"regnety_{size:03}" for size in (2, 4, 6, 8, 16, 32, 40, 64, 80, 120, 160, 320, 640, 1280)),
    "regnety_008_tv",
    "regnety_080_tv",
)


@dataclass(frozen=True)
class Net:
    module: str
    backbones: tuple[str, ...] = ()  # timm architectures, with the default first
    is_local: bool = False  # it has no global pooling or attention
    holds_graph: bool = False  # its model file includes an ONNX graph, so inference needs no torch

    @property
    def backbone(self) -> str:
        return self.backbones[0] if self.backbones else ""

    def resolve_backbone(self, text: str) -> str:
        """Return the timm name for a --backbone option, which may end in a pretrained tag."""
        if not (name := text.strip().casefold().replace("-", "_")):
            return self.backbone
        name = _SHORT_NAMES.get(name, name)
        architecture = name.partition(".")[0]
        choices = self.backbones
        if architecture in choices and name != architecture:
            import timm

            choices = tuple(timm.list_pretrained(f"{architecture}.*"))
        if name not in choices:
            listed = ", ".join(choices) or "no backbone"
            raise OptionError(f"--backbone {text}: this network takes {listed}.")
        return name


NETS = {
    "fast": Net("fast", is_local=True, holds_graph=True),
    "dds-deeplabv3plus": Net("dds_deeplabv3plus"),
    "ecd-net": Net("ecd_net"),
    "dual-path": Net("dual_path", ("resnet18", "resnet34")),
    "cloud-adapter": Net("cloud_adapter", _FOUNDATION_MODELS),
}


SCENE_NET = Net("", _REGNETS)


def is_graph_only(card: "ModelCard") -> bool:
    """Format 1 had another `fast`, of which only the file's ONNX graph can still be run."""
    return card.network == "fast" and card.format_version == 1


def resolve_net_name(text: str) -> str:
    """Return the key in NETS for a --net option, in any case and spelling."""
    name = text.strip().casefold().replace("_", "-").replace("+", "plus")
    if name not in NETS:
        raise OptionError(f"--net {text}: unknown network. Use one of {', '.join(NETS)}.")
    return name


def import_network_class(name: str) -> "type[Segmenter]":
    try:
        network: type[Segmenter] = import_module(
            f"cloudtag.pixel_nets.nets.{NETS[name].module}"
        ).Network
    except ModuleNotFoundError as error:
        raise ModelError(
            f"{name} needs the package {error.name}. Install cloudtag again with its extra "
            f"[{name}] or [all]."
        ) from error
    return network
