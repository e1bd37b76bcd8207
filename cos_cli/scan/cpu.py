"""The selective scan on a CPU: forward and backward Numba kernels, vectorized over 16 channels.

The forward pass saves the state at the start of every chunk. The backward pass recomputes the states of one
chunk at a time from these checkpoints.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cos_cli.kernels import LANES, to_flat_array
from cos_cli.kernels.compilation import compile_inline, compile_kernel
from cos_cli.kernels.vector import (
    LOG2_E,
    Vector,
    allocate_aligned_zeros,
    exp2,
    load,
    load_broadcast,
    prefetch,
    reduce_sum,
    softplus,
    splat,
    store,
)

CHUNK_SIZE = 32
STATE_BLOCK_SIZE = 4  # the number of states that fit in registers together with their decay rates
Arrays = tuple[np.ndarray, ...]
Partition = tuple[int, int, int]  # batch index, first channel, last channel + 1


@compile_inline
def _update_state(state: Vector, rate: Vector, step: Vector, scaled_input: Vector, b: Vector) -> Vector:
    return exp2(step * rate) * state + scaled_input * b


@compile_kernel
def _forward_kernel(
    inputs: Arrays, order: np.ndarray, partition: Partition, y: np.ndarray, checkpoints: np.ndarray
) -> None:
    """Compute one `partition` of `y`.

    `checkpoints`, shape (G, chunk_count, N * D), receives the initial state of each chunk unless it is empty.
    """
    u, delta, a, b, c, skip, bias = inputs
    batch_index, channel_start, channel_stop = partition
    group_count, length = order.shape
    channel_count = skip.size // group_count
    state_count = a.size // skip.size
    state, steps, scaled_inputs, totals = (
        allocate_aligned_zeros(a.size),
        allocate_aligned_zeros(CHUNK_SIZE * LANES),
        allocate_aligned_zeros(CHUNK_SIZE * LANES),
        allocate_aligned_zeros(CHUNK_SIZE * LANES),
    )
    positions = np.empty(2 * CHUNK_SIZE, np.intp)  # of the current chunk, then of the next chunk
    for group in range(group_count):
        for chunk_start in range(0, length, CHUNK_SIZE):
            step_count = min(CHUNK_SIZE, length - chunk_start)
            for t in range(2 * CHUNK_SIZE):
                positions[t] = batch_index * length + order[group, min(chunk_start + t, length - 1)]
            for channel in range(channel_start, channel_stop, LANES):
                group_channel = group * channel_count + channel
                if checkpoints.size:
                    checkpoint = checkpoints[group, chunk_start // CHUNK_SIZE]
                    for n in range(state_count):
                        store(
                            checkpoint,
                            n * channel_count + channel,
                            load(state, (group * state_count + n) * channel_count + channel),
                        )
                for t in range(step_count):
                    offset = positions[t] * channel_count + channel
                    step = softplus(
                        load(delta, positions[t] * group_count * channel_count + group_channel)
                        + load(bias, group_channel)
                    )
                    store(steps, t * LANES, step)
                    store(scaled_inputs, t * LANES, step * load(u, offset))
                    previous_sum = load(y, offset) if group else splat(0.0)
                    store(totals, t * LANES, previous_sum + load(u, offset) * load(skip, group_channel))
                for n in range(0, state_count, STATE_BLOCK_SIZE):
                    s0 = (group * state_count + n) * channel_count + channel
                    s1, s2, s3 = s0 + channel_count, s0 + 2 * channel_count, s0 + 3 * channel_count
                    r0, r1 = load(a, s0) * LOG2_E, load(a, s1) * LOG2_E
                    r2, r3 = load(a, s2) * LOG2_E, load(a, s3) * LOG2_E
                    h0, h1, h2, h3 = load(state, s0), load(state, s1), load(state, s2), load(state, s3)
                    for t in range(step_count):
                        # The stride of a column-major scan defeats the hardware prefetcher.
                        prefetch_position = positions[CHUNK_SIZE + t]
                        if n == 0:
                            prefetch(delta, prefetch_position * group_count * channel_count + group_channel)
                            prefetch(u, prefetch_position * channel_count + channel)
                        if n == state_count - STATE_BLOCK_SIZE:
                            prefetch(y, prefetch_position * channel_count + channel)
                            prefetch(b, (prefetch_position * group_count + group) * state_count)
                            prefetch(c, (prefetch_position * group_count + group) * state_count)
                        bc_offset = (positions[t] * group_count + group) * state_count + n
                        step, scaled_input = load(steps, t * LANES), load(scaled_inputs, t * LANES)
                        h0 = _update_state(h0, r0, step, scaled_input, load_broadcast(b, bc_offset))
                        h1 = _update_state(h1, r1, step, scaled_input, load_broadcast(b, bc_offset + 1))
                        h2 = _update_state(h2, r2, step, scaled_input, load_broadcast(b, bc_offset + 2))
                        h3 = _update_state(h3, r3, step, scaled_input, load_broadcast(b, bc_offset + 3))
                        total = (
                            load(totals, t * LANES)
                            + h0 * load_broadcast(c, bc_offset)
                            + h1 * load_broadcast(c, bc_offset + 1)
                        )
                        total = (
                            total
                            + h2 * load_broadcast(c, bc_offset + 2)
                            + h3 * load_broadcast(c, bc_offset + 3)
                        )
                        store(totals, t * LANES, total)
                    for state_offset, h in ((s0, h0), (s1, h1), (s2, h2), (s3, h3)):
                        store(state, state_offset, h)
                for t in range(step_count):
                    store(y, positions[t] * channel_count + channel, load(totals, t * LANES))


@compile_kernel
def _backward_kernel(
    inputs: Arrays,
    order: np.ndarray,
    partition: Partition,
    group: int,
    d_y: np.ndarray,
    checkpoints: np.ndarray,
    gradients: Arrays,
) -> None:
    """Add the gradients of one `partition` and scan order `group` to `gradients`, laid out like `inputs`."""
    u, delta, a, b, c, skip, bias = inputs
    batch_index, channel_start, channel_stop = partition
    d_u, d_delta, d_a, d_b, d_c, d_skip, d_bias = gradients
    group_count, length = order.shape
    channel_count = skip.size // group_count
    state_count = a.size // skip.size
    step_stride = state_count * LANES
    history, decays = (
        allocate_aligned_zeros((CHUNK_SIZE + 1) * step_stride),
        allocate_aligned_zeros(CHUNK_SIZE * step_stride),
    )
    steps, d_state = (
        allocate_aligned_zeros(CHUNK_SIZE * LANES),
        allocate_aligned_zeros(state_count * channel_count),
    )
    # Per-lane gradients of `b` and `c`, reduced across the lanes once per chunk.
    lanes_b, lanes_c = (
        allocate_aligned_zeros(CHUNK_SIZE * step_stride),
        allocate_aligned_zeros(CHUNK_SIZE * step_stride),
    )
    for chunk in range(len(checkpoints) - 1, -1, -1):
        chunk_start, checkpoint = chunk * CHUNK_SIZE, checkpoints[chunk]
        step_count = min(CHUNK_SIZE, length - chunk_start)
        for channel in range(channel_start, channel_stop, LANES):
            group_channel = group * channel_count + channel
            for n in range(state_count):
                store(history, n * LANES, load(checkpoint, n * channel_count + channel))
            for t in range(step_count):
                position = batch_index * length + order[group, chunk_start + t]
                row = position * group_count + group
                step = softplus(load(delta, row * channel_count + channel) + load(bias, group_channel))
                store(steps, t * LANES, step)
                scaled_input = step * load(u, position * channel_count + channel)
                for n in range(state_count):
                    history_offset = t * step_stride + n * LANES
                    decay = exp2(step * LOG2_E * load(a, (group * state_count + n) * channel_count + channel))
                    store(decays, history_offset, decay)
                    store(
                        history,
                        history_offset + step_stride,
                        decay * load(history, history_offset)
                        + scaled_input * load_broadcast(b, row * state_count + n),
                    )
            for t in range(step_count - 1, -1, -1):
                position = batch_index * length + order[group, chunk_start + t]
                row, offset = position * group_count + group, position * channel_count + channel
                prefetch_position = batch_index * length + order[group, max(chunk_start + t - CHUNK_SIZE, 0)]
                prefetch(d_y, prefetch_position * channel_count + channel)
                prefetch(d_u, prefetch_position * channel_count + channel)
                prefetch(u, prefetch_position * channel_count + channel)
                prefetch(delta, prefetch_position * group_count * channel_count + group_channel)
                prefetch(d_delta, prefetch_position * group_count * channel_count + group_channel)
                step, value, d_output = load(steps, t * LANES), load(u, offset), load(d_y, offset)
                d_step, d_scaled_input = splat(0.0), splat(0.0)
                for n in range(state_count):
                    history_offset, state_offset, bc_offset = (
                        t * step_stride + n * LANES,
                        n * channel_count + channel,
                        row * state_count + n,
                    )
                    rate_offset = group * state_count * channel_count + state_offset
                    d_h = load(d_state, state_offset) + d_output * load_broadcast(c, bc_offset)
                    store(
                        lanes_c,
                        history_offset,
                        load(lanes_c, history_offset)
                        + d_output * load(history, history_offset + step_stride),
                    )
                    store(lanes_b, history_offset, load(lanes_b, history_offset) + d_h * (step * value))
                    d_scaled_input += d_h * load_broadcast(b, bc_offset)
                    d_h *= load(decays, history_offset)
                    store(d_state, state_offset, d_h)
                    d_exponent = d_h * load(history, history_offset)
                    d_step += d_exponent * load(a, rate_offset)
                    store(d_a, rate_offset, load(d_a, rate_offset) + d_exponent * step)
                # The derivative of softplus at x is exp(x - softplus(x)).
                biased_delta = load(delta, row * channel_count + channel) + load(bias, group_channel)
                d_biased_delta = (d_step + d_scaled_input * value) * exp2((biased_delta - step) * LOG2_E)
                store(d_delta, row * channel_count + channel, d_biased_delta)
                store(d_bias, group_channel, load(d_bias, group_channel) + d_biased_delta)
                store(d_skip, group_channel, load(d_skip, group_channel) + d_output * value)
                store(
                    d_u,
                    offset,
                    load(d_u, offset) + d_scaled_input * step + d_output * load(skip, group_channel),
                )
        for t in range(step_count):
            row = (batch_index * length + order[group, chunk_start + t]) * group_count + group
            for n in range(state_count):
                history_offset = t * step_stride + n * LANES
                d_b[row * state_count + n] += reduce_sum(load(lanes_b, history_offset))
                d_c[row * state_count + n] += reduce_sum(load(lanes_c, history_offset))
                store(lanes_b, history_offset, splat(0.0))
                store(lanes_c, history_offset, splat(0.0))


def _partition_work(batch_size: int, channel_count: int) -> list[list[Partition]]:
    """Return the partitions of each thread. Channels are split only as far as load balancing requires."""
    thread_count, vector_count = torch.get_num_threads(), channel_count // LANES
    part_count = min(vector_count, thread_count // math.gcd(batch_size, thread_count))
    boundaries = [LANES * (vector_count * part // part_count) for part in range(part_count + 1)]
    partitions = [
        (batch_index, channel_start, channel_stop)
        for batch_index in range(batch_size)
        for channel_start, channel_stop in pairwise(boundaries)
    ]
    return [
        partitions[thread_index::thread_count] for thread_index in range(min(thread_count, len(partitions)))
    ]


def _run_in_threads(task: Callable[[int], None], thread_count: int) -> None:
    """Call `task` with each thread index. Index 0 runs in the calling thread."""
    with ThreadPoolExecutor(thread_count) as pool:
        results = pool.map(task, range(1, thread_count))
        task(0)
        list(results)


def _allocate_aligned(*shape: int) -> Tensor:
    """Return uninitialized float32 memory aligned to a cache line. NumPy's huge pages reduce page faults."""
    buffer = np.empty(math.prod(shape) + LANES, np.float32)
    offset = -buffer.ctypes.data // 4 % LANES
    return torch.from_numpy(buffer[offset : offset + math.prod(shape)].reshape(shape))


def _get_checkpoint_shape(u: Tensor, a: Tensor, save_checkpoints: bool) -> tuple[int, int, int, int]:
    """Return (B, G, chunk_count, N * D). `chunk_count` is 0 unless `save_checkpoints` is true."""
    batch_size, length, channel_count = u.shape
    group_count, state_count, _ = a.shape
    chunk_count = (length + CHUNK_SIZE - 1) // CHUNK_SIZE if save_checkpoints else 0
    return batch_size, group_count, chunk_count, state_count * channel_count


# `inputs` is [u, delta, a, b, c, skip, bias], with D a multiple of LANES and N of STATE_BLOCK_SIZE.
# `torch.library.custom_op` would import torch._dynamo on the first call, which slows every start.
torch.library.define(
    "cos_cli::cpu_scan", "(Tensor[] inputs, Tensor order, bool save_checkpoints) -> (Tensor, Tensor)"
)
torch.library.define(
    "cos_cli::cpu_scan_backward",
    "(Tensor[] inputs, Tensor order, Tensor checkpoints, Tensor d_y) -> Tensor[]",
)


@torch.library.impl("cos_cli::cpu_scan", "cpu")
def _run_forward(inputs: list[Tensor], order: Tensor, save_checkpoints: bool) -> tuple[Tensor, Tensor]:
    """Return the output, shape (B, L, D), and the checkpoints that the backward pass requires."""
    u, _, a, *_ = inputs
    y = _allocate_aligned(*u.shape)
    checkpoints = _allocate_aligned(*_get_checkpoint_shape(u, a, save_checkpoints))
    arrays, order_array = tuple(map(to_flat_array, inputs)), order.contiguous().numpy()
    y_array, checkpoint_array = to_flat_array(y), checkpoints.numpy()
    partitions = _partition_work(len(u), u.shape[-1])

    def run_partitions(thread_index: int) -> None:
        for partition in partitions[thread_index]:
            _forward_kernel(arrays, order_array, partition, y_array, checkpoint_array[partition[0]])

    _run_in_threads(run_partitions, len(partitions))
    return y, checkpoints


@torch.library.impl("cos_cli::cpu_scan_backward", "cpu")
def _run_backward(inputs: list[Tensor], order: Tensor, checkpoints: Tensor, d_y: Tensor) -> list[Tensor]:
    """Return the float32 gradient of each tensor in `inputs`."""
    u, delta, *shared_inputs = inputs
    arrays, order_array = tuple(map(to_flat_array, inputs)), order.contiguous().numpy()
    d_y_array, checkpoint_array = to_flat_array(d_y), checkpoints.contiguous().numpy()
    partitions = _partition_work(len(u), u.shape[-1])
    d_u, d_delta = _allocate_aligned(*u.shape).zero_(), _allocate_aligned(*delta.shape)
    # These gradients are sums over images or channels, so each thread accumulates into a separate buffer.
    thread_buffers = [torch.zeros(len(partitions), *tensor.shape) for tensor in shared_inputs]

    def run_partitions(thread_index: int) -> None:
        partial_sums = (buffer[thread_index] for buffer in thread_buffers)
        gradients = tuple(map(to_flat_array, (d_u, d_delta, *partial_sums)))
        for partition, group in product(partitions[thread_index], range(len(order))):
            group_checkpoints = checkpoint_array[partition[0], group]
            _backward_kernel(arrays, order_array, partition, group, d_y_array, group_checkpoints, gradients)

    _run_in_threads(run_partitions, len(partitions))
    return [d_u, d_delta, *(buffer.sum(0) for buffer in thread_buffers)]


@torch.library.register_fake("cos_cli::cpu_scan")
def _infer_forward_shapes(
    inputs: list[Tensor], order: Tensor, save_checkpoints: bool
) -> tuple[Tensor, Tensor]:
    u, _, a, *_ = inputs
    checkpoint_shape = _get_checkpoint_shape(u, a, save_checkpoints)
    return u.new_empty(u.shape, dtype=torch.float32), u.new_empty(checkpoint_shape, dtype=torch.float32)


@torch.library.register_fake("cos_cli::cpu_scan_backward")
def _infer_backward_shapes(
    inputs: list[Tensor], order: Tensor, checkpoints: Tensor, d_y: Tensor
) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape, dtype=torch.float32) for tensor in inputs]


def _save_for_backward(
    ctx: Any, inputs: tuple[list[Tensor], Tensor, bool], output: tuple[Tensor, Tensor]
) -> None:
    tensors, order, save_checkpoints = inputs
    if not save_checkpoints:
        raise ValueError("save_checkpoints must be true if an input of cpu_scan requires a gradient.")
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(order, output[1], *tensors)


def _compute_gradients(ctx: Any, d_y: Tensor, _: None) -> tuple[list[Tensor], None, None]:
    order, checkpoints, *inputs = ctx.saved_tensors
    return torch.ops.cos_cli.cpu_scan_backward(inputs, order, checkpoints, d_y), None, None


torch.library.register_autograd("cos_cli::cpu_scan", _compute_gradients, setup_context=_save_for_backward)


def run_scan(
    u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, skip: Tensor, bias: Tensor, order: Tensor
) -> Tensor:
    """See `cos_cli.scan.selective_scan`."""
    state_count, channel_count = a.shape[1:]
    if channel_padding := -channel_count % LANES:
        u, delta, a, skip, bias = (
            F.pad(tensor, (0, channel_padding)) for tensor in (u, delta, a, skip, bias)
        )
    if state_padding := -state_count % STATE_BLOCK_SIZE:
        a = F.pad(a, (0, 0, 0, state_padding))
        b, c = F.pad(b, (0, state_padding)), F.pad(c, (0, state_padding))
    y, _ = torch.ops.cos_cli.cpu_scan([u, delta, a, b, c, skip, bias], order, torch.is_grad_enabled())
    return y[..., :channel_count] if channel_padding else y
