"""The portable feature file: one HDF5 file of features, paths, labels and where they came from."""

import hashlib
import io
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import h5py
import numpy as np

from libfs._support.outputs import OutputKind, naming_output, write_output
from libfs.cache.shards import HDF5_VERSIONS, key_array
from libfs.errors import LibfsError

FORMAT = "libfs-features"
FORMAT_VERSION = 2
_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_CHUNK_BYTES = 2**19
_READ_BYTES = 2**25


class StoredRows(NamedTuple):
    """Images with their features. An image without a label has the label ""."""

    paths: list[str]
    labels: list[str]
    keys: list[bytes]
    features: np.ndarray
    boxes: np.ndarray | None = None  # [n, 4], with zeros for a whole image


class StoredViews(NamedTuple):
    """The `features` [k, views, d] of the views called `names`, for the rows that have the content `keys`."""

    names: list[str]
    keys: list[bytes]
    features: np.ndarray


@dataclass(frozen=True, eq=False)
class FeatureFile:
    """Everything in a feature file but the features, which `reader` gives."""

    path: Path
    metadata: dict[str, Any]
    paths: list[str]
    labels: list[str]
    keys: list[bytes]
    attachments: dict[str, bytes]
    boxes: np.ndarray | None

    def read_views(self) -> StoredViews | None:
        if not (described := self.metadata.get("views")):
            return None
        with _opened(self.path) as file:
            arrays = {name: file[name][:] for name in ("view_keys", "view_features")}
        if _digest(arrays) != described["sha256"]:
            raise _damaged(self.path)
        return StoredViews(described["names"], [bytes(key) for key in arrays["view_keys"]], arrays["view_features"])

    @contextmanager
    def reader(self) -> Iterator["RowReader"]:
        """Damage raises, at the latest when the block ends."""
        with _opened(self.path) as file:
            reader = RowReader(file["features"])
            yield reader
            if reader.final_digest() != self.metadata["features_sha256"]:
                raise _damaged(self.path)


class RowReader:
    """Reads any rows. It digests the whole array on the way, so that rows that come in order are read just once."""

    def __init__(self, features: h5py.Dataset) -> None:
        self.features = features
        self.step = max(1, _READ_BYTES // (features.shape[1] * features.dtype.itemsize))
        self.digest = hashlib.sha256()
        self.digested = 0

    def read(self, numbers: np.ndarray) -> np.ndarray:
        if np.array_equal(numbers, self.digested + np.arange(len(numbers))):
            return self._next(len(numbers))
        rows = np.empty((len(numbers), self.features.shape[1]), self.features.dtype)
        if (passed := numbers < self.digested).any():
            distinct, places = np.unique(numbers[passed], return_inverse=True)
            rows[passed] = self.features[distinct][places]
        while (start := self.digested) <= numbers.max():
            batch = self._next(min(self.step, numbers.max() + 1 - start))
            inside = (start <= numbers) & (numbers < self.digested)
            rows[inside] = batch[numbers[inside] - start]
        return rows

    def final_digest(self) -> str:
        while self.digested < len(self.features):
            self._next(self.step)
        return self.digest.hexdigest()

    def _next(self, count: int) -> np.ndarray:
        batch = self.features[self.digested : self.digested + count]
        self.digest.update(batch)
        self.digested += count
        return batch


def is_hdf5(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_SIGNATURE)) == _SIGNATURE


def _is_feature_file(path: Path) -> bool:
    try:
        with _opened(path) as file:
            return _has_format(file)
    except LibfsError:
        return False


def _has_format(file: h5py.File) -> bool:
    return str(file.attrs.get("format")) == str(np.bytes_(FORMAT))


FEATURE_FILE = OutputKind("a feature file", _is_feature_file)


def write_feature_file(
    path: str | os.PathLike[str],
    batches: Iterable[StoredRows],
    metadata: dict[str, Any],
    attachments: Mapping[str, bytes],
    finish: Callable[[], tuple[StoredViews | None, dict[str, Any]]] = lambda: (None, {}),
) -> int:
    """Stream at least one row into a new file, and return the count.

    `attachments` are stored by name. `finish` is called after the last batch, and gives any views and more metadata.
    """
    boxes: list[np.ndarray] = []
    paths: list[str] = []
    labels: list[str] = []
    keys: list[bytes] = []
    digest = hashlib.sha256()
    with write_output(path, FEATURE_FILE) as target:
        guarded = _DeferredErrors(target, path)
        try:
            with h5py.File(guarded, "w", libver=HDF5_VERSIONS) as file:
                for batch in batches:
                    _append(file, batch.features)
                    guarded.raise_error()
                    digest.update(np.ascontiguousarray(batch.features).data)
                    paths += batch.paths
                    labels += batch.labels
                    keys += batch.keys
                    if batch.boxes is not None:
                        boxes.append(batch.boxes)
                views, more_metadata = finish()
                metadata = metadata | more_metadata
                if views:
                    metadata["views"] = _write_views(file, views)
                index = {
                    "paths": _to_text(paths),
                    "labels": _to_text(labels),
                    "keys": key_array(keys),
                }
                if boxes:
                    index["boxes"] = np.concatenate(boxes)
                index |= {f"attachments/{name}": np.frombuffer(data, np.uint8) for name, data in attachments.items()}
                index["metadata"] = _to_text([json.dumps(metadata | {"features_sha256": digest.hexdigest()})])
                for name, data in index.items():
                    file.create_dataset(name, data=data, fletcher32=True)
                file.attrs["format"] = np.bytes_(FORMAT)
                file.attrs["format_version"] = FORMAT_VERSION
                file.attrs["index_sha256"] = np.bytes_(_digest(index))
        finally:
            guarded.raise_error()
    return len(paths)


def open_feature_file(path: str | os.PathLike[str]) -> FeatureFile:
    path = Path(path)
    if not path.is_file():
        raise LibfsError(f"the feature file {path} does not exist.")
    foreign = LibfsError(f"{path} is not a libfs feature file. Write one with `libfs extract -o`.")
    if not is_hdf5(path):
        raise foreign
    with _opened(path) as file:
        if not _has_format(file):
            raise foreign
        if (version := int(file.attrs["format_version"])) > FORMAT_VERSION:
            raise LibfsError(f"{path} has format version {version}, from a newer libfs. Upgrade libfs to read it.")
        attached = [f"attachments/{name}" for name in file.get("attachments", ())]
        index = {name: file[name][:] for name in ("paths", "labels", "keys", "metadata", *attached)}
        if "boxes" in file:
            index["boxes"] = file["boxes"][:]
        if _digest(index) != file.attrs["index_sha256"].decode():
            raise _damaged(path)
    return FeatureFile(
        path,
        json.loads(index["metadata"][0]),
        _from_text(index["paths"]),
        _from_text(index["labels"]),
        [bytes(key) for key in index["keys"]],
        {name.partition("/")[2]: index[name].tobytes() for name in attached},
        index.get("boxes"),
    )


class _DeferredErrors(io.RawIOBase):
    """HDF5 crashes the process after a failed write, so it is never told of one."""

    def __init__(self, file: BinaryIO, path: str | os.PathLike[str]) -> None:
        self.path = path
        self.file = open(file.fileno(), "r+b", buffering=0, closefd=False)  # noqa: SIM115
        self.error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        try:
            while rest and not self.error:
                rest = rest[self.file.write(rest) :]
        except OSError as error:
            self.error = error.with_traceback(None)
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return self.file.truncate(size)
        except OSError as error:
            self.error = self.error or error.with_traceback(None)
            return size or 0

    def readinto(self, buffer: Any) -> int:
        return self.file.readinto(buffer)

    def seek(self, offset: int, whence: int = 0) -> int:
        return self.file.seek(offset, whence)

    def raise_error(self) -> None:
        if self.error:
            with naming_output(self.path):
                raise self.error


def _append(file: h5py.File, rows: np.ndarray) -> None:
    if "features" not in file:
        width = rows.shape[1]
        chunk = (max(1, min(len(rows), _CHUNK_BYTES // (width * rows.itemsize))), width)
        file.create_dataset("features", (0, width), rows.dtype, maxshape=(None, width), chunks=chunk, fletcher32=True)
    features = file["features"]
    start = len(features)
    features.resize(start + len(rows), axis=0)
    features[start:] = rows


def _write_views(file: h5py.File, views: StoredViews) -> dict[str, Any]:
    """Returns their entry in the metadata."""
    arrays = {"view_keys": key_array(views.keys), "view_features": views.features}
    for name, data in arrays.items():
        file.create_dataset(name, data=data, fletcher32=True)
    return {"names": views.names, "sha256": _digest(arrays)}


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except LibfsError:
        raise
    except (OSError, KeyError, RuntimeError, ValueError, TypeError) as error:
        raise _damaged(path) from error


def _damaged(path: Path) -> LibfsError:
    return LibfsError(f"the feature file {path} is damaged. Copy or extract it again.")


def _to_text(strings: Sequence[str]) -> np.ndarray:
    """Fixed-width UTF-8, which HDF5 can checksum. File names that are not UTF-8 keep their own bytes."""
    encoded = [string.encode("utf-8", "surrogateescape") for string in strings]
    return np.array(encoded, dtype=h5py.string_dtype("utf-8", max(1, *map(len, encoded))))


def _from_text(array: np.ndarray) -> list[str]:
    return [value.decode("utf-8", "surrogateescape") for value in array.tolist()]


def _digest(index: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name in sorted(index):
        digest.update(index[name].tobytes())
    return digest.hexdigest()
