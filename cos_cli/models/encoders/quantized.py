"""A DINOv2 block with int8 linear layers, for inference on a CPU."""

import torch
from torch import Tensor, nn

from cos_cli.kernels import int8
from cos_cli.models.encoders.dino import EPS, Block, FrozenNorm, LoRALinear
from cos_cli.models.layers import compute_self_attention

MLP_CHUNK_ROWS = 512  # keeps the MLP's hidden activations in the CPU cache


class _NormedLinear:
    def __init__(self, norm: FrozenNorm, linear: LoRALinear) -> None:
        self.norm = norm.weight, norm.bias, EPS
        self.linear = int8.Linear(linear.weight, linear.bias)

    def quantize_input(self, x: Tensor) -> int8.QuantizedRows:
        return int8.quantize_layer_norm(x, *self.norm)


class QuantizedBlock(nn.Module):
    """An int8 copy of `block`, whose adapters must be merged. The attention operation runs in `dtype`."""

    def __init__(self, block: Block, dtype: torch.dtype) -> None:
        super().__init__()
        self.head_count, self.dtype = block.head_count, dtype
        self.qkv = _NormedLinear(block.norm1, block.qkv)
        self.expand = _NormedLinear(block.norm2, block.expand)
        self.project, self.contract = (
            int8.Linear(layer.weight, layer.bias) for layer in (block.project, block.contract)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        """Transform `tokens`, shape (B, L, embed_dim), float32, in place."""
        tokens = tokens.contiguous()
        for x in tokens:
            qkv = self.qkv.linear(self.qkv.quantize_input(x), self.dtype)
            attended = compute_self_attention(qkv.view(1, len(x), 3, self.head_count, -1))
            self.project.add_output(x, int8.quantize_rows(attended.reshape(x.shape)))
            for chunk in x.tensor_split(max(1, len(x) // MLP_CHUNK_ROWS)):
                self.contract.add_output(
                    chunk, self.expand.linear.forward_gelu(self.expand.quantize_input(chunk))
                )
        return tokens
