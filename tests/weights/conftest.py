import sys
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from cos_cli.cli import main
from cos_cli.weights.cache import WEIGHTS_FILENAME
from cos_cli.weights.file import read_card, read_tensors, write_weights
from tests.hub import TOKEN, bundled_directory, hub  # noqa: F401
from tests.tiny import write_tiny_weights


@pytest.fixture(scope="package")
def weight_files(tmp_path_factory):
    """Paths of tiny segmenters with the same tensors, and their `encoder_directory`.

    `v1` and `v2` differ in their cards and use the encoder lab/encoder. `large` uses lab/large-encoder, and
    `local` uses `encoder_directory`.
    """
    directory = tmp_path_factory.mktemp("weights")
    paths = {"local": write_tiny_weights(directory, "multicos")}
    card, (tensors, _) = read_card(paths["local"]), read_tensors(paths["local"])
    for name, source, license_name in [
        ("v1", "lab/encoder", "not stated"),
        ("v2", "lab/encoder", "CC-BY-NC-4.0"),
        ("large", "lab/large-encoder", "not stated"),
    ]:
        paths[name] = directory / f"{name}.safetensors"
        model = replace(card.model, encoder=replace(card.model.encoder, source=source))
        write_weights(paths[name], tensors, replace(card, model=model, licence=license_name))
    return SimpleNamespace(encoder_directory=directory / "encoder", **paths)


@pytest.fixture
def lab_hub(hub, weight_files, monkeypatch):  # noqa: F811
    """A Hub with lab/encoder and with `weight_files.v1` as lab/moths, and an authenticated user."""
    hub.add("lab/encoder", weight_files.encoder_directory)
    hub.v1_commit = hub.add("lab/moths", {WEIGHTS_FILENAME: weight_files.v1.read_bytes()})
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    return hub


@pytest.fixture
def run_weights(monkeypatch, capfd):
    """Run `cos weights` in this process, which has already imported torch."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["cos", "weights", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        stdout, stderr = capfd.readouterr()
        return SimpleNamespace(returncode=exit_info.value.code, stdout=stdout, stderr=stderr)

    return run_command
