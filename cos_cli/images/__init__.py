"""Decoding and encoding of images and masks. This package does not import torch."""
