"""Listing, downloading and verifying the models on this machine."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cos_cli.errors import CosError
from cos_cli.models.config import DAFNetConfig, DinoConfig, ModelConfig, TimmConfig
from cos_cli.models.presets import list_preset_names, load_preset
from cos_cli.weights.cache import (
    WEIGHTS_FILENAME,
    Repo,
    find_cached_snapshot,
    list_cached_repos,
    list_weight_files,
)
from cos_cli.weights.checksums import get_hub_sha256
from cos_cli.weights.file import DIGEST_KEY, read_card, read_tensors
from cos_cli.weights.registry import BUNDLED_NAMES, MIDAS_REPO_IDS, get_bundled_path
from cos_cli.weights.resolution import (
    CONFIG_FILENAME,
    fetch_snapshot,
    find_encoder,
    find_model,
    has_model_card,
    resolve_encoder,
    resolve_source,
    verify_snapshot,
)

READY = "ready"
NOT_DOWNLOADED = "not downloaded"
ENCODER_NOT_DOWNLOADED = "its encoder is not downloaded"


class ModelStatus(NamedTuple):
    name: str
    model: str = ""  # The preset name, or the Hub id of a MiDaS model.
    size_bytes: int | None = None
    license: str = ""
    state: str = READY  # A constant of this module, or an error message.


def list_models() -> list[ModelStatus]:
    """Return the status of the bundled models, MiDaS and the cached cos models. This makes no request."""
    statuses = [_read_model_status(name, get_bundled_path(name)) for name in BUNDLED_NAMES]
    for name, repo_id in MIDAS_REPO_IDS.items():
        if snapshot := find_cached_snapshot(Repo(repo_id)):
            size_bytes = sum(path.stat().st_size for path in list_weight_files(snapshot))
            statuses.append(ModelStatus(name, repo_id, size_bytes))
        else:
            statuses.append(ModelStatus(name, repo_id, state=NOT_DOWNLOADED))
    for repo in list_cached_repos():
        if path := _find_cached_weight_file(repo):
            statuses.append(_read_model_status(str(repo), path))
    return statuses


def _find_cached_weight_file(repo: Repo) -> Path | None:
    try:
        snapshot = find_cached_snapshot(repo)
        return snapshot / WEIGHTS_FILENAME if snapshot and has_model_card(snapshot) else None
    except CosError, OSError:
        return None  # Other programs use the same cache, so an unreadable file is not an error.


def _read_model_status(name: str, path: Path) -> ModelStatus:
    try:
        if name in BUNDLED_NAMES:
            resolve_source(name)  # Raises if the file is missing.
        card = read_card(path)
        state = ENCODER_NOT_DOWNLOADED if _is_encoder_missing(card.model) else READY
    except CosError as error:
        return ModelStatus(name, state=str(error))
    return ModelStatus(name, card.preset, path.stat().st_size, card.licence, state)


def _is_encoder_missing(config: ModelConfig) -> bool:
    location = resolve_encoder(config.encoder) if isinstance(config.encoder, DinoConfig) else None
    return isinstance(location, Repo) and find_cached_snapshot(location) is None


def is_preset_source(source: str) -> bool:
    """Return whether `source` is a preset file, or the name of a preset that has no bundled weights."""
    return source not in BUNDLED_NAMES and (source in list_preset_names() or source.endswith(".toml"))


class Downloader:
    """Downloads the files that models need offline. A shared encoder is requested once."""

    def __init__(self) -> None:
        self._encoder_errors: dict[Repo, CosError | None] = {}

    def download_model(self, source: str) -> None:
        """Download `source`: a value of `--weights` or `cos depth --model`, or a training preset."""
        if is_preset_source(source):
            config = load_preset(source).model
            for repo in dict.fromkeys(_list_timm_repos(config)):
                fetch_snapshot(repo, refresh=True)
        elif (path := find_model(source, refresh=True)).is_dir():
            return
        else:
            config = read_card(path).model
        if isinstance(config.encoder, DinoConfig):
            location = resolve_encoder(config.encoder)
            if isinstance(location, Repo):
                self._download_encoder(location)

    def _download_encoder(self, repo: Repo) -> None:
        if repo not in self._encoder_errors:
            try:
                fetch_snapshot(repo, refresh=True)
                self._encoder_errors[repo] = None
            except CosError as error:
                self._encoder_errors[repo] = error
        if encoder_error := self._encoder_errors[repo]:
            raise encoder_error


def _list_timm_repos(config: ModelConfig) -> Iterator[Repo]:
    """Yield the Hub repository of each pretrained timm backbone in `config`."""
    fusion = config.segmentor.fusion if isinstance(config.segmentor, DAFNetConfig) else None
    for backbone in (config.encoder, config.aux_encoder, fusion):
        if isinstance(backbone, TimmConfig) and backbone.pretrained:
            import timm

            if not timm.is_model(backbone.name):
                raise CosError(f"timm has no model named {backbone.name!r}.")
            pretrained_config = timm.get_pretrained_cfg(backbone.name)
            if not (pretrained_config and pretrained_config.hf_hub_id):
                raise CosError(f"timm has no weights for {backbone.name} on the Hub.")
            yield Repo(pretrained_config.hf_hub_id)


def verify_model(source: str | Path, download_encoder: bool = True) -> str:
    """Hash and load a model, and return a summary of the checks. Raise `CosError` if a check fails.

    Args:
        source: A registered model name, a path or a Hub id.
        download_encoder: If false and the encoder is not cached, check only the weight file.
    """
    location = resolve_source(source)
    directory = find_cached_snapshot(location) if isinstance(location, Repo) else location
    if directory and directory.is_dir():
        verify_snapshot(directory, location, rehash=True)
    path = find_model(source)
    if path.is_dir():
        return _verify_transformers_checkpoint(source, path)
    card = read_card(path)
    tensors, metadata = read_tensors(path)
    if DIGEST_KEY not in metadata:
        raise CosError(f"{path} is damaged: it has no {DIGEST_KEY} checksum.")
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise CosError(f"{path} is unusable: the tensor {name} is not finite.")
    summary = f"{card.preset}, format {card.format_version}, sha256 {metadata[DIGEST_KEY][:16]}"
    if not download_encoder and _is_encoder_missing(card.model):
        return f"{summary}; not loaded, because {ENCODER_NOT_DOWNLOADED}"
    if isinstance(card.model.encoder, DinoConfig):
        find_encoder(card.model.encoder, rehash=True)
    from cos_cli.weights.loading import load_network

    load_network(path)
    return summary


def _verify_transformers_checkpoint(source: str | Path, directory: Path) -> str:
    if not (directory / CONFIG_FILENAME).is_file():
        raise CosError(
            f"{source} contains weights of another architecture: it has no cos card and no {CONFIG_FILENAME}."
        )
    paths = list_weight_files(directory)
    tensor_count = sum(len(read_tensors(path)[0]) for path in paths)
    has_checksums = all(map(get_hub_sha256, paths))
    checksum_note = "matching the Hub's checksum" if has_checksums else "with no checksum to compare"
    return f"a transformers checkpoint of {tensor_count} tensors, {checksum_note}"
