"""Any timm model that supports `features_only`, as an encoder with four levels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cos_cli.errors import CosError
from cos_cli.models.config import TimmConfig
from cos_cli.models.layers import resize_bilinear, to_channels_first

LEVEL_STRIDES = (4, 8, 16, 32)
# The constructor options that make a transformer accept any input size, by timm model family.
DYNAMIC_SIZE_OPTIONS = {
    "vision_transformer": {"dynamic_img_size": True},
    "deit": {"dynamic_img_size": True},
    "eva": {"dynamic_img_size": True},
    "swin_transformer": {"strict_img_size": False},
    "swin_transformer_v2": {"strict_img_size": False},
}


def get_timm_family(name: str) -> str:
    """Return the name of the timm module that defines the model `name`, such as "convnext"."""
    import timm  # takes two seconds, and the bundled models do not need it

    if not timm.is_model(name) or ":" in name:
        raise CosError(f"{name!r} is not the name of a timm model.")
    return timm.models.model_entrypoint(name).__module__.rpartition(".")[2]


def build_timm_model(config: TimmConfig, pretrained: bool, **options: Any) -> Any:
    """Create the timm model `config.name`. Load weights if `pretrained` and `config.pretrained`."""
    import timm

    get_timm_family(config.name)
    pretrained = pretrained and config.pretrained
    try:
        return timm.create_model(config.name, pretrained=pretrained, num_classes=0, **options)
    except (OSError, RuntimeError, AssertionError, AttributeError) as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        if not pretrained:
            raise CosError(f"timm could not build {config.name} as a backbone ({cause}).") from error
        raise CosError(
            f"Could not download timm's {config.name} from the Hugging Face Hub. Check the connection, "
            f"or set `pretrained = false` in a preset file. ({cause})"
        ) from error


def resize_levels(levels: Sequence[Tensor], input_size: Sequence[int]) -> list[Tensor]:
    """Resize the four `levels` to `LEVEL_STRIDES` of `input_size`, which is (H, W)."""
    return [
        resize_bilinear(level, (input_size[0] // stride, input_size[1] // stride))
        for level, stride in zip(levels, LEVEL_STRIDES, strict=True)
    ]


def select_level_indices(strides: Sequence[int]) -> list[int]:
    """Return the indices of four feature maps, given the `strides` of all maps in network order.

    A single-scale model contributes evenly spaced blocks. Otherwise each level is the last map whose stride
    is closest to that level's, so an index can repeat.
    """
    if len(set(strides)) == 1:
        return [(len(strides) * level - 1) // 4 for level in range(1, 5)]
    return [
        min(reversed(range(len(strides))), key=lambda index: max(strides[index] / s, s / strides[index]))
        for s in LEVEL_STRIDES
    ]


class FeatureEncoder(nn.Module):
    """Returns four levels with `level_channels` channels at `LEVEL_STRIDES`, resizing them if necessary."""

    def __init__(self, config: TimmConfig, in_channels: int, pretrained: bool) -> None:
        super().__init__()
        size_options = DYNAMIC_SIZE_OPTIONS.get(get_timm_family(config.name), {})
        options = {"features_only": True, "in_chans": in_channels, **size_options}
        with torch.device("meta"):
            feature_info = build_timm_model(config, False, **options).feature_info.info
        indices = select_level_indices([info["reduction"] for info in feature_info])
        out_indices = sorted(set(indices))
        self.model = build_timm_model(config, pretrained, out_indices=tuple(out_indices), **options)
        self.output_indices = [out_indices.index(index) for index in indices]
        self.level_channels = tuple(feature_info[index]["num_chs"] for index in indices)
        self.level_strides = tuple(feature_info[index]["reduction"] for index in indices)
        self.is_channels_last = getattr(self.model, "output_fmt", None) == "NHWC"
        defaults = self.model.pretrained_cfg
        has_fixed_size = defaults.get("fixed_input_size") and not size_options
        self.fixed_size = tuple(defaults["input_size"][1:]) if has_fixed_size else None

    def forward(self, images: Tensor) -> list[Tensor]:
        stride = self.level_strides[3]  # a patch size such as 14 does not divide the input size
        model_size = self.fixed_size or [(size + stride - 1) // stride * stride for size in images.shape[2:]]
        # Not channels-last: PyTorch's CPU backward pass then crashes on FastViT's strided 1x1 stem.
        outputs = self.model(resize_bilinear(images, model_size).contiguous())
        levels = [outputs[index] for index in self.output_indices]
        if self.is_channels_last:
            levels = [to_channels_first(level) for level in levels]
        return resize_levels(levels, images.shape[2:])
