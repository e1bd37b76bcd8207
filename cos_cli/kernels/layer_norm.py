"""LayerNorm for short rows, where PyTorch's per-row overhead is ten times the cost of the arithmetic."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cos_cli.kernels import LANES, to_flat_array
from cos_cli.kernels.compilation import compile_inline, compile_kernel
from cos_cli.kernels.vector import Vector, load, reduce_sum, splat, store


@compile_inline
def compute_row_statistics(x: np.ndarray, start: int, width: int, eps: float) -> tuple[Vector, Vector]:
    """Return the mean and the inverse standard deviation of `x[start : start + width]`."""
    inverse_width = np.float32(1 / width)
    total = splat(0.0)
    for column in range(0, width, LANES):
        total += load(x, start + column)
    mean = splat(reduce_sum(total) * inverse_width)
    squares = splat(0.0)
    for column in range(0, width, LANES):
        centered = load(x, start + column) - mean
        squares += centered * centered
    return mean, splat(np.float32(1) / np.sqrt(reduce_sum(squares) * inverse_width + np.float32(eps)))


@compile_kernel
def _layer_norm_forward(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, eps: float, y: np.ndarray
) -> None:
    width = weight.size
    for start in range(0, x.size, width):
        mean, inverse_std = compute_row_statistics(x, start, width, eps)
        for column in range(0, width, LANES):
            store(
                y,
                start + column,
                (load(x, start + column) - mean) * inverse_std * load(weight, column) + load(bias, column),
            )


@compile_kernel
def _layer_norm_backward(
    x: np.ndarray,
    weight: np.ndarray,
    eps: float,
    d_y: np.ndarray,
    d_x: np.ndarray,
    d_weight: np.ndarray,
    d_bias: np.ndarray,
) -> None:
    width = weight.size
    inverse_width = np.float32(1 / width)
    for start in range(0, x.size, width):
        mean, inverse_std = compute_row_statistics(x, start, width, eps)
        gradient_sum, weighted_gradient_sum = splat(0.0), splat(0.0)
        for column in range(0, width, LANES):
            normalized = (load(x, start + column) - mean) * inverse_std
            d_output = load(d_y, start + column)
            store(d_weight, column, load(d_weight, column) + d_output * normalized)
            store(d_bias, column, load(d_bias, column) + d_output)
            gradient_sum += d_output * load(weight, column)
            weighted_gradient_sum += d_output * load(weight, column) * normalized
        offset, slope = (
            reduce_sum(gradient_sum) * inverse_width,
            reduce_sum(weighted_gradient_sum) * inverse_width,
        )
        for column in range(0, width, LANES):
            normalized = (load(x, start + column) - mean) * inverse_std
            store(
                d_x,
                start + column,
                (load(d_y, start + column) * load(weight, column) - offset - normalized * slope)
                * inverse_std,
            )


class LayerNorm(torch.autograd.Function):
    """Normalizes the last axis of `x`, whose size is a multiple of `LANES`. The output has type `dtype`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
        y = torch.empty(x.shape, dtype=dtype)
        _layer_norm_forward(
            to_flat_array(x), to_flat_array(weight), to_flat_array(bias), eps, to_flat_array(y)
        )
        ctx.save_for_backward(x, weight)
        ctx.eps = eps
        return y

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        d_x = torch.empty(x.shape, dtype=x.dtype)
        d_weight, d_bias = torch.zeros(2, len(weight))
        _layer_norm_backward(
            to_flat_array(x),
            to_flat_array(weight),
            ctx.eps,
            to_flat_array(d_y),
            to_flat_array(d_x),
            to_flat_array(d_weight),
            to_flat_array(d_bias),
        )
        return d_x, d_weight, d_bias, None, None
