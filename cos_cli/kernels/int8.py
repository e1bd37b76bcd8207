"""Linear layers in int8, twice as fast as bfloat16 on a processor with VNNI.

Each input row and each output channel has a separate scale, so no calibration is needed and the result for a
token does not depend on the rest of the batch. LayerNorm, GELU and the residual addition are fused into the
quantization and dequantization passes.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cos_cli.kernels import LANES, to_flat_array
from cos_cli.kernels.compilation import compile_inline, compile_kernel
from cos_cli.kernels.gelu import compute_normal_cdf_and_pdf
from cos_cli.kernels.layer_norm import compute_row_statistics
from cos_cli.kernels.vector import Vector, load, maximum, reduce_max, splat, store

Accumulator = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # sums, row/column scales, bias


class QuantizedRows(NamedTuple):
    values: Tensor  # (row_count, width) int8
    scales: Tensor  # (row_count,) float32

    @classmethod
    def allocate(cls, row_count: int, width: int) -> QuantizedRows:
        return cls(torch.empty(row_count, width, dtype=torch.int8), torch.empty(row_count))


@compile_inline
def _quantize_row(row: np.ndarray, index: int, values: np.ndarray, scales: np.ndarray) -> None:
    """Quantize `row` symmetrically into row `index` of `values`, and store its scale in `scales[index]`."""
    max_magnitude = splat(1e-12)
    for column in range(0, row.size, LANES):
        max_magnitude = maximum(max_magnitude, maximum(load(row, column), 0.0 - load(row, column)))
    scales[index] = reduce_max(max_magnitude) / 127
    factor = splat(1 / scales[index])
    for column in range(0, row.size, LANES):
        store(values, index * row.size + column, load(row, column) * factor)


@compile_inline
def _dequantize_vector(accumulator: Accumulator, index: int, column: int) -> Vector:
    sums, row_scales, column_scales, bias = accumulator
    return load(sums, index * bias.size + column) * row_scales[index] * load(column_scales, column) + load(
        bias, column
    )


@compile_kernel
def _quantize_kernel(x: np.ndarray, values: np.ndarray, scales: np.ndarray) -> None:
    width = x.size // scales.size
    for index in range(scales.size):
        _quantize_row(x[index * width : (index + 1) * width], index, values, scales)


@compile_kernel
def _layer_norm_quantize_kernel(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, eps: float, values: np.ndarray, scales: np.ndarray
) -> None:
    row = np.empty(weight.size, np.float32)
    for index in range(scales.size):
        mean, scale = compute_row_statistics(x, index * row.size, row.size, eps)
        for column in range(0, row.size, LANES):
            store(
                row,
                column,
                (load(x, index * row.size + column) - mean) * scale * load(weight, column)
                + load(bias, column),
            )
        _quantize_row(row, index, values, scales)


@compile_kernel
def _gelu_quantize_kernel(accumulator: Accumulator, values: np.ndarray, scales: np.ndarray) -> None:
    row = np.empty(accumulator[3].size, np.float32)
    for index in range(scales.size):
        for column in range(0, row.size, LANES):
            x = _dequantize_vector(accumulator, index, column)
            store(row, column, x * compute_normal_cdf_and_pdf(x)[0])
        _quantize_row(row, index, values, scales)


@compile_kernel
def _dequantize_kernel(accumulator: Accumulator, out: np.ndarray, accumulate: bool) -> None:
    width = accumulator[3].size
    for index in range(accumulator[1].size):
        for column in range(0, width, LANES):
            y = _dequantize_vector(accumulator, index, column)
            store(out, index * width + column, y + load(out, index * width + column) if accumulate else y)


def quantize_rows(x: Tensor) -> QuantizedRows:
    """Quantize `x`, shape (row_count, width), with one scale per row."""
    rows = QuantizedRows.allocate(*x.shape)
    _quantize_kernel(to_flat_array(x), *map(to_flat_array, rows))
    return rows


def quantize_layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> QuantizedRows:
    """Apply LayerNorm to `x`, shape (row_count, width), and quantize the result."""
    rows = QuantizedRows.allocate(*x.shape)
    _layer_norm_quantize_kernel(
        to_flat_array(x), to_flat_array(weight), to_flat_array(bias), eps, *map(to_flat_array, rows)
    )
    return rows


class Linear:
    """An int8 linear layer. Both dimensions of `weight` must be multiples of `LANES`."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.weight, scales = quantize_rows(weight)
        self.scales_and_bias = to_flat_array(scales), to_flat_array(bias)

    def _multiply(self, x: QuantizedRows) -> Accumulator:
        return (
            to_flat_array(torch._int_mm(x.values, self.weight.T)),
            to_flat_array(x.scales),
            *self.scales_and_bias,
        )

    def __call__(self, x: QuantizedRows, dtype: torch.dtype) -> Tensor:
        y = torch.empty(len(x.values), len(self.weight), dtype=dtype)
        _dequantize_kernel(self._multiply(x), to_flat_array(y), False)
        return y

    def forward_gelu(self, x: QuantizedRows) -> QuantizedRows:
        """Return the quantized GELU of the layer's output for `x`."""
        rows = QuantizedRows.allocate(len(x.values), len(self.weight))
        _gelu_quantize_kernel(self._multiply(x), *map(to_flat_array, rows))
        return rows

    def add_output(self, residual: Tensor, x: QuantizedRows) -> None:
        """Add the layer's output for `x` to the contiguous tensor `residual`, in place."""
        _dequantize_kernel(self._multiply(x), to_flat_array(residual), True)
