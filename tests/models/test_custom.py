"""User-defined modules: the registry, the import rules and the interface checks."""

import shutil
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from cos_cli import CosError, register_module
from cos_cli.models import registry
from cos_cli.models.presets import build_preset, load_preset
from cos_cli.predictors.optimization import optimize_for_inference
from cos_cli.weights.card import ModelCard
from cos_cli.weights.file import write_weights
from cos_cli.weights.loading import build_network, load_network
from tests.models.test_contract import make_random_batch, run_training_step

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def isolate_registry(monkeypatch):
    monkeypatch.setattr(registry, "_module_classes", {})
    monkeypatch.delenv(registry.IMPORTS_VARIABLE, raising=False)


def build_custom_preset(name, role="segmentor", model=None, **fields):
    modules = {"segmentor": {"kind": "dafnet", "width": 4}, role: {"kind": "custom", "name": name, **fields}}
    return build_preset({"name": "custom", "model": modules | (model or {})})


def test_weight_file_loads_only_after_the_user_names_the_code(tmp_path, monkeypatch):
    for filename in ("custom_model.py", "custom_model.toml"):
        shutil.copy(EXAMPLES / filename, tmp_path)
    model = load_preset(tmp_path / "custom_model.toml").model
    network, path = build_network(model).eval(), tmp_path / "weights.safetensors"
    write_weights(path, network.state_dict(), ModelCard(preset="custom", model=model))
    assert b"custom_model" not in path.read_bytes()

    registry._module_classes.clear()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CosError, match=r"'ExampleSegmentor', which is not registered.*COS_IMPORTS"):
        load_network(path)
    shutil.copy("custom_model.py", "trusted.py")
    monkeypatch.setenv("COS_IMPORTS", "trusted.py")
    images = torch.rand(1, 3, 64, 64)
    assert torch.equal(load_network(path).network(images).masks[0], network(images).masks[0])


@pytest.mark.parametrize("name", ["sibling", "sibling.py", "sibling.Net", "sibling:Net", "torch.nn.Identity"])
def test_name_in_a_weight_file_is_never_imported(name, tmp_path, monkeypatch):
    (tmp_path / "sibling.py").write_text("open('imported', 'w').close()")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    path = tmp_path / "weights.safetensors"
    write_weights(path, {}, ModelCard(preset="custom", model=build_custom_preset(name).model))
    with pytest.raises(CosError, match="not registered"):
        load_network(path)
    assert "sibling" not in sys.modules and not (tmp_path / "imported").exists()


@pytest.mark.parametrize(
    ("imports", "expected_message"),
    [
        ('["missing.py"]', "Could not import missing.py: FileNotFoundError"),
        ('["broken.py"]', "Could not import broken.py: ZeroDivisionError"),
        ('["cos_cli.missing"]', "ModuleNotFoundError"),
        ('"broken.py"', "must be a list"),
    ],
)
def test_import_error_names_the_cause(imports, expected_message, tmp_path):
    (tmp_path / "broken.py").write_text("1 / 0")
    (tmp_path / "preset.toml").write_text(f'base = "multicos"\nimports = {imports}')
    for _ in range(2):  # a failed import is not cached
        with pytest.raises(CosError, match=expected_message):
            load_preset(tmp_path / "preset.toml")


@pytest.mark.parametrize(
    ("role", "fields", "expected_message"),
    [
        ("segmentor", {}, r"must return \(B, 1, h, w\) logits, not \[\(2, 3, 64, 64\)\]"),
        ("segmentor", {"aux": True}, r"Identity.forward failed .*\(2, 1, 64, 64\).*TypeError"),
        ("encoder", {}, "must return four"),
        ("encoder", {"name": "Conv2d", "options": {"width": 1}}, "Could not construct Conv2d .*width"),
    ],
)
def test_interface_error_names_the_cause(role, fields, expected_message):
    register_module(nn.Identity)
    register_module(nn.Conv2d)
    with pytest.raises(CosError, match=expected_message):
        build_network(build_custom_preset(**{"name": "Identity", "role": role, **fields}).model)


def test_module_with_tied_and_five_dimensional_weights_saves_and_loads(tmp_path):
    @register_module
    class TiedWeights(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = self.second = nn.Conv3d(1, 1, (3, 1, 1))

        def forward(self, images):
            return self.second(images[:, None])[:, 0]

    model, path = build_custom_preset("TiedWeights").model, tmp_path / "weights.safetensors"
    network = build_network(model)
    write_weights(path, network.state_dict(), ModelCard(preset="custom", model=model))
    torch.testing.assert_close(load_network(path).network.state_dict(), network.state_dict(), rtol=0, atol=0)


def test_register_module_rejects_other_types():
    with pytest.raises(CosError, match=r"subclass of torch\.nn\.Module"):
        register_module(dict)


def test_custom_encoder_trains_and_is_not_modified_for_inference():
    @register_module
    class LayerOutputs(nn.Module):
        """Reads the output of a convolution before its BatchNorm, and needs contiguous tensors."""

        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Conv2d(3, 16, 4, 4), nn.BatchNorm2d(16))

        def forward(self, images):
            features = self.layers[0](images)
            return [features.view(-1).view(features.shape), self.layers[1](features)] * 2

    preset = build_custom_preset("LayerOutputs", "encoder", {"aux_encoder": {"kind": "small"}})
    network, images = build_network(preset.model), torch.rand(1, 3, 64, 64)
    run_training_step(network, preset, make_random_batch(preset.model))
    expected = network.eval().backbone(images)
    assert [level.shape[2] for level in expected] == [16, 8, 4, 2]
    optimize_for_inference(network)
    torch.testing.assert_close(network.backbone(images), expected, rtol=0, atol=0)


def test_mask_of_a_custom_segmentor_trains_ckler_through_its_map_and_knowledge():
    @register_module
    class KnowledgeReader(nn.Module):
        def forward(self, images, aux, knowledge):
            return [aux, knowledge[:, :1]]

    ckler = {"widths": [4, 4, 4, 4], "patch": 2}
    network = build_network(build_custom_preset("KnowledgeReader", model={"ckler": ckler}, aux=True).model)
    from_map, from_knowledge = network(torch.rand(2, 3, 64, 64)).masks
    assert (from_map.shape, from_knowledge.shape) == ((2, 1, 64, 64), (2, 1, 4, 4))
    for logits in (from_map, from_knowledge):
        (gradient,) = torch.autograd.grad(
            logits.square().sum(), network.ckler.stem[0].weight, retain_graph=True
        )
        assert gradient.any()
