"""Encoders with separately callable stages: both papers modify the auxiliary features between stages."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from cos_cli.errors import CosError
from cos_cli.models.config import SmallConfig, TimmConfig
from cos_cli.models.encoders.features import LEVEL_STRIDES, FeatureEncoder, build_timm_model, get_timm_family
from cos_cli.models.layers import build_conv_norm_relu, build_residual_block

RESNET_FAMILIES = ("resnet", "res2net", "resnest", "sknet")


class StagedEncoder(nn.Module):
    """A sequence of four `stages` with `level_channels` output channels. The first includes the stem."""

    def __init__(self, stages: Sequence[nn.Module], level_channels: Sequence[int]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        self.level_channels = tuple(level_channels)

    def forward(self, image: Tensor) -> list[Tensor]:
        levels = [image]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        return levels[1:]


def build_timm_encoder(
    config: TimmConfig, in_channels: int, pretrained: bool
) -> StagedEncoder | FeatureEncoder:
    """Return the encoder `config.name`. Weight files fix the tensor names of PVTv2 and the ResNets."""
    family = get_timm_family(config.name)
    if family not in ("pvt_v2", *RESNET_FAMILIES):
        return FeatureEncoder(config, in_channels, pretrained)
    model = build_timm_model(config, pretrained, in_chans=in_channels)
    if family == "pvt_v2":
        stem, stages = [model.patch_embed], list(model.stages)
    else:
        stem = [model.conv1, model.bn1, model.act1, model.maxpool]
        stages = [model.layer1, model.layer2, model.layer3, model.layer4]
    level_channels = [level["num_chs"] for level in model.feature_info[-4:]]
    return StagedEncoder([nn.Sequential(*stem, stages[0]), *stages[1:]], level_channels)


def _split_into_stages(encoder: FeatureEncoder, name: str) -> StagedEncoder:
    """Split the layers of the timm model `name` after each level. They must form a plain sequence."""
    from timm.models import FeatureListNet

    model, has_native_levels = encoder.model, encoder.level_strides == LEVEL_STRIDES
    is_sequential = isinstance(model, FeatureListNet) and not model.concat
    if not (is_sequential and has_native_levels) or encoder.fixed_size or encoder.is_channels_last:
        raise CosError(
            f"{name} cannot be the auxiliary encoder, which must consist of four sequential stages. "
            'Set `aux_encoder = { kind = "small" }`, which fits any RGB encoder.'
        )
    stages = [nn.Sequential()]
    for layer_name, layer in model.items():
        stages[-1].append(layer)
        if layer_name in model.return_layers:
            stages.append(nn.Sequential())
    return StagedEncoder(stages[:4], encoder.level_channels)


def build_small_stage(in_channels: int, out_channels: int) -> nn.Sequential:
    """Return a convolutional stage that halves the height and width."""
    return nn.Sequential(
        build_conv_norm_relu(in_channels, out_channels, 3, stride=2), build_residual_block(out_channels)
    )


def build_aux_encoder(
    config: SmallConfig | TimmConfig, in_channels: int, level_channels: Sequence[int], pretrained: bool
) -> StagedEncoder:
    """Return an encoder for `in_channels` auxiliary maps, with the RGB encoder's `level_channels`."""
    if isinstance(config, SmallConfig):
        stem = nn.Sequential(
            nn.Conv2d(in_channels, level_channels[0], 4, 4),
            nn.BatchNorm2d(level_channels[0]),
            build_residual_block(level_channels[0]),
        )
        return StagedEncoder(
            [stem, *(build_small_stage(*pair) for pair in pairwise(level_channels))], level_channels
        )
    encoder = build_timm_encoder(config, in_channels, pretrained)
    if encoder.level_channels != tuple(level_channels):
        raise CosError(
            f"The auxiliary encoder {config.name} has the channel counts {encoder.level_channels}, "
            f"but the RGB encoder has {tuple(level_channels)}. They must be equal."
        )
    return encoder if isinstance(encoder, StagedEncoder) else _split_into_stages(encoder, config.name)
