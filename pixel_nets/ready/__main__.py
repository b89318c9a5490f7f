"""Build the ready model. The same command again resumes an interrupted build."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cloudtag.data.errors import CloudtagError, OptionError
from cloudtag.data.io.files import compute_fingerprint, remove_path
from cloudtag.engine.device import pick_device
from cloudtag.engine.memory import reuse_large_blocks
from cloudtag.engine.model_file import compute_checksum, read_model
from cloudtag.pixel_nets.ready.averaging import parse_fractions
from cloudtag.pixel_nets.ready.recipe import DATASETS, ReadyRecipe
from cloudtag.pixel_nets.ready.tiles import LabelledScene, list_scenes
from cloudtag.pixel_nets.ready.training import ReadyBuild, ReadyFineTuning
from cloudtag.pixel_nets.registry import READY_MODEL


def collect_scenes(
    arguments: Sequence[str], max_scene_count: int, seed: int
) -> dict[str, list[LabelledScene]]:
    """Return the scenes of each dataset.

    Args:
        arguments: Each is NAME=DIRECTORY, or a directory with the name of one of DATASETS.
        max_scene_count: A dataset with more scenes is reduced to a random sample of so many.
        seed: Of that sample.
    """
    scenes: dict[str, list[LabelledScene]] = {}
    for argument in arguments:
        name, _, directory = argument.partition("=")
        if name not in DATASETS or not directory:
            name = Path(argument).name
            directory = argument
        if name not in DATASETS:
            raise OptionError(
                f"{argument}: unknown dataset. Write NAME={argument}, where NAME is the one of "
                f"{', '.join(DATASETS)} whose labels are of the same kind."
            )
        scenes.setdefault(name, []).extend(list_scenes(Path(directory), DATASETS[name]))
    rng = np.random.default_rng(seed)
    return {
        name: [found[index] for index in sorted(rng.permutation(len(found))[:max_scene_count])]
        for name, found in sorted(scenes.items())
    }


def create_build(options: argparse.Namespace) -> ReadyBuild:
    """Return the build that the command-line `options` describe."""
    fractions = parse_fractions(options.average)
    if fractions and not options.start:
        raise OptionError("--average needs --start: only models with one origin can be averaged.")
    device = pick_device(options.device)
    recipe = ReadyRecipe().adapt_to_cpu() if device.type == "cpu" else ReadyRecipe()
    if options.start:
        recipe = recipe.adapt_to_fine_tuning()
    recipe = recipe.shorten(options.fraction)
    scenes = collect_scenes(options.datasets, recipe.max_scene_count, options.seed)
    names = {dataset: [x.scene.name for x in found] for dataset, found in scenes.items()}
    start_checksum = options.start and compute_checksum(read_model(options.start)[1])
    key = compute_fingerprint(recipe, DATASETS, options.seed, names, start_checksum)
    work_directory = options.work / f"ready-{key}"
    work_directory.mkdir(parents=True, exist_ok=True)
    arguments = scenes, recipe, options.seed, device, work_directory, options.backbones
    if options.start:
        return ReadyFineTuning(*arguments, start=options.start, averaged_models=fractions)
    return ReadyBuild(*arguments)


def parse_options(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "datasets",
        nargs="+",
        metavar="[NAME=]DIRECTORY",
        help=f"Holds scenes/, and truth/ or tags.csv. NAME is one of {', '.join(DATASETS)}.",
    )
    parser.add_argument("--out", type=Path, default=READY_MODEL, help="The file to write.")
    parser.add_argument("--work", type=Path, default=Path("build"), help="For the checkpoints.")
    parser.add_argument("--fraction", type=float, default=1, help="Of the recipe's steps to take.")
    parser.add_argument(
        "--backbones", type=Path, help="Holds timm's weights as NAME.safetensors, for use offline."
    )
    parser.add_argument("--start", type=Path, help="An earlier build, to fine-tune.")
    parser.add_argument(
        "--average",
        action="append",
        default=[],
        metavar="FILE=FRACTION",
        help="Average the trained weights with those of --start, or of another build from it.",
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args(arguments)


def main() -> None:
    options = parse_options()
    reuse_large_blocks()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("cloudtag").setLevel(logging.INFO)
    try:
        build = create_build(options)
        build.write_model(options.out)
    except CloudtagError as error:
        raise SystemExit(str(error)) from error
    remove_path(build.work_directory)


if __name__ == "__main__":
    main()
