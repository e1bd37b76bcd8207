"""Predictors: preprocessing, network calls and postprocessing."""
