"""The one way in which libfs writes a file: whole or not at all, and over nothing but an earlier one of its kind."""

import errno
import io
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from libfs.errors import LibfsError

TEMPORARY_SUFFIX = ".libfs-tmp"


class OutputKind(NamedTuple):
    """A kind of file that libfs writes.

    `name` stands in messages, as in "a model". `recognises` is given a file that is not empty, and says whether libfs
    wrote it as this kind. To give a more exact reason than False does, it may raise a `refusal`.
    """

    name: str
    recognises: Callable[[Path], bool]


NEW_FILE = OutputKind("a file", lambda _: False)  # for names that must not be taken yet


def check_output(path: str | os.PathLike[str], kind: OutputKind, *, follow_link: bool = True) -> None:
    """Refuse what `write_output` would refuse, so that the refusal can come before the long work."""
    path = Path(path)
    with naming_output(path):
        if not _is_stream(path):
            _check_writable(path, _target_of(path, follow_link).parent)
            _check_replaceable(path, kind)


@contextmanager
def write_output(path: str | os.PathLike[str], kind: OutputKind, *, follow_link: bool = True) -> Iterator[BinaryIO]:
    """Yield a temporary file, which takes the place of `path` if the block ends without an error.

    If `path` is a link, the file that it leads to is replaced or, with `follow_link=False`, the link itself.
    """
    path = Path(path)
    check_output(path, kind, follow_link=follow_link)
    if _is_stream(path):
        with io.BufferedWriter(_OutputFile(path, "w", path)) as stream:
            yield stream
        return
    target = _target_of(path, follow_link).absolute()
    temporary = target.with_name(f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}")
    try:
        with io.BufferedRandom(_OutputFile(temporary, "x+", path)) as file:
            yield file
            with naming_output(path):
                _close_on_disk(file)
        with naming_output(path):
            _check_replaceable(path, kind)  # a person may have saved a file there in the meantime
            _rename(temporary, target)
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_bytes(path: str | os.PathLike[str], kind: OutputKind, data: bytes | memoryview) -> None:
    with write_output(path, kind) as file:
        file.write(data)


def refusal(path: Path, reason: str) -> LibfsError:
    return LibfsError(f"this would overwrite {path}, which {reason}. Choose another name, or delete it first.")


def first_bytes(path: Path, count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


@contextmanager
def naming_output(path: str | os.PathLike[str]) -> Iterator[None]:
    """Put the system's errors down to this output. The block must touch no other file."""
    try:
        yield
    except OSError as error:
        raise LibfsError(f"cannot write {path}: {error.strerror or error}.") from error


class _OutputFile(io.FileIO):
    """A file whose failures name the output, which tells them from those of the work that fills it."""

    def __init__(self, path: Path, mode: str, output: Path) -> None:
        self.output = output
        with naming_output(output):
            super().__init__(path, mode)

    def write(self, data: Any) -> int:
        with naming_output(self.output):
            return super().write(data)


def _is_stream(path: Path) -> bool:
    """Devices and pipes, such as /dev/null, must be written to and never replaced."""
    return path.is_char_device() or path.is_fifo()


def _target_of(path: Path, follow_link: bool) -> Path:
    return Path(os.path.realpath(path)) if follow_link and path.is_symlink() else path


def _check_writable(path: Path, folder: Path) -> None:
    if path.is_dir():
        raise LibfsError(f"cannot write {path}: it is a folder. Give a file name.")
    if not folder.is_dir():
        raise LibfsError(f"cannot write {path}: the folder {folder} does not exist.")
    if not os.access(folder, os.W_OK):
        raise LibfsError(f"cannot write {path}: the folder {folder} is read-only.")


def _check_replaceable(path: Path, kind: OutputKind) -> None:
    if not path.exists():
        return
    if not path.is_file():
        raise refusal(path, "is no ordinary file")
    if path.stat().st_size > 0 and not kind.recognises(path):
        raise refusal(path, f"libfs does not recognise as {kind.name} that it wrote")


def _close_on_disk(file: BinaryIO) -> None:
    file.flush()
    try:
        os.fsync(file.fileno())
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):  # some shares have no fsync
            raise
    file.close()


def _rename(temporary: Path, target: Path) -> None:
    """Only the rename must succeed. Shares may refuse permissions, and Windows opens no folder."""
    with suppress(OSError):
        shutil.copymode(target, temporary)
    temporary.replace(target)
    with suppress(OSError):
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
