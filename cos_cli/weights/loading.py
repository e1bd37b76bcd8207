"""Building a network from a configuration or a weight file."""

from pathlib import Path
from typing import NamedTuple

from cos_cli.errors import CosError
from cos_cli.models.config import DinoConfig, ModelConfig
from cos_cli.models.network import Network
from cos_cli.weights.card import ModelCard
from cos_cli.weights.file import DIGEST_KEY, read_card, read_tensors
from cos_cli.weights.resolution import find_encoder


class LoadedModel(NamedTuple):
    network: Network
    card: ModelCard
    digest: str  # The SHA-256 of the weight file's tensors.
    encoder_sha256: str  # Of the frozen encoder's file; empty if the model has no frozen encoder.


def build_network(config: ModelConfig, pretrained: bool = True) -> Network:
    """Return an untrained network. `pretrained=False` skips the download of timm backbones."""
    return _build_with_encoder(config, pretrained)[0]


def _build_with_encoder(config: ModelConfig, pretrained: bool) -> tuple[Network, str]:
    """Return the network for `config` and the SHA-256 of its frozen encoder."""
    if not isinstance(config.encoder, DinoConfig):
        return Network(config, pretrained=pretrained), ""
    path, sha256 = find_encoder(config.encoder)
    try:
        return Network(config, read_tensors(path)[0], pretrained), sha256
    except KeyError as error:
        raise CosError(f"{path} is not the DINOv2 that this model needs: it has no {error}.") from error


def load_network(path: Path) -> LoadedModel:
    """Load the weight file `path` in evaluation mode. Every tensor name and shape must match its card."""
    card = read_card(path)
    tensors, metadata = read_tensors(path)
    network, encoder_sha256 = _build_with_encoder(card.model, pretrained=False)
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise CosError(f"{path} contains weights of another architecture than its card describes.") from error
    return LoadedModel(network.eval(), card, metadata.get(DIGEST_KEY, ""), encoder_sha256)
