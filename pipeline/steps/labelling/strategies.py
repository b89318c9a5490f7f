"""Select the labelling method: adapt a trained model, or train both networks from tags."""

from collections.abc import Sequence

from cloudtag.data.scenes.values import RadiometryType
from cloudtag.engine.model_file import ModelCard
from cloudtag.engine.normalisation import Normalisation
from cloudtag.pipeline.config import LabellingConfig
from cloudtag.pipeline.steps.labelling.adapt_model import AdaptModel
from cloudtag.pipeline.steps.labelling.run import LabellingRun
from cloudtag.pipeline.steps.labelling.train_from_tags import TrainFromTags
from cloudtag.pipeline.steps.start import resolve_start

Strategy = AdaptModel | TrainFromTags


def select_strategy(
    config: LabellingConfig, bands: Sequence[str], values: RadiometryType, is_quiet: bool = True
) -> Strategy:
    """Return the strategy for a set of scenes. No other code distinguishes the two methods.

    Args:
        config: The run's options, including `start_file`.
        bands: The bands that all the scenes have.
        values: The scenes' radiometry.
        is_quiet: False logs why the ready model cannot be used, if so.
    """
    if start := resolve_start(config, bands, values, is_quiet):
        return AdaptModel(config, start.card, start.file)
    card = ModelCard("", "", tuple(bands), Normalisation(), values=values)
    return TrainFromTags(config, card)


def load_strategy(run: LabellingRun) -> Strategy:
    """Return the strategy that the survey selected for `run`."""
    return select_strategy(run.config, run.plan.bands, run.plan.values)
