import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cos_cli import CosError
from cos_cli.models.config import TimmConfig
from cos_cli.models.encoders.features import select_level_indices
from cos_cli.models.encoders.staged import build_aux_encoder, build_timm_encoder
from cos_cli.models.presets import load_preset
from cos_cli.weights.loading import build_network
from tests.tiny import make_tiny_preset


# Four levels, five levels, a single scale, and channels-last output.
@pytest.mark.parametrize("name", ["test_convnext", "test_efficientnet", "test_vit", "test_mambaout"])
def test_timm_encoder_returns_four_levels_and_has_no_unused_parameter(name):
    encoder = build_timm_encoder(TimmConfig(name=name), 3, pretrained=False)
    levels = encoder(torch.rand(2, 3, 64, 96))
    assert [level.shape[1:] for level in levels] == [
        (channels, 64 // stride, 96 // stride)
        for channels, stride in zip(encoder.level_channels, (4, 8, 16, 32), strict=True)
    ]
    sum(level.sum() for level in levels).backward()
    assert all(parameter.grad is not None for parameter in encoder.parameters() if parameter.requires_grad)


def test_timm_encoder_runs_in_the_contiguous_memory_format():
    model = load_preset(
        "bfser-convnext", {"model": {"encoder": {"name": "test_convnext"}, "aux_encoder": False}}
    ).model
    network, inputs = build_network(model, pretrained=False), []
    network.backbone.model.register_forward_pre_hook(lambda _, arguments: inputs.extend(arguments))
    network.backbone(network.encode_image(torch.rand(1, 3, 64, 64)).pixels)
    assert len(inputs) == 1 and all(
        tensor.is_contiguous() for tensor in (*inputs, *network.backbone.parameters())
    )


def test_auxiliary_stages_equal_the_timm_features():
    config, maps = TimmConfig(name="test_convnext"), torch.rand(1, 2, 64, 64)
    torch.manual_seed(0)
    reference = build_timm_encoder(config, 2, pretrained=False)
    torch.manual_seed(0)
    staged = build_aux_encoder(config, 2, reference.level_channels, pretrained=False)
    torch.testing.assert_close(staged(maps), reference(maps), rtol=0, atol=0)


def test_backbone_without_stages_is_rejected_as_auxiliary_encoder():
    with pytest.raises(CosError, match='kind = "small"'):
        build_aux_encoder(TimmConfig(name="test_vit"), 1, (64, 64, 64, 64), pretrained=False)


@pytest.mark.parametrize(
    ("strides", "expected"),
    [([16] * 12, [2, 5, 8, 11]), ([8, 16, 32], [0, 0, 1, 2]), ([2, 4, 4, 8, 16, 32, 64], [2, 3, 4, 5])],
)
def test_level_selection(strides, expected):
    assert select_level_indices(strides) == expected


@given(st.lists(st.sampled_from([1, 2, 4, 7, 8, 14, 16, 32, 64]), min_size=1).map(sorted))
def test_selected_levels_exist_and_are_ordered(strides):
    indices = select_level_indices(strides)
    assert len(indices) == 4 and indices == sorted(indices) and set(indices) <= set(range(len(strides)))


def test_dino_width_must_match_the_checkpoint(tmp_path):
    preset = make_tiny_preset("lite", tmp_path, {"model": {"encoder": {"width": 768}}})
    with pytest.raises(CosError, match=r"encoder.width \(768\).*\(32\)"):
        build_network(preset.model)
