"""The network of every preset: RGB encoder, auxiliary-map estimator, segmentor and presence head."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from cos_cli.models.bfser.network import BFSer
from cos_cli.models.ckler import CKLer
from cos_cli.models.config import (
    BFSerConfig,
    CKLerConfig,
    CustomEncoderConfig,
    CustomSegmentorConfig,
    DAFNetConfig,
    DinoConfig,
    Modality,
    ModelConfig,
    TimmConfig,
)
from cos_cli.models.custom import PROBE_SIZE, CustomAdapter, CustomEncoder, CustomSegmentor
from cos_cli.models.dafnet.network import DAFNet
from cos_cli.models.encoders.dino import Checkpoint, Dino, Tokens
from cos_cli.models.encoders.features import FeatureEncoder
from cos_cli.models.encoders.pyramid import Pyramid
from cos_cli.models.encoders.staged import build_aux_encoder, build_timm_encoder
from cos_cli.models.heads import DepthHead, MaskPresenceHead, PresenceHead, normalize_min_max
from cos_cli.models.layers import concat_channels, resize_bilinear

RGB_MEAN, RGB_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
AUX_MEAN, AUX_STD = 0.449, 0.226


class EncodedImages(NamedTuple):
    pixels: Tensor  # (B, 3, H, W), normalized
    tokens: Tokens | None  # None unless the encoder is a DINOv2


class AuxEstimate(NamedTuple):
    maps: Tensor  # (B, 1, h, w) in [0, 1]
    knowledge: Tensor | None  # CKLer's bottleneck features


class NetworkOutput(NamedTuple):
    masks: list[Tensor]  # logits (B, 1, h, w) from fine to coarse; the first is the prediction
    edges: list[Tensor]  # edge logits in the same order; empty in evaluation mode
    presence: Tensor  # logits (B,)


class Network(nn.Module):
    """Images are (B, 3, H, W) and maps are (B, 1, H, W), all in [0, 1]. H and W are multiples of 32.

    Args:
        config: The architecture.
        dino: The tensors of the frozen encoder, if `config.encoder` is a DINOv2.
        pretrained: Whether timm modules download their pretrained weights.
    """

    mean: Tensor
    std: Tensor
    segmentor: BFSer | DAFNet | CustomSegmentor
    presence: PresenceHead | MaskPresenceHead

    def __init__(self, config: ModelConfig, dino: Checkpoint | None = None, pretrained: bool = False) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("mean", torch.tensor(RGB_MEAN).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(RGB_STD).view(3, 1, 1), persistent=False)
        self.dino = Dino(config.encoder, dino or {}) if isinstance(config.encoder, DinoConfig) else None
        token_channels = self.dino.out_channels if self.dino else 0
        self.ckler = CKLer(config.ckler, token_channels) if config.ckler else None
        self.depth_head = DepthHead(token_channels, config.depth_head.width) if config.depth_head else None
        injection = config.ckler if config.ckler and config.ckler.inject_knowledge else None
        if isinstance(config.segmentor, CustomSegmentorConfig):
            self._add_custom_segmentor(config.segmentor, injection)
        elif config.segmentor and config.encoder:
            self._add_segmentor(config.segmentor, config.encoder, injection, token_channels, pretrained)
        if config.segmentor and self.depth_head:
            self.depth_head.requires_grad_(False)
        for module in self.list_builtin_children():
            if not isinstance(module, FeatureEncoder):
                module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        # Plain values, because torch.compile cannot trace msgspec structs.
        self.modalities, self.mask_gain = config.modalities, config.mask_gain
        self.uses_aux, self.estimated_modality = config.uses_aux, config.ckler_modality or config.modality
        self.uses_translation = config.ckler is None or config.ckler.use_translation

    def _add_custom_segmentor(self, segmentor: CustomSegmentorConfig, injection: CKLerConfig | None) -> None:
        knowledge_shape = None
        if injection:
            knowledge_size = PROBE_SIZE // (8 * injection.patch)
            knowledge_shape = injection.widths[3], knowledge_size, knowledge_size
        aux_channels = len(self.config.modalities) if segmentor.aux else 0
        self.segmentor = CustomSegmentor(segmentor, aux_channels, knowledge_shape)
        self.presence = MaskPresenceHead()

    def _add_segmentor(
        self,
        segmentor: BFSerConfig | DAFNetConfig,
        encoder: DinoConfig | TimmConfig | CustomEncoderConfig,
        injection: CKLerConfig | None,
        token_channels: int,
        pretrained: bool,
    ) -> None:
        config = self.config
        channels: tuple[int, ...]
        if isinstance(encoder, DinoConfig):
            self.pyramid, channels = Pyramid(token_channels, encoder.widths), encoder.widths
            self.presence = PresenceHead(encoder.width)
        else:
            self.backbone = (
                build_timm_encoder(encoder, 3, pretrained)
                if isinstance(encoder, TimmConfig)
                else CustomEncoder(encoder)
            )
            channels = self.backbone.level_channels
            self.presence = PresenceHead(channels[3])
        map_encoder = None
        if config.aux_encoder:
            map_encoder = build_aux_encoder(config.aux_encoder, len(config.modalities), channels, pretrained)
        if isinstance(segmentor, BFSerConfig):
            self.segmentor = BFSer(segmentor, channels, map_encoder, injection)
        else:
            self.segmentor = DAFNet(segmentor, channels, map_encoder, injection, pretrained)
            if map_encoder is None and isinstance(encoder, DinoConfig):
                self.pyramid.level1.requires_grad_(False)  # DAF-Net reads this level only to fuse it
                self.pyramid.unfold4.requires_grad_(False)

    def list_builtin_children(self) -> list[nn.Module]:
        """Return the child modules that contain no user-defined code."""
        return [child for child in self.children() if not isinstance(child, CustomAdapter)]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.config.segmentor and self.depth_head:
            self.depth_head.eval()
        return self

    def encode_image(self, images: Tensor) -> EncodedImages:
        """Normalize `images` and run DINOv2, whose tokens the estimator and the segmentor share."""
        pixels = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        return EncodedImages(pixels, self.dino(pixels) if self.dino is not None else None)

    def estimate_aux(self, encoded: EncodedImages) -> AuxEstimate:
        """Estimate maps of `estimated_modality` with CKLer or the depth head."""
        patches = encoded.tokens.patches if encoded.tokens is not None else None
        if self.ckler is not None:
            return AuxEstimate(*self.ckler(encoded.pixels, patches))
        assert self.depth_head is not None, "the network has neither a CKLer nor a depth head"
        return AuxEstimate(normalize_min_max(self.depth_head(patches)), None)

    def estimate(self, images: Tensor) -> Tensor:
        """Return maps of `estimated_modality`, (B, 1, h, w) in [0, 1]."""
        return self.estimate_aux(self.encode_image(images)).maps

    def convert_estimate(self, images: Tensor, estimate: AuxEstimate) -> Tensor:
        """Return the segmentor's input (B, 1, H, W) for `estimate`."""
        if not self.uses_translation:
            return images.mean(1, keepdim=True)
        # The segmentation loss trains CKLer, but never the depth head or the tokens through it.
        return resize_bilinear(
            estimate.maps if self.ckler is not None else estimate.maps.detach(), images.shape[2:]
        )

    def decode_features(
        self, encoded: EncodedImages, maps: Mapping[Modality, Tensor], knowledge: Tensor | None = None
    ) -> NetworkOutput:
        """Segment encoded images. An optional modality that is missing from `maps` is a map of zeros."""
        aux = None
        if self.uses_aux:
            primary = maps[self.modalities[0]]
            channels = [maps[name] if name in maps else torch.zeros_like(primary) for name in self.modalities]
            aux = (concat_channels(*channels) - AUX_MEAN) / AUX_STD
        if isinstance(self.segmentor, CustomSegmentor):
            masks, edges = self.segmentor(encoded.pixels, aux, knowledge), []
            presence = self.presence(masks[0])
        else:
            levels, deepest, global_features = self._extract_features(encoded)
            masks, edges = self.segmentor(levels, aux, knowledge)
            presence = self.presence(deepest, global_features, masks[0])
        if not self.training:
            masks[0] = self.mask_gain * masks[0]
        return NetworkOutput(masks, edges, presence)

    def _extract_features(self, encoded: EncodedImages) -> tuple[list[Tensor], Tensor, Tensor]:
        """Return the four RGB levels, and the presence head's features: (B, C, h, w) and (B, C)."""
        if (tokens := encoded.tokens) is None:
            levels = self.backbone(encoded.pixels)
            return levels, levels[3], levels[3].amax((2, 3))
        levels = self.pyramid(encoded.pixels, tokens.patches)
        return levels, tokens.patches[:, -tokens.class_token.shape[1] :], tokens.class_token

    def segment_images(self, images: Tensor, maps: Mapping[Modality, Tensor]) -> NetworkOutput:
        """Segment `images` with the supplied `maps`. A missing map of `estimated_modality` is estimated."""
        encoded, knowledge, modality = self.encode_image(images), None, self.estimated_modality
        if self.uses_aux and modality not in maps:
            estimate = self.estimate_aux(encoded)
            maps, knowledge = {**maps, modality: self.convert_estimate(images, estimate)}, estimate.knowledge
        return self.decode_features(encoded, maps, knowledge)

    def forward(
        self, images: Tensor, aux: Tensor | None = None, aux_modality: Modality | None = None
    ) -> NetworkOutput:
        """Segment `images`. `aux` holds maps of `aux_modality`, which defaults to `config.modality`."""
        return self.segment_images(images, {} if aux is None else {aux_modality or self.modalities[0]: aux})

    def get_aux_input_weight_name(self) -> str | None:
        """Return the state-dict key of the convolution that has one input channel per modality."""
        prefixes = "segmentor.stream.encoder.", "segmentor.depth_encoder."
        return next((name for name, _ in self.named_parameters() if name.startswith(prefixes)), None)
