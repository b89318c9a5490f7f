"""Trace each network structure once for all workers, and put each model's weights into that graph.

Tracing takes longer than most trainings in the tests.
"""

import hashlib
import os
from pathlib import Path

import onnx_ir
import torch
from filelock import FileLock

export_uncached = torch.onnx.export


def export_once(network, inputs, **options):
    structure = repr((network, inputs[0].shape, options)).encode()
    file = Path(os.environ["CLOUDTAG_TEST_TRACES"], hashlib.sha256(structure).hexdigest())
    with FileLock(file.with_suffix(".lock")):
        if not file.exists():
            export_uncached(network, inputs, **options).save(file.with_suffix(".onnx"))
            file.with_suffix(".onnx").rename(file)
    model = onnx_ir.load(file, "protobuf")
    weights = network.state_dict()
    for name, value in model.graph.initializers.items():
        if name in weights:
            value.const_value = onnx_ir.tensor(weights[name].contiguous().numpy(), name=name)
    return torch.onnx.ONNXProgram(model, None)
