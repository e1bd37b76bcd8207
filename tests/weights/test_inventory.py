import re
import shutil

import pytest
import torch
from huggingface_hub import constants

from cos_cli.weights.cache import WEIGHTS_FILENAME, Repo, find_cached_snapshot
from cos_cli.weights.file import read_card, read_tensors, write_weights
from cos_cli.weights.registry import BUNDLED_NAMES, MIDAS_REPO_IDS
from cos_cli.weights.resolution import find_model, find_weights
from tests.weights.utilities import FOREIGN_WEIGHTS, corrupt_file


@pytest.fixture
def tiny_bundled_weights(bundled_directory, weight_files):
    for name in BUNDLED_NAMES:
        shutil.copy(weight_files.v1, bundled_directory / f"{name}.safetensors")


def list_ready_models(run_weights):
    return [line.split()[0] for line in run_weights("list").stdout.splitlines() if line.endswith("ready")]


@pytest.mark.usefixtures("tiny_bundled_weights")
def test_default_download_enables_offline_use(lab_hub, run_weights, monkeypatch):
    assert run_weights("list").stdout.count("not downloaded") == 7 and not lab_hub.requests
    result = run_weights("download")
    assert result.returncode == 1 and result.stdout.count("ready") == 4 and "midas" in result.stderr
    assert sum(request.startswith("GET /lab/encoder") for request in lab_hub.requests) == 1
    midas_files = {WEIGHTS_FILENAME: FOREIGN_WEIGHTS, "config.json": b"{}"}
    lab_hub.add(MIDAS_REPO_IDS["midas"], midas_files | {"pytorch_model.bin": b"", "run.py": b""})
    assert run_weights("download").returncode == run_weights("download", "lab/moths").returncode == 0
    assert {path.name for path in find_model("midas").iterdir()} == set(midas_files)

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert list_ready_models(run_weights) == ["multicos", "bfser", "dafnet", "lite", "midas", "lab/moths"]
    result = run_weights("verify")
    assert (result.returncode, result.stdout.count(": ok")) == (0, 6)


@pytest.mark.usefixtures("tiny_bundled_weights")
def test_verify_downloads_the_encoder_of_a_hub_model_only_if_it_is_named(lab_hub, run_weights, weight_files):
    lab_hub.add("lab/large", {WEIGHTS_FILENAME: weight_files.large.read_bytes()})
    lab_hub.add("lab/large-encoder", weight_files.encoder_directory)
    find_weights("lab/large")
    assert run_weights("verify").returncode == 0
    assert not any("large-encoder" in request for request in lab_hub.requests)

    assert run_weights("verify", "lab/large").returncode == 0
    assert "lab/large" in list_ready_models(run_weights)
    corrupt_file(find_weights("lab/large-encoder"))
    result = run_weights("verify")
    assert result.returncode == 1 and re.findall(r"(\S+): failed", result.stdout) == ["lab/large"]


def test_download_fetches_the_backbones_of_a_preset(hub, run_weights, tmp_path):
    hub.add("timm/resnet18.a1_in1k", {WEIGHTS_FILENAME: FOREIGN_WEIGHTS})
    preset_path = tmp_path / "custom.toml"
    preset_path.write_text(
        '[model]\nencoder = {kind = "timm", name = "resnet18.a1_in1k"}\nsegmentor = {kind = "bfser"}'
    )
    assert run_weights("download", preset_path).returncode == 0
    assert find_cached_snapshot(Repo("timm/resnet18.a1_in1k"))


@pytest.mark.parametrize("repo_id", ["lab/moths", "lab/encoder"])
def test_verify_detects_corruption_and_download_repairs_it(lab_hub, run_weights, repo_id):
    run_weights("download", "lab/moths")
    for repair_argument in ("lab/moths", repo_id):
        corrupt_file(find_weights(repo_id))
        result = run_weights("verify", "lab/moths")
        assert result.returncode == 1 and "is damaged" in result.stdout
        assert f"`cos weights download {repo_id}`" in result.stdout
        assert run_weights("download", repair_argument).returncode == 0
        assert run_weights("verify", "lab/moths").returncode == 0


def test_verify_reports_each_file(run_weights, weight_files, tmp_path):
    tensors, _ = read_tensors(weight_files.local)
    name = next(name for name in tensors if name.endswith("weight"))
    write_weights(
        tmp_path / "nan", tensors | {name: tensors[name] * torch.nan}, read_card(weight_files.local)
    )
    (tmp_path / "foreign").write_bytes(FOREIGN_WEIGHTS)
    result = run_weights("verify", weight_files.local, tmp_path / "nan", tmp_path / "foreign")
    assert result.returncode == 1
    expected_phrases = (": ok", "not finite", "another architecture")
    for line, expected in zip(result.stdout.splitlines(), expected_phrases, strict=True):
        assert expected in line
