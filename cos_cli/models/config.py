"""Model configuration: the `[model]` table of a preset, which a weight file also stores."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=1)]
InputSize = Annotated[int, Meta(ge=64, multiple_of=32)]
PerLevel = tuple[Count, Count, Count, Count]  # at strides 4, 8, 16 and 32
Modality = Literal["depth", "infrared", "dolp"]


class StrictConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table that rejects unknown keys."""


class TimmConfig(StrictConfig, frozen=True, tag_field="kind", tag="timm"):
    """A backbone, by its name in timm."""

    name: str
    pretrained: bool = True


class DinoConfig(StrictConfig, frozen=True, tag_field="kind", tag="dino"):
    """A frozen DINOv2, from a Hub repository or a directory, with low-rank adapters and a pyramid."""

    source: str = "facebook/dinov2-small"
    revision: str | None = None
    width: Count = 384
    heads: Count = 6
    taps: tuple[Count, ...] = (3, 6, 9, 12)
    adapter_rank: Count = 16
    first_adapted_block: int = 3
    widths: PerLevel = (16, 48, 96, 96)


class SmallConfig(StrictConfig, frozen=True, tag_field="kind", tag="small"):
    """A small network trained from scratch, as wide as the RGB encoder."""


class CustomEncoderConfig(StrictConfig, frozen=True, tag_field="kind", tag="custom"):
    """A user-defined RGB encoder: the registered class `name`, and its constructor's keyword arguments."""

    name: str
    options: dict[str, Any] = {}


class CustomSegmentorConfig(StrictConfig, frozen=True, tag_field="kind", tag="custom"):
    """A user-defined network from images to mask logits, which contains its encoders."""

    name: str
    options: dict[str, Any] = {}
    aux: bool = False  # whether its `forward` takes the auxiliary maps


class BFSerConfig(StrictConfig, frozen=True, tag_field="kind", tag="bfser"):
    widths: PerLevel = (96, 96, 96, 96)
    expansion: Count = 2
    states: Count = 16
    aspp_width: Annotated[int, Meta(ge=2)] = 128
    decoder: Literal["feder", "plain"] = "feder"  # "plain" has no ASPP and no edges, as in table 12
    # The ablations of the paper's tables 5 and 7.
    lsfm: bool = True
    ffm: bool = True
    ssfm: bool = True
    ssm: bool = True
    cssm: bool = True
    gate: bool = True


class DAFNetConfig(StrictConfig, frozen=True, tag_field="kind", tag="dafnet"):
    width: Count = 64
    fusion: TimmConfig | SmallConfig = SmallConfig()
    daw_over: Literal["positions", "channels"] = "positions"
    # The ablations of the paper's tables 3 to 6.
    dcf: bool = True
    cross_attention: bool = True
    daw: Literal["each", "none", "stage1", "stage2", "stage3"] = "each"
    fusion_branch: bool = True
    vit: bool = True
    rmfe: bool = True
    fad: bool = True
    eca: bool = True
    fam: bool = True
    rgb_merge: bool = True


class CKLerConfig(StrictConfig, frozen=True):
    widths: PerLevel = (64, 128, 256, 512)
    patch: Literal[1, 2, 4] = 1
    # A third modality, as in table 6: CKLer estimates it, and the maps of `model.modality` are supplied.
    modality: Modality | None = None
    # Whether the knowledge reaches BFSer's deepest SSFM, as in the paper's figure. Eq. 19 has only LSFM.
    inject_into_ssfm: bool = True
    # The ablations of the paper's table 10: "no z", and "z only".
    inject_knowledge: bool = True
    use_translation: bool = True


class DepthHeadConfig(StrictConfig, frozen=True):
    width: Count = 64


class InputSizes(StrictConfig, frozen=True):
    """The size in pixels of the square network input at each quality."""

    fast: InputSize = 320
    standard: InputSize = 448
    best: InputSize = 576


class ModelConfig(StrictConfig, frozen=True):
    """Without `segmentor` the network only estimates `modality`; without `aux_encoder` it uses only RGB."""

    encoder: DinoConfig | TimmConfig | CustomEncoderConfig | None = None
    aux_encoder: SmallConfig | TimmConfig | None = None
    segmentor: BFSerConfig | DAFNetConfig | CustomSegmentorConfig | None = None
    ckler: CKLerConfig | None = None
    depth_head: DepthHeadConfig | None = None
    modality: Modality = "infrared"
    optional_modalities: tuple[
        Modality, ...
    ] = ()  # further input channels, all zeros unless a map is supplied
    sides: InputSizes = InputSizes()
    mask_gain: Annotated[float, Meta(gt=0)] = 1.0  # multiplies the logits in evaluation mode

    def __post_init__(self) -> None:
        if not (self.segmentor or self.ckler or self.depth_head):
            raise ValueError("a model needs a segmentor, a ckler or a depth_head")
        if isinstance(self.segmentor, CustomSegmentorConfig):
            if self.encoder or self.aux_encoder:
                raise ValueError("a custom segmentor contains its encoders: remove encoder and aux_encoder")
        elif self.segmentor and not self.encoder:
            raise ValueError("a segmentor needs an encoder")
        if self.depth_head and (self.ckler or not isinstance(self.encoder, DinoConfig)):
            raise ValueError("a depth_head needs a dino encoder, and cannot be combined with a ckler")
        if self.depth_head and not self.segmentor and self.modality != "depth":
            raise ValueError(f"a depth_head learns only depth; a ckler can learn {self.modality}")
        if self.segmentor and self.ckler and not self.uses_aux:
            raise ValueError("a ckler needs an aux_encoder, or a custom segmentor with aux = true")
        if (
            self.ckler
            and self.ckler.modality
            and (not self.segmentor or self.ckler.modality == self.modality)
        ):
            raise ValueError(f"ckler.modality needs a segmentor, and must differ from {self.modality}")
        if self.optional_modalities and self.ckler:
            raise ValueError("optional_modalities cannot be combined with a ckler")

    @property
    def uses_aux(self) -> bool:
        """Whether the segmentor reads auxiliary maps, either supplied or estimated."""
        if isinstance(self.segmentor, CustomSegmentorConfig):
            return self.segmentor.aux
        return self.aux_encoder is not None

    @property
    def ckler_modality(self) -> Modality | None:
        """The modality that CKLer estimates, or None without a CKLer."""
        return (self.ckler.modality or self.modality) if self.ckler else None

    @property
    def modalities(self) -> tuple[Modality, ...]:
        """The channels of the auxiliary input: `modality`, then `ckler.modality` or `optional_modalities`."""
        additional = (self.ckler_modality,) if self.ckler_modality else self.optional_modalities
        return tuple(dict.fromkeys((self.modality, *(additional if self.uses_aux else ()))))

    @property
    def supplied_modalities(self) -> tuple[Modality, ...]:
        """The modalities whose maps the network accepts. CKLer's modality is always estimated."""
        return tuple(name for name in self.modalities if self.uses_aux and name != self.ckler_modality)

    @property
    def takes_aux(self) -> bool:
        """Whether the network accepts auxiliary maps."""
        return bool(self.supplied_modalities)

    @property
    def makes_aux(self) -> bool:
        """Whether the network can estimate `modality` from the image."""
        has_depth_head = self.depth_head is not None and self.modality == "depth"
        return has_depth_head or self.ckler_modality == self.modality
