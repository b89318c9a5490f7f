"""A training run's loss curves, as a table and as a picture."""

import io
from collections.abc import Mapping, Sequence

import numpy as np

from cloudtag.data.io.tables import format_csv


def format_loss_table(losses: Sequence[float], validation: Mapping[int, float]) -> str:
    return format_csv(
        [
            {"step": step, "training_loss": loss, "validation_loss": validation.get(step)}
            for step, loss in enumerate(losses, 1)
        ],
        ("step", "training_loss", "validation_loss"),
    )


def smooth_losses(losses: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """Return up to 60 steps, and the mean loss around each."""
    groups = np.array_split(
        np.column_stack([np.arange(len(losses)) + 1, losses]), min(len(losses), 60)
    )
    steps, means = np.transpose([group.mean(axis=0) for group in groups])
    return steps, means


def plot_losses(title: str, losses: Sequence[float], validation: Mapping[int, float]) -> bytes:
    from matplotlib.figure import Figure  # slow to import, and the report does without it

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    if losses:
        axes.plot(*smooth_losses(losses), label="training (augmented)")
    if validation:
        axes.plot(list(validation), list(validation.values()), "o-", label="validation")
    axes.set(title=title, xlabel="step", ylabel="loss", ylim=(0, None))
    axes.legend()
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()
