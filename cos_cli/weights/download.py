"""Downloads from the Hub, and the translation of its errors into user messages."""

import logging
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from huggingface_hub import (
    HfFileMetadata,
    constants,
    errors,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
)
from huggingface_hub.utils import (
    are_progress_bars_disabled,
    disable_progress_bars,
    enable_progress_bars,
    httpx,
)

from cos_cli.errors import CosError
from cos_cli.files.atomic import write_bytes
from cos_cli.files.digests import compute_sha256
from cos_cli.weights.cache import (
    SHARD_INDEX_FILENAME,
    WEIGHTS_FILENAME,
    HubError,
    Repo,
    TransientHubError,
    get_ref_path,
    list_weight_files,
)
from cos_cli.weights.checksums import SHA256_PATTERN

# Much larger timeouts raise OverflowError in the socket's connect call.
MAX_TIMEOUT_SECONDS = 24 * 60 * 60
SERVER_ERROR_DELAYS_SECONDS = (1, 2, 4, 8, 8)
CHECKSUM_ATTEMPTS = 2


def download_snapshot(repo: Repo, optional_filenames: Sequence[str] = (), commit_hash: str = "") -> Path:
    """Update the cached weights of `repo`, replace damaged files, and return the snapshot directory.

    `snapshot_download` and `hf_hub_download` are not called with a branch name, because they move the cached
    ref before the transfer and return the previous files if the Hub fails. Here the ref moves last, so that
    a failed update is an error and leaves the previous commit in use.

    Args:
        repo: The repository and revision.
        optional_filenames: Other files to download if the repository has them.
        commit_hash: The commit of `repo.revision`, if the caller knows it.
    """
    with translate_hub_errors(f"download {repo}"):
        for filename in (WEIGHTS_FILENAME, SHARD_INDEX_FILENAME):
            if metadata := _fetch_metadata(Repo(repo.id, commit_hash or repo.revision), filename):
                break
        else:
            raise HubError(
                f"Cannot download {repo}: the repository has no {WEIGHTS_FILENAME}, and cos reads no pickles."
            )
        pinned_repo = Repo(repo.id, str(metadata.commit_hash))
        # The weights come last, because their presence marks a snapshot as complete.
        for optional_filename in optional_filenames:
            if optional_metadata := _fetch_metadata(pinned_repo, optional_filename):
                _download_verified_file(pinned_repo, optional_filename, optional_metadata)
        snapshot = _download_verified_file(pinned_repo, filename, metadata).parent
        for shard in list_weight_files(snapshot) if filename == SHARD_INDEX_FILENAME else ():
            if (shard_metadata := _fetch_metadata(pinned_repo, shard.name)) is None:
                raise HubError(f"Cannot download {repo}: the shard {shard.name} is not in the repository.")
            _download_verified_file(pinned_repo, shard.name, shard_metadata)
    if repo != pinned_repo:
        _update_ref(repo, pinned_repo.revision)
    return snapshot


def _update_ref(repo: Repo, commit_hash: str) -> None:
    ref_path = get_ref_path(repo)
    try:
        if not ref_path.is_file() or ref_path.read_text() != commit_hash:
            write_bytes(ref_path, commit_hash.encode())
    except OSError as error:
        raise CosError(f"Cannot update {repo}: writing {ref_path} failed ({error.strerror}).") from error


def _fetch_metadata(repo: Repo, filename: str) -> HfFileMetadata | None:
    """Return the commit hash and ETag of `filename`, or None if `repo` has no such file."""
    url = hf_hub_url(repo.id, filename, revision=repo.revision)
    try:
        metadata = get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT, retry_on_errors=True)
    except errors.RepositoryNotFoundError, errors.RevisionNotFoundError:
        raise
    except errors.HfHubHTTPError as error:
        if error.response.status_code == 404:
            return None
        raise
    if metadata.commit_hash is None:
        raise errors.FileMetadataError
    return metadata


def _download_verified_file(repo: Repo, filename: str, metadata: HfFileMetadata) -> Path:
    """Download `filename` and compare its SHA-256 with the ETag. huggingface-hub checks only the size."""
    for _ in range(CHECKSUM_ATTEMPTS):
        path = _download_file(repo, filename)
        # Only the ETag of a large file is a SHA-256.
        if not SHA256_PATTERN.fullmatch(metadata.etag or "") or compute_sha256(path) == metadata.etag:
            return path
        path.resolve().unlink()
        path.unlink(missing_ok=True)
    raise TransientHubError(f"Cannot download {repo.id}: {filename} does not match its checksum.")


def _download_file(repo: Repo, filename: str) -> Path:
    """Call `hf_hub_download`, which retries every transient failure except HTTP 5xx on the GET request."""
    for delay_seconds in SERVER_ERROR_DELAYS_SECONDS:
        try:
            return Path(hf_hub_download(repo.id, filename, revision=repo.revision))
        except errors.HfHubHTTPError as error:
            if error.response.status_code < 500:
                raise
            time.sleep(delay_seconds)
    return Path(hf_hub_download(repo.id, filename, revision=repo.revision))


@contextmanager
def translate_hub_errors(action: str) -> Iterator[None]:
    """Run Hub requests, and raise their failure as a `CosError` of the form "Cannot `action`: reason"."""
    try:
        with _cap_timeouts(), _suppress_hub_logging():
            yield
    except errors.HFValidationError as error:
        raise CosError(f"Cannot {action}: {error}") from error
    except (httpx.HTTPError, httpx.InvalidURL, OSError, RuntimeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise  # A local file system error.
        error_type = TransientHubError if _is_transient(error) else HubError
        raise error_type(f"Cannot {action}: {_describe_error(error)}.") from error


@contextmanager
def _cap_timeouts() -> Iterator[None]:
    """Limit the timeout constants to `MAX_TIMEOUT_SECONDS`. They override the library's timeout arguments."""
    with ExitStack() as stack:
        for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
            timeout = getattr(constants, name)
            stack.callback(setattr, constants, name, timeout)
            setattr(constants, name, min(timeout, MAX_TIMEOUT_SECONDS))
        yield


@contextmanager
def _suppress_hub_logging() -> Iterator[None]:
    """Hide retry warnings and progress bars, unless stderr is a terminal or the user configured them."""
    with ExitStack() as stack:
        if not sys.stderr.isatty():
            hub_logger = logging.getLogger("huggingface_hub")
            if hub_logger.level == logging.WARNING:
                stack.callback(hub_logger.setLevel, logging.WARNING)
                hub_logger.setLevel(logging.ERROR)
            if constants.HF_HUB_DISABLE_PROGRESS_BARS is None and not are_progress_bars_disabled():
                stack.callback(enable_progress_bars)
                disable_progress_bars()
        yield


def _is_transient(error: BaseException) -> bool:
    """Return False if `error` means that the Hub is offline, unreachable or denies the request."""
    match error:
        case errors.LocalEntryNotFoundError() if error.__cause__:
            return _is_transient(error.__cause__)
        case errors.HfHubHTTPError():
            return error.response.status_code in (408, 429) or error.response.status_code >= 500
    connection_errors = httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError
    configuration_errors = httpx.UnsupportedProtocol, httpx.InvalidURL, errors.FileMetadataError
    return not isinstance(error, (errors.OfflineModeIsEnabled, *connection_errors, *configuration_errors))


def _describe_error(error: BaseException) -> str:
    match error:
        case errors.LocalEntryNotFoundError() if error.__cause__:
            return _describe_error(error.__cause__)
        case errors.OfflineModeIsEnabled():
            return "offline mode is enabled (HF_HUB_OFFLINE)"
        case errors.GatedRepoError():
            return "the repository is gated; accept its terms on the Hub, then run `hf auth login`"
        case errors.RepositoryNotFoundError():
            return "the Hub has no such repository, or it is private and needs `hf auth login` or HF_TOKEN"
        case errors.RevisionNotFoundError():
            return "the repository has no such revision"
        case errors.HfHubHTTPError():
            status_code = error.response.status_code
            outcome = "failed" if status_code >= 500 else "rejected the request"
            detail = f", {error.server_message}" if error.server_message else ""
            return f"the Hub {outcome} (HTTP {status_code}{detail})"
        case httpx.TimeoutException():
            return "the request timed out (see HF_HUB_ETAG_TIMEOUT and HF_HUB_DOWNLOAD_TIMEOUT)"
        case httpx.ConnectError() | httpx.ProxyError() | httpx.UnsupportedProtocol() | httpx.InvalidURL():
            return f"the Hub is unreachable ({error})"
        case errors.FileMetadataError():
            return "the response is not from a Hub server; check HF_ENDPOINT and the proxy settings"
    return "the transfer was interrupted; run the command again"
