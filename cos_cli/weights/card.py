"""The model card: the metadata that a weight file stores with its tensors."""

from msgspec import Struct, field

from cos_cli.models.config import ModelConfig

# Version 2 added fields to `ModelConfig`. They have defaults, so a version 1 card decodes unchanged.
FORMAT_VERSION = 2
NON_COMMERCIAL = "CC-BY-NC-4.0"
PREPROCESSING = (
    "RGB with the EXIF orientation applied, resized to a square of a size in model.sides (area interpolation "
    "to downsample, bilinear to upsample) and scaled to [0, 1]. The network applies the ImageNet mean and "
    "standard deviation. An auxiliary modality is scaled per image to [0, 1]."
)


class ScoreCalibration(Struct, frozen=True):
    """Platt scaling: score = sigmoid(`scale` * logit + `shift`). A score >= `threshold` is a detection."""

    scale: float = 1.0
    shift: float = 0.0
    threshold: float = 0.5


class ModelCard(Struct, frozen=True, kw_only=True):
    """Stored as JSON. The field names are part of the file format; see docs/weights.md."""

    format_version: int = FORMAT_VERSION
    preset: str
    model: ModelConfig
    preprocessing: str = PREPROCESSING
    modality_source: str = ""  # The origin of the auxiliary modality in training.
    training_data: tuple[str, ...] = ()
    licence: str = "not stated"
    scores: dict[str, dict[str, float]] = {}  # Keyed by dataset, then by metric.
    calibration: ScoreCalibration = field(default=ScoreCalibration(), name="verdict")
