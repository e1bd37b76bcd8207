"""The BFSer segmentor: predicts masks and edges from the RGB feature levels and the auxiliary map."""

from collections.abc import Sequence

from torch import Tensor, nn

from cos_cli.models.bfser.decoder import CoarseHead, DecoderLevel, PlainDecoderLevel
from cos_cli.models.bfser.fusion import FeatureFeedback, KnowledgeInjection, LatentFusion, SelectFirst, Sum
from cos_cli.models.bfser.state_space import StateSpaceFusion
from cos_cli.models.config import BFSerConfig, CKLerConfig
from cos_cli.models.encoders.staged import StagedEncoder
from cos_cli.models.layers import build_conv


class AuxiliaryStream(nn.Module):
    """The auxiliary encoder, with LSFM and FFM after its stages and the knowledge injection of eq. 19."""

    def __init__(self, config: BFSerConfig, encoder: StagedEncoder, injection: CKLerConfig | None) -> None:
        super().__init__()
        *shallow_channels, deepest_channels = encoder.level_channels
        self.encoder = encoder
        # Only FFM reads the first three fused levels.
        self.fuse = nn.ModuleList(
            LatentFusion(channels) if config.lsfm and config.ffm else Sum() for channels in shallow_channels
        )
        self.fuse.append(LatentFusion(deepest_channels) if config.lsfm else Sum())
        self.feed_back = nn.ModuleList(
            FeatureFeedback(channels, channels) if config.ffm else SelectFirst()
            for channels in shallow_channels
        )
        self.inject = KnowledgeInjection(deepest_channels, injection.widths[3]) if injection else None
        self.inject_into_ssfm = injection is not None and injection.inject_into_ssfm

    def forward(self, rgb: list[Tensor], aux: Tensor, knowledge: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return the four feature levels of `aux`, (B, M, H, W), and the deepest fused with `rgb[3]`."""
        levels = []
        for index, feed_back in enumerate(self.feed_back):
            aux = self.encoder.stages[index](aux)
            aux = feed_back(aux, self.fuse[index](rgb[index], aux))
            levels.append(aux)
        aux = self.encoder.stages[3](aux)
        injected = self.inject(aux, knowledge) if self.inject else aux
        return [*levels, injected if self.inject_into_ssfm else aux], self.fuse[3](rgb[3], injected)


class BFSer(nn.Module):
    """`injection` configures the CKLer whose knowledge is injected, and is None without injection."""

    def __init__(
        self,
        config: BFSerConfig,
        level_channels: Sequence[int],
        aux_encoder: StagedEncoder | None,
        injection: CKLerConfig | None,
    ) -> None:
        super().__init__()
        channel_pairs = list(zip(level_channels, config.widths, strict=True))
        self.project_rgb = nn.ModuleList(build_conv(*pair, 3) for pair in channel_pairs)
        self.stream = AuxiliaryStream(config, aux_encoder, injection) if aux_encoder else None
        if aux_encoder:
            self.project_aux = nn.ModuleList(build_conv(*pair, 3) for pair in channel_pairs)
            self.fuse = nn.ModuleList(
                StateSpaceFusion(channels, config) if config.ssfm else Sum() for channels in config.widths
            )
        is_plain = config.decoder == "plain"
        self.predicts_edges = not is_plain
        self.coarse = (
            build_conv(level_channels[3], 1, 1)
            if is_plain
            else CoarseHead(level_channels[3], config.aspp_width)
        )
        level_class = PlainDecoderLevel if is_plain else DecoderLevel
        self.decoder = nn.ModuleList(level_class(channels) for channels in config.widths)

    def forward(
        self, rgb: list[Tensor], aux: Tensor | None, knowledge: Tensor | None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return five mask logit maps and, when FEDER's decoder trains, four edge logit maps, finest first.

        Args:
            rgb: The four RGB feature levels.
            aux: The normalized auxiliary maps, shape (B, M, H, W) for M modalities, or None for RGB only.
            knowledge: CKLer's bottleneck features, or None without knowledge injection.
        """
        features = [project(level) for project, level in zip(self.project_rgb, rgb, strict=True)]
        deepest = rgb[3]
        if self.stream:
            aux_levels, deepest = self.stream(rgb, aux, knowledge)
            features = [
                fuse(feature, project(level))
                for fuse, feature, project, level in zip(
                    self.fuse, features, self.project_aux, aux_levels, strict=True
                )
            ]
        masks, edges = [self.coarse(deepest)], []
        for level, feature in zip(reversed(self.decoder), reversed(features), strict=True):
            mask, edge_features = level(feature, masks[-1])
            masks.append(mask)
            if self.training and self.predicts_edges:
                edges.append(level.get_submodule("edge_head")(edge_features))
        return masks[::-1], edges[::-1]
