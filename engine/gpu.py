"""Check for a GPU without importing torch, which takes seconds."""

import os
import shutil
from importlib.util import find_spec


def may_use_gpu(device: str) -> bool:
    """Return False if `device` is sure to be the CPU. NVIDIA's driver ships `nvidia-smi`."""
    if device != "auto":
        return device != "cpu"
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and bool(shutil.which("nvidia-smi") and find_spec("torch"))
