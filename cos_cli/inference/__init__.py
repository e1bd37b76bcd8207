"""The jobs that connect a predictor, the runner and the exporters."""
