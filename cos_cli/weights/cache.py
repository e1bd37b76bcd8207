"""Hub repository ids, and their files in the huggingface-hub cache."""

import re
from pathlib import Path
from typing import NamedTuple

import msgspec
from huggingface_hub import constants

from cos_cli.errors import CosError

WEIGHTS_FILENAME = "model.safetensors"
SHARD_INDEX_FILENAME = "model.safetensors.index.json"
_REPO_PATTERN = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.+-]*(?:/\w[\w.+-]*)*))?", re.ASCII)
_CHECKPOINT_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".pkl", ".onnx")


class HubError(CosError):
    """The Hub is unreachable, rejects a request, or interrupts a transfer."""


class TransientHubError(HubError):
    """The Hub is reachable, but a request failed in a way that a later attempt may not."""


class Repo(NamedTuple):
    """A model repository on the Hub, at a branch, tag or commit hash."""

    id: str
    revision: str = "main"

    def __str__(self) -> str:
        return self.id if self.revision == "main" else f"{self.id}@{self.revision}"


class _ShardIndex(msgspec.Struct):
    weight_map: dict[str, str]


def parse_repo(text: str) -> Repo | None:
    """Parse `owner/name[@revision]`.

    Returns:
        None if `text` has another form or a checkpoint suffix, so that a mistyped path causes no request.
    """
    match = _REPO_PATTERN.fullmatch(text)
    if not match or text.lower().endswith(_CHECKPOINT_SUFFIXES):
        return None
    return Repo(match[1], match[2] or "main")


def get_cache_directory() -> Path:
    return Path(constants.HF_HUB_CACHE)


def get_ref_path(repo: Repo) -> Path:
    """Return the file that stores the commit hash of the branch or tag `repo.revision`."""
    return _get_repo_directory(repo) / "refs" / repo.revision


def _get_repo_directory(repo: Repo) -> Path:
    return get_cache_directory() / f"models--{repo.id.replace('/', '--')}"


def find_cached_snapshot(repo: Repo) -> Path | None:
    """Return the snapshot directory of `repo`, or None if any of its weight files is not cached.

    This reads the documented cache layout directly: `huggingface_hub.try_to_load_from_cache` imports the
    HTTP client, which would delay the start of every command that loads a model.
    """
    ref_path = get_ref_path(repo)
    commit_hash = ref_path.read_text() if ref_path.is_file() else repo.revision
    snapshot = _get_repo_directory(repo) / "snapshots" / commit_hash
    return snapshot if all(path.is_file() for path in list_weight_files(snapshot)) else None


def list_cached_repos() -> list[Repo]:
    """Return every cached model revision, named by its branches and tags, or else by its commit hash."""
    from huggingface_hub import scan_cache_dir

    if not get_cache_directory().is_dir():
        return []
    return sorted(
        Repo(cached_repo.repo_id, revision_name)
        for cached_repo in scan_cache_dir(get_cache_directory()).repos
        if cached_repo.repo_type == "model"
        for revision in cached_repo.revisions
        for revision_name in revision.refs or [revision.commit_hash]
    )


def list_weight_files(directory: Path) -> list[Path]:
    """Return the expected weight files of `directory`: the shards in its index, or `WEIGHTS_FILENAME`."""
    index_path = directory / SHARD_INDEX_FILENAME
    if (directory / WEIGHTS_FILENAME).is_file() or not index_path.is_file():
        return [directory / WEIGHTS_FILENAME]
    try:
        weight_map = msgspec.json.decode(index_path.read_bytes(), type=_ShardIndex).weight_map
    except msgspec.DecodeError as error:
        raise CosError(f"{index_path} is damaged ({error}).") from error
    filenames = sorted(set(weight_map.values()))
    if not filenames or not all(re.fullmatch(r"[\w.-]+\.safetensors", name) for name in filenames):
        raise CosError(f"The weight_map of {index_path} must list safetensors files in the same directory.")
    return [directory / name for name in filenames]
