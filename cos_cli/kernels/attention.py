"""Self-attention in bfloat16, computed per head so that the score matrix stays in the CPU cache.

PyTorch's fused CPU attention does not use the bfloat16 dot product instructions, and is three times slower.
"""

from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cos_cli.kernels import LANES, to_flat_array
from cos_cli.kernels.compilation import compile_kernel
from cos_cli.kernels.vector import LOG2_E, exp2, load, maximum, reduce_max, reduce_sum, splat, store

_MINUS_INFINITY = 0xFF80  # bfloat16 bit pattern


@compile_kernel
def _apply_softmax(scores: np.ndarray, row_stride: int, length: int, scale: float) -> None:
    """Apply softmax in place to `scale * scores`. In each row, the columns from `length` on are padding."""
    row = np.empty(row_stride, np.float32)
    for start in range(0, scores.size, row_stride):
        for column in range(start + length, start + row_stride):
            scores[column] = _MINUS_INFINITY
        lane_maxima = load(scores, start)
        for column in range(LANES, row_stride, LANES):
            lane_maxima = maximum(lane_maxima, load(scores, start + column))
        row_max, log2_scale, total = splat(reduce_max(lane_maxima)), splat(scale * LOG2_E), splat(0.0)
        for column in range(0, row_stride, LANES):
            value = exp2((load(scores, start + column) - row_max) * log2_scale)
            store(row, column, value)
            total += value
        inverse_sum = splat(1 / reduce_sum(total))
        for column in range(0, row_stride, LANES):
            store(scores, start + column, load(row, column) * inverse_sum)


@compile_kernel
def _softmax_backward(weights: np.ndarray, gradient: np.ndarray, row_stride: int, scale: float) -> None:
    """Convert `gradient` in place from the gradient of the softmax `weights` to that of the scores."""
    for start in range(0, weights.size, row_stride):
        total = splat(0.0)
        for column in range(start, start + row_stride, LANES):
            total += load(weights, column) * load(gradient, column)
        mean = reduce_sum(total)
        for column in range(start, start + row_stride, LANES):
            store(gradient, column, load(weights, column) * (load(gradient, column) - mean) * scale)


class Attention(torch.autograd.Function):
    """Maps stacked queries, keys and values, shape (B, L, 3, heads, D), to outputs, (B, L, heads, D)."""

    @staticmethod
    def forward(ctx: Any, qkv: Tensor) -> Tensor:
        batch_size, length, _, head_count, head_dim = qkv.shape
        # (3, B, heads, L padded to a multiple of 2 * LANES, D)
        padded = F.pad(qkv.permute(2, 0, 3, 1, 4), (0, 0, 0, -length % (2 * LANES))).contiguous()
        row_stride = padded.shape[3]
        result = qkv.new_empty(batch_size, head_count, length, head_dim)
        saved_weights = []
        for batch_index, head in product(range(batch_size), range(head_count)):
            query, key, value = padded[:, batch_index, head]
            weights = query[:length] @ key.T
            _apply_softmax(to_flat_array(weights), row_stride, length, head_dim**-0.5)
            torch.mm(weights, value, out=result[batch_index, head])
            if ctx.needs_input_grad[0]:
                saved_weights.append(weights)
        ctx.save_for_backward(padded, *saved_weights)
        return result.transpose(1, 2)

    @staticmethod
    def backward(ctx: Any, d_result: Tensor) -> Tensor:
        padded, *saved_weights = ctx.saved_tensors
        batch_size, length, head_count, head_dim = d_result.shape
        d_result = d_result.transpose(1, 2).contiguous()
        d_qkv = d_result.new_empty(batch_size, length, 3, head_count, head_dim)
        for (batch_index, head), weights in zip(
            product(range(batch_size), range(head_count)), saved_weights, strict=True
        ):
            query, key, value = padded[:, batch_index, head]
            d_head = d_result[batch_index, head]
            d_scores = d_head @ value.T
            _softmax_backward(to_flat_array(weights), to_flat_array(d_scores), len(key), head_dim**-0.5)
            d_qkv[batch_index, :, 0, head] = d_scores @ key
            # Transpose the (L, D) operand, which avoids copying the (L, L) matrix.
            d_qkv[batch_index, :, 1, head] = (query[:length].T.contiguous() @ d_scores).T[:length]
            d_qkv[batch_index, :, 2, head] = (d_head.T.contiguous() @ weights).T[:length]
        return d_qkv
