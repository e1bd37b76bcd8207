import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from cos_cli.datasets.edges import compute_edge_map
from cos_cli.training.losses import (
    compute_boundary_weights,
    compute_depth_loss,
    compute_dice_loss,
    compute_edge_targets,
    compute_false_positive_loss,
    compute_structure_loss,
)


def test_losses_match_their_definitions():
    torch.manual_seed(0)
    masks, logits = (torch.rand(1, 1, 40, 50) > 0.6).float(), torch.randn(1, 1, 40, 50)
    weights, probabilities = 1 + 5 * (F.avg_pool2d(masks, 31, 1, 15) - masks).abs(), logits.sigmoid()
    torch.testing.assert_close(compute_boundary_weights(masks), weights)
    entropy = -(masks * probabilities.log() + (1 - masks) * (1 - probabilities).log())
    intersection, total = (weights * probabilities * masks).sum(), (weights * (probabilities + masks)).sum()
    iou_loss = 1 - (intersection + 1) / (total - intersection + 1)
    for weighted_bce, expected in (
        (True, (weights * entropy).sum() / weights.sum()),
        (False, entropy.mean()),
    ):
        torch.testing.assert_close(
            compute_structure_loss(logits, masks, weights, weighted_bce)[0], expected + iou_loss
        )
    assert compute_dice_loss(40 * masks - 20, masks) < 1e-6 < 0.99 < compute_dice_loss(20 - 40 * masks, masks)
    assert compute_depth_loss(7 * logits + 3, logits) < 1e-3 < 1 < compute_depth_loss(-logits, logits)


def test_false_positive_loss_does_not_shrink_with_the_area():
    logits = torch.full((3, 1, 64, 64), -20.0)
    logits[0, :, :2, :2] = logits[1, :, :40, :40] = 5
    expected = F.softplus(torch.tensor([5.0, 5.0, -20.0]))
    torch.testing.assert_close(compute_false_positive_loss(logits), expected)


@given(seed=st.integers(0, 10_000))
def test_edge_targets_equal_the_edge_maps_of_prepared_datasets(seed):
    mask = np.random.default_rng(seed).random((9, 12)) > 0.8
    actual = compute_edge_targets(torch.from_numpy(mask).float()[None, None])[0, 0]
    assert np.array_equal(actual.numpy(), compute_edge_map(mask))
