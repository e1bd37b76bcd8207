"""`torch.compile` traces every bundled architecture, and eager inference does not import the compiler."""

import pytest
import torch
from PIL import Image
from torch._dynamo.testing import EagerAndRecordGraphs

from cos_cli.weights.loading import build_network
from tests.tiny import make_tiny_preset, write_tiny_weights


@pytest.mark.parametrize(("name", "expected_scan_count"), [("multicos", 20), ("bfser", 20), ("dafnet", 0)])
@torch.no_grad()
def test_network_compiles_to_a_single_graph(name, expected_scan_count, tmp_path):
    torch.manual_seed(0)
    network = build_network(make_tiny_preset(name, tmp_path).model).eval()
    images = torch.rand(1, 3, 64, 64)
    backend = EagerAndRecordGraphs()
    actual, expected = torch.compile(network, fullgraph=True, backend=backend)(images), network(images)
    torch.testing.assert_close(actual.masks, expected.masks, atol=1e-4, rtol=0)
    torch.testing.assert_close(actual.presence, expected.presence, atol=1e-4, rtol=0)
    (graph_module,) = backend.graphs
    scan_nodes = graph_module.graph.find_nodes(op="call_function", target=torch.ops.cos_cli.cpu_scan)
    assert len(scan_nodes) == expected_scan_count


def test_segment_command_does_not_import_dynamo(cos, tmp_path):
    Image.effect_noise((64, 64), 50).save(tmp_path / "image.png")
    options = "--weights", write_tiny_weights(tmp_path), "--device", "cpu", "-o", "masks"
    result = cos("segment", "image.png", *options, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert "cos_cli.scan.cpu" in imported_modules
    assert "torch._dynamo" not in imported_modules
