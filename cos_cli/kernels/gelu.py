"""GELU with a fast backward pass. In bfloat16, PyTorch's takes six times as long as its forward pass."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cos_cli.kernels import LANES, to_flat_array
from cos_cli.kernels.compilation import compile_inline, compile_kernel
from cos_cli.kernels.vector import LOG2_E, Vector, copy_sign, exp2, load, maximum, store


@compile_inline
def compute_normal_cdf_and_pdf(x: Vector) -> tuple[Vector, Vector]:
    """Return the standard normal CDF at `x`, within 1e-5 (Abramowitz and Stegun, 26.2.16), and the PDF."""
    density = exp2(x * x * (-0.5 * LOG2_E)) * 0.39894228
    t = 1.0 / (1.0 + 0.33267 * maximum(x, 0.0 - x))
    tail = density * t * (0.4361836 + t * (-0.1201676 + t * 0.9372980))
    return 0.5 + copy_sign(0.5 - tail, x), density


@compile_kernel
def _gelu_backward(x: np.ndarray, d_y: np.ndarray, d_x: np.ndarray) -> None:
    for start in range(0, x.size, LANES):
        cdf, density = compute_normal_cdf_and_pdf(load(x, start))
        store(d_x, start, load(d_y, start) * (cdf + load(x, start) * density))


class Gelu(torch.autograd.Function):
    """GELU for tensors whose element count is a multiple of `LANES`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return F.gelu(x)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        d_x = x.new_empty(x.shape)
        _gelu_backward(to_flat_array(x), to_flat_array(d_y), to_flat_array(d_x))
        return d_x
