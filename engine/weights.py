"""Get networks from timm, and move weights between networks and files."""

import textwrap
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub as hub
import numpy as np
import timm
import torch
from torch import nn

from cloudtag.data.errors import ModelError
from cloudtag.data.shared_context import share_context
from cloudtag.engine.model_file import GRAPH, SCENE_NET_PREFIX, Arrays

_HUB_FILE = "model.safetensors"
_STEM_ORDER = ("red", "green", "blue")


@share_context
def preserve_random_state() -> Iterator[None]:
    """Restore torch's global CPU generator on exit. Building any layer draws from it."""
    with torch.random.fork_rng(devices=[]):
        yield


def create_random_backbone(name: str) -> nn.Module:
    """Return the timm network `name` with random weights."""
    return timm.create_model(_validate_name(name))


def load_pretrained_backbone(name: str, weights: Path | None) -> nn.Module:
    """Return a timm network with pretrained weights.

    Args:
        name: The architecture, optionally with a pretrained tag.
        weights: A local weights file. None downloads it.
    """
    _validate_name(name)
    file = weights or _download_weights(name)
    try:
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay={"file": str(file)})
    except Exception as error:  # the file loaders share no narrower class
        raise ModelError(
            f"{file}: does not hold weights for {name} ({_shorten_error(error)}). Give timm's "
            "model.safetensors for that backbone."
        ) from error


def _download_weights(name: str) -> str:
    repository = getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None) or f"timm/{name}"
    if isinstance(cached := hub.try_to_load_from_cache(repository, _HUB_FILE), str):
        return cached
    try:
        # Ask for metadata first: offline, a download would retry for most of a minute.
        url = hub.hf_hub_url(repository, _HUB_FILE)
        hub.get_hf_file_metadata(url, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
        return hub.hf_hub_download(repository, _HUB_FILE)
    except Exception as error:  # the hub and its HTTP client share no narrower class
        raise ModelError(
            f"The pretrained weights of {name} could not be downloaded ({_shorten_error(error)}). "
            f"Get {_HUB_FILE} from https://huggingface.co/{repository} and pass it as --weights."
        ) from error


def _shorten_error(error: Exception) -> str:
    return textwrap.shorten(str(error), 160)


def _validate_name(name: str) -> str:
    family = f"{name.partition('_')[0]}*"
    architectures = timm.list_models(family)
    if name not in architectures + timm.list_pretrained(family):
        raise ModelError(
            f"--backbone {name}: not in timm. Use one of {', '.join(architectures[:40])}."
        )
    return name


def build_stem(rgb: nn.Conv2d, bands: tuple[str, ...]) -> nn.Conv2d:
    """Return a stem convolution in which the visible bands keep their pretrained filters.

    Args:
        rgb: The pretrained stem convolution.
        bands: The names of the input channels.
    """
    filters = rgb.weight.detach()
    kernel_size = rgb.kernel_size[0]
    stem = nn.Conv2d(
        len(bands), len(filters), kernel_size, rgb.stride[0], kernel_size // 2, bias=False
    )
    by_band = [
        filters[:, _STEM_ORDER.index(band)] if band in _STEM_ORDER else 0.5 * filters[:, 0]
        for band in bands
    ]
    stem.weight = nn.Parameter(torch.stack(by_band, dim=1))
    return stem


def get_state_arrays(network: nn.Module) -> dict[str, np.ndarray]:
    """Return the state dict of `network` as NumPy arrays."""
    return {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}


def convert_to_state_dict(arrays: Arrays) -> dict[str, torch.Tensor]:
    """Return the tensors among a model file's `arrays`, without its graphs and its scene net."""
    names = (name for name in arrays if not name.startswith((GRAPH, SCENE_NET_PREFIX)))
    return {name: torch.from_numpy(arrays[name]) for name in names}
