"""One shard: an immutable HDF5 file of keys, rows and a checksum that ties each row to its key."""

import io
import re
import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from libfs._support.outputs import NEW_FILE, write_bytes

FORMAT_VERSION = 1
KEY_BYTES = 32
# From HDF5 1.10 on, a file's own structure carries checksums too.
HDF5_VERSIONS = ("v110", "v110")
_NAME = re.compile(r"shard-[0-9a-f]{32}\.h5")
_CHUNK_BYTES = 2**16


class DamagedShardError(Exception):
    pass


def is_shard(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def key_array(keys: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(keys), np.uint8).reshape(len(keys), KEY_BYTES)


def write_shard(folder: Path, keys: np.ndarray, rows: np.ndarray, description: str) -> Path:
    """Publish uint8 `keys` [n, 32] and `rows` [n, d] under a new name. The folder's name is the fingerprint."""
    buffer = io.BytesIO()  # HDF5 crashes the process when one of its own writes fails
    with h5py.File(buffer, "w", libver=HDF5_VERSIONS) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["fingerprint"] = np.bytes_(folder.name)
        file.attrs["description"] = np.bytes_(description)
        for name, data in [("keys", keys), ("features", rows), ("checksums", _checksums(folder, keys, rows))]:
            chunk = min(len(data), max(1, _CHUNK_BYTES // data[0].nbytes))
            file.create_dataset(name, data=data, chunks=(chunk, *data.shape[1:]), fletcher32=True)
    path = folder / f"shard-{uuid.uuid4().hex}.h5"
    write_bytes(path, NEW_FILE, buffer.getbuffer())
    return path


def read_keys(path: Path) -> np.ndarray:
    with _opened(path) as file:
        return file["keys"][:]


def read_summary(path: Path) -> tuple[str, int]:
    """The description and the number of rows."""
    with _opened(path) as file:
        return file.attrs["description"].decode(), len(file["keys"])


def read_rows(path: Path, positions: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The rows at increasing `positions`, checked to be the ones that were stored under `keys`."""
    with _opened(path) as file:
        features = file["features"]
        runs = np.split(positions, np.flatnonzero(np.diff(positions) > features.chunks[0]) + 1)
        rows = np.concatenate([features[run[0] : run[-1] + 1][run - run[0]] for run in runs])
        stored = file["checksums"][positions[0] : positions[-1] + 1][positions - positions[0]]
    _check(path, keys, rows, stored)
    return rows


def read_whole(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """All keys and rows, checked."""
    with _opened(path) as file:
        keys, rows, stored = (file[name][:] for name in ("keys", "features", "checksums"))
    _check(path, keys, rows, stored)
    return keys, rows


def _check(path: Path, keys: np.ndarray, rows: np.ndarray, stored: np.ndarray) -> None:
    if not len(keys) == len(rows) == len(stored) or not np.array_equal(stored, _checksums(path.parent, keys, rows)):
        raise DamagedShardError("its checksums do not match")


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError, RuntimeError, ValueError, TypeError, IndexError) as error:
        if getattr(error, "errno", None):  # the system's refusal says nothing about the contents
            raise
        raise DamagedShardError("HDF5 cannot read it") from error


def _checksums(folder: Path, keys: np.ndarray, rows: np.ndarray) -> np.ndarray:
    seed = zlib.crc32(folder.name.encode())
    pairs = zip(np.ascontiguousarray(keys), np.ascontiguousarray(rows))
    return np.array([zlib.crc32(row, zlib.crc32(key, seed)) for key, row in pairs], dtype=np.uint32)
