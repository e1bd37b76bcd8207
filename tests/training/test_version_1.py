"""The fixture is a Muon checkpoint that cos 0.1.0 wrote after one epoch of a tiny CKLer."""

import shutil
from pathlib import Path

import pytest
import torch

from cos_cli import CosError
from cos_cli.training.checkpoint import RunDirectory
from cos_cli.training.data import DataSources
from cos_cli.training.train import build_trainer, create_accelerator, train
from tests.training.synthetic_data import write_dataset

FIXTURE = Path(__file__).with_name("checkpoint-version-1.safetensors")


def test_checkpoint_resumes_although_the_builtin_preset_differs(tmp_path):
    dataset = write_dataset(tmp_path / "data", 8, modality="infrared")
    val = write_dataset(tmp_path / "val", 2, seed=1, modality="infrared")
    run_directory = RunDirectory(tmp_path)
    shutil.copy(FIXTURE, run_directory.checkpoint)
    state, tensors = run_directory.load_checkpoint()

    accelerator = create_accelerator("cpu", "auto")
    step = build_trainer(
        DataSources([dataset], [val]), run_directory, "ckler", [], {}, accelerator
    ).training_step
    torch.testing.assert_close(dict(step.network.state_dict()), tensors["network"], atol=0, rtol=0)
    for parameter, moments in step.optimizer.state.items():
        assert all(value.shape == parameter.shape for name, value in moments.items() if name != "step")
    assert sum(map(len, step.optimizer.state.values())) == len(tensors["optimizer"])

    options = {"val": [val], "preset": "ckler", "resume": True, "device": "cpu"}
    with pytest.raises(CosError, match="other settings"):
        train([dataset], tmp_path, learning_rate=0.5, **options)
    shutil.copy(dataset / "images/0.png", val / "images/0.png")  # a leak does not block a started run
    train([dataset], tmp_path, epochs=2, **options)
    resumed = run_directory.load_checkpoint()[0]
    assert resumed.step == 2 * state.step and resumed.history[:1] == state.history
