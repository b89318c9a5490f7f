import logging
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from cloudtag.data.errors import ModelError, OptionError
from cloudtag.engine import training
from cloudtag.engine.device import pick_device
from cloudtag.engine.model_file import ModelCard, read_model, write_model
from cloudtag.engine.normalisation import Normalisation
from cloudtag.engine.schedule import Schedule
from cloudtag.engine.settings import TrainingConfig
from cloudtag.engine.training import TrainingJob, train

CARD = ModelCard("scene-net", "regnety_002", ("blue", "green"), Normalisation(floor=0.05))


def compute_doubling_loss(network, inputs):
    return (network(inputs) - 2 * inputs).square().mean()


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16, torch.float16])
def test_the_loop_fits_a_line_from_both_parts_of_batches_in_order(
    precision, monkeypatch, caplog, tmp_path
):
    monkeypatch.setattr(training, "select_training_dtype", lambda *_: precision)
    monkeypatch.setattr(logging.getLogger("cloudtag"), "propagate", True)
    torch.manual_seed(0)
    line = torch.nn.Linear(1, 1)
    requested_steps = []
    seen = set()
    line.register_forward_hook(lambda _layer, _inputs, output: seen.add(output.dtype))

    def draw_batch(step, _fit):
        requested_steps.append(step)
        return [[np.float32([[-1]])], [np.float32([[1]])]]

    with caplog.at_level(logging.INFO, "cloudtag"):
        train(
            line,
            TrainingJob("", draw_batch, compute_doubling_loss, np.random.default_rng()),
            Schedule(200, 0.1),
            tmp_path / "c",
        )
    assert (requested_steps, seen) == (list(range(200)), {precision})
    assert line.weight.item() == pytest.approx(2, abs=0.05)
    assert "200 steps, which will take about" in caplog.text


@pytest.mark.parametrize("killed_at", [5, 14])
def test_a_resumed_run_ends_as_an_unbroken_one(killed_at, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_CHECKPOINT_SECONDS", -1)

    def run_training(checkpoint, last=None):
        torch.manual_seed(0)
        layers = torch.nn.Linear(1, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout()
        network = torch.nn.Sequential(*layers)
        rng = np.random.default_rng(0)
        requested_steps = []

        def draw_batch(step, _fit):
            if step == last:
                raise InterruptedError
            requested_steps.append(step)
            return [[rng.random((4, 1), np.float32)]]

        job = TrainingJob(
            "", draw_batch, compute_doubling_loss, rng, [[np.ones((1, 1), np.float32)]]
        )
        history = train(network, job, Schedule(20, 0.1), checkpoint)
        assert max(history.validation) == 20
        return history, network.eval()(torch.ones(1, 1)).tolist(), requested_steps[0]

    with pytest.raises(InterruptedError):
        run_training(tmp_path / "checkpoint", killed_at)
    assert run_training(tmp_path / "checkpoint") == (
        *run_training(tmp_path / "unbroken")[:2],
        killed_at,
    )
    (tmp_path / "checkpoint").write_bytes(b"cut")
    with pytest.raises(ModelError, match="checkpoint: damaged"):
        run_training(tmp_path / "checkpoint")


@pytest.mark.parametrize(
    "compute_loss",
    [lambda net, x: net(x).sum() * torch.nan, lambda net, x: (net(x).sum() * 0).sqrt()],
    ids=["in the loss", "in the last gradient"],
)
def test_nan_stops_training(compute_loss, tmp_path):
    job = TrainingJob("", lambda *_: [[torch.ones(1)]], compute_loss, np.random.default_rng())
    with pytest.raises(ModelError, match="nan at step 1"):
        train(torch.nn.Linear(1, 1), job, Schedule(1), tmp_path / "c")


def test_a_full_device_lowers_the_batch_and_training_goes_on(tmp_path):
    def run_training(max_batch_size):
        def compute_loss(network, inputs):
            if len(inputs) > max_batch_size:
                raise torch.OutOfMemoryError
            sizes.append(len(inputs))
            return compute_doubling_loss(network, inputs)

        sizes = []
        rng = np.random.default_rng()
        job = TrainingJob("", lambda _, fit: [[torch.ones(fit(32), 1)]], compute_loss, rng)
        train(torch.nn.Linear(1, 1), job, Schedule(3), tmp_path / "c")
        return sizes

    assert (run_training(32), run_training(9)) == ([32] * 3, [8] * 3)
    with pytest.raises(ModelError, match=r"does not fit.*--device cpu"):
        run_training(1)


def test_a_model_file_round_trips(tmp_path):
    write_model(tmp_path / "m", CARD, {"w": np.arange(3.0)})
    card, weights = read_model(tmp_path / "m")
    assert (card, weights["w"].tolist()) == (CARD, [0, 1, 2])


def test_damaged_and_foreign_model_files_are_refused(tmp_path):
    write_model(tmp_path / "cut", CARD, {"w": np.arange(3.0)})
    whole = (tmp_path / "cut").read_bytes()
    (tmp_path / "cut").write_bytes(whole[:-4])
    (tmp_path / "flipped").write_bytes(whole[:-1] + b"?")
    (tmp_path / "edited").write_bytes(whole.replace(b"0.05", b"0.06"))
    (tmp_path / "empty").touch()
    save_file({"w": torch.ones(1)}, tmp_path / "foreign")
    for name in ("cut", "flipped", "edited", "empty", "foreign"):
        with pytest.raises(ModelError, match=f"{name}: not a cloudtag model"):
            read_model(tmp_path / name)


def test_the_settings_load_no_array_library():
    code = "import sys, cloudtag.engine.settings; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "cv2", "scipy", "torch"} & set(loaded)


@pytest.mark.parametrize("name", ["gpu", "cuda:99"])
def test_an_absent_device_is_refused(name):
    with pytest.raises(OptionError, match=f"--device {name}"):
        pick_device(name)


def test_a_training_is_seeded_and_restores_the_callers_random_state(tmp_path):
    draws = []
    for caller_seed in (1, 2):
        expected_state = torch.manual_seed(caller_seed).get_state()
        with training.set_up_training(TrainingConfig(1, 7, "cpu", tmp_path / "checkpoint")):
            draws.append(torch.rand(1).item())
        assert torch.equal(torch.get_rng_state(), expected_state)
    assert draws[0] == draws[1]
