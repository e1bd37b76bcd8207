"""The selective scan, and the selection of its backend for each device type."""

import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module

import torch
from torch import Tensor

from cos_cli.scan import portable

# Required package to backend module, in order of preference.
CUDA_BACKENDS = {"mamba_ssm": "cos_cli.scan.mamba", "triton": "cos_cli.scan.triton_scan"}


def selective_scan(
    u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, skip: Tensor, bias: Tensor, order: Tensor
) -> Tensor:
    """Scan one sequence in G orders, each with separate parameters, and sum the G results.

    For each order, channel and state, starting from h = 0 and iterating over the positions in `order`:

        step = softplus(delta + bias)
        h = exp(step * a) * h + step * b * u
        y = sum over the states of (c * h) + skip * u

    All tensors are indexed by sequence position, so the kernels do not need G permuted copies.

    Args:
        u: (B, L, D), the input sequence.
        delta: (B, L, G, D), in the dtype of `u`.
        a: (G, N, D), float32, negative.
        b: (B, L, G, N), in the dtype of `u`.
        c: (B, L, G, N), in the dtype of `u`.
        skip: (G, D), float32.
        bias: (G, D), float32.
        order: (G, L), int64; each row is a permutation of the positions.

    Returns:
        (B, L, D), float32. The state is float32 for half-precision inputs too.
    """
    if torch.compiler.is_exporting():  # an exported graph may contain only standard operators
        return portable.run_scan(u, delta, a, b, c, skip, bias, order)
    if u.is_cpu and u.dtype in (torch.float32, torch.bfloat16):
        from cos_cli.scan import cpu

        return cpu.run_scan(u, delta, a, b, c, skip, bias, order)
    if u.is_cuda and u.dtype != torch.float64:
        if torch.compiler.is_compiling():  # mamba-ssm's kernel cannot be traced
            from cos_cli.scan import triton_scan

            return triton_scan.run_scan(u, delta, a, b, c, skip, bias, order)
        return select_cuda_backend(u.device)(u, delta, a, b, c, skip, bias, order)
    return portable.run_scan(u, delta, a, b, c, skip, bias, order)


@cache
def select_cuda_backend(device: torch.device) -> Callable[..., Tensor]:
    """Return the scan of the first of `CUDA_BACKENDS` that runs on `device`, or else the portable scan.

    Each backend gets a trial call: mamba-ssm may lack its CUDA kernel, and Triton needs a C compiler.
    """
    shapes = (1, 2, 16), (1, 2, 1, 16), (1, 4, 16), (1, 2, 1, 4), (1, 2, 1, 4), (1, 16), (1, 16)
    trial_inputs = (
        *(torch.zeros(shape, device=device) for shape in shapes),
        torch.arange(2, device=device)[None],
    )
    for package, module in CUDA_BACKENDS.items():
        try:
            scan = import_module(module).run_scan
            scan(*trial_inputs)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            if not (isinstance(error, ModuleNotFoundError) and error.name == package):
                warnings.warn(
                    f"The scan will not use {package}, which failed on {device}: {error}", stacklevel=2
                )
        else:
            return scan
    return portable.run_scan
