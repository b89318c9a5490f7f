"""Run as a script: make every kind of library call, and print the settings that changed as JSON.

Arguments: a directory with scenes/ and tags.csv, and the URL at which that is served.
"""

import json
import logging
import os
import random
import signal
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path

# Importing these changes settings, whoever imports them.
_LIBRARIES = (
    "luigi",
    "requests",
    "scipy.ndimage",
    "scipy.special",
    "zarr",
    "dask.array",
    "torch._dynamo",
)


def capture_settings():
    import cv2
    import numcodecs.blosc
    import numpy as np
    import torch
    from rasterio.env import get_gdal_config
    from threadpoolctl import threadpool_info

    names = "root", "cloudtag", "rasterio._env", "urllib3.connectionpool", "torch.onnx"
    loggers = map(logging.getLogger, names)
    with ThreadPoolExecutor(1) as new_thread:
        torch_threads = torch.get_num_threads(), new_thread.submit(torch.get_num_threads).result()
    return {
        "environment": dict(os.environ),
        "warnings": dict.fromkeys(map(repr, warnings.filters)),
        "loggers": {x.name: repr((x.level, x.handlers, x.filters, x.propagate)) for x in loggers},
        "threads": {
            **{x["filepath"]: x["num_threads"] for x in threadpool_info()},
            "cv2": cv2.getNumThreads(),
            "torch": torch_threads,
            "blosc": numcodecs.blosc.use_threads,
        },
        "gdal": {x: get_gdal_config(x) for x in ("GDAL_CACHEMAX", "GDAL_DISABLE_READDIR_ON_OPEN")},
        "random": {
            "python": hash(random.getstate()),
            "numpy": hash(repr(np.random.get_state())),
            "torch": hash(torch.get_rng_state().numpy().tobytes()),
        },
        "other": {
            "signals": repr([signal.getsignal(x) for x in (signal.SIGINT, signal.SIGTERM)]),
            "numpy errors": np.geterr(),
            "gradients": torch.is_grad_enabled(),
            "directory": str(Path.cwd()),
        },
    }


def make_calls(root, site):
    import numpy as np

    import cloudtag

    def predict_array():
        image = np.full((3, 64, 64), 0.1, "f4")
        cloudtag.load_model().predict(image, ["blue", "green", "red"])

    training = {
        "tags": root / "tags.csv",
        "out": root / "labelled",
        "scene_steps": 1,
        "refine_steps": 1,
    }
    calls = [
        partial(cloudtag.train, root / "scenes", **training, steps=1),  # which labels first
        *(partial(cloudtag.mask, root / "scenes", out=root / name) for name in "abc"),
        partial(cloudtag.mask, f"{site}/scenes/a.tif?sig=secret", out=root / "remote"),
        lambda: cloudtag.open_scene(root / "scenes/a.tif").read("blue"),
        predict_array,
    ]
    with ThreadPoolExecutor(len(calls)) as pool:
        for future in [pool.submit(call) for call in calls]:
            future.result()
    cloudtag.label(root / "scenes", **training)
    for call in calls[-3:]:
        call()


def main():
    for name in _LIBRARIES:
        import_module(name)
    import cv2
    import torch
    from threadpoolctl import threadpool_limits

    cv2.setNumThreads(3)
    threadpool_limits(2)
    torch.set_num_threads(2)
    changes = {}

    def record_mallopt(event, arguments):  # glibc cannot report its settings
        if event == "ctypes.dlsym" and arguments[1] == "mallopt":
            changes["malloc"] = "mallopt was looked up"

    before = capture_settings()
    sys.addaudithook(record_mallopt)
    make_calls(Path(sys.argv[1]), sys.argv[2])
    for group, after in capture_settings().items():
        for key in before[group].keys() | after.keys():
            if (values := (before[group].get(key, "unset"), after.get(key, "unset")))[0] != values[
                1
            ]:
                changes[f"{group}: {key}"] = values
    print(json.dumps(changes))


if __name__ == "__main__":
    main()
