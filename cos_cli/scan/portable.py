"""The selective scan in standard PyTorch operators, for any device and for export.

The backward pass recomputes each chunk, so the states of the whole sequence are never in memory at once.
"""

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

STATES_PER_CHUNK = 1 << 23


def reorder_positions(values: Tensor, order: Tensor) -> Tensor:
    """Permute axis 1 of `values`, shape (B, L, G, X), separately for each group by `order`, shape (G, L)."""
    return values[:, order.T, torch.arange(len(order), device=order.device)]


def _solve_recurrence(decay: Tensor, increment: Tensor) -> Tensor:
    """Return `h[t] = decay[t] * h[t - 1] + increment[t]` along axis 1, with O(log L) depth and O(L) work."""
    length = increment.shape[1]
    if length == 1:
        return increment
    if length % 2:
        states = _solve_recurrence(decay[:, :-1], increment[:, :-1])
        return torch.cat([states, decay[:, -1:] * states[:, -1:] + increment[:, -1:]], 1)
    even_decay, odd_decay = decay[:, 0::2], decay[:, 1::2]
    even_increment, odd_increment = increment[:, 0::2], increment[:, 1::2]
    odd = _solve_recurrence(odd_decay * even_decay, odd_decay * even_increment + odd_increment)
    previous_odd = torch.cat([torch.zeros_like(odd[:, :1]), odd[:, :-1]], 1)
    return torch.stack([even_decay * previous_odd + even_increment, odd], 2).flatten(1, 2)


def _scan_chunk(
    state: Tensor, u: Tensor, step: Tensor, a: Tensor, b: Tensor, c: Tensor
) -> tuple[Tensor, Tensor]:
    """Scan T steps from `state`, (B, 1, G, N, D). Return the outputs, (B, T, G, D), and the final state."""
    decay = torch.exp(step.unsqueeze(3) * a)  # (B, T, G, N, D)
    increment = (step * u).unsqueeze(3) * b.unsqueeze(4)
    increment = torch.cat([increment[:, :1] + decay[:, :1] * state, increment[:, 1:]], 1)
    states = _solve_recurrence(decay, increment)
    return (states * c.unsqueeze(4)).sum(3), states[:, -1:].clone()


def run_scan(
    u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, skip: Tensor, bias: Tensor, order: Tensor
) -> Tensor:
    """See `cos_cli.scan.selective_scan`."""
    u, delta, b, c = (tensor.to(a.dtype) for tensor in (u, delta, b, c))
    state = a.new_zeros(len(u), 1, *a.shape)
    chunk_size = max(1, STATES_PER_CHUNK // state.numel())
    sequences = (
        u[:, order.T],
        reorder_positions(F.softplus(delta + bias), order),
        reorder_positions(b, order),
        reorder_positions(c, order),
    )
    outputs = []
    for u_chunk, step, b_chunk, c_chunk in zip(
        *(sequence.split(chunk_size, 1) for sequence in sequences), strict=True
    ):
        if torch.is_grad_enabled():
            output, state = checkpoint(
                _scan_chunk, state, u_chunk, step, a, b_chunk, c_chunk, use_reentrant=False
            )
        else:
            output, state = _scan_chunk(state, u_chunk, step, a, b_chunk, c_chunk)
        outputs.append(output)
    return reorder_positions(torch.cat(outputs, 1), order.argsort(1)).sum(2) + skip.sum(0) * u
