"""A last column for CSV and JSON Lines, which shows whether anybody has edited the file since libfs wrote it.

Every row holds `below` in that column, except the last, which holds the file's kind and a digest of all that comes
before it: `predictions-3fa9c2d1e0ab`. So a file whose last rows were cut off has no digest at all.
"""

import codecs
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from libfs._support.outputs import OutputKind, first_bytes, refusal

CHECK_COLUMN = "libfs_check"
PLACEHOLDER = "below"
EDITED = "has been edited, or saved by another program, since libfs wrote it"

_ENDING = re.compile(rb'[,"](?P<kind>[a-z]+)-(?P<digest>[0-9a-f]{12})("})?\s*\Z')
_UNCHECKED = (b"path,label,confidence", b"path,label,guess,", b'{"path": ')
_ENDING_BYTES = 256
_READ_BYTES = 2**20


class Digest:
    """Blind to the kind of line ending, which Git and some transfers change on the way to another machine."""

    def __init__(self, data: bytes = b"") -> None:
        self._hash = hashlib.sha256()
        self.add(data)

    def add(self, data: bytes) -> None:
        self._hash.update(data.replace(b"\r", b""))

    def short(self) -> bytes:
        return self._hash.hexdigest()[:12].encode()


class CheckedWriter:
    """Passes on rows that end in the placeholder, and puts the digest in the last one."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write = write
        self._digest = Digest()
        self._last_line = b""

    def write(self, lines: bytes) -> None:
        """`lines` ends in a line break."""
        last_start = lines.rfind(b"\n", 0, -1) + 1
        ready = self._last_line + lines[:last_start]
        self._last_line = lines[last_start:]
        self._digest.add(ready)
        self._write(ready)

    def finish(self, kind: str) -> None:
        """`kind` is one word in lower case."""
        cells, _, line_end = self._last_line.rpartition(PLACEHOLDER.encode())
        before_digest = cells + f"{kind}-".encode()
        self._digest.add(before_digest)
        self._write(before_digest + self._digest.short() + line_end)


def checked_kind(name: str, *also_replaces: str) -> OutputKind:
    """The files that a `CheckedWriter` finished as `name`, or as one of the further kinds, and that nobody edited."""

    def recognises(path: Path) -> bool:
        kind = _unedited_kind(path)
        if kind is None and first_bytes(path, 64).removeprefix(codecs.BOM_UTF8).startswith(_UNCHECKED):
            raise refusal(path, f"may hold corrections: like all files of libfs 0.1.0, it has no `{CHECK_COLUMN}`")
        if kind not in (None, name, *also_replaces):
            raise refusal(path, f"holds {kind}, not {name}")
        return kind is not None

    return OutputKind(name, recognises)


def _unedited_kind(path: Path) -> str | None:
    """The kind that the file was finished as, or None if it has no check. An edited file raises a `refusal`."""
    with path.open("rb") as file:
        ending_start = file.seek(max(0, os.fstat(file.fileno()).st_size - _ENDING_BYTES))
        ending = _ENDING.search(file.read())
        if ending:
            file.seek(0)
            if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
                file.seek(0)
            digest_start = ending_start + ending.start("digest")
            digest = Digest()
            while data := file.read(min(_READ_BYTES, digest_start - file.tell())):
                digest.add(data)
            if digest.short() == ending["digest"]:
                return ending["kind"].decode()
    if CHECK_COLUMN.encode() in first_bytes(path, _READ_BYTES):
        raise refusal(path, EDITED)
    return None
