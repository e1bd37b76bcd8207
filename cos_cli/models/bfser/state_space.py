"""The state-space fusion of the two streams, eq. 7-14. Its blocks follow MambaIR's (Guo et al., 2024)."""

import math
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cos_cli.models.bfser.fusion import SelectFirst
from cos_cli.models.config import BFSerConfig
from cos_cli.models.layers import (
    LayerNorm,
    build_conv,
    build_conv_leaky_norm,
    concat_channels,
    global_average_pool,
    to_channels_first,
    to_channels_last,
)
from cos_cli.scan import selective_scan

SCAN_ORDER_COUNT = 4


def make_scan_orders(height: int, width: int, device: torch.device) -> Tensor:
    """Return position indices, shape (4, H * W): row-major, column-major, and the reverse of each."""
    row_major = torch.arange(height * width, device=device)
    forward_orders = torch.stack([row_major, row_major.view(height, width).T.flatten()])
    return torch.cat([forward_orders, forward_orders.flip(1)])


class Scan2D(nn.Module):
    """Scans `values` in four orders, with delta, b and c computed from `condition`. Both are (B, H, W, D)."""

    def __init__(self, channels: int, state_count: int, rank: int) -> None:
        super().__init__()
        self.to_rank = nn.Linear(channels, SCAN_ORDER_COUNT * rank, bias=False)
        self.to_b = nn.Linear(channels, SCAN_ORDER_COUNT * state_count, bias=False)
        self.to_c = nn.Linear(channels, SCAN_ORDER_COUNT * state_count, bias=False)
        self.to_step = nn.Parameter(
            torch.empty(SCAN_ORDER_COUNT, channels, rank).uniform_(-(rank**-0.5), rank**-0.5)
        )
        step = torch.empty(SCAN_ORDER_COUNT, channels).uniform_(math.log(0.001), math.log(0.1)).exp()
        self.step_bias = nn.Parameter(step.expm1().log())
        self.log_rate = nn.Parameter(
            torch.arange(1.0, state_count + 1).log()[:, None].repeat(SCAN_ORDER_COUNT, 1, channels)
        )
        self.skip = nn.Parameter(torch.ones(SCAN_ORDER_COUNT, channels))

    def forward(self, values: Tensor, condition: Tensor) -> Tensor:
        batch_size, height, width, _ = values.shape
        # A block-diagonal weight applies the projections of all four orders in one matrix product.
        delta = F.linear(self.to_rank(condition), torch.block_diag(*self.to_step))
        delta, b, c = (
            part.view(batch_size, height * width, SCAN_ORDER_COUNT, -1)
            for part in (delta, self.to_b(condition), self.to_c(condition))
        )
        order = make_scan_orders(height, width, values.device)
        y = selective_scan(
            values.flatten(1, 2), delta, -self.log_rate.exp(), b, c, self.skip, self.step_bias, order
        )
        return y.reshape(values.shape)


class ChannelAttention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = max(channels // 30, 3)
        self.weigh = nn.Sequential(
            build_conv(channels, hidden_channels, 1),
            nn.ReLU(),
            build_conv(hidden_channels, channels, 1),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weigh(global_average_pool(x))


class ScanInput(nn.Module):
    """Projects `x`, (B, H, W, channels), to the scan's values and gate, both (B, H, W, inner_channels)."""

    def __init__(self, channels: int, inner_channels: int) -> None:
        super().__init__()
        self.norm = LayerNorm(channels)
        self.to_values = nn.Linear(channels, inner_channels, bias=False)
        self.to_gate = nn.Linear(channels, inner_channels, bias=False)
        self.mix = nn.Conv2d(inner_channels, inner_channels, 3, padding=1, groups=inner_channels)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = self.norm(x)
        values = to_channels_last(self.mix(to_channels_first(self.to_values(x))))
        return F.silu(values), F.silu(self.to_gate(x))


class _ScanBlock(nn.Module):
    """The layers shared by SSM and CSSM."""

    def __init__(self, channels: int, config: BFSerConfig, output_bias: bool) -> None:
        super().__init__()
        inner_channels = config.expansion * channels
        self.input = ScanInput(channels, inner_channels)
        self.scan = Scan2D(inner_channels, config.states, math.ceil(channels / 16))
        self.scan_norm = LayerNorm(inner_channels)
        self.output = nn.Linear(inner_channels, channels, bias=output_bias)
        self.norm = LayerNorm(channels)
        self.attention = ChannelAttention(channels)
        self.scale1 = nn.Parameter(torch.ones(channels))
        self.scale2 = nn.Parameter(torch.ones(channels))

    def apply_scan(self, x: Tensor, values: Tensor, condition: Tensor, gate: Tensor) -> Tensor:
        mixed = self.output(self.scan_norm(self.scan(values, condition)) * gate)
        return mixed + x * self.scale1.to(x.dtype)

    def apply_refinement(self, x: Tensor, refine: nn.Module, skip: Tensor) -> Tensor:
        local_features = self.attention(refine(to_channels_first(self.norm(x))))
        return local_features + to_channels_first(skip * self.scale2.to(skip.dtype))


class StateSpaceBlock(_ScanBlock):
    """SSM, eq. 7."""

    def __init__(self, channels: int, config: BFSerConfig) -> None:
        super().__init__(channels, config, output_bias=False)
        hidden_channels = max(channels // 3, 8)
        self.refine = nn.Sequential(
            build_conv(channels, hidden_channels, 3), nn.GELU(), build_conv(hidden_channels, channels, 3)
        )

    def forward(self, feature_map: Tensor) -> Tensor:
        x = to_channels_last(feature_map)
        values, gate = self.input(x)
        x = self.apply_scan(x, values, values, gate)
        return self.apply_refinement(x, self.refine, skip=x)


class CrossStateSpaceBlock(_ScanBlock):
    """CSSM, eq. 10-14: scans the `joint` features, conditioned on the `modality` features."""

    def __init__(self, channels: int, config: BFSerConfig) -> None:
        super().__init__(channels, config, output_bias=True)
        self.joint_input = ScanInput(channels, config.expansion * channels)
        self.refine = build_conv(channels, channels, 3)

    def forward(self, modality: Tensor, joint: Tensor) -> Tensor:
        x = to_channels_last(modality)
        condition, modality_gate = self.input(x)
        values, joint_gate = self.joint_input(to_channels_last(joint))
        return self.apply_refinement(
            self.apply_scan(x, values, condition, modality_gate * joint_gate), self.refine, skip=x
        )


class Gate(nn.Module):
    """Eq. 9: predicts the per-pixel weight of the RGB stream, shape (B, 1, H, W)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.phi = build_conv_leaky_norm(channels, channels, 3)
        # The second pass shares all parameters, but needs separate running statistics for its input.
        self.second_norm = nn.BatchNorm2d(channels, affine=False)
        # A 1 x 1 projection to the gate's logit. The attribute name is a key in weight files.
        self.share = build_conv(2 * channels, 1, 1)

    def forward(self, joint: Tensor) -> Tensor:
        convolution, activation, norm = cast(tuple[nn.Module, nn.Module, nn.BatchNorm2d], self.phi)
        first_pass = self.phi(joint)
        second_pass = self.second_norm(activation(convolution(joint + first_pass)))
        scale, shift = (part.to(second_pass.dtype).view(-1, 1, 1) for part in (norm.weight, norm.bias))
        return self.share(concat_channels(first_pass, second_pass * scale + shift)).sigmoid()


class StateSpaceFusion(nn.Module):
    """SSFM, eq. 7-9."""

    def __init__(self, channels: int, config: BFSerConfig) -> None:
        super().__init__()
        self.merge = build_conv_leaky_norm(2 * channels, channels, 3)
        self.rgb, self.aux, self.joint = (
            StateSpaceBlock(channels, config) if config.ssm else nn.Identity() for _ in range(3)
        )
        self.rgb_cross, self.aux_cross = (
            CrossStateSpaceBlock(channels, config) if config.cssm else SelectFirst() for _ in range(2)
        )
        self.gate = Gate(channels) if config.gate else None
        self.rgb_output, self.aux_output, self.output = (
            build_conv_leaky_norm(channels, channels, 3) for _ in range(3)
        )

    def forward(self, rgb: Tensor, aux: Tensor) -> Tensor:
        joint = self.joint(self.merge(concat_channels(rgb, aux)))
        rgb, aux = self.rgb_cross(self.rgb(rgb), joint), self.aux_cross(self.aux(aux), joint)
        rgb_weight = self.gate(joint) if self.gate else 0.5
        return self.output(
            self.rgb_output(rgb_weight * rgb + joint) + self.aux_output((1 - rgb_weight) * aux + joint)
        )
