import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cos_cli.scan import cpu, portable, selective_scan
from tests.scan.reference import assert_matches_recurrence, compute_recurrence, make_random_inputs

shapes = st.tuples(
    st.integers(1, 3), st.integers(1, 70), st.integers(1, 4), st.integers(1, 40), st.integers(1, 5)
)


@pytest.mark.parametrize("scan", [cpu.run_scan, portable.run_scan])
@settings(max_examples=15)
@given(shape=shapes, seed=st.integers(0, 99))
def test_matches_a_float64_recurrence_with_gradients(scan, shape, seed):
    assert_matches_recurrence(scan, make_random_inputs(*shape, seed=seed))


def test_portable_scan_propagates_state_between_chunks(monkeypatch):
    monkeypatch.setattr(portable, "STATES_PER_CHUNK", 7 * 2 * 2 * 8 * 3)
    assert_matches_recurrence(portable.run_scan, make_random_inputs(2, 40, 2, 8, 3))


def test_portable_scan_does_not_save_all_states(monkeypatch):
    monkeypatch.setattr(portable, "STATES_PER_CHUNK", 1 << 16)
    saved_bytes = {}

    def record_size(tensor):
        saved_bytes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
        portable.run_scan(*make_random_inputs(1, 1024, 1, 64, 32))
    all_states_bytes = 1024 * 64 * 32 * 4
    assert sum(saved_bytes.values()) < all_states_bytes / 3


@pytest.mark.parametrize("thread_count", [1, 3])
def test_cpu_scan_is_correct_for_any_thread_count(monkeypatch, thread_count):
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
    assert_matches_recurrence(cpu.run_scan, make_random_inputs(2, 50, 4, 32, 16))


def test_cpu_scan_accepts_bfloat16():
    assert_matches_recurrence(selective_scan, make_random_inputs(2, 50, 4, 32, 4, dtype=torch.bfloat16), 1e-2)


@pytest.mark.parametrize("bias", [-9.0, 60.0])
@torch.no_grad()
def test_very_slow_and_very_fast_decays_stay_accurate(bias):
    *inputs, _, order = make_random_inputs(1, 3000, 1, 16, 2)
    inputs = *inputs, torch.full((1, 16), bias), order
    expected = compute_recurrence(*inputs)
    assert (cpu.run_scan(*inputs) - expected).abs().max() < 2e-5 * expected.abs().max()
