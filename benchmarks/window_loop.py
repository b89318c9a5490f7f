"""The scene maps in one dense pass, against the same network run window by window."""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import torch

from cloudtag import open_scene
from cloudtag.data.grid.cells import STRIDE
from cloudtag.data.grid.windows import Box
from cloudtag.engine.model_file import read_model
from cloudtag.scene_nets.maps import SCALES, pool_scene_maps
from cloudtag.scene_nets.network import SceneNet
from cloudtag.scene_nets.storage import restore_scene_net

_BATCH = 8


def _measure_seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _score_windows(
    network: SceneNet, image: np.ndarray, stride: Callable[[int], int]
) -> list[torch.Tensor]:
    """Score every window that lies whole in the image. Batches are in the loop's favour."""
    scores = []
    for scale in SCALES:
        tops, lefts = (range(0, length - scale + 1, stride(scale)) for length in image.shape[1:])
        boxes = [Box.create_square(top, left, scale) for top in tops for left in lefts]
        for first in range(0, len(boxes), _BATCH):
            windows = np.stack([image[:, *box.slices] for box in boxes[first : first + _BATCH]])
            with torch.inference_mode():
                scores.append(network(torch.from_numpy(windows)).sigmoid().mean((1, 2)))
    return scores


def compare_timings(model: Path, scene_path: Path) -> list[tuple[str, str]]:
    network = restore_scene_net(*read_model(model))
    scene = open_scene(scene_path)
    image = scene.read_box(network.bands, scene.grid.bounds)
    padded = np.pad(image, [(0, 0), *((0, -n % STRIDE) for n in image.shape[1:])], "symmetric")

    @torch.inference_mode()
    def run_dense_pass() -> np.ndarray:
        return pool_scene_maps(network(torch.from_numpy(padded)[None])[0].sigmoid().numpy())

    dense = median(_measure_seconds(run_dense_pass) for _ in range(9))
    rows = [("One dense pass, a value every 8 px", f"{dense:.3f} s")]
    strides = {"16 px": lambda _: 16, "half a window": lambda scale: scale // 2}
    for name, stride in strides.items():
        loop = _measure_seconds(lambda stride=stride: _score_windows(network, image, stride))
        rows.append(
            (f"Window loop, a value every {name}", f"{loop:.1f} s, {loop / dense:.0f} times")
        )
    return rows
