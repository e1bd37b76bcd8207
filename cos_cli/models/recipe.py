"""Training configuration: the `[training]` table of a preset."""

from typing import Annotated, Literal

from msgspec import Meta, field

from cos_cli.models.config import Count, InputSize, StrictConfig

Probability = Annotated[float, Meta(ge=0, le=1)]
Fraction = Annotated[float, Meta(gt=0, le=1)]
NonNegative = Annotated[float, Meta(ge=0)]


class AugmentationConfig(StrictConfig, frozen=True):
    """Each probability applies to one sample. `name` is the TOML key where it differs from the attribute."""

    # Minimum crop size, as a fraction of each image dimension.
    min_crop_fraction: Fraction = field(default=0.93, name="smallest_crop")
    # Rotation by up to 15 degrees.
    rotation_probability: Probability = field(default=0.2, name="rotation")
    # Saturation, contrast and brightness jitter.
    color_probability: Probability = field(default=0.5, name="colour")
    # A tight crop that contains the object.
    object_crop_probability: Probability = field(default=0.0, name="close_ups")
    # A crop of the same size that contains no object.
    background_crop_probability: Probability = field(default=0.0, name="object_free")
    # A 2x2 mosaic of four samples, which makes their objects smaller.
    mosaic_probability: Probability = field(default=0.0, name="mosaic")
    # An image from `--empty`.
    empty_probability: Probability = field(default=0.0, name="empty")
    # An image from `--present`.
    present_probability: Probability = field(default=0.0, name="present")
    # The map of `model.modality` is shifted, sharpened, gamma-adjusted or replaced.
    aux_corruption_probability: Probability = field(default=0.0, name="aux_damage")
    # The top-left fraction of each map is used; 0.9 is the misalignment of MultiCOS's table 11.
    aux_crop_fraction: Fraction = field(default=1.0, name="aux_crop")
    # A sample without a map of the optional infrared modality gets a simulated one.
    simulated_infrared_probability: Probability = field(default=0.0, name="simulated_infrared")


class TrainingConfig(StrictConfig, frozen=True):
    """`name` is the TOML key where it differs from the attribute."""

    epochs: Count = 10
    epoch_samples: Count | None = None  # by default, the number of training samples
    # Successive steps cycle through these input sizes.
    input_sizes: Annotated[tuple[InputSize, ...], Meta(min_length=1)] = field(default=(448,), name="sides")
    # Summed over all processes.
    batch_size: Count = field(default=16, name="batch")
    # The batch size of BatchNorm, independent of the process count.
    micro_batch_size: Annotated[int, Meta(ge=2)] = field(default=4, name="micro_batch")
    # CKLer's paired images in each micro-batch.
    pair_count: Count = field(default=4, name="pairs")
    optimizer: Literal["adamw", "muon"] = "adamw"
    learning_rate: NonNegative = 1e-4
    # The adapters' learning rate, as a multiple of `learning_rate`.
    adapter_lr_multiplier: NonNegative = field(default=1.0, name="adapter_rate")
    schedule: Literal["constant", "linear", "cosine", "halfway_drop"] = "cosine"
    # The final learning rate, as a fraction of `learning_rate`.
    final_lr_multiplier: Probability = field(default=0.05, name="final_rate")
    warmup_steps: Annotated[int, Meta(ge=0)] = 0
    weight_decay: NonNegative = 0.0
    clip_value: NonNegative = 0.0
    clip_norm: NonNegative = 0.0
    # The saved weights are an exponential moving average with this decay.
    ema_decay: Annotated[float, Meta(ge=0, lt=1)] = field(default=0.0, name="average")
    freeze: tuple[str, ...] = ()  # names of modules that are not trained, such as "dino"
    freeze_norms: bool = False  # BatchNorm uses its stored statistics
    # Whether each term of the mask loss gives a higher weight to pixels near a boundary.
    weighted_bce: bool = True
    weighted_iou: bool = True
    translation_weight: NonNegative = 1.0  # of CKLer's loss, relative to the segmentation loss
    false_positive_weight: NonNegative = 0.0  # of the loss on the highest mask logits of empty samples
    small_object_repeats: Count = 1  # occurrences per epoch of an image whose object covers under 2% of it
    loss_stride: Literal[1, 2, 4] = 1  # losses are computed at the input size divided by this
    far_bright: bool = False  # the datasets' maps of `model.modality` are distances
    # What `torch.compile` is applied to. On one GPU, both values also replay each step as a CUDA graph.
    compile: Literal["none", "layers", "network"] = "none"
    seed: Annotated[int, Meta(ge=0)] = 0
    augmentation: AugmentationConfig = AugmentationConfig()

    def __post_init__(self) -> None:
        if self.batch_size % self.micro_batch_size:
            raise ValueError(
                f"batch ({self.batch_size}) must be a multiple of micro_batch ({self.micro_batch_size})"
            )
