"""The description of a weight file or preset that `cos weights info` prints."""

from collections.abc import Iterator

import msgspec

from cos_cli.models.complexity import count_flops, count_parameters
from cos_cli.models.config import ModelConfig
from cos_cli.models.presets import load_preset
from cos_cli.weights.card import ModelCard
from cos_cli.weights.file import read_card
from cos_cli.weights.inventory import is_preset_source
from cos_cli.weights.loading import build_network, load_network
from cos_cli.weights.resolution import find_weights

type Property = tuple[str, str]


def describe_model(source: str) -> Iterator[Property]:
    """Yield the labeled properties of `source`: a value of `--weights`, or a preset name or file.

    The card comes first, so that it is available even if the network cannot be built.
    """
    if is_preset_source(source):
        preset = load_preset(source)
        yield "Preset", f"{preset.name} (untrained)"
        yield from _describe_architecture(preset.model)
        network = build_network(preset.model, pretrained=False)
    else:
        path = find_weights(source)
        yield "File", f"{path} ({path.stat().st_size / 1e6:.1f} MB)"
        yield from _describe_card(read_card(path))
        network = load_network(path).network
    stored, frozen = count_parameters(network)
    frozen_note = f" ({stored:,} in the weight file, {frozen:,} in the frozen encoder)" if frozen else ""
    yield "Parameters", f"{stored + frozen:,}{frozen_note}"
    size = network.config.sides.standard
    flops = count_flops(network, size)
    yield "FLOPs", f"{flops / 1e9:.2f} G ({flops / 2e9:.2f} GMACs) at {size} x {size}"


def _describe_architecture(model: ModelConfig) -> Iterator[Property]:
    for key, value in msgspec.to_builtins(model).items():
        if value:
            yield f"model.{key}", msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


def _describe_card(card: ModelCard) -> Iterator[Property]:
    yield "Preset", card.preset
    yield "Format version", str(card.format_version)
    yield "License", card.licence
    yield "Training data", "; ".join(card.training_data) or "not stated"
    if card.modality_source:
        yield "Auxiliary modality", f"{card.model.modality}, from {card.modality_source}"
    yield "Preprocessing", card.preprocessing
    if card.model.segmentor:
        yield "Threshold", f"{card.calibration.threshold:.3g}"
    for dataset, scores in card.scores.items():
        yield f"Scores, {dataset}", ", ".join(f"{name} {value:.3f}" for name, value in scores.items())
    yield from _describe_architecture(card.model)
