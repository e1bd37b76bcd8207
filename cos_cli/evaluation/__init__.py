"""Scores predictions against ground truth and writes reports. This package does not import torch."""

from cos_cli.evaluation.evaluator import evaluate
from cos_cli.evaluation.results import Evaluation, Result

__all__ = ["Evaluation", "Result", "evaluate"]
