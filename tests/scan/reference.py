"""A float64 reference implementation of the selective scan, and random inputs for it."""

import torch
from torch.nn import functional as F


def compute_recurrence(u, delta, a, b, c, skip, bias, order):
    u, delta, a, b, c, skip, bias = (tensor.double() for tensor in (u, delta, a, b, c, skip, bias))
    outputs = list((skip.sum(0) * u).unbind(1))
    for group, positions in enumerate(order.tolist()):
        state = 0
        for t in positions:
            step = F.softplus(delta[:, t, group] + bias[group])[:, None]
            state = (step * a[group]).exp() * state + step * b[:, t, group, :, None] * u[:, t, None]
            outputs[t] = outputs[t] + (state * c[:, t, group, :, None]).sum(1)
    return torch.stack(outputs, 1)


def make_random_inputs(
    batch_size, length, group_count, channel_count, state_count, seed=0, dtype=torch.float32, device="cpu"
):
    generator = torch.Generator().manual_seed(seed)

    def sample_normal(*shape):
        return torch.randn(shape, generator=generator)

    tensors = (
        sample_normal(batch_size, length, channel_count).to(dtype),
        (2 * sample_normal(batch_size, length, group_count, channel_count)).to(dtype),
        -sample_normal(group_count, state_count, channel_count).exp(),
        sample_normal(batch_size, length, group_count, state_count).to(dtype),
        sample_normal(batch_size, length, group_count, state_count).to(dtype),
        sample_normal(group_count, channel_count),
        sample_normal(group_count, channel_count) - 3,
    )
    order = torch.stack([torch.randperm(length, generator=generator) for _ in range(group_count)])
    return *(tensor.to(device).requires_grad_() for tensor in tensors), order.to(device)


def assert_matches_recurrence(scan, inputs, tolerance=2e-5):
    """Compare the output and all seven gradients. `tolerance` is relative to each tensor's maximum."""
    actual, expected = scan(*inputs), compute_recurrence(*inputs)
    weights = torch.randn(actual.shape, generator=torch.Generator().manual_seed(1)).to(actual.device)

    def append_gradients(result):
        return result, *torch.autograd.grad((result * weights).sum(), inputs[:-1])

    for actual_tensor, expected_tensor in zip(
        append_gradients(actual), append_gradients(expected), strict=True
    ):
        assert (
            actual_tensor.double() - expected_tensor.double()
        ).abs().max() <= tolerance * expected_tensor.abs().max() + 1e-7
