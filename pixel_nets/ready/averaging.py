"""Average a fine-tuned network with earlier ones from the same start (Wortsman et al. 2022).

With so few training locations, a longer training fits them and loses on others. The mean of the
weights keeps most of each model's strengths, and is as fast as one.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path

import torch

from cloudtag.data.errors import ModelError, OptionError
from cloudtag.engine.model_file import ModelCard, read_model
from cloudtag.pixel_nets.segmenter import Segmenter
from cloudtag.pixel_nets.storage import load_for_fine_tuning


def parse_fractions(arguments: Iterable[str]) -> dict[Path, float]:
    """Return the fraction of each model file in `arguments`, which are FILE=FRACTION."""
    fractions = {}
    for argument in arguments:
        path, _, fraction = argument.rpartition("=")
        try:
            fractions[Path(path)] = float(fraction)
        except ValueError as error:
            raise OptionError(f"--average {argument}: write FILE=FRACTION.") from error
    if not (all(x > 0 for x in fractions.values()) and sum(fractions.values()) < 1):
        raise OptionError("--average: give positive fractions whose sum is below 1.")
    return fractions


def validate_compatible(paths: Iterable[Path], card: ModelCard) -> None:
    """Raise unless each model in `paths` has the network and the bands of `card`."""
    for path in paths:
        other = read_model(path)[0]
        if any(
            getattr(other, x) != getattr(card, x) for x in ("network", "architecture", "inputs")
        ):
            raise ModelError(
                f"{path}: its network or bands are not those of --start. Give --average only "
                "--start itself, or builds that began from it."
            )


@torch.no_grad()
def average_weights(network: Segmenter, fractions: Mapping[Path, float]) -> None:
    """Replace the weights of `network` by their weighted mean with those of other models.

    Args:
        network: Changed in place. It gets the fraction that the others leave.
        fractions: The fraction of each model file.
    """
    tensors = {name: x for name, x in network.state_dict().items() if x.is_floating_point()}
    for tensor in tensors.values():
        tensor.mul_(1 - sum(fractions.values()))
    for path, fraction in fractions.items():
        other = load_for_fine_tuning(network.card, path).state_dict()
        for name, tensor in tensors.items():
            tensor.add_(other[name], alpha=fraction)
