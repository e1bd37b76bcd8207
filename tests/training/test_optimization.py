import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from cos_cli.metrics.maps import compute_rank_correlation
from cos_cli.models.recipe import TrainingConfig
from cos_cli.training.calibration import fit_calibration
from cos_cli.training.optimizer import MuonAdamW, get_lr_multiplier
from cos_cli.training.step import derive_seed
from cos_cli.weights.card import ScoreCalibration


def test_schedules_of_both_papers():
    cosine = TrainingConfig(schedule="cosine", final_lr_multiplier=0.05)
    drop = TrainingConfig(schedule="halfway_drop", final_lr_multiplier=0.1)
    assert [get_lr_multiplier(cosine, step, 100) for step in (0, 50, 100)] == pytest.approx([1, 0.525, 0.05])
    assert [get_lr_multiplier(drop, step, 100) for step in (49, 50)] == pytest.approx([1, 0.1])


def test_batched_muon_matches_pytorch_muon():
    torch.manual_seed(0)
    actual = [torch.nn.Parameter(torch.randn(shape)) for shape in ((8, 16), (8, 16), (24, 8))]
    expected = [torch.nn.Parameter(parameter.detach().clone()) for parameter in actual]
    optimizers = (
        MuonAdamW([{"params": actual, "muon": True}], lr=0.1, weight_decay=0.05),
        torch.optim.Muon(expected, 0.1, 0.05, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(3):
        for first, second in zip(actual, expected, strict=True):
            first.grad = torch.randn_like(first)
            second.grad = first.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(actual, expected, atol=0.01, rtol=0)  # PyTorch iterates in bfloat16


@given(seed=st.integers(0, 2**40), batch_index=st.integers(0, 10**6))
def test_both_the_seed_and_the_batch_index_reach_the_cpu_generator(seed, batch_index):
    generators = [
        torch.Generator().manual_seed(derive_seed(*arguments))
        for arguments in ((seed, batch_index), (seed + 1, batch_index), (seed, batch_index + 1))
    ]
    assert len({tuple(torch.rand(2, generator=generator).tolist()) for generator in generators}) == 3


def test_calibration_recovers_the_true_probabilities():
    rng = np.random.default_rng(0)
    true_logits = rng.normal(0, 2, 4000)
    labels = (rng.random(4000) < 1 / (1 + np.exp(-true_logits))).astype(float)
    fitted = fit_calibration(2 * true_logits + 3, labels, ScoreCalibration(threshold=0.3))
    assert (fitted.scale, fitted.shift, fitted.threshold) == pytest.approx((0.5, -1.5, 0.3), abs=0.1)
    assert fit_calibration(true_logits, np.ones(4000), ScoreCalibration(2, 1)) == ScoreCalibration(2, 1)


@given(seed=st.integers(0, 10_000))
def test_rank_correlation_equals_spearman(seed):
    first, second = np.random.default_rng(seed).integers(0, 6, (2, 8, 9))
    assert compute_rank_correlation(first, second) == pytest.approx(
        spearmanr(first.ravel(), second.ravel())[0]
    )
