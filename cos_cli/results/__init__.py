"""Segmentation result types."""
