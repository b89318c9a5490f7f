"""Device selection, torch's thread count and the mixed-precision type."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch.nn import functional

from cloudtag.data.errors import ModelError, OptionError
from cloudtag.data.shared_context import share_context

_log = logging.getLogger("cloudtag")


@cache
def pick_device(name: str) -> torch.device:
    """Return the torch device `name`. `auto` is the GPU if torch can run on it, else the CPU."""
    if name == "auto" and not torch.cuda.is_available():
        return torch.device("cpu")
    try:
        # A build without kernels for a GPU still lists it. Reading the result waits for the error.
        ones = torch.ones(1, 1, 3, 3, device="cuda" if name == "auto" else name)
        functional.conv2d(ones, ones).item()
    except Exception as error:  # torch's backends share no narrower class
        reason = str(error).strip().partition("\n")[0]
        problem = f"torch {torch.__version__} cannot run on"
        if name != "auto":
            raise OptionError(
                f"--device {name}: {problem} it ({reason}). Use auto, cpu, or a GPU that this "
                "build of torch supports, such as cuda:0."
            ) from error
        _log.warning("Using the CPU, since %s the GPU (%s).", problem, reason)
        return torch.device("cpu")
    return ones.device


def create_memory_error(device: torch.device) -> ModelError:
    return ModelError(
        f"The network does not fit in the memory of {device}, even with the smallest batch. Close "
        "other programs that use it, choose a smaller --net or --backbone, or add --device cpu."
    )


@contextmanager
def limit_torch_threads(count: int) -> Iterator[None]:
    """Set torch's intra-op thread count, for a caller that runs threads of its own."""
    with _save_thread_count() as original_count:
        torch.set_num_threads(count)
        try:
            yield
        finally:
            torch.set_num_threads(original_count)


@share_context
def _save_thread_count() -> Iterator[int]:
    """Yield the count from before the first of any concurrent overrides."""
    yield torch.get_num_threads()


def select_training_dtype(device: torch.device, bfloat16_on_cpu: bool = False) -> torch.dtype:
    """Return the autocast type: bfloat16 or float16 on a CUDA device, and float32 elsewhere."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if is_native else torch.float16
    is_native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if bfloat16_on_cpu and is_native else torch.float32
