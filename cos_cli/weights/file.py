"""The weight file: safetensors, with the model card as JSON in its metadata. Nothing is unpickled."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from safetensors import SafetensorError, safe_open

from cos_cli.errors import CosError
from cos_cli.files.atomic import write_bytes
from cos_cli.weights.card import FORMAT_VERSION, ModelCard

if TYPE_CHECKING:
    from torch import Tensor

CARD_KEY, DIGEST_KEY = "cos", "sha256"


class _CardHeader(msgspec.Struct):
    format_version: int


@contextmanager
def _open_safetensors(path: Path, framework: str) -> Iterator[Any]:
    try:
        with safe_open(path, framework) as file:
            yield file
    except SafetensorError as error:
        raise CosError(f"{path} is damaged, or is not a safetensors file ({error}).") from error


def _read_metadata(path: Path) -> dict[str, str]:
    with _open_safetensors(path, "numpy") as file:
        return file.metadata() or {}


def has_card(path: Path) -> bool:
    """Return whether the safetensors file `path` has a cos model card."""
    return CARD_KEY in _read_metadata(path)


def read_card(path: Path) -> ModelCard:
    """Return the model card of the weight file `path`. This reads only the header and needs no torch."""
    card_json = _read_metadata(path).get(CARD_KEY)
    if card_json is None:
        raise CosError(f"{path} contains weights of another architecture: it has no cos card.")
    try:
        version = msgspec.json.decode(card_json, type=_CardHeader).format_version
        if version > FORMAT_VERSION:
            raise CosError(
                f"{path} has the newer format version {version}, and this cos reads versions up to "
                f"{FORMAT_VERSION}. Upgrade cos."
            )
        return msgspec.json.decode(card_json, type=ModelCard)
    except msgspec.DecodeError as error:
        raise CosError(f"{path} is damaged: its card cannot be read ({error}).") from error


def _compute_tensor_digest(tensors: Mapping[str, Tensor]) -> str:
    import torch

    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def read_tensors(path: Path, copy: bool = False) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return the tensors and metadata of a safetensors file, verifying its `DIGEST_KEY` checksum if present.

    Args:
        path: Any safetensors file.
        copy: Copy the tensors into memory. Otherwise they are memory-mapped, and Windows cannot replace the
            file while they exist.
    """
    with _open_safetensors(path, "pt") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        metadata = file.metadata() or {}
    if DIGEST_KEY in metadata and metadata[DIGEST_KEY] != _compute_tensor_digest(tensors):
        raise CosError(f"{path} is damaged: its tensors do not match their checksum.")
    return {name: tensor.clone() if copy else tensor for name, tensor in tensors.items()}, metadata


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> None:
    """Atomically write `tensors` to `path`, with `metadata` and their checksum."""
    from safetensors.torch import save

    # Copies, because safetensors rejects the tied weights that a user-defined module can have.
    cpu_tensors = {name: tensor.detach().cpu().clone().contiguous() for name, tensor in tensors.items()}
    write_bytes(path, save(cpu_tensors, {**metadata, DIGEST_KEY: _compute_tensor_digest(cpu_tensors)}))


def write_weights(path: Path, tensors: Mapping[str, Tensor], card: ModelCard) -> None:
    """Write a weight file in the current format, even if `card` was read from an earlier version."""
    card = msgspec.structs.replace(card, format_version=FORMAT_VERSION)
    write_tensors(path, tensors, {CARD_KEY: msgspec.json.encode(card).decode()})
