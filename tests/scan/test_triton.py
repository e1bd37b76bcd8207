"""Triton reads `TRITON_INTERPRET` at import time, so the interpreter tests run in a subprocess."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.scan.reference import assert_matches_recurrence, compute_recurrence, make_random_inputs

triton = pytest.importorskip("triton")
triton_scan = pytest.importorskip("cos_cli.scan.triton_scan")

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if INTERPRETED else "cuda"


@pytest.mark.skipif(
    not (INTERPRETED or torch.cuda.is_available()), reason="runs in the interpreter subprocess"
)
class TestKernels:
    @pytest.fixture(autouse=True, scope="class")
    @staticmethod
    def use_short_chunks():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(triton_scan, "CHUNK", 3)
            yield

    @pytest.mark.parametrize("shape", [(2, 10, 2, 16, 4), (1, 7, 1, 40, 3), (1, 1, 1, 1, 1)])
    def test_results_and_gradients(self, shape):
        assert_matches_recurrence(triton_scan.run_scan, make_random_inputs(*shape, device=DEVICE))

    @settings(max_examples=5)
    @given(length=st.integers(1, 20), channel_count=st.integers(2, 8), state_count=st.integers(1, 5))
    def test_any_shape(self, length, channel_count, state_count):
        assert_matches_recurrence(
            triton_scan.run_scan, make_random_inputs(1, length, 1, channel_count, state_count, device=DEVICE)
        )

    @pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
    def test_half_precision_inputs(self, dtype):
        inputs = make_random_inputs(1, 8, 1, 8, 2, dtype=dtype, device=DEVICE)
        assert_matches_recurrence(triton_scan.run_scan, inputs, 2e-2)
        torch.testing.assert_close(triton_scan.run_scan(*inputs), compute_recurrence(*inputs).float())

    def test_operator_passes_opcheck(self):
        u, delta, a, b, c, _, bias, order = make_random_inputs(1, 4, 1, 4, 2, device=DEVICE)
        results = torch.library.opcheck(torch.ops.cos_triton.scan.default, (u, delta, a, b, c, bias, order))
        assert set(results.values()) == {"SUCCESS"}

    def test_noncontiguous_inputs(self):
        inputs = [tensor.mT.contiguous().mT for tensor in make_random_inputs(1, 5, 2, 4, 2, device=DEVICE)]
        assert_matches_recurrence(triton_scan.run_scan, inputs)

    @pytest.mark.parametrize("bias_value", [-9.0, 6.0])
    def test_slow_and_fast_decays_over_full_chunks(self, bias_value, monkeypatch):
        monkeypatch.setattr(triton_scan, "CHUNK", 64)
        *inputs, bias, order = make_random_inputs(1, 200, 1, 8, 2, device=DEVICE)
        inputs = *inputs, torch.full_like(bias, bias_value, requires_grad=True), order
        assert_matches_recurrence(triton_scan.run_scan, inputs, 1e-4)


@pytest.mark.skipif(INTERPRETED, reason="already in the interpreter subprocess")
def test_kernels_pass_in_interpreter():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"{__file__}::TestKernels"]
    result = subprocess.run(
        command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True
    )
    assert result.returncode == 0 and "skipped" not in result.stdout, result.stdout + result.stderr


def compile_scan(monkeypatch, capability, inputs):
    """Compile the kernels of a forward and a backward pass for `capability`, without a GPU."""
    from triton.backends.compiler import GPUTarget

    fake_driver = SimpleNamespace(
        get_current_device=lambda: f"sm_{capability}",
        get_current_stream=lambda device: None,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    compiled = []

    def compile_only(kernel, grid, *arguments, **constants):
        compiled.append(kernel.warmup(*arguments, grid=grid, num_warps=1, **constants))

    monkeypatch.setattr("triton.runtime.jit.driver", SimpleNamespace(active=fake_driver))
    monkeypatch.setattr(triton_scan, "_launch_kernel", compile_only)
    triton_scan.run_scan(*inputs).sum().backward()
    return compiled


@pytest.mark.skipif(INTERPRETED, reason="needs the compiler")
@pytest.mark.parametrize(
    ("capability", "channel_count", "state_count", "dtype"),
    [(80, 192, 16, torch.float32), (90, 16, 4, torch.bfloat16)],
)
def test_kernels_compile_for_gpu_architectures(monkeypatch, capability, channel_count, state_count, dtype):
    compiled = compile_scan(
        monkeypatch, capability, make_random_inputs(1, 130, 4, channel_count, state_count, dtype=dtype)
    )
    assert {kernel.name for kernel in compiled} == {
        "scan_chunks",
        "propagate_states",
        "compute_state_gradients",
        "compute_adjoint_gradients",
    }
    assert all(kernel.asm["cubin"] and f"sm_{capability}" in kernel.asm["ptx"] for kernel in compiled)
