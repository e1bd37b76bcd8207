import errno
import json
import shutil

import pytest
from huggingface_hub import constants

from cos_cli.weights import download
from cos_cli.weights.cache import (
    SHARD_INDEX_FILENAME,
    WEIGHTS_FILENAME,
    HubError,
    Repo,
    find_cached_snapshot,
    get_cache_directory,
)
from cos_cli.weights.resolution import find_model, find_weights
from tests.weights.utilities import FOREIGN_WEIGHTS


@pytest.mark.parametrize(
    ("inject_fault", "message", "request_count"),
    [
        (lambda hub: setattr(hub, "status", 403), "rejected the request (HTTP 403)", 1),
        (lambda hub: setattr(hub, "status", 429), "rejected the request (HTTP 429)", 6),
        (lambda hub: setattr(hub, "status", 503), "failed (HTTP 503)", 6),
        (lambda hub: setattr(hub, "status", 200), "not from a Hub server", 1),
        (lambda hub: hub.stop(), "unreachable", 0),
        (lambda hub: hub.repos.clear(), "no such repository", 1),
    ],
)
def test_persistent_failure_prints_a_single_line(lab_hub, run_weights, inject_fault, message, request_count):
    inject_fault(lab_hub)
    result = run_weights("download", "lab/moths")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.count("\n") == 1 and message in result.stderr
    assert sum("lab/moths" in request for request in lab_hub.requests) == request_count


def test_etag_timeout_applies(lab_hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.05)
    lab_hub.is_unresponsive = True
    with pytest.raises(HubError, match="timed out"):
        find_weights("lab/moths")


@pytest.mark.parametrize("timeout", [1_500_000_000, 10**30])
@pytest.mark.parametrize("name", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
def test_very_large_timeout_does_not_overflow(lab_hub, weight_files, monkeypatch, name, timeout):
    monkeypatch.setattr(constants, name, timeout)
    assert find_weights("lab/moths").read_bytes() == weight_files.v1.read_bytes()
    assert getattr(constants, name) == timeout


@pytest.mark.parametrize("fault", [429, 503, "disconnect"])
def test_transient_failure_of_any_request_is_retried(hub, fault):
    files = {WEIGHTS_FILENAME: FOREIGN_WEIGHTS, "config.json": b"{}"}
    hub.add("lab/depth", files)
    find_model("lab/depth")
    for request_index in range(len(hub.requests)):
        shutil.rmtree(get_cache_directory())
        hub.requests.clear()
        hub.request_faults = {request_index: fault, request_index + 1: fault}
        assert {path.name: path.read_bytes() for path in find_model("lab/depth").iterdir()} == files


def test_update_succeeds_only_if_the_new_weights_are_in_use(lab_hub, weight_files):
    """The Hub fails permanently from each request of the update in turn."""
    v1_content, v2_content = weight_files.v1.read_bytes(), weight_files.v2.read_bytes()
    find_weights("lab/moths")
    lab_hub.add("lab/moths", {WEIGHTS_FILENAME: v2_content})
    for first_failure_index in range(20):
        lab_hub.requests.clear()
        lab_hub.request_faults = dict.fromkeys(range(first_failure_index, 1000), 503)
        try:
            find_model("lab/moths", refresh=True)
        except HubError:
            assert find_weights("lab/moths").read_bytes() == v1_content
        else:
            break
    assert first_failure_index > 0
    assert find_weights("lab/moths").read_bytes() == v2_content


def test_update_fails_if_the_ref_is_not_writable(lab_hub, run_weights, weight_files, monkeypatch):
    def raise_read_only(path, content):
        raise OSError(errno.EROFS, "Read-only file system")

    find_weights("lab/moths")
    monkeypatch.setattr(download, "write_bytes", raise_read_only)
    assert find_model("lab/moths", refresh=True).read_bytes() == weight_files.v1.read_bytes()
    lab_hub.add("lab/moths", {WEIGHTS_FILENAME: weight_files.v2.read_bytes()})
    result = run_weights("download", "lab/moths")
    assert result.returncode == 2 and "Read-only file system" in result.stderr


@pytest.mark.parametrize("has_symlinks", [True, False])
@pytest.mark.parametrize(("fault", "message"), [("truncated", "interrupted"), ("corrupted", "checksum")])
def test_failed_transfer_preserves_the_cache(
    lab_hub, run_weights, weight_files, monkeypatch, fault, message, has_symlinks
):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_SYMLINKS", not has_symlinks)
    lab_hub.transfer_fault = fault
    with pytest.raises(HubError, match=message):
        find_weights("lab/moths")
    assert find_cached_snapshot(Repo("lab/moths")) is None
    lab_hub.transfer_fault = None
    assert find_weights("lab/moths").is_symlink() == has_symlinks

    lab_hub.add("lab/moths", {WEIGHTS_FILENAME: weight_files.v2.read_bytes()})
    lab_hub.transfer_fault = fault
    result = run_weights("download", "lab/moths")
    assert result.returncode == 2 and result.stderr.count("\n") == 1 and message in result.stderr
    assert find_weights("lab/moths").read_bytes() == weight_files.v1.read_bytes()
    lab_hub.transfer_fault = None
    assert run_weights("download", "lab/moths").returncode == 0
    assert find_weights("lab/moths").read_bytes() == weight_files.v2.read_bytes()


def test_sharded_checkpoint_requires_every_shard(hub):
    index = json.dumps({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}).encode()
    files = {SHARD_INDEX_FILENAME: index, "config.json": b"{}", "1.safetensors": FOREIGN_WEIGHTS}
    hub.add("lab/depth", files)
    with pytest.raises(HubError, match=r"the shard 2\.safetensors"):
        find_model("lab/depth")
    hub.add("lab/depth", {"2.safetensors": FOREIGN_WEIGHTS})
    assert {path.name for path in find_model("lab/depth").iterdir()} == {*files, "2.safetensors"}


def test_offline_mode_with_empty_cache_fails_without_a_request(lab_hub, run_weights, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    result = run_weights("download", "lab/moths")
    assert (result.returncode, lab_hub.requests) == (2, [])
    assert result.stderr.count("\n") == 1 and "offline mode" in result.stderr
