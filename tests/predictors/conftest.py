from functools import cache

import pytest

from tests.hub import bundled_directory, hub  # noqa: F401
from tests.tiny import write_tiny_weights


@pytest.fixture(scope="session")
def get_weights(tmp_path_factory):
    """Return a function from a preset name to a tiny weight file, which is written on first use."""
    return cache(lambda name: write_tiny_weights(tmp_path_factory.mktemp(name), name))


@pytest.fixture(scope="session")
def export_model(get_weights, cos, tmp_path_factory):
    """Return a function from a preset name and an auxiliary modality to the output of `cos export`."""

    @cache
    def run_export(name, aux_modality):
        path = tmp_path_factory.mktemp("onnx") / "model.onnx"
        aux_options = ["--aux-modality", aux_modality] if aux_modality else []
        process = cos("export", "--weights", get_weights(name), "--quality", "fast", "-o", path, *aux_options)
        assert process.returncode == 0, process.stderr
        return path

    return run_export
