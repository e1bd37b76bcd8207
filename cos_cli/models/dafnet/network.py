"""The DAF-Net segmentor: predicts masks from the RGB feature levels and the depth map."""

from collections.abc import Sequence

from torch import Tensor, nn

from cos_cli.models.bfser.fusion import KnowledgeInjection
from cos_cli.models.config import CKLerConfig, DAFNetConfig
from cos_cli.models.dafnet.branch import build_fusion_stages
from cos_cli.models.dafnet.decoder import AggregationDecoder
from cos_cli.models.dafnet.fusion import CrossFusion
from cos_cli.models.encoders.staged import StagedEncoder


class DAFNet(nn.Module):
    """`injection` configures the CKLer whose knowledge is injected before the deepest DCF, or is None."""

    def __init__(
        self,
        config: DAFNetConfig,
        level_channels: Sequence[int],
        depth_encoder: StagedEncoder | None,
        injection: CKLerConfig | None,
        pretrained: bool,
    ) -> None:
        super().__init__()
        self.depth_encoder = depth_encoder
        if depth_encoder:
            self.fuse = nn.ModuleList(
                CrossFusion(channels, stage, config) for stage, channels in enumerate(level_channels, 1)
            )
        self.branch = (
            build_fusion_stages(config, level_channels, pretrained)
            if depth_encoder and config.fusion_branch
            else None
        )
        self.decoder = AggregationDecoder(config, level_channels[1:])
        self.inject = KnowledgeInjection(level_channels[3], injection.widths[3]) if injection else None

    def forward(
        self, rgb: list[Tensor], depth: Tensor | None, knowledge: Tensor | None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return three mask logit maps, finest first, and an empty list of edge logits.

        Args:
            rgb: The four RGB feature levels.
            depth: The normalized auxiliary maps, shape (B, M, H, W) for M modalities, or None for RGB only.
            knowledge: CKLer's bottleneck features, or None without knowledge injection.
        """
        fused, depth_weight = list(rgb), 1.0
        if self.depth_encoder:
            for index, stage in enumerate(self.depth_encoder.stages):
                features = stage(depth)
                if self.inject and index == 3:
                    features = self.inject(features, knowledge)
                fused[index], depth_weight = self.fuse[index](rgb[index], features, depth_weight)
                depth = features + fused[index]  # eq. 6
        if self.branch:
            for index, stage in enumerate(self.branch):
                fused[index + 1] = fused[index + 1] + stage(fused[index])
        return self.decoder(fused[1:], rgb[1:]), []
