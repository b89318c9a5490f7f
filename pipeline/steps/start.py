"""The model that a training starts from, as `--start` names it."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from cloudtag.data.errors import ModelError
from cloudtag.data.scenes.values import RadiometryType
from cloudtag.engine.model_file import ModelCard
from cloudtag.pipeline.config import LabellingConfig
from cloudtag.pixel_nets.model import read_segmenter
from cloudtag.pixel_nets.registry import READY_MODEL, is_graph_only

_log = logging.getLogger("cloudtag")


@dataclass(frozen=True)
class Start:
    file: Path
    card: ModelCard  # with the run's bands, values and resolution


def resolve_start(
    config: LabellingConfig, bands: Collection[str], values: RadiometryType, is_quiet: bool = False
) -> Start | None:
    """Return the model to fine-tune, or None to start from ImageNet.

    Args:
        config: The run's options, including `start_file`.
        bands: The bands that all the scenes have.
        values: The scenes' radiometry.
        is_quiet: True omits the message that the ready model is incompatible.
    """
    if not (file := config.start_file):
        return None
    card = read_segmenter(file)[0]
    chosen = config.chosen_bands
    if card.network != "fast" or is_graph_only(card):
        content = "the `fast` of cloudtag 0.1.0" if card.network == "fast" else card.network
        raise ModelError(
            f"{file}: holds {content}, which can mask scenes but cannot start a training. Give "
            "--start ready, imagenet, or a refiner or a `fast` of this release."
        )
    if reason := _find_incompatibility(card, chosen or bands, chosen, values):
        if file != READY_MODEL:
            raise ModelError(f"{file}: {reason}. Give other scenes, bands or --start.")
        if not is_quiet:
            _log.info("Starting from ImageNet, since the ready model %s.", reason)
        return None
    optional = card.inputs[len(card.bands) :]  # in the order of the network's channels
    card = replace(
        card,
        optional_bands=optional,
        unused_bands=tuple(x for x in optional if x not in (chosen or card.used_optional_bands)),
        values=values,
        resolution=config.resolution or card.resolution,
    )
    return Start(file, card)


def _find_incompatibility(
    card: ModelCard, bands: Collection[str], chosen: Collection[str], values: RadiometryType
) -> str:
    if missing := [band for band in card.bands if band not in bands]:
        return f"needs {' and '.join(missing)}"
    if unsupported := [band for band in chosen if band not in card.inputs]:
        return f"takes no {' or '.join(unsupported)}, which --use-bands asks for"
    return (
        ""
        if card.values.accepts(values)
        else f"is for {card.values.category}, not {values.category}"
    )
