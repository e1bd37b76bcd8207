"""The mamba-ssm adapter, CUDA backend selection, and the CUDA path if a GPU is available."""

import sys
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

import cos_cli
from cos_cli.scan import CUDA_BACKENDS, cpu, portable, select_cuda_backend, selective_scan
from tests.scan.reference import assert_matches_recurrence, make_random_inputs
from tests.tiny import write_tiny_weights

MAMBA_MODULE_NAME = "mamba_ssm.ops.selective_scan_interface"
CPU = torch.device("cpu")
requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def selective_scan_fn(
    u, delta, A, B, C, D=None, z=None, delta_bias=None, delta_softplus=False, return_last_state=False
):
    """A fake of mamba-ssm's function, with the same signature and the same shape and dtype requirements."""
    (batch, channels, length), (_, groups, states, _) = u.shape, B.shape
    assert delta.shape == u.shape and B.shape == C.shape == (batch, groups, states, length)
    assert A.shape == (channels, states) and D.shape == delta_bias.shape == (channels,)
    assert all(t.dtype == torch.float32 and t.is_contiguous() for t in (u, delta, A, B, C, D, delta_bias))
    assert z is None and delta_softplus and not return_last_state and not torch.is_autocast_enabled("cpu")
    step = F.softplus(delta + delta_bias[:, None])
    B, C = (tensor.repeat_interleave(channels // groups, 1) for tensor in (B, C))
    state, outputs = 0, []
    for t in range(length):
        state = (step[..., t, None] * A).exp() * state + (step * u)[..., t, None] * B[..., t]
        outputs.append((state * C[..., t]).sum(2))
    return torch.stack(outputs, 2) + D[:, None] * u


@pytest.fixture(scope="module")
def mamba():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, MAMBA_MODULE_NAME, SimpleNamespace(selective_scan_fn=selective_scan_fn))
        sys.modules.pop("cos_cli.scan.mamba", None)
        module = import_module("cos_cli.scan.mamba")
        del sys.modules["cos_cli.scan.mamba"]
    return module


@settings(max_examples=10)
@given(shape=st.tuples(*(st.integers(1, maximum) for maximum in (2, 12, 4, 6, 3))))
def test_mamba_adapter_matches_recurrence(mamba, shape):
    assert_matches_recurrence(mamba.run_scan, make_random_inputs(*shape))


def test_mamba_adapter_computes_in_float32_under_autocast(mamba):
    with torch.autocast("cpu", torch.bfloat16):
        assert_matches_recurrence(
            mamba.run_scan, make_random_inputs(2, 9, 4, 5, 3, dtype=torch.bfloat16), 1e-2
        )


@pytest.mark.filterwarnings("error")
def test_backend_priority_is_mamba_then_triton_then_portable(mamba, monkeypatch):
    def triton_scan(*inputs):
        return portable.run_scan(*inputs)

    installed = {"mamba_ssm": mamba, "triton": SimpleNamespace(run_scan=triton_scan)}

    def import_fake_backend(module):
        package = next(package for package in CUDA_BACKENDS if CUDA_BACKENDS[package] == module)
        if package not in installed:
            raise ModuleNotFoundError(name=package)
        return installed[package]

    monkeypatch.setattr("cos_cli.scan.import_module", import_fake_backend)
    select_backend = select_cuda_backend.__wrapped__
    assert select_backend(CPU) is mamba.run_scan
    monkeypatch.setattr(mamba, "selective_scan_fn", None)  # installed without its kernel
    with pytest.warns(UserWarning, match="will not use mamba_ssm"):
        assert select_backend(CPU) is triton_scan
    del installed["mamba_ssm"]
    assert select_backend(CPU) is triton_scan
    del installed["triton"]
    assert select_backend(CPU) is portable.run_scan


@requires_gpu
@pytest.mark.parametrize("package", CUDA_BACKENDS)
@pytest.mark.parametrize("shape", [(1, 12_544, 4, 192, 16), (2, 16_384, 4, 16, 4)])
def test_each_cuda_scan_matches_the_cpu_at_full_size(package, shape):
    pytest.importorskip(package)
    results = []
    for scan, device in ((import_module(CUDA_BACKENDS[package]).run_scan, "cuda"), (cpu.run_scan, "cpu")):
        inputs = make_random_inputs(*shape, device=device)
        y = scan(*inputs)
        results.append([y, *torch.autograd.grad(y.square().sum(), inputs[:-1])])
    for actual, expected in zip(*results, strict=True):
        assert (actual.cpu() - expected).abs().max() <= 1e-3 * expected.abs().max()


@requires_gpu
def test_cuda_scan_accepts_half_precision_inputs():
    assert_matches_recurrence(
        selective_scan, make_random_inputs(2, 150, 4, 16, 4, 0, torch.float16, "cuda"), 1e-2
    )


@requires_gpu
def test_cuda_segmentation_matches_cpu(tmp_path):
    weights = write_tiny_weights(tmp_path)
    image = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8).repeat(16, 0).repeat(16, 1)
    masks = [cos_cli.Segmenter(weights=weights, device=device)(image).mask for device in ("cuda", "cpu")]
    assert np.abs(masks[0].astype(int) - masks[1]).mean() < 8
