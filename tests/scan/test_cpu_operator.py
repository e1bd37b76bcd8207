"""The registration of the CPU scan as a `torch.library` operator."""

import pytest
import torch

from cos_cli.scan import cpu, selective_scan
from tests.scan.reference import assert_matches_recurrence, make_random_inputs


def make_operator_inputs(dtype=torch.float32):
    *inputs, order = make_random_inputs(2, cpu.CHUNK_SIZE + 3, 2, 16, 4, dtype=dtype)
    return inputs, order


@pytest.mark.parametrize(("dtype", "requires_grad"), [(torch.float32, True), (torch.bfloat16, False)])
def test_forward_operator_passes_opcheck(dtype, requires_grad):
    inputs, order = make_operator_inputs(dtype)
    inputs = [tensor.requires_grad_(requires_grad) for tensor in inputs]
    results = torch.library.opcheck(torch.ops.cos_cli.cpu_scan.default, (inputs, order, requires_grad))
    assert set(results.values()) == {"SUCCESS"}


def test_backward_operator_passes_opcheck():
    inputs, order = make_operator_inputs(torch.bfloat16)
    inputs = [tensor.detach() for tensor in inputs]
    y, checkpoints = torch.ops.cos_cli.cpu_scan(inputs, order, True)
    results = torch.library.opcheck(
        torch.ops.cos_cli.cpu_scan_backward.default, (inputs, order, checkpoints, y)
    )
    assert set(results.values()) == {"SUCCESS"}


def test_gradients_without_checkpoints_are_rejected():
    with pytest.raises(ValueError, match="save_checkpoints must be true"):
        torch.ops.cos_cli.cpu_scan(*make_operator_inputs(), False)


def test_compiled_scan_matches_recurrence_with_padding():
    compiled_scan = torch.compile(selective_scan, fullgraph=True, backend="aot_eager")
    assert_matches_recurrence(compiled_scan, make_random_inputs(2, 40, 4, 5, 3))


class ScanModule(torch.nn.Module):
    def forward(self, *inputs):
        return selective_scan(*inputs)


def test_export_uses_only_standard_operators():
    inputs = tuple(tensor.detach() for tensor in make_random_inputs(1, 4, 2, 16, 4))
    with torch.no_grad():
        program = torch.export.export(ScanModule(), inputs)
    assert {getattr(node.target, "namespace", None) for node in program.graph.nodes} == {"aten", None}
    torch.testing.assert_close(program.module()(*inputs), selective_scan(*inputs))
