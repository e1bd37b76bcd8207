"""Parameter and operation counts of a network."""

from typing import NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from cos_cli.models.encoders.dino import LoRALinear
from cos_cli.models.network import Network


class ParameterCounts(NamedTuple):
    stored: int  # in a weight file, without BatchNorm's running statistics
    frozen: int  # of the DINOv2 blocks and embeddings, which are downloaded separately


def count_parameters(network: Network) -> ParameterCounts:
    buffers = network.dino.named_buffers() if network.dino else ()
    # `scale` is already multiplied into the weights.
    frozen = sum(buffer.numel() for name, buffer in buffers if not name.endswith(".scale"))
    return ParameterCounts(sum(parameter.numel() for parameter in network.parameters()), frozen)


@torch.no_grad()
def count_flops(network: Network, input_size: int) -> int:
    """Return the FLOPs of the convolutions and matrix products for one square image of `input_size`.

    A multiply-accumulate counts as two. As for inference, the adapters of `network` are merged in place.
    """
    config = network.eval().config
    for module in network.modules():
        if isinstance(module, LoRALinear):
            module.merge_adapter()
    images = torch.zeros(1, 3, input_size, input_size)
    # The counter has no formula for the fused CPU attention kernel.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        if config.segmentor:
            network(images, images[:, :1] if config.takes_aux and not config.makes_aux else None)
        else:
            network.estimate(images)
    return counter.get_total_flops()
