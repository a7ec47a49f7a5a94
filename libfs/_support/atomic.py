"""Output files that appear whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from libfs.errors import LibfsError

TEMPORARY_SUFFIX = ".libfs-tmp"


def check_output(path: str | os.PathLike[str]) -> None:
    """Refuse an output path that cannot be written, so that the refusal comes before the long work."""
    path = Path(path)
    if path.is_dir():
        raise LibfsError(f"cannot write {path}: it is a folder. Give a file name.")
    if not path.parent.is_dir():
        raise LibfsError(f"cannot write {path}: the folder {path.parent} does not exist.")
    if not _is_stream(path) and not os.access(path.resolve().parent, os.W_OK):
        raise LibfsError(f"cannot write {path}: the folder {path.parent} is read-only.")


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block ends without an error."""
    check_output(path)
    if _is_stream(Path(path)):
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}")
    try:
        with temporary.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        temporary.replace(target)
        _sync_folder(target.parent)
    except OSError as error:
        raise LibfsError(f"cannot write {path}: {error.strerror or error}.") from error
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: str | os.PathLike[str], data: bytes | memoryview) -> None:
    with atomic_write(path) as file:
        file.write(data)


def _is_stream(path: Path) -> bool:
    """Devices and pipes, such as /dev/null, must be written to and never replaced."""
    return path.is_char_device() or path.is_fifo()


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
