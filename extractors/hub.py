"""Files of Hugging Face repositories: in the hub client's cache, or by download."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from libfs._support.torch_settings import SharedChange

MAIN = "main"
# A smaller download takes no time, and goes without a word.
_NOTABLE_BYTES = 10**5
_NOT_FOUND = 404


class DownloadError(Exception):
    """A file could not be downloaded. `is_absent` means that the hub answered, and has no such file."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(type(cause).__name__)
        response = getattr(cause, "response", None)
        self.is_absent = getattr(response, "status_code", None) == _NOT_FOUND


def snapshots(repository: str, revision: str = "") -> list[Path]:
    """The repository's folders in the cache, each named by its commit: `revision`, then main, then the newest."""
    from huggingface_hub import constants

    root = Path(constants.HF_HUB_CACHE) / f"models--{repository.replace('/', '--')}"
    pointer = root / "refs" / MAIN
    main = pointer.read_text("utf-8").strip() if pointer.is_file() else ""
    folders = [folder for folder in root.glob("snapshots/*") if folder.is_dir()]
    return sorted(folders, key=lambda folder: (folder.name != revision, folder.name != main, -folder.stat().st_mtime))


def cached_file(repository: str, name: str, revision: str = "") -> Path | None:
    """The file in the first of `snapshots` that has it. The network is not used."""
    for folder in snapshots(repository, revision):
        if (folder / name).is_file():
            return folder / name
    return None


def download(repository: str, name: str, revision: str = "") -> Path:
    """Download a file at `revision`, or at main from a mirror that lacks that revision.

    Its size goes to standard error first. Any failure is a `DownloadError`.
    """
    from huggingface_hub.errors import HfHubHTTPError

    try:
        with _WITHOUT_USAGE_REPORTS:
            try:
                return _download(repository, name, revision or MAIN)
            except HfHubHTTPError:
                if not revision:
                    raise
                return _download(repository, name, MAIN)
    except Exception as error:  # the hub client lets its HTTP library's own errors through
        raise DownloadError(error) from error


def download_first(repository: str, names: tuple[str, ...], revision: str = "") -> Path:
    """Download the first of these files that the repository has."""
    for name in names[:-1]:
        try:
            return download(repository, name, revision)
        except DownloadError as error:
            if not error.is_absent:
                raise
    return download(repository, names[-1], revision)


def promised_digest(path: Path) -> str | None:
    """The SHA-256 that the hub gave for a cached file. The cache links each large file to a blob of that name."""
    blob = path.readlink().name if path.is_symlink() else ""
    return blob if len(blob) == 64 else None


def _download(repository: str, name: str, revision: str) -> Path:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    # This fails at once offline, where a download would retry.
    found = get_hf_file_metadata(hf_hub_url(repository, name, revision=revision))
    is_cached = any(folder.name == found.commit_hash and (folder / name).is_file() for folder in snapshots(repository))
    if not is_cached and found.size and found.size >= _NOTABLE_BYTES:
        print(f"Downloading {name} of {repository}: {found.size / 1e6:,.1f} MB.", file=sys.stderr, flush=True)
    return Path(hf_hub_download(repository, name, revision=revision))


@contextmanager
def _without_usage_reports() -> Iterator[None]:
    """The hub client reads its environment variable once, on import, which may have been before libfs's."""
    from huggingface_hub import constants

    before = constants.HF_HUB_DISABLE_TELEMETRY
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = before


_WITHOUT_USAGE_REPORTS = SharedChange(_without_usage_reports)
