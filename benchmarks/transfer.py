"""How good the ready model is on imagery that it has not seen, beside a peer.

It also writes contact sheets of every set, the worst scenes first.
"""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import cloudtag
from benchmarks import accuracy, robustness
from benchmarks.runs import format_table, parse_command_line
from benchmarks.trial import Row, Trial
from cloudtag.data.grid.windows import Box
from cloudtag.data.scenes.values import RadiometryType

_TIMED_BANDS = ("blue", "green", "red", "nir", "swir1")
_TIMING_COUNT = 15


def measure_speed(trial: Trial) -> Iterator[Row]:
    """Time the models in turn on one core: on a scene of one window, and inside a large scene."""
    files = [trial.model or None, *filter(None, [trial.baseline_model])]
    models = [
        cloudtag.load_model(x, "cpu").select_bands(_TIMED_BANDS, RadiometryType.TOP) for x in files
    ]
    size = models[0].inference.window
    for title, start in (("alone", 0), ("with margins", size)):
        window = Box.create_square(start, start, size)
        seconds = np.empty((_TIMING_COUNT, len(models)))
        for repetition, index in np.ndindex(seconds.shape):
            inference = models[index].inference
            context = inference.get_context(window, window.pad(start))
            shape = len(models[index].bands), *context.shape
            image = np.random.default_rng(0).random(shape, np.float32)
            started = time.process_time()
            inference.predict(image, window.make_relative_to(context))
            seconds[repetition, index] = time.process_time() - started
        speeds = ", ".join(f"{window.area / x / 1e6:.1f}" for x in seconds.min(0))
        yield f"MP/s of the network, and of any --baseline-model, {title}", speeds


# `measure_lattice` reads the runs before it.
_MEASUREMENTS = (
    accuracy.measure_drawn,
    accuracy.measure_tagged,
    accuracy.measure_peer,
    accuracy.measure_bands,
    robustness.measure_opaque,
    robustness.measure_shadows,
    robustness.measure_calibration,
    robustness.measure_uncalibrated,
    robustness.measure_saturated,
    robustness.measure_shifts,
    robustness.measure_lattice,
    measure_speed,
)
MEASUREMENTS = {function.__name__.removeprefix("measure_"): function for function in _MEASUREMENTS}


def main() -> None:
    defaults = {"corpus": "corpus", "splits": "splits.csv", "model": "", "baseline_model": ""}
    defaults |= {"sheets": "contact-sheets", "only": list(MEASUREMENTS)}
    with parse_command_line(__doc__, **defaults) as (options, work):
        corpus, splits, sheets = map(Path, (options.corpus, options.splits, options.sheets))
        trial = Trial(
            options.data, corpus, splits, work, sheets, options.model, options.baseline_model
        )
        rows = [row for name in options.only for row in MEASUREMENTS[name](trial)]
    print(format_table(("With no tags and no training", "Result (95 % interval)"), rows))
    print(f"Contact sheets: {sheets}")


if __name__ == "__main__":
    main()
