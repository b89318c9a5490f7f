"""Run the TorchGeo example of docs/datasets.md as it stands. Needs torchgeo and requests."""

import argparse
import math
import re
from contextlib import chdir
from pathlib import Path
from typing import Any

_PAGE = Path(__file__).parents[1] / "docs" / "datasets.md"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "directory", type=Path, help="the directory that holds ExportDataset's dataset/"
    )
    (code,) = re.findall(r"```python\n(.*?)```", _PAGE.read_text(encoding="utf-8"), re.DOTALL)
    names: dict[str, Any] = {"__name__": "__main__"}
    with chdir(parser.parse_args().directory):
        exec(code, names)
    epochs = names["trainer"].current_epoch
    loss = names["trainer"].callback_metrics["test_loss"]
    if epochs < 2 or not math.isfinite(loss):
        raise SystemExit(f"The example trained for {epochs} epochs, to a test loss of {loss}.")
