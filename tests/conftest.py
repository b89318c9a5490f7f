import gc
import os
import re
import tarfile
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings
from wheels import unpack_wheel

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # each of pytest's workers has one core
# In child processes, glibc then reuses large blocks, in place of mapping each tensor anew.
os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(2**25))
os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(2**30))
gc.set_threshold(100_000)  # importing and tracing with torch would trigger many full collections

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

# Slow files come first, so that both workers finish together.
_SLOW_FILES = ("pixel_nets/test_networks", "pipeline/tasks", "test_", "pipeline", "pixel_nets")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [not item.nodeid.startswith(f"tests/{x}") for x in _SLOW_FILES])


@pytest.fixture(scope="session")
def create_shared_path(tmp_path_factory, worker_id):
    """A function that creates a file or a directory once for all of pytest's workers."""
    base = tmp_path_factory.getbasetemp()
    directory = base if worker_id == "master" else base.parent

    def create_once(name, create):
        with FileLock(directory / f"{name}.lock"):
            if not (directory / name).exists():
                create(directory / name)
        return directory / name

    return create_once


@pytest.fixture(scope="session", autouse=True)
def _trace_directory(create_shared_path):
    os.environ["CLOUDTAG_TEST_TRACES"] = str(create_shared_path("traces", Path.mkdir))


@pytest.fixture(scope="session")
def cached_tracing():
    """From the first test that requests it, each network structure is traced only once."""
    from traces import export_once

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("torch.onnx.export", export_once)
        yield


@pytest.fixture(scope="session")
def stored_model(create_shared_path):
    """A trained model for tests whose bounds must not depend on the shipped ready model."""

    def extract_model(path):
        with tarfile.open(Path(__file__).parent / "stored/0.3.0.tar.xz") as archive:
            path.write_bytes(archive.extractfile("out/models/fast.safetensors").read())

    return create_shared_path("stored.safetensors", extract_model)


@pytest.fixture(scope="session")
def weights(create_shared_path, stored_model, cached_tracing):
    """RegNetY-002 weights in timm's layout, so that no test downloads any.

    The stem and the first three stages are pretrained: they come from the stored scene net.
    """
    import timm
    import torch
    from safetensors.torch import load_file, save_file

    def write_weights(path):
        torch.manual_seed(0)
        state = timm.create_model("regnety_002").state_dict()
        stored = load_file(stored_model)
        for name in state:
            if name.startswith(("stem.", "s1.", "s2.", "s3.")):
                key = re.sub(r"^s(\d)", lambda match: f"stages.{int(match[1]) - 1}", name)
                state[name] = stored[f"scene_net.{key}"]
        state["stem.conv.weight"] = state["stem.conv.weight"][:, [2, 1, 0]].contiguous()  # as RGB
        save_file(state, path)

    return create_shared_path("regnety_002.safetensors", write_weights)


@pytest.fixture(scope="session")
def site(create_shared_path):
    """The wheel's content, unpacked outside the checkout."""
    return create_shared_path("site", unpack_wheel)
