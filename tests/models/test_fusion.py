import torch
from hypothesis import given
from hypothesis import strategies as st

from cos_cli.models.bfser.fusion import FEEDBACK_LIMIT, FeatureFeedback


@given(seed=st.integers(0, 100), outlier=st.floats(50, 1000))
def test_feature_feedback_bounds_outliers_across_stages(seed, outlier):
    torch.manual_seed(seed)
    aux = torch.randn(1, 8, 6, 6)
    aux[..., 2, 3] *= outlier
    for _ in range(4):
        aux = FeatureFeedback(8, 8).eval()(aux, aux)
        assert aux.abs().max() <= FEEDBACK_LIMIT
