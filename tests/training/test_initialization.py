import logging

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from PIL import Image

from cos_cli import CosError
from cos_cli.models.presets import load_preset
from cos_cli.training.checkpoint import TrainingState
from cos_cli.training.data import DataSources, build_dataset_splits
from cos_cli.training.initialization import (
    InitialWeights,
    load_matching_weights,
    remove_untrained_modalities,
    resolve_initialization,
    resolve_resumed_preset,
)
from cos_cli.training.train import train
from cos_cli.training.trainer import Trainer
from cos_cli.weights.card import ModelCard
from cos_cli.weights.file import read_tensors, write_weights
from cos_cli.weights.loading import build_network
from tests.tiny import make_tiny_preset, write_tiny_weights
from tests.training.synthetic_data import write_dataset

NO_SOURCES = DataSources([])


@pytest.mark.parametrize(
    "name", ["dafnet-paper", "multicos-paper", "multicos-large", "bfser", "ckler", "lite"]
)
def test_custom_weights_are_fine_tuned_with_the_settings_of_their_architecture(name, tmp_path):
    preset, path = load_preset(name), tmp_path / "custom.safetensors"
    write_weights(path, {"a": torch.zeros(1)}, ModelCard(preset="custom", model=preset.model))
    config = resolve_initialization(None, [path], {}, NO_SOURCES)[0].training
    assert (config.optimizer, config.input_sizes) == (preset.training.optimizer, preset.training.input_sizes)
    assert config.learning_rate < preset.training.learning_rate


def test_unmasked_images_are_sampled_even_if_the_preset_sets_no_probability(tmp_path):
    sources = DataSources([], empty=[tmp_path], present=[tmp_path])
    default = load_preset("dafnet-paper").training.augmentation
    resolved = resolve_initialization("dafnet-paper", [], {}, sources)[0].training.augmentation
    assert default.empty_probability == default.present_probability == 0
    assert resolved.empty_probability > 0 and resolved.present_probability > 0


def test_depth_head_keeps_the_adapters_that_it_was_trained_with(tmp_path):
    lite, multicos = write_tiny_weights(tmp_path, "lite", seed=1), write_tiny_weights(tmp_path, seed=2)
    network = build_network(make_tiny_preset("bfser", tmp_path).model)
    load_matching_weights(network, resolve_initialization("bfser", [lite, multicos], {}, NO_SOURCES)[1])
    for prefix, source in (("dino.", lite), ("depth_head.", lite), ("pyramid.", multicos)):
        expected = {key: value for key, value in read_tensors(source)[0].items() if key.startswith(prefix)}
        torch.testing.assert_close({key: network.state_dict()[key] for key in expected}, expected)


def test_higher_rank_and_another_modality_preserve_the_initial_adapters_and_channels(tmp_path):
    source_preset = make_tiny_preset("bfser", tmp_path)
    source, path = build_network(source_preset.model).eval(), tmp_path / "source.safetensors"
    for parameter in source.dino.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    write_weights(path, source.state_dict(), ModelCard(preset="source", model=source_preset.model))
    model = {"encoder": {"adapter_rank": 5}, "modality": "infrared", "optional_modalities": []}
    target = build_network(make_tiny_preset("bfser", tmp_path, {"model": model}).model).eval()
    load_matching_weights(target, [InitialWeights.from_source(path)])

    images, name = torch.rand(1, 3, 64, 64), target.get_aux_input_weight_name()
    torch.testing.assert_close(target.dino(images), source.dino(images))
    assert target.get_parameter(name).equal(source.get_parameter(name)[:, 1:])


@pytest.mark.parametrize(
    ("modality", "expected"), [("infrared", ("depth", "infrared")), ("dolp", ("depth",))]
)
def test_optional_modality_is_kept_only_if_it_is_trained(modality, expected, tmp_path):
    preset = make_tiny_preset("bfser", tmp_path, {"training": {"augmentation": {"simulated_infrared": 0}}})
    splits = build_dataset_splits(
        preset, DataSources([write_dataset(tmp_path / "data", 4, modality=modality)])
    )
    assert remove_untrained_modalities(preset, splits, []).model.modalities == expected


@pytest.mark.parametrize("name", ["ckler", "dafnet-paper"])
def test_sensor_distances_load_like_the_equivalent_8_bit_map(name, tmp_path):
    reference, sensor = (
        write_dataset(tmp_path / "reference", 1),
        write_dataset(tmp_path / "sensor", 1, seed=1),
    )
    inverse_depth = np.linspace(0, 255, 64 * 64).reshape(64, 64).astype(np.uint8)
    Image.fromarray(inverse_depth).save(reference / "depth/0.png")
    Image.fromarray(8000 - 4 * inverse_depth.astype(np.uint16)).save(sensor / "depth/0.png")
    preset, sources = load_preset(name, {"model": {"modality": "depth"}}), DataSources([reference], [sensor])
    splits = build_dataset_splits(preset, sources)
    far_bright = build_dataset_splits(
        replace(preset, training=replace(preset.training, far_bright=True)), sources
    )
    expected = splits.load_sample(splits.train[0]).maps["depth"]
    assert np.abs(far_bright.load_sample(splits.val[0]).maps["depth"] - expected).max() < 1e-5


def test_out_of_memory_error_names_the_micro_batch_option(tmp_path, monkeypatch):
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr(Trainer, "run", raise_out_of_memory)
    with pytest.raises(CosError, match="--micro-batch 4"):
        train([write_dataset(tmp_path / "data", 6)], tmp_path / "run", init=[write_tiny_weights(tmp_path)])


def test_maps_that_the_model_does_not_read_are_reported(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(Trainer, "run", lambda _: None)
    dataset = write_dataset(tmp_path / "data", 6, modality="infrared")
    train([dataset], tmp_path / "run", init=[write_tiny_weights(tmp_path)])
    assert "--init bfser --modality infrared" in caplog.text


def test_default_is_to_fine_tune_the_bundled_multicos(tmp_path):
    default = resolve_initialization(None, [], {}, NO_SOURCES)
    assert default == resolve_initialization(None, ["multicos"], {}, NO_SOURCES)
    assert resolve_initialization(None, [], {}, DataSources([], pairs=tmp_path))[1] == []


@pytest.mark.parametrize("fault", ["copy", "resized copy", "empty masks", "output is a file"])
def test_run_that_cannot_be_validated_or_saved_does_not_start(fault, tmp_path, caplog):
    dataset = write_dataset(tmp_path / "data", 2)
    val = write_dataset(tmp_path / "val", 1, seed=0 if "copy" in fault else 1)
    if fault == "resized copy":
        Image.open(val / "images/0.png").resize((96, 96)).save(val / "images/0.png")
    if fault == "empty masks":
        Image.new("L", (64, 64)).save(val / "masks/0.png")
    if fault == "output is a file":
        (tmp_path / "run").write_text("notes")
    messages = {"empty masks": "contains an object", "output is a file": "not a directory"}
    with (
        caplog.at_level(logging.INFO, "cos_cli"),
        pytest.raises(CosError, match=messages.get(fault, "in both")),
    ):
        train([dataset], tmp_path / "run", val=[val], init=[write_tiny_weights(tmp_path)])
    assert not caplog.records


def test_explicit_depth_modality_keeps_the_optional_input_channel(tmp_path, monkeypatch):
    trainers, weights = [], write_tiny_weights(tmp_path, "bfser")
    monkeypatch.setattr(Trainer, "run", lambda trainer: trainers.append(trainer))
    train([write_dataset(tmp_path / "data", 6)], tmp_path / "run", init=[weights], modality="depth")
    torch.testing.assert_close(dict(trainers[0].ema_network.state_dict()), read_tensors(weights)[0])


def test_path_keywords_accept_a_single_string(tmp_path, monkeypatch):
    trainers, weights = [], str(write_tiny_weights(tmp_path))
    monkeypatch.setattr(Trainer, "run", lambda trainer: trainers.append(trainer))
    dataset, val, empty = (
        str(write_dataset(tmp_path / str(count), count, seed=count)) for count in (3, 2, 1)
    )
    best_path = train(dataset, str(tmp_path / "run"), val=val, empty=empty, init=weights)
    assert best_path == tmp_path / "run/best.safetensors"
    assert list(map(len, trainers[0].splits.all_splits)) == [3, 2, 0, 1, 0]


def test_multi_class_mask_error_names_the_command_that_selects_a_class(tmp_path):
    dataset = write_dataset(tmp_path / "data", 4)
    Image.fromarray(np.uint8([[0, 1], [2, 0]])).resize((64, 64), 0).save(dataset / "masks/0.png")
    with pytest.raises(CosError, match=r"2 classes.*cos dataset prepare"):
        train([dataset], tmp_path / "run", init=[write_tiny_weights(tmp_path)])


@pytest.mark.parametrize(
    ("setting", "sources"),
    [
        ('name = "custom"', NO_SOURCES),
        ('model.optional_modalities = ["dolp"]', NO_SOURCES),  # removed, because no data trains it
        ("", DataSources([], empty=["empty"])),  # version 0.1.0 saved an empty probability of 0
    ],
)
def test_repeated_command_resumes_with_the_saved_preset(setting, sources, tmp_path):
    path = tmp_path / "preset.toml"
    path.write_text(f'base = "bfser-paper"\n{setting}')
    saved = load_preset(path, {"model": {"optional_modalities": []}})
    state = TrainingState(preset=saved, card=ModelCard(preset=saved.name, model=saved.model), data_digest="")
    assert resolve_resumed_preset(state, path, {}, sources) == saved
    with pytest.raises(CosError, match="other settings"):
        resolve_resumed_preset(state, path, {"training": {"seed": 1}}, sources)
