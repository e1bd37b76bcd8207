from contextlib import contextmanager

import pytest
import torch

from cos_cli.devices import choose_device, choose_dtype
from cos_cli.errors import CosError


@pytest.fixture
def fake_gpus(monkeypatch):
    """Two CUDA devices, of which only cuda:0, the current device, supports bfloat16."""
    index_stack = [0]

    @contextmanager
    def select_device(device):
        index_stack.append(device.index)
        yield
        index_stack.pop()

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "device", select_device)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: index_stack[-1] == 0)


@pytest.mark.parametrize(("name", "expected"), [("cuda:0", torch.bfloat16), ("cuda:1", torch.float16)])
def test_dtype_depends_on_the_selected_gpu(fake_gpus, name, expected):
    assert choose_dtype("auto", choose_device(name)) == expected
    assert choose_dtype("fp32", choose_device(name)) == torch.float32


def test_auto_selects_the_gpu_of_the_local_rank(fake_gpus, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "3")
    assert choose_device("auto") == torch.device("cuda", 1)


@pytest.mark.parametrize("name", ["cuda:2", "cuda:x", "tpu"])
def test_invalid_device_error_names_the_value(fake_gpus, name):
    with pytest.raises(CosError, match=name):
        choose_device(name)
