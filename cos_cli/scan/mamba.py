"""The selective scan through mamba-ssm's CUDA kernel, which the `mamba` extra installs."""

import torch
from mamba_ssm.ops.selective_scan_interface import selective_scan_fn
from torch import Tensor

from cos_cli.scan.portable import reorder_positions


def convert_arguments(
    u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, skip: Tensor, bias: Tensor, order: Tensor
) -> tuple[Tensor | None, ...]:
    """Return mamba-ssm's `u, delta, A, B, C, D, z, delta_bias`. Each scan order becomes one of its groups."""

    def move_length_last(values: Tensor) -> Tensor:
        """Permute (B, L, G, X) to (B, G, X, L), in float32 so that mamba-ssm returns float32."""
        permuted = values.permute(0, 2, 3, 1)
        return a.new_empty(permuted.shape, dtype=torch.float32).copy_(permuted)

    steps, b_ordered, c_ordered = (
        move_length_last(reorder_positions(tensor, order)) for tensor in (delta, b, c)
    )
    values, rates = move_length_last(u[:, order.T]), a.transpose(1, 2).flatten(0, 1).contiguous()
    return (
        values.flatten(1, 2),
        steps.flatten(1, 2),
        rates,
        b_ordered,
        c_ordered,
        skip.flatten(),
        None,
        bias.flatten(),
    )


def run_scan(
    u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, skip: Tensor, bias: Tensor, order: Tensor
) -> Tensor:
    """See `cos_cli.scan.selective_scan`."""
    with torch.autocast(u.device.type, enabled=False):
        y = selective_scan_fn(*convert_arguments(u, delta, a, b, c, skip, bias, order), delta_softplus=True)
        by_position = y.unflatten(1, skip.shape).permute(0, 3, 1, 2)  # (B, L, G, D)
        return reorder_positions(by_position, order.argsort(1)).sum(2)
