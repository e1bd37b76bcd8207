"""Inference optimizations. An optimized network cannot be trained or saved."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from cos_cli.models.encoders.dino import Block, LoRALinear
from cos_cli.models.network import Network


@torch.no_grad()
def optimize_for_inference(network: Network, dtype: torch.dtype = torch.float32, int8: bool = False) -> None:
    """Merge LoRA adapters, fuse BatchNorm into convolutions, and cast weights to `dtype`, in place.

    If `int8` is true, the DINOv2 blocks are quantized. The quantized blocks run only on a CPU.
    """
    network.eval().requires_grad_(False)
    # User code may read the intermediate outputs of a Sequential, or use a weight outside autocast.
    children = network.list_builtin_children()
    for module in [module for child in children for module in child.modules()]:
        if isinstance(module, LoRALinear):
            module.merge_adapter()
        elif isinstance(module, nn.Sequential):
            for index, (layer, next_layer) in enumerate(pairwise(list(module))):
                if type(layer) is nn.Conv2d and type(next_layer) is nn.BatchNorm2d:
                    module[index], module[index + 1] = fuse_conv_bn_eval(layer, next_layer), nn.Identity()
    if int8 and network.dino:
        from cos_cli.models.encoders.quantized import QuantizedBlock

        for index, block in enumerate(network.dino.blocks):
            # The first block would cause most of the quantization error.
            if index > 0 and isinstance(block, Block):
                network.dino.blocks[index] = QuantizedBlock(block, dtype)
    for module in (module for child in children for module in child.modules()):
        if isinstance(module, LoRALinear | nn.Conv2d | nn.Linear):
            module.to(dtype)
