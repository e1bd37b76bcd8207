"""The preset of a run, its initial weights, and the model card that follows from them."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
import torch
from msgspec.structs import replace
from torch import Tensor

from cos_cli.errors import CosError
from cos_cli.models.config import DAFNetConfig, DinoConfig, ModelConfig
from cos_cli.models.network import Network
from cos_cli.models.presets import (
    ConfigDict,
    Preset,
    build_preset,
    load_preset,
    merge_config,
    read_preset_config,
)
from cos_cli.training.checkpoint import TrainingState
from cos_cli.training.data import DatasetSplits, DataSources
from cos_cli.weights.card import ModelCard
from cos_cli.weights.file import read_card, read_tensors
from cos_cli.weights.registry import DEFAULT_SEGMENTATION_MODEL
from cos_cli.weights.resolution import find_weights

logger = logging.getLogger(__name__)

DEFAULT_EMPTY_PROBABILITY = 0.2
DEFAULT_PRESENT_PROBABILITY = 0.1
# Conservative, so that a few dozen images do not cause catastrophic forgetting.
FINE_TUNING_CONFIG: ConfigDict = {
    "epochs": 8,
    "warmup_steps": 5,
    "freeze_norms": True,
    "average": 0.0,
    "augmentation": {"empty": DEFAULT_EMPTY_PROBABILITY},
}
FINE_TUNING_LR_MULTIPLIER = 0.2


class InitialWeights(NamedTuple):
    path: Path
    card: ModelCard

    @classmethod
    def from_source(cls, source: str | Path) -> Self:
        path = find_weights(source)
        return cls(path, read_card(path))


def _get_closest_preset_name(model: ModelConfig) -> str:
    if not model.segmentor:
        return "ckler" if model.ckler else "lite"
    large_source = read_preset_config("multicos-large")["model"]["encoder"]["source"]
    if model.ckler and isinstance(model.encoder, DinoConfig) and model.encoder.source == large_source:
        return "multicos-large"
    name = "dafnet" if isinstance(model.segmentor, DAFNetConfig) else "multicos" if model.ckler else "bfser"
    return name if isinstance(model.encoder, DinoConfig) else f"{name}-paper"


def _build_fine_tuning_preset(card: ModelCard, overrides: ConfigDict) -> Preset:
    training = merge_config(
        read_preset_config(_get_closest_preset_name(card.model))["training"], FINE_TUNING_CONFIG
    )
    training["learning_rate"] *= FINE_TUNING_LR_MULTIPLIER
    training["freeze"] = ["dino"] if card.model.depth_head else []
    config = {"name": card.preset, "model": msgspec.to_builtins(card.model), "training": training}
    return build_preset(merge_config(config, overrides))


def _adapt_to_sources(preset: Preset, initial_models: Sequence[ModelConfig], sources: DataSources) -> Preset:
    """Return `preset` with the settings that follow from the initial weights and the data."""
    model, training, augmentation = preset.model, preset.training, preset.training.augmentation
    has_depth_weights = model.modality == "depth" and any(initial.depth_head for initial in initial_models)
    if model.segmentor and not has_depth_weights:
        model = replace(model, depth_head=None)  # a segmentor never trains its depth head
    if model.segmentor and model.ckler and not sources.pairs:
        if not any(initial.ckler_modality == model.ckler_modality for initial in initial_models):
            raise CosError(
                f"{preset.name} trains a CKLer: pass images with {model.ckler_modality} maps to --pairs."
            )
        # Without its translation loss, CKLer would drift away from its modality.
        training = replace(training, freeze=tuple(dict.fromkeys((*training.freeze, "ckler"))))
    if sources.empty and not augmentation.empty_probability:
        augmentation = replace(augmentation, empty_probability=DEFAULT_EMPTY_PROBABILITY)
    if sources.present and not augmentation.present_probability:
        augmentation = replace(augmentation, present_probability=DEFAULT_PRESENT_PROBABILITY)
    return replace(preset, model=model, training=replace(training, augmentation=augmentation))


def resolve_initialization(
    preset_name: str | Path | None, init: Sequence[str | Path], overrides: ConfigDict, sources: DataSources
) -> tuple[Preset, list[InitialWeights]]:
    """Return the preset of a new run and the weights that initialize it, in loading order."""
    if not (preset_name or init or sources.pairs or "model" in overrides):
        init = [DEFAULT_SEGMENTATION_MODEL]
    initial_weights = [InitialWeights.from_source(source) for source in init]
    if initial_weights and not preset_name:
        preset = _build_fine_tuning_preset(initial_weights[-1].card, overrides)
    else:
        preset = load_preset(preset_name or DEFAULT_SEGMENTATION_MODEL, overrides)
    model = preset.model
    needs_depth_head = model.segmentor and model.depth_head and model.modality == "depth"
    if needs_depth_head and not any(weights.card.model.depth_head for weights in initial_weights):
        bundled = InitialWeights.from_source("bfser")
        if (bundled.card.model.encoder, bundled.card.model.depth_head) == (model.encoder, model.depth_head):
            initial_weights.insert(0, bundled)
    return _adapt_to_sources(
        preset, [weights.card.model for weights in initial_weights], sources
    ), initial_weights


def resolve_resumed_preset(
    state: TrainingState, preset_name: str | Path | None, overrides: ConfigDict, sources: DataSources
) -> Preset:
    """Return the checkpoint's preset with the requested number of epochs.

    Built-in presets and bundled weights change between releases, so the checkpoint's values replace them.
    Only the user's options and preset files are compared with it.
    """
    saved = state.preset
    config = msgspec.to_builtins(saved)
    if preset_name:
        del config["name"]
        config = {"name": Path(preset_name).stem} | read_preset_config(preset_name, builtin_config=config)
    requested = build_preset(merge_config(config, overrides))
    resumed = replace(saved, training=replace(saved.training, epochs=requested.training.epochs))
    # Repeat the adjustments of a new run. A checkpoint of an earlier version may lack some of them.
    requested = _filter_optional_modalities(requested, saved.model.optional_modalities)
    if _adapt_to_sources(requested, [saved.model], sources) != _adapt_to_sources(
        resumed, [saved.model], sources
    ):
        raise CosError("This run was started with other settings. Repeat its command with --resume added.")
    return resumed


def _convert_tensor(
    name: str, source: Tensor, source_model: ModelConfig, network: Network, target: Tensor
) -> Tensor:
    """Return `source` with the shape of `target` where an exact conversion exists, else unchanged."""
    if name.startswith("dino.") and source.shape != target.shape:
        # A lower-rank adapter fills the leading rows of `down` and columns of `up`, padded with zeros.
        is_up = name.endswith(".up")
        rank_dim = int(is_up)
        if source.shape[1 - rank_dim] == target.shape[1 - rank_dim] and source.numel() < target.numel():
            padded = torch.zeros_like(target) if is_up else target.clone()
            padded.narrow(rank_dim, 0, source.shape[rank_dim]).copy_(source)
            return padded
    if (
        source.ndim == 4
        and source.shape[1] == len(source_model.modalities)
        and name == network.get_aux_input_weight_name()
    ):
        # One input channel per modality. The primary modality falls back to the source's primary channel.
        channels = dict(zip(source_model.modalities, source.unbind(1), strict=True))
        channels.setdefault(network.modalities[0], source[:, 0])
        return torch.stack(
            [channels.get(key, torch.zeros_like(source[:, 0])) for key in network.modalities], 1
        )
    return source


def load_matching_weights(network: Network, initial_weights: Sequence[InitialWeights]) -> None:
    """Copy each tensor whose name and shape match, so that one architecture can initialize another."""
    state = network.state_dict()
    # A frozen depth head works only with the adapters that it was trained with.
    with_depth_head = [weights for weights in initial_weights if weights.card.model.depth_head]
    has_frozen_head = network.config.segmentor and network.depth_head
    adapter_sources = with_depth_head[-1:] if has_frozen_head else initial_weights
    for weights in initial_weights:
        converted = {
            name: _convert_tensor(name, tensor, weights.card.model, network, state[name])
            for name, tensor in read_tensors(weights.path)[0].items()
            if name in state
        }
        matching = {name: tensor for name, tensor in converted.items() if tensor.shape == state[name].shape}
        if not matching:
            raise CosError(
                f"{weights.path} contains weights of another architecture: no tensor matches this preset."
            )
        if weights not in adapter_sources:
            matching = {name: tensor for name, tensor in matching.items() if not name.startswith("dino.")}
        network.load_state_dict(matching, strict=False)
        logger.info("Initialized %d of %d tensors from %s.", len(matching), len(state), weights.path)


def remove_untrained_modalities(
    preset: Preset, splits: DatasetSplits, initial_weights: Sequence[InitialWeights]
) -> Preset:
    """Drop each optional modality that neither the data, the simulation nor the initial weights provide."""
    inherited = [weights.card.model for weights in initial_weights if weights.card.model.takes_aux]
    trained = {*splits.file_modalities, *(name for model in inherited for name in model.supplied_modalities)}
    if preset.training.augmentation.simulated_infrared_probability:
        trained.add("infrared")
    return _filter_optional_modalities(preset, trained)


def _filter_optional_modalities(preset: Preset, modalities: Collection[str]) -> Preset:
    optional_modalities = tuple(name for name in preset.model.optional_modalities if name in modalities)
    return replace(preset, model=replace(preset.model, optional_modalities=optional_modalities))


def build_model_card(
    preset: Preset,
    splits: DatasetSplits,
    directories: Sequence[Path],
    initial_weights: Sequence[InitialWeights],
) -> ModelCard:
    model = preset.model
    if model.takes_aux:
        modality_source = "files" if model.modality in splits.file_modalities else "its own depth head"
        if model.ckler:
            modality_source += f", with {model.ckler_modality} from its own CKLer"
    else:
        modality_source = "its own CKLer" if model.ckler and model.segmentor else ""
    inherited_data = dict.fromkeys(line for weights in initial_weights for line in weights.card.training_data)
    # Directory names only: cards are published, and a full path can identify a person or a site.
    directory_names = ", ".join(dict.fromkeys(directory.resolve().name for directory in directories))
    image_count = len({sample.image for sample in splits.train})
    card = ModelCard(
        preset=preset.name,
        model=model,
        modality_source=modality_source,
        training_data=(*inherited_data, f"{image_count} images from {directory_names}"),
    )
    if not initial_weights:
        return card
    parent = initial_weights[-1].card
    return replace(card, licence=parent.licence, calibration=parent.calibration)
