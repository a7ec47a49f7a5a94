"""Safetensors files on disk: their digests, which are computed once per file, and their tensors."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from safetensors import SafetensorError, safe_open

from libfs.errors import LibfsError
from libfs.extractors import hub

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor


class _Summary(NamedTuple):
    """A file's SHA-256, with each tensor's SHA-256 and quick checksum."""

    digest: str
    tensor_digests: dict[str, str]
    checksums: dict[str, int]


class Checkpoint:
    """A network's weights, in one safetensors file or in several shards."""

    def __init__(self, files: Sequence[Path]) -> None:
        self.files = list(files)

    def __str__(self) -> str:
        return str(self.files[0] if len(self.files) == 1 else self.files[0].parent)

    @property
    def digest(self) -> str:
        """The file's SHA-256, or a digest of the shards' digests."""
        digests = [_summary_of(path).digest for path in self.files]
        return digests[0] if len(digests) == 1 else _digest_of_json(digests)

    @property
    def tensors_digest(self) -> str:
        """Equal for the same tensors, however they are ordered, annotated or split into files."""
        digests: dict[str, str] = {}
        for path in self.files:
            digests |= _summary_of(path).tensor_digests
        return _digest_of_json(digests)

    def check_intact(self) -> None:
        """Refuse a file of the hub cache that is not what the hub sent."""
        for path in self.files:
            if hub.promised_digest(path) not in (None, _summary_of(path).digest):
                raise _damaged(path, "they have changed since they were downloaded")

    def names(self) -> set[str]:
        """The names of the tensors."""
        names: set[str] = set()
        for path in self.files:
            with _opened(path) as file:
                names.update(file.keys())
        return names

    def read(self, prefixes: tuple[str, ...]) -> dict[str, "Tensor"]:
        """The tensors whose names start with one of `prefixes`. They may be views of the files."""
        state = {}
        for path in self.files:
            checksums = _summary_of(path).checksums
            with _opened(path) as file:
                for name in filter(lambda name: name.startswith(prefixes), file.keys()):
                    state[name] = file.get_tensor(name)
                    # A failing disk changes a file and not its dates, which the remembered digests go by.
                    if _checksum(state[name]) != checksums.get(name):
                        raise _damaged(path, f"{name} has changed")
        return state

    def read_rows(self, name: str, rows: Sequence[int]) -> "Tensor":
        """Some rows of a large tensor, without reading the others."""
        import torch

        path = next(path for path in self.files if name in _summary_of(path).checksums)
        with _opened(path) as file:
            table = file.get_slice(name)
            return torch.cat([table[row : row + 1] for row in rows])


def tensor_digest(tensor: "Tensor") -> str:
    """The SHA-256 of a dense CPU tensor's type, shape and values."""
    digest = hashlib.sha256(f"{tensor.dtype} {tuple(tensor.shape)}".encode())
    digest.update(_bytes_of(tensor).data)
    return digest.hexdigest()


def _summary_of(path: Path) -> _Summary:
    status = path.stat()
    version = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    return _remembered_summary(path.resolve(), version)


@lru_cache
def _remembered_summary(path: Path, version: tuple[int, ...]) -> _Summary:
    """Hashing a gigabyte takes seconds, so the result is kept beside the hub cache until the file changes."""
    from huggingface_hub import constants

    note = Path(constants.HF_ASSETS_CACHE) / "libfs" / "digests" / f"{_digest_of_json(str(path))}.json"
    with suppress(OSError, ValueError, TypeError, KeyError):
        remembered = json.loads(note.read_bytes())
        if tuple(remembered["version"]) == version:
            return _Summary(**remembered["summary"])
    summary = _summarise(path)
    with suppress(OSError):  # the note only saves time: one that is missing or half written is made again
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(json.dumps({"version": version, "summary": summary._asdict()}), "utf-8")
    return summary


def _summarise(path: Path) -> _Summary:
    tensor_digests, checksums = {}, {}
    with _opened(path) as file:
        for name in file.keys():  # noqa: SIM118
            tensor = file.get_tensor(name)
            tensor_digests[name] = tensor_digest(tensor)
            checksums[name] = _checksum(tensor)
    with path.open("rb") as stream:
        return _Summary(hashlib.file_digest(stream, "sha256").hexdigest(), tensor_digests, checksums)


def _checksum(tensor: "Tensor") -> int:
    """The sum of a tensor's words. It finds flipped bits and zeroed blocks, as fast as memory can be read."""
    word = f"u{tensor.element_size()}"
    return int(_bytes_of(tensor).view(word).sum(dtype=word))


def _bytes_of(tensor: "Tensor") -> "np.ndarray":
    import torch

    return tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy()


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except SafetensorError as error:
        raise _damaged(path, str(error)) from error


def _damaged(path: Path, reason: str) -> LibfsError:
    return LibfsError(f"the weights in {path} are damaged ({reason}). Delete {path.resolve()} and fetch them again.")


def _digest_of_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
