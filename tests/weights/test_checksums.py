import hashlib
import os
import shutil
from unittest.mock import Mock

import pytest
from huggingface_hub import constants

from cos_cli.errors import CosError
from cos_cli.files.digests import compute_sha256
from cos_cli.weights import checksums
from cos_cli.weights.cache import WEIGHTS_FILENAME
from cos_cli.weights.loading import load_network
from cos_cli.weights.registry import ENCODER_SHA256
from cos_cli.weights.resolution import find_model, find_weights
from tests.weights.utilities import FOREIGN_WEIGHTS, corrupt_file


@pytest.fixture
def hash_spy(lab_hub, monkeypatch):
    """A spy on `compute_sha256`, with the hashes of small and new files cached too."""
    monkeypatch.setattr(checksums, "MIN_CACHED_FILE_BYTES", 0)
    monkeypatch.setattr(checksums, "MIN_CACHED_FILE_AGE_SECONDS", -1)
    monkeypatch.setattr(checksums, "compute_sha256", spy := Mock(wraps=compute_sha256))
    return spy


def test_unchanged_encoder_is_hashed_once(hash_spy, weight_files):
    expected = hashlib.sha256((weight_files.encoder_directory / WEIGHTS_FILENAME).read_bytes()).hexdigest()
    assert [load_network(weight_files.v1).encoder_sha256 for _ in range(2)] == [expected] * 2
    assert hash_spy.call_count == 1


def test_corrupt_encoder_is_rejected_even_with_its_mtime_restored(hash_spy, weight_files):
    load_network(weight_files.v1)
    path = find_weights("lab/encoder")
    status = path.stat()
    corrupt_file(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(CosError, match=r"is damaged.*cos weights download lab/encoder"):
        load_network(weight_files.v1)


def test_verify_ignores_the_cached_hash(hash_spy, run_weights, weight_files):
    load_network(weight_files.v1)
    hash_spy.return_value = "0" * 64  # Simulates disk corruption, which changes no timestamp.
    assert "is damaged" in run_weights("verify", weight_files.v1).stdout
    with pytest.raises(CosError, match="is damaged"):
        load_network(weight_files.v1)


def test_hash_of_a_recently_written_file_is_not_cached(hash_spy, tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "MIN_CACHED_FILE_AGE_SECONDS", 60)
    (path := tmp_path / "file").write_bytes(b"content")
    assert checksums.get_file_sha256(path) == checksums.get_file_sha256(path)
    assert hash_spy.call_count == 2


def test_unwritable_hash_cache_is_not_an_error(hash_spy, tmp_path, monkeypatch):
    (path := tmp_path / "file").write_bytes(b"content")
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(path / "assets"))
    assert checksums.get_file_sha256(path) == hashlib.sha256(b"content").hexdigest()


def test_pinned_encoder_is_verified_in_a_cache_without_symlinks(lab_hub, weight_files, monkeypatch):
    path = find_weights("lab/encoder")
    path.unlink()
    shutil.copy(weight_files.encoder_directory / WEIGHTS_FILENAME, path)
    monkeypatch.setitem(ENCODER_SHA256, path.parent.name, compute_sha256(path))
    load_network(weight_files.v1)
    corrupt_file(path)
    with pytest.raises(CosError, match="is damaged"):
        load_network(weight_files.v1)


def test_corrupt_depth_model_is_rejected(hub):
    hub.add("lab/depth", {WEIGHTS_FILENAME: FOREIGN_WEIGHTS, "config.json": b"{}"})
    corrupt_file(find_model("lab/depth") / WEIGHTS_FILENAME)
    with pytest.raises(CosError, match=r"is damaged.*cos weights download lab/depth"):
        find_model("lab/depth")
