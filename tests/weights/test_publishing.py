import shutil

from huggingface_hub import ModelCard
from msgspec.structs import replace

from cos_cli.weights.cache import Repo
from cos_cli.weights.file import read_card
from cos_cli.weights.publishing import render_readme
from cos_cli.weights.resolution import find_weights
from tests.hub import TOKEN
from tests.weights.utilities import corrupt_file


def test_push_creates_a_private_repository_with_a_readme(lab_hub, run_weights, weight_files):
    result = run_weights("push", weight_files.v2, "lab/new")
    assert (result.returncode, result.stderr) == (0, "")
    assert f"{lab_hub.url}/lab/new (private)" in result.stdout and lab_hub.repos["lab/new"].private
    readme = ModelCard(lab_hub.repos["lab/new"].get_files()["README.md"].decode())
    assert (readme.data.license, readme.data.base_model) == ("cc-by-nc-4.0", "lab/encoder")
    assert "cos segment ./imgs --weights lab/new" in readme.text
    assert find_weights("lab/new").read_bytes() == weight_files.v2.read_bytes()


def test_public_repository_requires_the_public_flag(lab_hub, run_weights, weight_files):
    result = run_weights("push", weight_files.v2, "lab/moths")
    assert result.returncode == 2 and "--public" in result.stderr
    assert lab_hub.repos["lab/moths"].refs["main"] == lab_hub.v1_commit and not lab_hub.uploads
    assert "(public)" in run_weights("push", weight_files.v1, "lab/public", "--public").stdout
    assert not lab_hub.repos["lab/public"].private
    lab_hub.add("lab/private", {}, private=True)
    assert "remains private" in run_weights("push", weight_files.v1, "lab/private", "--public").stderr


def test_push_updates_the_cache_and_creates_a_branch(lab_hub, run_weights, weight_files):
    find_weights("lab/moths")
    assert run_weights("push", weight_files.v2, "lab/moths@trial", "--public").returncode == 0
    assert find_weights("lab/moths@trial").read_bytes() == weight_files.v2.read_bytes()
    assert find_weights("lab/moths").read_bytes() == weight_files.v1.read_bytes()
    assert run_weights("push", weight_files.v2, "lab/moths", "--public").returncode == 0
    assert find_weights("lab/moths").read_bytes() == weight_files.v2.read_bytes()


def test_rejected_push_creates_no_repository(lab_hub, run_weights, weight_files, tmp_path, monkeypatch):
    corrupt_path = shutil.copy(weight_files.v1, tmp_path / "corrupt.safetensors")
    corrupt_file(corrupt_path)
    for path, destination, token, message in [
        (corrupt_path, "lab/new", TOKEN, "damaged"),
        (weight_files.local, "lab/new", TOKEN, "no other machine could load it"),
        (weight_files.v1, "new", TOKEN, "not a Hub id"),
        (weight_files.v1, "lab/new", "", "hf auth login"),
        (weight_files.v1, "lab/new", "hf_wrong", "rejected the request (HTTP 401"),
    ]:
        monkeypatch.setenv("HF_TOKEN", token)
        result = run_weights("push", path, destination)
        assert result.returncode == 2 and message in result.stderr
    assert "lab/new" not in lab_hub.repos


def test_interrupted_upload_commits_nothing(lab_hub, run_weights, weight_files):
    find_weights("lab/encoder")
    lab_hub.transfer_fault = "truncated"
    result = run_weights("push", weight_files.v1, "lab/new")
    assert result.returncode == 2 and result.stderr.count("\n") == 1 and "interrupted" in result.stderr
    assert lab_hub.repos["lab/new"].get_files() == {}


def test_readme_escapes_card_text(weight_files):
    card = replace(
        read_card(weight_files.v1), training_data=("<b>x</b>\n# y",), scores={"a|b": {"mae": 0.05}}
    )
    readme = render_readme(card, Repo("lab/moths"))
    assert r"\<b\>x\</b\> \# y" in readme and r"| a\|b | 0.050 |" in readme
