"""Speed on a GPU, and how far its masks agree with the CPU's."""

import time
from pathlib import Path

import numpy as np
import torch

import cloudtag
from benchmarks.runs import compute_pooled_scores, format_table, parse_command_line
from benchmarks.sparcs import Sparcs
from cloudtag.data.io.files import read_json
from cloudtag.engine.device import pick_device
from cloudtag.engine.model_file import read_model
from cloudtag.pipeline.state.layout import REFINER
from cloudtag.pixel_nets.storage import restore_network

_SECONDS = 3


def measure_network_speed(path: Path, device: torch.device) -> float:
    """Return megapixels a second, for windows that are on the device already."""
    card, arrays = read_model(path)
    network = restore_network(path, card, arrays, None).to(device)
    is_gpu = device.type != "cpu"
    batch = torch.rand(32 if is_gpu else 1, len(card.inputs), 512, 512, device=device)
    with torch.inference_mode(), torch.autocast(device.type, torch.float16, enabled=is_gpu):
        network(batch).sum().item()
        pixels = 0
        started = time.perf_counter()
        while time.perf_counter() - started < _SECONDS:
            network(batch).sum().item()  # which waits for the device
            pixels += batch[:, 0].numel()
    return pixels / (time.perf_counter() - started) / 1e6


def measure_agreement(path: Path, device: str, scenes: list[Path]) -> float:
    models = [cloudtag.load_model(path, name) for name in ("cpu", device)]
    fractions = []
    for scene in map(cloudtag.open_scene, scenes):
        image = scene.read_stack(bands := list(scene.bands), scene.grid.bounds)
        first, second = (model.predict(image, bands).mask for model in models)
        fractions.append((first == second).mean())
    return float(np.mean(fractions))


if __name__ == "__main__":
    with parse_command_line(__doc__, device="cuda") as (options, work):
        sparcs = Sparcs(options.data / "sparcs")
        out = work / f"on-{options.device}"
        sparcs.label(out, "--tags", sparcs.tags, "--device", options.device)
        seconds = read_json(out / "run.json")["seconds"]
        model = out / REFINER
        scenes = [sparcs.root / "scenes" / f"{name}.tif" for name in sparcs.untagged]
        rows = [
            ("Both trainings, in seconds", seconds["TrainSceneNet"] + seconds["TrainRefiner"]),
            (
                "Cloud F1, untagged scenes",
                compute_pooled_scores(out, sparcs.truth, "sparcs", sparcs.untagged)["f1"],
            ),
            (
                "The network alone, in MP/s",
                measure_network_speed(model, pick_device(options.device)),
            ),
            ("Pixels as on the CPU, in %", 100 * measure_agreement(model, options.device, scenes)),
        ]
        print(format_table((f"On {options.device}", "Measured"), rows))
