"""Wraps pysodmetrics, the reference implementation of the metrics."""

import warnings

import numpy as np
import pytest


def compute_reference_scores(prediction, ground_truth):
    """Return the metrics and curves of `prediction`, (H, W) uint8. Skip the test without pysodmetrics."""
    py_sod_metrics = pytest.importorskip("py_sod_metrics")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        handler_options = {"with_dynamic": False, "with_adaptive": False, "with_binary": True}
        overlap_metrics = py_sod_metrics.FmeasureV2(
            {
                "iou": py_sod_metrics.IOUHandler(**handler_options),
                "dice": py_sod_metrics.DICEHandler(**handler_options),
            }
        )
        results = {}
        for metric in (
            py_sod_metrics.Smeasure(),
            py_sod_metrics.WeightedFmeasure(),
            py_sod_metrics.MAE(),
            py_sod_metrics.Emeasure(),
            py_sod_metrics.Fmeasure(),
            overlap_metrics,
        ):
            metric.step(prediction, ground_truth.astype(np.uint8) * 255)
            results |= metric.get_results()
    metrics = {"s_measure": results["sm"], "weighted_f": results["wfm"], "mae": results["mae"]}
    metrics |= {"iou": results["iou"]["binary"], "dice": results["dice"]["binary"]}
    # The reference orders curves by descending threshold.
    curves = {"precision": results["pr"]["p"][::-1], "recall": results["pr"]["r"][::-1]}
    for name in "ef":
        curves[name] = curve = results[f"{name}m"]["curve"][::-1]
        metrics[f"{name}_adaptive"] = results[f"{name}m"]["adp"]
        metrics |= {f"{name}_mean": curve.mean(), f"{name}_max": curve.max()}
    return metrics, curves
