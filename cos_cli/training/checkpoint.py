"""The run directory and its checkpoint."""

from pathlib import Path

import msgspec
from torch import Tensor

from cos_cli.errors import CosError
from cos_cli.models.presets import Preset
from cos_cli.weights.card import ModelCard
from cos_cli.weights.file import read_tensors, write_tensors

type TensorGroups = dict[str, dict[str, Tensor]]  # by group ("network", "averaged", "optimizer"), then name

CHECKPOINT_VERSION = 2


class TrainingState(msgspec.Struct, kw_only=True):
    """The contents of a checkpoint other than tensors."""

    version: int = CHECKPOINT_VERSION
    preset: Preset
    card: ModelCard
    data_digest: str = msgspec.field(name="data")  # of the sample names
    step: int = 0
    epoch_loss: float = 0.0  # summed over the steps of the current epoch
    history: list[dict[str, float]] = []  # one row per epoch
    scaler: dict[str, float] = {}  # the state of float16 loss scaling


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint = path / "checkpoint.safetensors"
        self.best = path / "best.safetensors"
        self.last = path / "last.safetensors"
        self.log = path / "log.csv"
        self.curves = path / "curves.png"

    def validate_unused(self) -> None:
        if any(path.exists() for path in (self.checkpoint, self.best, self.last, self.log, self.curves)):
            advice = "Continue it with --resume, or choose" if self.checkpoint.exists() else "Choose"
            raise CosError(f"{self.path} already contains a run. {advice} another directory with -o.")

    def save_checkpoint(self, state: TrainingState, groups: TensorGroups) -> None:
        tensors = {f"{group}/{name}": tensor for group in groups for name, tensor in groups[group].items()}
        write_tensors(self.checkpoint, tensors, {"progress": msgspec.json.encode(state).decode()})

    def load_checkpoint(self) -> tuple[TrainingState, TensorGroups]:
        tensors, metadata = read_tensors(self.checkpoint, copy=True)
        try:
            state = msgspec.json.decode(metadata.get("progress", ""), type=TrainingState)
        except msgspec.DecodeError as error:
            raise CosError(
                f"{self.checkpoint} is not a checkpoint that this cos can read ({error})."
            ) from error
        if state.version > CHECKPOINT_VERSION:
            raise CosError(f"{self.checkpoint} has the newer format version {state.version}. Upgrade cos.")
        groups: TensorGroups = {}
        for key, tensor in tensors.items():
            group, name = key.split("/", 1)
            groups.setdefault(group, {})[name] = tensor
        return state, groups
