"""Segmentation metrics computed on NumPy arrays. This package does not import torch."""

from cos_cli.metrics.accumulator import Accumulator
from cos_cli.metrics.definitions import CURVE_NAMES, METRICS, MetricDefinition
from cos_cli.metrics.ground_truth import GroundTruth
from cos_cli.metrics.scoring import ImageScores, score_image

__all__ = [
    "CURVE_NAMES",
    "METRICS",
    "Accumulator",
    "GroundTruth",
    "ImageScores",
    "MetricDefinition",
    "score_image",
]
