"""Camouflaged object segmentation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cos_cli.errors import CosError
from cos_cli.version import __version__ as __version__

if TYPE_CHECKING:
    from cos_cli.evaluation import evaluate
    from cos_cli.models.registry import register_module
    from cos_cli.predictors.depth import DepthEstimator
    from cos_cli.predictors.infrared import InfraredEstimator
    from cos_cli.predictors.segmenter import Segmenter
    from cos_cli.results.segmentation import Segmentation

__all__ = [
    "CosError",
    "DepthEstimator",
    "InfraredEstimator",
    "Segmentation",
    "Segmenter",
    "evaluate",
    "register_module",
]

# Imported on first use, so that `evaluate` and `--help` do not import torch.
_MODULE_BY_EXPORT = {
    "DepthEstimator": "cos_cli.predictors.depth",
    "InfraredEstimator": "cos_cli.predictors.infrared",
    "Segmentation": "cos_cli.results.segmentation",
    "Segmenter": "cos_cli.predictors.segmenter",
    "evaluate": "cos_cli.evaluation",
    "register_module": "cos_cli.models.registry",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f"module 'cos_cli' has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_EXPORT[name]), name)
