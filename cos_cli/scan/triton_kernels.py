"""The Triton kernels of the selective scan. `triton_scan.py` describes the algorithm.

A program instance is one warp. Its tile has shape (STATES, ROWS, LANES): all states, held in each thread's
registers, for LANES channels of ROWS consecutive chunks. G, D and N are defined in `selective_scan`.
State buffers have shape (B, G, chunk_count, N, D), and channel buffers (B, G, chunk_count, D).
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

LOG2_E = constexpr(1.4426950408889634)
LN_2 = constexpr(0.6931471805599453)


@triton.jit
def _get_tile(
    length: tensor, G: constexpr, D: constexpr, N: constexpr,
    CHUNK: constexpr, STATES: constexpr, ROWS: constexpr, LANES: constexpr,
) -> tuple:  # fmt: skip
    """Return the state, chunk and channel indices, and the offsets and masks for both buffer types."""
    block_count: constexpr = (D + LANES - 1) // LANES
    state = tl.arange(0, STATES)[:, None, None]
    chunk = tl.program_id(0) // block_count * ROWS + tl.arange(0, ROWS)[None, :, None]
    channel = tl.program_id(0) % block_count * LANES + tl.arange(0, LANES)[None, None, :]
    chunk_count = (length + CHUNK - 1) // CHUNK
    row = (tl.program_id(2) * G + tl.program_id(1)).to(tl.int64) * chunk_count + chunk
    channel_mask = (chunk < chunk_count) & (channel < D)
    return (
        state,
        chunk,
        channel,
        row * D + channel,
        channel_mask,
        (row * N + state) * D + channel,
        channel_mask & (state < N),
    )


@triton.jit
def _load_float32(pointer: tensor, mask: tensor) -> tensor:
    return tl.load(pointer, mask, other=0.0).to(tl.float32)


@triton.jit
def _load_parameters(
    a: tensor, bias: tensor, state: tensor, channel: tensor, D: constexpr, N: constexpr
) -> tuple:
    """Return `a * log2(e)` and `bias` for this program's scan order."""
    group = tl.program_id(1)
    rate = _load_float32(a + (group * N + state) * D + channel, (state < N) & (channel < D)) * LOG2_E
    return rate, _load_float32(bias + group * D + channel, channel < D)


@triton.jit
def _locate_step(order: tensor, t: tensor, length: tensor, G: constexpr) -> tuple:
    """Return the offsets of step `t` in a (B, L) and in a (B, L, G) array, and whether `t < length`."""
    group, in_bounds = tl.program_id(1), t < length
    position = tl.program_id(2).to(tl.int64) * length + tl.load(
        order + group * length + t, in_bounds, other=0
    )
    return position, position * G + group, in_bounds


@triton.jit
def _compute_step(biased_delta: tensor, in_bounds: tensor) -> tensor:
    """Return the softplus of `biased_delta`, or 0 where not `in_bounds`, so that the state is unchanged."""
    exponential = tl.exp2(-tl.abs(biased_delta) * LOG2_E)
    # For a small exponential, log(1 + exponential) loses most of its precision: use the Taylor series.
    series = exponential * (1 - exponential * (1 / 2 - exponential * (1 / 3 - exponential * (1 / 4))))
    return tl.where(
        in_bounds,
        tl.maximum(biased_delta, 0.0) + tl.where(exponential < 0.03, series, tl.log(1 + exponential)),
        0.0,
    )


@triton.jit(do_not_specialize=["length"])
def scan_chunks(
    u: tensor, delta: tensor, a: tensor, b: tensor, c: tensor, bias: tensor, order: tensor,
    states: tensor, step_sums: tensor, y: tensor,
    length: tensor, G: constexpr, D: constexpr, N: constexpr,
    CHUNK: constexpr, STATES: constexpr, ROWS: constexpr, LANES: constexpr, WRITE_OUTPUT: constexpr,
) -> None:  # fmt: skip
    """Scan each chunk from a zero state. Store its final state in `states` and its step sum in `step_sums`.

    With `WRITE_OUTPUT`, read the initial states from `states` instead, and store `y`, shape (B, L, G, D).
    """
    state, chunk, channel, channel_offset, channel_mask, state_offset, state_mask = _get_tile(
        length, G, D, N, CHUNK, STATES, ROWS, LANES
    )
    rate, bias_value = _load_parameters(a, bias, state, channel, D, N)
    h = (
        _load_float32(states + state_offset, state_mask)
        if WRITE_OUTPUT
        else tl.zeros((STATES, ROWS, LANES), tl.float32)
    )
    step_sum = tl.zeros((1, ROWS, LANES), tl.float32)
    for t in range(CHUNK):
        position, row, in_bounds = _locate_step(order, chunk * CHUNK + t, length, G)
        channel_valid, state_valid = in_bounds & (channel < D), in_bounds & (state < N)
        step = _compute_step(_load_float32(delta + row * D + channel, channel_valid) + bias_value, in_bounds)
        scaled_input = step * _load_float32(u + position * D + channel, channel_valid)
        h = tl.exp2(step * rate) * h + scaled_input * _load_float32(b + row * N + state, state_valid)
        step_sum += step
        if WRITE_OUTPUT:
            result = tl.sum(h * _load_float32(c + row * N + state, state_valid), 0, keep_dims=True)
            tl.store(y + row * D + channel, result, channel_valid)
    if not WRITE_OUTPUT:
        tl.store(states + state_offset, h, state_mask)
        tl.store(step_sums + channel_offset, step_sum, channel_mask)


@triton.jit(do_not_specialize=["chunk_count"])
def propagate_states(
    a: tensor, local_states: tensor, step_sums: tensor, incoming_states: tensor, chunk_count: tensor,
    G: constexpr, D: constexpr, N: constexpr, BLOCK: constexpr, REVERSE: constexpr,
) -> None:  # fmt: skip
    """Compute each chunk's initial state from the `local_states` of earlier chunks (later if `REVERSE`)."""
    state_offset = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    state_mask = state_offset < N * D
    rate = _load_float32(a + tl.program_id(1) * N * D + state_offset, state_mask) * LOG2_E
    first_row = (tl.program_id(2) * G + tl.program_id(1)).to(tl.int64) * chunk_count
    h = tl.zeros((BLOCK,), tl.float32)
    for index in tl.range(chunk_count, num_stages=8):  # pipelined loads: only `h` is loop-carried
        row = first_row + (chunk_count - 1 - index if REVERSE else index)
        tl.store(incoming_states + row * N * D + state_offset, h, state_mask)
        decay = tl.exp2(_load_float32(step_sums + row * D + state_offset % D, state_mask) * rate)
        h = decay * h + _load_float32(local_states + row * N * D + state_offset, state_mask)


@triton.jit(do_not_specialize=["length"])
def compute_state_gradients(
    u: tensor, delta: tensor, a: tensor, b: tensor, c: tensor, bias: tensor, order: tensor,
    initial_states: tensor, d_y: tensor, d_initial_states: tensor,
    state_terms: tensor, d_a: tensor, d_c: tensor,
    length: tensor, G: constexpr, D: constexpr, N: constexpr,
    CHUNK: constexpr, STATES: constexpr, ROWS: constexpr, LANES: constexpr,
) -> None:  # fmt: skip
    """Compute the gradients that depend on the state, and each chunk's contribution to `d_initial_states`.

    `state_terms` has shape (B, L, G, D), and `d_c` (B, L, G, block_count, N).
    """
    state, chunk, channel, _, _, state_offset, state_mask = _get_tile(
        length, G, D, N, CHUNK, STATES, ROWS, LANES
    )
    block_count: constexpr = (D + LANES - 1) // LANES
    rate, bias_value = _load_parameters(a, bias, state, channel, D, N)
    h = _load_float32(initial_states + state_offset, state_mask)
    cumulative_decay = tl.full((STATES, ROWS, LANES), 1.0, tl.float32)
    d_initial_state = tl.zeros((STATES, ROWS, LANES), tl.float32)
    d_rate = tl.zeros((STATES, ROWS, LANES), tl.float32)
    step_sum = tl.zeros((1, ROWS, LANES), tl.float32)
    for t in range(CHUNK):
        position, row, in_bounds = _locate_step(order, chunk * CHUNK + t, length, G)
        channel_valid, state_valid = in_bounds & (channel < D), in_bounds & (state < N)
        step = _compute_step(_load_float32(delta + row * D + channel, channel_valid) + bias_value, in_bounds)
        scaled_input = step * _load_float32(u + position * D + channel, channel_valid)
        d_output = _load_float32(d_y + position * D + channel, channel_valid)
        d_h = d_output * _load_float32(c + row * N + state, state_valid)
        decay = tl.exp2(step * rate)
        state_term = d_h * decay * h
        h = decay * h + scaled_input * _load_float32(b + row * N + state, state_valid)
        cumulative_decay *= decay
        d_initial_state += cumulative_decay * d_h
        step_sum += step
        d_rate += step_sum * state_term
        tl.store(state_terms + row * D + channel, tl.sum(state_term * rate, 0, keep_dims=True), channel_valid)
        partial_offset = (row * block_count + tl.program_id(0) % block_count) * N + state
        tl.store(d_c + partial_offset, tl.sum(d_output * h, 2, keep_dims=True), state_valid)
    tl.store(d_initial_states + state_offset, d_initial_state, state_mask)
    tl.store(d_a + state_offset, d_rate, state_mask)


@triton.jit(do_not_specialize=["length"])
def compute_adjoint_gradients(
    u: tensor, delta: tensor, a: tensor, b: tensor, c: tensor, bias: tensor, order: tensor,
    initial_states: tensor, d_y: tensor, d_final_states: tensor, state_terms: tensor,
    d_a: tensor, d_b: tensor, d_u: tensor, d_delta: tensor, d_bias: tensor,
    length: tensor, G: constexpr, D: constexpr, N: constexpr,
    CHUNK: constexpr, STATES: constexpr, ROWS: constexpr, LANES: constexpr,
) -> None:  # fmt: skip
    """Compute the gradients that depend on the state's gradient, in reverse order, and complete `d_a`.

    `d_u` has shape (B, L, G, D), and `d_b` (B, L, G, block_count, N).
    """
    state, chunk, channel, channel_offset, channel_mask, state_offset, state_mask = _get_tile(
        length, G, D, N, CHUNK, STATES, ROWS, LANES
    )
    block_count: constexpr = (D + LANES - 1) // LANES
    rate, bias_value = _load_parameters(a, bias, state, channel, D, N)
    d_next_state = _load_float32(d_final_states + state_offset, state_mask)
    # The gradient of step * a, excluding `state_terms`, which are already summed over the states.
    d_exponent = d_next_state * _load_float32(
        initial_states + state_offset + N * D, state_mask & ((chunk + 1) * CHUNK < length)
    )
    d_rate = _load_float32(d_a + state_offset, state_mask)
    state_term_sum = tl.zeros((1, ROWS, LANES), tl.float32)
    d_bias_sum = tl.zeros((1, ROWS, LANES), tl.float32)
    for reverse_index in range(CHUNK):
        position, row, in_bounds = _locate_step(order, (chunk + 1) * CHUNK - 1 - reverse_index, length, G)
        channel_valid, state_valid = in_bounds & (channel < D), in_bounds & (state < N)
        biased_delta = _load_float32(delta + row * D + channel, channel_valid) + bias_value
        step, value = (
            _compute_step(biased_delta, in_bounds),
            _load_float32(u + position * D + channel, channel_valid),
        )
        b_value = _load_float32(b + row * N + state, state_valid)
        d_h = d_next_state + _load_float32(d_y + position * D + channel, channel_valid) * _load_float32(
            c + row * N + state, state_valid
        )
        d_exponent -= d_next_state * b_value * (step * value)
        d_next_state = d_h * tl.exp2(step * rate)
        d_rate += step * d_exponent
        state_term_sum += _load_float32(state_terms + row * D + channel, channel_valid)
        d_scaled_input = tl.sum(d_h * b_value, 0, keep_dims=True)
        d_step = (
            state_term_sum + tl.sum(d_exponent * rate, 0, keep_dims=True)
        ) * LN_2 + d_scaled_input * value
        d_biased_delta = tl.where(in_bounds, d_step / (1 + tl.exp2(-biased_delta * LOG2_E)), 0.0)
        d_bias_sum += d_biased_delta
        tl.store(d_delta + row * D + channel, d_biased_delta, channel_valid)
        tl.store(d_u + row * D + channel, d_scaled_input * step, channel_valid)
        partial_offset = (row * block_count + tl.program_id(0) % block_count) * N + state
        tl.store(d_b + partial_offset, tl.sum(d_h * (step * value), 2, keep_dims=True), state_valid)
    tl.store(d_a + state_offset, d_rate, state_mask)
    tl.store(d_bias + channel_offset, d_bias_sum, channel_mask)
