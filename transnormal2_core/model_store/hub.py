"""Downloading models from the Hugging Face hub, after reporting their size and licence and checking the disk."""

import contextlib
import logging
import shutil
import subprocess
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import filelock
import huggingface_hub
from huggingface_hub import constants, errors, utils
from huggingface_hub.file_download import repo_folder_name

from ..errors import UserError
from ..runtime.system import GB
from .catalog import LICENCES

logger = logging.getLogger(__name__)

_CONNECTION_ERRORS = (
    errors.OfflineModeIsEnabled,
    errors.LocalEntryNotFoundError,
    errors.DryRunError,
    utils.httpx.TransportError,
)
_METADATA_TIMEOUT_SECONDS = 20
_MAX_TIMEOUT_SECONDS = 86_400


def get_login_command() -> str:
    """Return the command with the full path of `hf`, since the engine's environment is not on the user's PATH."""
    program = str(Path(sysconfig.get_path("scripts"), "hf"))
    return f"{subprocess.list2cmdline([program])} auth login"


def fetch_files(source: str, patterns: Sequence[str]) -> Path:
    """Return a directory that contains those files of `source` that match the glob `patterns`.

    `source` is a hub id, or a local directory, which is returned as it is. Once the files are in the hub's cache, no
    network request is made.
    """
    local_directory = Path(source).expanduser()
    if local_directory.is_dir():
        return local_directory
    with _translate_errors(source):
        utils.validate_repo_id(source)
        _remove_abandoned_downloads({source, *LICENCES})
        if is_downloaded(source, patterns):
            return _find_cached_snapshot(source, patterns)
        _limit_timeouts()
        try:
            info = huggingface_hub.model_info(source, timeout=_METADATA_TIMEOUT_SECONDS)
        except _CONNECTION_ERRORS:  # Another program may have cached the files without the repository's listing.
            return _find_cached_snapshot(source, patterns)
        if info.gated:
            huggingface_hub.auth_check(source)
        licence = LICENCES.get(source) or getattr(info.card_data, "license", None) or "not stated"
        return _download_files(source, patterns, licence)


def is_downloaded(repository: str, patterns: Sequence[str]) -> bool:
    """Return whether the hub's cache has the listing of `repository` and every file that matches `patterns`."""
    try:
        huggingface_hub.get_cached_repo_tree(repository)  # Without it, an incomplete snapshot would be accepted.
        _find_cached_snapshot(repository, patterns)
    except (errors.CachedRepoTreeNotFoundError, errors.LocalEntryNotFoundError):
        return False
    return True


def _find_cached_snapshot(repository: str, patterns: Sequence[str]) -> Path:
    return Path(huggingface_hub.snapshot_download(repository, allow_patterns=list(patterns), local_files_only=True))


def _download_files(repository: str, patterns: Sequence[str], licence: str) -> Path:
    with utils.disable_progress_bars():
        files = huggingface_hub.snapshot_download(repository, allow_patterns=list(patterns), dry_run=True)
    if file_sizes := [file.file_size or 0 for file in files if file.will_download]:
        total_bytes = sum(file_sizes)
        amount = f"{total_bytes / GB:.2f} GB" if total_bytes else f"{len(file_sizes)} files"  # Mirrors may omit sizes.
        logger.info("Downloading %s of %s. Licence: %s.", amount, repository, licence)
        _check_disk_space(total_bytes)
    return Path(huggingface_hub.snapshot_download(repository, allow_patterns=list(patterns)))


def _limit_timeouts() -> None:
    """Cap the timeouts from the environment. The hub's HTTP client raises OverflowError above epoll's 24 days."""
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _MAX_TIMEOUT_SECONDS)


def _check_disk_space(required_bytes: int) -> None:
    cache_directory = Path(constants.HF_HUB_CACHE)
    cache_directory.mkdir(parents=True, exist_ok=True)
    free_bytes = shutil.disk_usage(cache_directory).free
    if required_bytes > free_bytes:
        raise UserError(
            f"{cache_directory} has {free_bytes / GB:.1f} GB free, and the download needs {required_bytes / GB:.1f} "
            "GB. Set HF_HOME to a larger disk."
        )


def _remove_abandoned_downloads(repositories: Iterable[str]) -> None:
    """Delete the partial files of killed downloads, which the hub's client neither resumes nor removes."""
    cache_directory = Path(constants.HF_HUB_CACHE)
    for repository in repositories:
        name = repo_folder_name(repo_id=repository, repo_type="model")
        for path in (cache_directory / name).glob("blobs/*.incomplete"):
            etag = path.name.partition(".")[0]
            # A running download holds this lock, and filelock's timeout is an OSError.
            lock = filelock.FileLock(cache_directory / ".locks" / name / f"{etag}.lock", timeout=0)
            with contextlib.suppress(OSError), lock:
                path.unlink()


@contextlib.contextmanager
def _translate_errors(repository: str) -> Iterator[None]:
    """Convert the hub client's exceptions to `UserError`s that say how to get access."""
    page = f"https://huggingface.co/{repository}"
    login = f"run `{get_login_command()}`, or set HF_TOKEN to a token that may read it"
    try:
        yield
    except errors.GatedRepoError as error:
        cause = "Your token has no access yet" if huggingface_hub.get_token() else "No token was found"
        raise UserError(f"{repository} is gated. {cause}: accept its licence at {page}, then {login}.") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise UserError(
            f"'{repository}' is neither a directory nor a model on the hub. If it is private, {login}."
        ) from error
    except errors.HfHubHTTPError as error:
        raise UserError(f"The hub refused {repository}: {error}\nCheck your access at {page}, or try later.") from error
    except _CONNECTION_ERRORS as error:
        raise UserError(
            f"{repository} is not on this machine, and the hub cannot be reached ({error}). Go online and run the "
            "command again, which keeps the files that are complete, or give the path of a copied directory."
        ) from error
