import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch.nn import functional as F

from cos_cli.models.encoders.dino import Block
from cos_cli.models.encoders.quantized import QuantizedBlock
from cos_cli.models.layers import compute_self_attention, gelu, layer_norm
from tests.tiny import WIDTH, write_encoder


def assert_outputs_and_gradients_close(function, reference_function, inputs, tolerance):
    float64_inputs = [tensor.double().requires_grad_() for tensor in inputs]
    inputs = [tensor.requires_grad_() for tensor in inputs]
    actual, expected = function(*inputs), reference_function(*float64_inputs)
    weights = torch.randn(actual.shape).to(actual.dtype)
    actual = actual, *torch.autograd.grad(actual, inputs, weights)
    expected = expected, *torch.autograd.grad(expected, float64_inputs, weights.double())
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert (actual_tensor - expected_tensor).abs().max() <= tolerance * max(
            expected_tensor.abs().max(), 1
        )


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
@settings(max_examples=10)
@given(row_count=st.integers(1, 20), width=st.sampled_from([16, 48, 384]), offset=st.floats(-20, 20))
def test_layer_norm_matches_torch(dtype, tolerance, row_count, width, offset):
    torch.manual_seed(row_count)
    inputs = (torch.randn(row_count, width) + offset).to(dtype), torch.randn(width), torch.randn(width)
    assert_outputs_and_gradients_close(
        layer_norm, lambda x, *rest: F.layer_norm(x, (width,), *rest), inputs, tolerance
    )


@settings(max_examples=10)
@given(batch_size=st.integers(1, 2), length=st.integers(1, 70), head_count=st.integers(1, 3))
def test_attention_matches_torch(batch_size, length, head_count):
    torch.manual_seed(length)
    assert_outputs_and_gradients_close(
        compute_self_attention,
        compute_self_attention,
        [torch.randn(batch_size, length, 3, head_count, 16).bfloat16()],
        2e-2,
    )


def test_gelu_matches_torch():
    values = torch.cat([torch.linspace(-12, 12, 318), torch.tensor([0.0, 500.0])])
    assert_outputs_and_gradients_close(gelu, F.gelu, [values[:-1].repeat(16).bfloat16()], 5e-3)
    assert_outputs_and_gradients_close(gelu, F.gelu, [values.bfloat16()], 5e-3)


@settings(max_examples=5)
@given(batch_size=st.integers(1, 2), length=st.integers(1, 1100))
def test_int8_block_approximates_float32_block(tmp_path_factory, batch_size, length):
    checkpoint = load_file(write_encoder(tmp_path_factory.mktemp("encoder")) / "model.safetensors")
    block = Block(checkpoint, 0, head_count=2, rank=0)
    torch.manual_seed(length)
    tokens = torch.randn(batch_size, length, WIDTH)
    with torch.inference_mode():
        expected, actual = block(tokens), QuantizedBlock(block, torch.float32)(tokens.clone())
    assert 0 < (actual - expected).norm() < 0.03 * (expected - tokens).norm()
