import subprocess
import sys

import pytest
from huggingface_hub import hf_hub_download
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cos_cli.errors import CosError
from cos_cli.weights.cache import WEIGHTS_FILENAME, HubError, Repo, parse_repo
from cos_cli.weights.resolution import find_model, find_weights
from tests.hub import TOKEN
from tests.weights.utilities import FOREIGN_WEIGHTS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("lab/moths", Repo("lab/moths", "main")),
        ("my-lab/moths-v1.2@refs/pr/3", Repo("my-lab/moths-v1.2", "refs/pr/3")),
        *((text, None) for text in ("moths", "run/best.safetensors", "run/old.PTH", "./a/b", "/a/b")),
        *((text, None) for text in ("a/b/c", "a/b@", "a/b@../../c", "")),
    ],
)
def test_parse_repo(text, expected):
    assert parse_repo(text) == expected


@given(st.text("ab/@.-", max_size=10))
def test_hub_id_round_trips_and_has_no_parent_component(text):
    if repo := parse_repo(text):
        assert parse_repo(str(repo)) == repo
        assert ".." not in f"{repo.id}/{repo.revision}".split("/")


def test_existing_path_and_missing_file_cause_no_request(lab_hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab" / "moths").mkdir(parents=True)
    (tmp_path / "lab" / "moths" / "best.safetensors").touch()
    with pytest.raises(CosError, match=r"Specify a file in it: best\.safetensors"):
        find_weights("lab/moths")
    with pytest.raises(CosError, match="There is no weight file"):
        find_weights("run/best.safetensors")
    assert not lab_hub.requests


def test_cached_model_needs_no_request_and_no_http_client(lab_hub, run_weights, tmp_path):
    assert run_weights("download", "lab/moths").returncode == 0
    lab_hub.requests.clear()
    Image.effect_noise((80, 60), 50).save(tmp_path / "a.png")
    command = [sys.executable, "-X", "importtime", "-m", "cos_cli", "segment", "a.png"]
    result = subprocess.run(
        [*command, "--weights", "lab/moths"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-2000:]
    assert Image.open(tmp_path / "preds" / "a.png").size == (80, 60)
    assert lab_hub.requests == []
    assert "huggingface_hub.constants" in result.stderr and "httpx" not in result.stderr


def test_private_model_requires_token(lab_hub, weight_files, monkeypatch):
    lab_hub.add("lab/private", {WEIGHTS_FILENAME: weight_files.v1.read_bytes()}, private=True)
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(HubError, match=r"private.*hf auth login"):
        find_weights("lab/private")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert find_weights("lab/private").is_file()


def test_only_download_updates_a_cached_revision(lab_hub, run_weights, weight_files):
    v1_content, v2_content = weight_files.v1.read_bytes(), weight_files.v2.read_bytes()
    assert find_weights("lab/moths").read_bytes() == v1_content
    lab_hub.add("lab/moths", {WEIGHTS_FILENAME: v2_content})
    assert find_weights("lab/moths").read_bytes() == v1_content
    assert run_weights("download", "lab/moths").returncode == 0
    assert find_weights("lab/moths").read_bytes() == v2_content
    assert find_weights(f"lab/moths@{lab_hub.v1_commit}").read_bytes() == v1_content
    with pytest.raises(HubError, match="no such revision"):
        find_weights("lab/moths@v9")


def test_cache_is_interoperable_with_huggingface_hub(lab_hub):
    expected_path = hf_hub_download("lab/encoder", WEIGHTS_FILENAME)
    lab_hub.requests.clear()
    assert str(find_weights("lab/encoder")) == expected_path and not lab_hub.requests
    actual_path = find_weights("lab/moths")
    assert str(actual_path) == hf_hub_download("lab/moths", WEIGHTS_FILENAME, local_files_only=True)


def test_missing_configuration_of_cached_weights_is_downloaded(hub):
    hub.add("lab/depth", {WEIGHTS_FILENAME: FOREIGN_WEIGHTS, "config.json": b"{}"})
    hf_hub_download("lab/depth", WEIGHTS_FILENAME)
    assert (find_model("lab/depth") / "config.json").is_file()
