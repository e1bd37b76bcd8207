"""Auxiliary modalities: depth, infrared and polarization."""
