"""Time the selective scan: the CPU kernel against a PyTorch loop and, on a GPU, Triton against mamba-ssm.

Example: python benchmarks/scan.py
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.nn import functional as F

from cos_cli.scan import CUDA_BACKENDS, cpu, portable

Shape = Sequence[int]  # batch, length, orders, channels, states
CPU_SHAPES = [(1, 12_544, 4, 192, 16)]
# The highest-resolution level of `multicos-paper`, and of `multicos`.
GPU_SHAPES = [(4, 12_544, 4, 192, 16), (32, 16_384, 4, 16, 4)]


def make_inputs(shape: Shape, device: str, dtype: torch.dtype) -> list[Tensor]:
    """Return random scan inputs, with the `a`, `bias` and `order` of a newly initialized model."""
    batch_size, length, group_count, channel_count, state_count = shape
    torch.manual_seed(0)
    u, delta = (
        torch.randn(batch_size, length, channel_count),
        torch.randn(batch_size, length, group_count, channel_count),
    )
    b, c = torch.randn(2, batch_size, length, group_count, state_count)
    a = -torch.arange(1.0, state_count + 1)[:, None].repeat(group_count, 1, channel_count)
    skip, bias = (
        torch.ones(group_count, channel_count),
        torch.empty(group_count, channel_count).uniform_(-7, -2.3),
    )
    rows = torch.arange(length)
    columns = (rows % math.isqrt(length)).argsort(stable=True)
    order = torch.stack([rows, columns, rows.flip(0), columns.flip(0)])[torch.arange(group_count) % 4]
    floats = u.to(dtype), delta.to(dtype), a, b.to(dtype), c.to(dtype), skip, bias
    return [*(tensor.to(device, copy=True).requires_grad_() for tensor in floats), order.to(device)]


def scan_sequentially(
    u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, skip: Tensor, bias: Tensor, order: Tensor
) -> Tensor:
    """Scan one position per iteration, vectorized over images, orders, channels and states."""
    step, b, c = (portable.reorder_positions(tensor, order) for tensor in (F.softplus(delta + bias), b, c))
    scaled_input = step * u[:, order.T]
    state, y = a.new_zeros(len(u), *a.shape), torch.empty_like(step)
    for t in range(u.shape[1]):
        state = (step[:, t, :, None] * a).exp() * state + scaled_input[:, t, :, None] * b[:, t, :, :, None]
        y[:, t] = (state * c[:, t, :, :, None]).sum(2)
    return portable.reorder_positions(y, order.argsort(1)).sum(2) + skip.sum(0) * u


def measure_median_seconds(function: Callable[[], object], on_gpu: bool, repeats: int) -> float:
    """Return the median time of `function` after a warm-up run. On a GPU, 10 calls are queued per run."""
    call_count, times = 10 if on_gpu else 1, []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        for _ in range(call_count):
            function()
        if on_gpu:
            torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / call_count)
    return statistics.median(times[1:])


def time_scan(scan: Callable[..., Tensor], inputs: Sequence[Tensor | None], repeats: int) -> list[float]:
    """Return the forward time and, except for `scan_sequentially`, the forward plus backward time."""
    leaves = [tensor for tensor in inputs if tensor is not None and tensor.requires_grad]
    measure_seconds = partial(measure_median_seconds, on_gpu=leaves[0].is_cuda, repeats=repeats)
    with torch.no_grad():
        forward, d_y = measure_seconds(lambda: scan(*inputs)), torch.ones_like(scan(*inputs))
    if scan is scan_sequentially:
        return [forward]
    return [forward, measure_seconds(lambda: torch.autograd.grad(scan(*inputs), leaves, d_y))]


def print_row(name: str, times: list[float], baseline: list[float], error: str = "") -> None:
    cells = [f"{1000 * seconds:.3f} ms" for seconds in times]
    for index, (seconds, baseline_seconds) in enumerate(zip(times, baseline, strict=False)):
        cells[index] += f" ({baseline_seconds / seconds:.2f}x)"
    forward, forward_backward = [*cells, ""][:2]
    print(f"  {name:<26}{forward:>24}{forward_backward:>24}{error:>12}", flush=True)


def compare_backends(shape: Shape, device: str, dtype: torch.dtype, repeats: int) -> None:
    print(f"\n{device}, {dtype}, batch x length x orders x channels x states = {' x '.join(map(str, shape))}")
    print(f"  {'(speedup over row 1)':<26}{'forward':>24}{'with backward':>24}{'error':>12}")
    inputs, baseline = make_inputs(shape, device, dtype), []
    scans: dict[str, Callable[..., Tensor]] = {"PyTorch loop": scan_sequentially, "CPU kernel": cpu.run_scan}
    if device == "cuda":
        scans = {
            name: import_module(module).run_scan for name, module in CUDA_BACKENDS.items() if find_spec(name)
        }
    if "mamba_ssm" in scans:
        # Time the kernel without the conversion: the inputs have mamba-ssm's layout and type `dtype`.
        from cos_cli.scan import mamba

        mamba_inputs = [
            None
            if tensor is None
            else tensor.detach().to(dtype if tensor.ndim > 2 else tensor.dtype).requires_grad_()
            for tensor in mamba.convert_arguments(*inputs)
        ]
        baseline = time_scan(partial(mamba.selective_scan_fn, delta_softplus=True), mamba_inputs, repeats)
        print_row("mamba_ssm, kernel only", baseline, baseline)
    with torch.no_grad():
        expected = portable.run_scan(*inputs)
    for name, scan in (scans | {"portable": portable.run_scan}).items():
        times = time_scan(scan, inputs, 1 if scan is portable.run_scan else repeats)
        baseline = baseline or times
        with torch.no_grad():
            error = (scan(*inputs) - expected).abs().max() / expected.abs().max()
        print_row(name, times, baseline, f"{error:.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: the CPU, and a GPU if available")
    parser.add_argument("--shape", type=int, nargs=5, metavar=("B", "L", "G", "D", "N"))
    parser.add_argument("--repeats", type=int, default=11)
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda requires a CUDA device, and none is available")
    print("The error is the maximum difference from the portable scan, relative to its maximum output.")
    if options.device != "cuda":
        print(f"CPU threads: {torch.get_num_threads()}")
        for shape in [options.shape] if options.shape else CPU_SHAPES:
            compare_backends(shape, "cpu", torch.float32, options.repeats)
    if options.device != "cpu" and torch.cuda.is_available():
        note = "" if find_spec("mamba_ssm") else "; mamba-ssm is not installed"
        print(f"\n{torch.cuda.get_device_name()}{note}")
        for shape in [options.shape] if options.shape else GPU_SHAPES:
            for dtype in (torch.float32, torch.bfloat16):
                compare_backends(shape, "cuda", dtype, options.repeats)


if __name__ == "__main__":
    main()
