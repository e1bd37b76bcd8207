"""Resolving a model name, a path or a Hub id to local weight files.

Cached files are used without a request, after a checksum test. Only `refresh=True` checks for updates.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cos_cli.errors import CosError
from cos_cli.models.config import DinoConfig
from cos_cli.weights.cache import (
    WEIGHTS_FILENAME,
    HubError,
    Repo,
    find_cached_snapshot,
    list_weight_files,
    parse_repo,
)
from cos_cli.weights.checksums import get_hub_sha256, verify_sha256
from cos_cli.weights.file import has_card
from cos_cli.weights.registry import BUNDLED_NAMES, MIDAS_REPO_IDS, get_bundled_path

CONFIG_FILENAME = "config.json"
TRANSFORMERS_FILENAMES = (CONFIG_FILENAME, "preprocessor_config.json", "processor_config.json")


class EncoderFile(NamedTuple):
    path: Path
    sha256: str


def resolve_source(source: str | Path) -> Path | Repo:
    """Interpret `source` as a registered model name, else as an existing path, else as a Hub id."""
    if isinstance(source, str) and source in BUNDLED_NAMES:
        if not (path := get_bundled_path(source)).is_file():
            raise CosError(f"The bundled weight file {path} is missing. Reinstall cos.")
        return path
    if isinstance(source, str) and source in MIDAS_REPO_IDS:
        return Repo(MIDAS_REPO_IDS[source])
    if (path := Path(source).expanduser()).exists():
        return path
    if isinstance(source, str) and (repo := parse_repo(source)):
        return repo
    raise CosError(
        f"There is no weight file or model {source}. Specify a path, a Hub id (owner/name[@revision]) or "
        f"a model name ({', '.join([*BUNDLED_NAMES, *MIDAS_REPO_IDS])})."
    )


def fetch_snapshot(repo: Repo, optional_filenames: Sequence[str] = (), refresh: bool = False) -> Path:
    """Return the snapshot directory of `repo`, downloading it if it is not cached or `refresh` is set.

    A download includes those of `optional_filenames` that the repository has.
    """
    if not refresh and (snapshot := find_cached_snapshot(repo)):
        return snapshot
    from cos_cli.weights.download import download_snapshot

    return download_snapshot(repo, optional_filenames)


def verify_snapshot(directory: Path, location: Path | Repo, rehash: bool = False) -> None:
    """Call `verify_sha256` on each weight file in `directory` whose Hub checksum is known."""
    for path in list_weight_files(directory):
        if path.is_file() and get_hub_sha256(path):
            verify_sha256(path, location, rehash)


def find_weights(source: str | Path) -> Path:
    """Return the weight file for `source`: a bundled model name, a path or `owner/name[@revision]`."""
    if source in MIDAS_REPO_IDS:
        raise CosError(f"{source} is a depth model of another architecture: use it with `cos depth --model`.")
    location = resolve_source(source)
    path = fetch_snapshot(location) if isinstance(location, Repo) else location
    if not path.is_dir():
        return path
    if not (path / WEIGHTS_FILENAME).is_file():
        filenames = ", ".join(sorted(file.name for file in path.glob("*.safetensors")))
        hint = f" Specify a file in it: {filenames}." if filenames else ""
        raise CosError(f"{source} has no {WEIGHTS_FILENAME}.{hint}")
    verify_snapshot(path, location)
    return path / WEIGHTS_FILENAME


def find_model(source: str | Path, refresh: bool = False) -> Path:
    """Return the cos weight file for `source`, or its directory if it is a transformers checkpoint.

    Args:
        source: A registered model name, a path or `owner/name[@revision]`.
        refresh: Download the current commit of a Hub model, and replace damaged files.
    """
    location = resolve_source(source)
    if isinstance(location, Path):
        if not location.is_dir():
            return location
        directory = location
        verify_snapshot(directory, location)
    elif not refresh and (snapshot := find_cached_snapshot(location)):
        directory = snapshot
        verify_snapshot(directory, location)
        # Another program may have cached the weights without their configuration.
        if not ((directory / CONFIG_FILENAME).is_file() or has_model_card(directory)):
            return find_model(source, refresh=True)
    else:
        directory = fetch_snapshot(location, TRANSFORMERS_FILENAMES, refresh=True)
    for path in list_weight_files(directory):
        if not path.is_file():
            raise CosError(f"{source} has no {path.name}. cos reads only safetensors, never pickles.")
    return directory / WEIGHTS_FILENAME if has_model_card(directory) else directory


def has_model_card(directory: Path) -> bool:
    """Return whether `directory` contains a `WEIGHTS_FILENAME` that cos wrote."""
    return (directory / WEIGHTS_FILENAME).is_file() and has_card(directory / WEIGHTS_FILENAME)


def resolve_encoder(config: DinoConfig) -> Path | Repo:
    """Interpret `config.source` as a local directory, else as a Hub id at `config.revision`."""
    if (Path(config.source) / WEIGHTS_FILENAME).is_file():
        return Path(config.source)
    if repo := parse_repo(config.source):
        return Repo(repo.id, config.revision or repo.revision)
    raise CosError(
        f"The encoder {config.source} is neither a Hub id nor a directory with {WEIGHTS_FILENAME}."
    )


def find_encoder(config: DinoConfig, rehash: bool = False) -> EncoderFile:
    """Return the verified checkpoint of the pretrained encoder, downloading it if it is not cached.

    With `rehash`, the file is hashed even if its hash is cached.
    """
    location = resolve_encoder(config)
    try:
        directory = fetch_snapshot(location) if isinstance(location, Repo) else location
    except HubError as error:
        raise HubError(
            f"{error} The model needs this encoder; `cos weights download {location}` fetches it."
        ) from error
    path = directory / WEIGHTS_FILENAME
    if not path.is_file():
        raise CosError(f"The encoder {location} has no {WEIGHTS_FILENAME}. cos reads no sharded encoder.")
    return EncoderFile(path, verify_sha256(path, location, rehash))
