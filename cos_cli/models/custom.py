"""Adapters that give user-defined modules the interfaces of an encoder and of a segmentor."""

from typing import Any

import torch
from torch import Tensor, nn

from cos_cli.errors import CosError
from cos_cli.models.config import CustomEncoderConfig, CustomSegmentorConfig
from cos_cli.models.encoders.features import resize_levels
from cos_cli.models.registry import get_module_class

PROBE_SIZE = 64  # the minimum input size


class CustomAdapter(nn.Module):
    """Holds the registered module `config.name`. Inference optimizations do not modify its layers."""

    def __init__(self, config: CustomEncoderConfig | CustomSegmentorConfig) -> None:
        super().__init__()
        self.name, module_class = config.name, get_module_class(config.name)
        try:
            self.module = module_class(**config.options)
        except Exception as error:  # user code can raise any type
            raise CosError(
                f"Could not construct {self.name} with the options {config.options}: "
                f"{type(error).__name__}: {error}"
            ) from error

    def compute_outputs(self, *inputs: Tensor) -> Any:
        """Call the module on contiguous `inputs`, because `Tensor.view` rejects channels-last tensors."""
        outputs = self.module(*(tensor.contiguous() for tensor in inputs))
        return [outputs] if isinstance(outputs, Tensor) else outputs

    @torch.no_grad()
    def probe_output_shapes(self, *input_shapes: tuple[int, ...]) -> list[tuple[int, ...]]:
        """Return the output shapes for zero inputs of `input_shapes`, without updating running statistics."""
        self.eval()
        try:
            outputs = self.compute_outputs(*map(torch.zeros, input_shapes))
        except Exception as error:  # user code can raise any type
            raise CosError(
                f"{self.name}.forward failed on inputs of the shapes {list(input_shapes)}: "
                f"{type(error).__name__}: {error}"
            ) from error
        self.train()
        if not (isinstance(outputs, list | tuple) and all(isinstance(item, Tensor) for item in outputs)):
            raise CosError(f"{self.name}.forward must return a tensor or a list of tensors.")
        return [tuple(output.shape) for output in outputs]


class CustomEncoder(CustomAdapter):
    """Its module maps normalized images, (B, 3, H, W), to four feature maps from fine to coarse."""

    def __init__(self, config: CustomEncoderConfig) -> None:
        super().__init__(config)
        shapes = self.probe_output_shapes((2, 3, PROBE_SIZE, PROBE_SIZE))
        if len(shapes) != 4 or any(len(shape) != 4 or shape[0] != 2 for shape in shapes):
            raise CosError(f"The encoder {self.name} must return four (B, C, h, w) tensors, not {shapes}.")
        self.level_channels = tuple(shape[1] for shape in shapes)

    def forward(self, images: Tensor) -> list[Tensor]:
        return resize_levels(self.compute_outputs(images), images.shape[2:])


class CustomSegmentor(CustomAdapter):
    """Its module maps normalized images, and optionally maps and CKLer's knowledge, to mask logits.

    Args:
        config: The module's name and constructor options.
        aux_channels: The number of auxiliary maps, or 0 if the module takes none.
        knowledge_shape: The (C, h, w) of CKLer's knowledge at `PROBE_SIZE`, or None without injection.
    """

    def __init__(
        self, config: CustomSegmentorConfig, aux_channels: int, knowledge_shape: tuple[int, ...] | None
    ) -> None:
        super().__init__(config)
        self.takes_knowledge = knowledge_shape is not None
        input_shapes = [(2, channels, PROBE_SIZE, PROBE_SIZE) for channels in (3, aux_channels) if channels]
        shapes = self.probe_output_shapes(
            *input_shapes, *([(2, *knowledge_shape)] if knowledge_shape else [])
        )
        if not shapes or any(len(shape) != 4 or shape[:2] != (2, 1) for shape in shapes):
            raise CosError(f"The segmentor {self.name} must return (B, 1, h, w) logits, not {shapes}.")

    def forward(self, images: Tensor, aux: Tensor | None, knowledge: Tensor | None) -> list[Tensor]:
        """Return the mask logits. The first is the prediction, and the others are supervised in training."""
        inputs = images, aux, knowledge if self.takes_knowledge else None
        return list(self.compute_outputs(*(tensor for tensor in inputs if tensor is not None)))
