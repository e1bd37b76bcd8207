"""A frozen DINOv2 (Oquab et al., 2023) with low-rank adapters (LoRA).

The pretrained tensors are non-persistent buffers, so a weight file contains only the trained tensors.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cos_cli.errors import CosError
from cos_cli.models.config import DinoConfig
from cos_cli.models.layers import compute_self_attention, gelu, layer_norm, to_channels_first

STRIDE = 16
EPS = 1e-6
Checkpoint = Mapping[str, Tensor]  # keyed by the parameter names of transformers' Dinov2Model


class Tokens(NamedTuple):
    patches: Tensor  # (B, len(taps) * embed_dim, H / 16, W / 16), in block order
    class_token: Tensor  # (B, embed_dim)


class FrozenTensors(nn.Module):
    """Stores pretrained `tensors` as buffers that are excluded from the state dict."""

    weight: Tensor
    bias: Tensor

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor, persistent=False)


class FrozenNorm(FrozenTensors):
    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        super().__init__(weight=checkpoint[f"{name}.weight"], bias=checkpoint[f"{name}.bias"])

    def forward(self, x: Tensor) -> Tensor:
        return layer_norm(x, self.weight, self.bias, EPS)


class LoRALinear(FrozenTensors):
    """Computes `scale * ((weight + up @ down) @ x + bias)`, where `scale` is DINOv2's LayerScale.

    The layers `names` of `checkpoint` are concatenated along the output axis. `rank` 0 disables the adapter.
    """

    scale: Tensor

    def __init__(
        self, checkpoint: Checkpoint, names: list[str], rank: int, scale: Tensor | None = None
    ) -> None:
        weight, bias = (
            torch.cat([checkpoint[f"{name}.{part}"] for name in names]) for part in ("weight", "bias")
        )
        scale = torch.ones_like(bias) if scale is None else scale
        super().__init__(weight=weight.mul_(scale[:, None]), bias=bias.mul_(scale), scale=scale)
        out_features, in_features = weight.shape
        self.has_adapter = rank > 0
        if self.has_adapter:
            self.down = nn.Parameter(
                torch.empty(rank, in_features).uniform_(-(in_features**-0.5), in_features**-0.5)
            )
            self.up = nn.Parameter(torch.zeros(out_features, rank))

    def forward(self, x: Tensor) -> Tensor:
        """Project `x`, shape (row_count, in_features), to (row_count, out_features)."""
        y = F.linear(x, self.weight, self.bias)
        if not self.has_adapter:
            return y
        low_rank = F.linear(x, self.down)
        return y.addmm_(low_rank, (self.up * self.scale[:, None]).T.to(low_rank.dtype))

    @torch.no_grad()
    def merge_adapter(self) -> None:
        """Add the adapter to `weight` and delete it. The layer can no longer be trained or saved."""
        if self.has_adapter:
            self.weight.addmm_(self.up * self.scale[:, None], self.down)
            self.has_adapter = False
            del self.up, self.down


class Block(nn.Module):
    def __init__(self, checkpoint: Checkpoint, index: int, head_count: int, rank: int) -> None:
        super().__init__()
        name = f"encoder.layer.{index}"
        scale1, scale2 = (checkpoint[f"{name}.layer_scale{number}.lambda1"] for number in (1, 2))
        self.head_count = head_count
        self.norm1 = FrozenNorm(checkpoint, f"{name}.norm1")
        qkv_names = [f"{name}.attention.attention.{part}" for part in ("query", "key", "value")]
        self.qkv = LoRALinear(checkpoint, qkv_names, rank)
        self.project = LoRALinear(checkpoint, [f"{name}.attention.output.dense"], rank, scale1)
        self.norm2 = FrozenNorm(checkpoint, f"{name}.norm2")
        self.expand = LoRALinear(checkpoint, [f"{name}.mlp.fc1"], rank)
        self.contract = LoRALinear(checkpoint, [f"{name}.mlp.fc2"], rank, scale2)

    def forward(self, tokens: Tensor) -> Tensor:
        """Transform `tokens`, (B, L, embed_dim). They stay float32 because of outlier channels."""
        batch_size, length, embed_dim = tokens.shape
        x = tokens.flatten(0, 1)
        attended = compute_self_attention(
            self.qkv(self.norm1(x)).view(batch_size, length, 3, self.head_count, embed_dim // self.head_count)
        )
        x = x + self.project(attended.reshape(-1, embed_dim))
        x = x + self.contract(gelu(self.expand(self.norm2(x))))
        return x.view(batch_size, length, embed_dim)


def _resample_patch_embedding(kernel: Tensor) -> Tensor:
    """Convert `kernel`, shape (embed_dim, 3, 14, 14), to 16 x 16 by folding a bicubic resize into it."""
    identity = torch.eye(STRIDE)[None, None]
    resize_matrix = F.interpolate(identity, (kernel.shape[2], STRIDE), mode="bicubic", antialias=True)[0, 0]
    return resize_matrix.T @ kernel @ resize_matrix


class Dino(nn.Module):
    def __init__(self, config: DinoConfig, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.taps = config.taps
        self.out_channels = config.width * len(config.taps)
        positions = checkpoint["embeddings.position_embeddings"]  # (1, 1 + grid_size**2, embed_dim)
        if positions.shape[2] != config.width or config.width % config.heads:
            raise CosError(
                f"encoder.width ({config.width}) must be the embedding size of {config.source} "
                f"({positions.shape[2]}) and a multiple of encoder.heads ({config.heads})."
            )
        grid_size = round((positions.shape[1] - 1) ** 0.5)
        self.embedding = FrozenTensors(
            weight=_resample_patch_embedding(checkpoint["embeddings.patch_embeddings.projection.weight"]),
            bias=checkpoint["embeddings.patch_embeddings.projection.bias"],
        )
        self.positions = FrozenTensors(
            weight=to_channels_first(positions[:, 1:].view(1, grid_size, grid_size, -1)),
            bias=checkpoint["embeddings.cls_token"] + positions[:, :1],
        )
        self.blocks = nn.ModuleList(
            Block(
                checkpoint, index, config.heads, config.adapter_rank * (index >= config.first_adapted_block)
            )
            for index in range(max(config.taps))
        )
        self.norm = FrozenNorm(checkpoint, "layernorm")

    def forward(self, image: Tensor) -> Tokens:
        patches = F.conv2d(image, self.embedding.weight, self.embedding.bias, STRIDE).float()
        batch_size, _, height, width = patches.shape
        patches = patches + F.interpolate(self.positions.weight.float(), (height, width), mode="bicubic")
        tokens = torch.cat([self.positions.bias.float().expand(batch_size, -1, -1), patches.flatten(2).mT], 1)
        intermediate_features = []
        for block_number, block in enumerate(self.blocks, 1):
            tokens = block(tokens)
            if block_number in self.taps:
                intermediate_features.append(self.norm(tokens))
        concatenated = torch.cat([features[:, 1:] for features in intermediate_features], 2).view(
            batch_size, height, width, -1
        )
        return Tokens(to_channels_first(concatenated), intermediate_features[-1][:, 0])
