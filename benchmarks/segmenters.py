"""Train each segmenter on SPARCS's tagged scenes, score it on the others, and print the table."""

import argparse
import sys
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.runs import (
    compute_pooled_scores,
    copy_scenes,
    format_table,
    parse_command_line,
    run,
    split_by_tags,
)
from cloudtag.data.io.files import read_json, remove_path
from cloudtag.engine.model_file import read_model
from cloudtag.pixel_nets.registry import NETS
from cloudtag.pixel_nets.storage import restore_network

_HEADER = ("Network", "Labels", "Parameters", "Operations", "Training", "MP/s", "Cloud F1")


def measure_size(model: Path) -> tuple[str, str]:
    """Return the parameters, and the multiply-adds for each pixel of a window."""
    network = restore_network(model, *read_model(model), None)
    window = torch.full((1, len(network.card.inputs), *[network.card.window] * 2), 0.1)
    # The counter does not see inside the fused attention kernels.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network(window)
    parameters = sum(weight.numel() for weight in network.parameters())
    per_pixel = counter.get_total_flops() / 2 / network.card.window**2
    return f"{parameters / 1e6:.2f} M", f"{per_pixel / 1e3:.1f} k"


def measure_segmenters(sparcs: Path, work: Path, options: argparse.Namespace) -> str:
    tagged, untagged = split_by_tags(sparcs)
    training = copy_scenes(sparcs, tagged, work / "tagged")
    unseen = copy_scenes(sparcs, untagged, work / "untagged")
    sources = {
        "pseudo-labels": ("--tags", sparcs / "tags.csv"),
        "truth": ("--masks", sparcs / "truth", "--coding", "sparcs"),
    }
    device = ("--device", options.device)
    rows = []
    for labels, nets in zip(sources, (options.nets, options.truth_nets), strict=True):
        for net in nets:
            out = work / labels
            masks = work / f"{net}-from-{labels}"
            choices = "--net", net, "--use-bands", options.use_bands, "--steps", options.steps
            choices += ("--out", out, *device)
            run("TrainSegmenter", "--scenes", training, *sources[labels], *choices)
            model = out / "models" / f"{net}.safetensors"
            remove_path(masks)  # or the time would be that of a rerun
            cost = run(
                "PredictMasks", "--scenes", unseen, "--model", model, "--out", masks, *device
            )
            scenes = read_json(masks / "run.json")["scenes"].values()
            speed = sum(scene["height"] * scene["width"] for scene in scenes) / 1e6 / cost.seconds
            minutes = read_json(model.with_suffix(".json"))["seconds"] / 60
            score = compute_pooled_scores(masks, sparcs / "truth", "sparcs", untagged)["f1"]
            rows.append(
                (
                    f"`{net}`",
                    labels,
                    *measure_size(model),
                    f"{minutes:.1f} min",
                    f"{speed:.2f}",
                    score,
                )
            )
            print(*rows[-1], file=sys.stderr)
    return format_table(_HEADER, rows)


if __name__ == "__main__":
    nets = {"nets": list(NETS), "truth_nets": ["fast"]}
    with parse_command_line(__doc__, **nets, use_bands="", device="auto", steps="0") as (
        options,
        work,
    ):
        print(measure_segmenters(options.data / "sparcs", work, options))
