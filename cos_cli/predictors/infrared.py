"""Pseudo-infrared: a thermal image estimated from an RGB image. Its values are not temperatures."""

from pathlib import Path

from cos_cli.errors import CosError
from cos_cli.predictors.estimator import NetworkEstimator
from cos_cli.weights.registry import DEFAULT_SEGMENTATION_MODEL


class InfraredEstimator(NetworkEstimator):
    """Runs the CKLer of `weights`, by default the bundled `multicos`, on a path, a PIL image or an array."""

    def __init__(
        self, weights: str | Path | None = None, device: str = "auto", precision: str = "auto"
    ) -> None:
        super().__init__(weights or DEFAULT_SEGMENTATION_MODEL, device, precision)
        if not self.card.model.ckler:
            raise CosError(f"The weights {weights} have no CKLer.")
