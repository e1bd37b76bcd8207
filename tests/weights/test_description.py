from torch import nn
from typer.testing import CliRunner

from cos_cli import register_module
from cos_cli.cli.weights import app
from cos_cli.models.complexity import count_flops
from cos_cli.weights.loading import build_network, load_network
from tests.tiny import WIDTH, make_tiny_preset, write_tiny_weights


def read_info(source):
    result = CliRunner().invoke(app, ["info", str(source)], catch_exceptions=False)
    return dict(line.split(": ", 1) for line in result.stdout.splitlines())


def test_info_prints_the_card_and_the_parameter_count(tmp_path):
    path = write_tiny_weights(tmp_path, "lite")
    info = read_info(path)
    stored_count = sum(parameter.numel() for parameter in load_network(path).network.parameters())
    assert (info["Preset"], info["License"], info["model.modality"]) == ("lite", "not stated", '"depth"')
    assert f"({stored_count:,} in the weight file" in info["Parameters"]
    assert info["FLOPs"].endswith("at 96 x 96")


def test_info_counts_a_preset_exactly(tmp_path):
    @register_module
    class SingleConvolution(nn.Conv2d):
        def __init__(self):
            super().__init__(3, 1, 21, stride=4, padding=10)

    (tmp_path / "preset.toml").write_text('model.segmentor = { kind = "custom", name = "SingleConvolution" }')
    info = read_info(tmp_path / "preset.toml")
    assert info["Parameters"] == "1,327"  # 3 * 21**2 weights, one bias, and 3 in the presence head
    assert info["FLOPs"] == "0.03 G (0.02 GMACs) at 448 x 448"  # 2 * 3 * 21**2 * 112**2


def test_flops_include_attention_and_exclude_merged_adapters(tmp_path):
    def count_lite_flops(last_block):
        preset = make_tiny_preset("lite", tmp_path, {"model": {"encoder": {"taps": [last_block]}}})
        return count_flops(build_network(preset.model), 64)

    token_count = 1 + (64 // 16) ** 2
    expected_macs = 12 * token_count * WIDTH**2 + 2 * token_count**2 * WIDTH
    assert count_lite_flops(2) - count_lite_flops(1) == 2 * expected_macs
