"""The selective scan on a GPU, with the kernels of `triton_kernels.py`.

The sequence is split into chunks that run in parallel. The forward pass scans each chunk from a zero state,
propagates the states across chunks, and scans each chunk again from its actual initial state. The backward
pass has the same three stages in reverse order.

Per-step states are never stored. Only e, the gradient of step * a, depends on both the state h and its
gradient d_h. It is a running sum of terms that each depend on only one of them:

    e[t] = e[t + 1] + state_term[t] - adjoint_term[t]
    state_term[t] = d_y[t] * c[t] * decay[t] * h[t - 1]
    adjoint_term[t] = d_h[t + 1] * decay[t + 1] * step[t] * b[t] * u[t]

The sum restarts from its exact value at the end of every chunk, so rounding errors do not accumulate.
No kernel uses atomic operations, so results are bitwise reproducible.
"""

from typing import Any

import torch
import triton
from torch import Tensor

from cos_cli.scan import triton_kernels

CHUNK = 64
WARP_SIZE = 32


def _launch_kernel(kernel: Any, grid: tuple[int, int, int], *arguments: Any, **constants: int) -> None:
    with torch.cuda.device_of(arguments[0]):
        kernel[grid](*arguments, **constants, num_warps=1)


class _LaunchPlan:
    """The buffer shapes, grid sizes and tile sizes for a scan of `u` with the parameters `a`."""

    def __init__(self, u: Tensor, a: Tensor) -> None:
        self.a = a
        self.batch_size, self.length, _ = u.shape
        self.group_count, self.state_count, self.channel_count = a.shape
        self.sizes = {"G": self.group_count, "D": self.channel_count, "N": self.state_count}
        self.chunk_count = triton.cdiv(self.length, CHUNK)
        self.lane_count = min(triton.next_power_of_2(self.channel_count), WARP_SIZE)
        self.block_count = triton.cdiv(self.channel_count, self.lane_count)

    def allocate_per_chunk(self, *shape: int) -> Tensor:
        return self.a.new_empty(
            self.batch_size, self.group_count, self.chunk_count, *shape, self.channel_count
        )

    def allocate_per_step(self, *shape: int) -> Tensor:
        return self.a.new_empty(self.batch_size, self.length, self.group_count, *shape)

    def launch_over_chunks(self, kernel: Any, *tensors: Tensor, **flags: bool) -> None:
        row_count = WARP_SIZE // self.lane_count
        grid = triton.cdiv(self.chunk_count, row_count) * self.block_count, self.group_count, self.batch_size
        tile = {
            "STATES": triton.next_power_of_2(self.state_count),
            "ROWS": row_count,
            "LANES": self.lane_count,
        }
        _launch_kernel(kernel, grid, *tensors, self.length, **self.sizes, CHUNK=CHUNK, **tile, **flags)

    def propagate_states(self, local_states: Tensor, step_sums: Tensor, reverse: bool) -> Tensor:
        incoming_states = torch.empty_like(local_states)
        grid = (
            triton.cdiv(self.state_count * self.channel_count, WARP_SIZE),
            self.group_count,
            self.batch_size,
        )
        arguments = self.a, local_states, step_sums, incoming_states, self.chunk_count
        _launch_kernel(
            triton_kernels.propagate_states, grid, *arguments, **self.sizes, BLOCK=WARP_SIZE, REVERSE=reverse
        )
        return incoming_states


def _run_forward(*inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the scan without its skip term, each chunk's initial state, and each chunk's sum of steps."""
    inputs = tuple(tensor.contiguous() for tensor in inputs)
    plan = _LaunchPlan(inputs[0], inputs[2])
    final_states, step_sums = plan.allocate_per_chunk(plan.state_count), plan.allocate_per_chunk()
    y = plan.allocate_per_step(plan.channel_count)
    plan.launch_over_chunks(
        triton_kernels.scan_chunks, *inputs, final_states, step_sums, y, WRITE_OUTPUT=False
    )
    initial_states = plan.propagate_states(final_states, step_sums, reverse=False)
    plan.launch_over_chunks(
        triton_kernels.scan_chunks, *inputs, initial_states, step_sums, y, WRITE_OUTPUT=True
    )
    return y.sum(2), initial_states, step_sums


def _run_backward(d_y: Tensor, initial_states: Tensor, step_sums: Tensor, *inputs: Tensor) -> list[Tensor]:
    """Return the gradients of u, delta, a, b, c and bias, each contiguous and in its input's dtype."""
    inputs = tuple(tensor.contiguous() for tensor in inputs)
    plan = _LaunchPlan(inputs[0], inputs[2])
    backward_inputs = *inputs, initial_states.contiguous(), d_y.contiguous()
    d_initial_states, d_a = (plan.allocate_per_chunk(plan.state_count) for _ in range(2))
    state_terms, d_u = (plan.allocate_per_step(plan.channel_count) for _ in range(2))
    d_bias, d_delta = plan.allocate_per_chunk(), torch.empty_like(inputs[1])
    d_b, d_c = (plan.allocate_per_step(plan.block_count, plan.state_count) for _ in range(2))
    plan.launch_over_chunks(
        triton_kernels.compute_state_gradients, *backward_inputs, d_initial_states, state_terms, d_a, d_c
    )
    d_final_states = plan.propagate_states(d_initial_states, step_sums.contiguous(), reverse=True)
    plan.launch_over_chunks(
        triton_kernels.compute_adjoint_gradients,
        *backward_inputs,
        d_final_states,
        state_terms,
        d_a,
        d_b,
        d_u,
        d_delta,
        d_bias,
    )
    gradients = d_u.sum(2), d_delta, d_a.sum((0, 2)), d_b.sum(3), d_c.sum(3), d_bias.sum((0, 2))
    return [gradient.to(tensor.dtype) for gradient, tensor in zip(gradients, inputs[:-1], strict=True)]


def _infer_forward_shapes(u: Tensor, _delta: Tensor, a: Tensor, *_: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    (batch_size, length, channel_count), (group_count, state_count, _channel_count) = u.shape, a.shape
    prefix = batch_size, group_count, (length + CHUNK - 1) // CHUNK
    return (
        a.new_empty(u.shape),
        a.new_empty(*prefix, state_count, channel_count),
        a.new_empty(*prefix, channel_count),
    )


def _infer_backward_shapes(
    _d_y: Tensor, _initial_states: Tensor, _step_sums: Tensor, *inputs: Tensor
) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in inputs[:-1]]


def _save_for_backward(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.save_for_backward(*output[1:], *inputs)


def _compute_gradients(ctx: Any, d_y: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    return *torch.ops.cos_triton.scan_backward(d_y, *ctx.saved_tensors), None


# Registered as operators, so that torch.compile calls the kernels. `custom_op` would import torch._dynamo.
_INPUT_SCHEMA = "Tensor u, Tensor delta, Tensor a, Tensor b, Tensor c, Tensor bias, Tensor order"
_library = torch.library.Library("cos_triton", "DEF")
_library.define(f"scan({_INPUT_SCHEMA}) -> (Tensor, Tensor, Tensor)")
_library.define(
    f"scan_backward(Tensor d_y, Tensor initial_states, Tensor step_sums, {_INPUT_SCHEMA}) -> Tensor[]"
)
_library.impl("scan", _run_forward, "CompositeExplicitAutograd")
_library.impl("scan_backward", _run_backward, "CompositeExplicitAutograd")
torch.library.register_fake("cos_triton::scan", _infer_forward_shapes, lib=_library)
torch.library.register_fake("cos_triton::scan_backward", _infer_backward_shapes, lib=_library)
torch.library.register_autograd(
    "cos_triton::scan", _compute_gradients, setup_context=_save_for_backward, lib=_library
)


def run_scan(
    u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, skip: Tensor, bias: Tensor, order: Tensor
) -> Tensor:
    """See `cos_cli.scan.selective_scan`."""
    y = torch.ops.cos_triton.scan(u, delta, a.float(), b, c, bias, order)[0]
    return torch.addcmul(y, skip.sum(0), u)
