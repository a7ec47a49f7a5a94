"""Rows by key for one fingerprint: a folder of shards that many processes may share without locks."""

import os
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from libfs._support.outputs import TEMPORARY_SUFFIX
from libfs.cache import shards
from libfs.cache.shards import key_array
from libfs.errors import LibfsError, LibfsWarning

SHARD_BYTES = 2**26
FLUSH_SECONDS = 2.0
# In place of a fingerprint: the store whose rows say what a file holds, by its path, size and times.
FILE_TRAITS = "file-traits"
_SMALL_SHARDS_TO_MERGE = 16
_TINY_SHARD_BYTES = 2**15
_ABANDONED_SECONDS = 3600
_MOST_IDLE = 32
_idle: dict[tuple[Path, str], "RowStore"] = {}


def default_cache_folder() -> Path:
    return Path(os.environ.get("LIBFS_CACHE") or user_cache_path("libfs"))


class RowStore:
    """A dictionary from 32-byte keys to rows. `put` buffers, and `flush` makes the rows durable.

    Memory holds 16 bytes per row: the first 8 bytes of each key, sorted, with its shard and position.
    """

    def __init__(self, root: Path, fingerprint: str, description: str = "{}") -> None:
        self.folder = root / f"v{shards.FORMAT_VERSION}" / fingerprint
        self.description = description
        self._pending: dict[bytes, np.ndarray] = {}
        self._pending_since = 0.0
        self.met_faults = False
        self._names: dict[int, str] = {}  # of the indexed shards, by the numbers in `_places`
        self._written: dict[str, tuple[np.ndarray, np.ndarray]] = {}  # tiny shards, which will soon be merged
        self._prefixes = np.empty(0, np.uint64)
        self._places = np.empty((0, 2), np.int32)
        self.refresh()

    def read(self, keys: Sequence[bytes]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows that are present and intact, a shard at a time: their positions in `keys`, and the rows."""
        missing = np.ones(len(keys), bool)
        if buffered := [number for number, key in enumerate(keys) if key in self._pending]:
            missing[buffered] = False
            yield np.array(buffered), np.stack([self._pending[keys[number]] for number in buffered])
        wanted = key_array(keys)
        while missing.any():
            failed: list[int] = []
            for shard, numbers, positions in self._locate(wanted, np.flatnonzero(missing)):
                rows = None
                with self._skipping_bad(path := self.folder / self._names[shard]):
                    rows = shards.read_rows(path, positions, wanted[numbers])
                if rows is None:
                    failed.append(shard)
                else:
                    missing[numbers] = False
                    yield numbers, rows
            if not failed:
                return
            self._forget(failed)
            self.refresh()  # a shard was merged away or damaged, and its rows may be in another one

    def put(self, key: bytes, row: np.ndarray) -> None:
        if not self._pending:
            self._pending_since = time.monotonic()
        self._pending[key] = row
        overdue = time.monotonic() - self._pending_since > FLUSH_SECONDS
        if overdue or len(self._pending) * (row.nbytes + shards.KEY_BYTES) >= SHARD_BYTES:
            self.flush()

    def check_writable(self) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if not os.access(self.folder, os.W_OK):
                raise PermissionError(0, "it is read-only")
        except OSError as error:
            raise LibfsError(
                f"cannot write to the cache {self.folder.parent.parent}: {error.strerror}. "
                "Choose another folder with --cache, or use --no-cache."
            ) from error

    def flush(self) -> None:
        pending, self._pending = self._pending, {}
        if pending:
            self._write(pending)
            # Merging only shards of like size keeps many small runs from rewriting the same rows again and again.
            for _, tier in groupby(self._small_shards(), lambda shard: shard[0].bit_length() // 4):
                if len(alike := list(tier)) >= _SMALL_SHARDS_TO_MERGE:
                    self._merge(alike)

    def compact(self) -> None:
        self._merge(self._small_shards())

    def _merge(self, small: list[tuple[int, str]]) -> None:
        """Each shard is deleted only once its rows are published in a new one."""
        merged: dict[bytes, np.ndarray] = {}
        sources: list[Path] = []
        size = 0
        for _, name in small:
            with self._skipping_bad(path := self.folder / name):
                keys, rows = self._written.get(name) or shards.read_whole(path)
                merged.update(zip(map(bytes, keys), rows))
                sources.append(path)
                size += keys.nbytes + rows.nbytes
            if size >= SHARD_BYTES * 3 // 4 or name == small[-1][1]:
                if len(sources) > 1:
                    self._write(merged)
                    for source in sources:
                        with suppress(OSError):  # Windows keeps a file that another process is reading
                            source.unlink()
                merged, sources, size = {}, [], 0
        self.refresh()

    def _write(self, rows: dict[bytes, np.ndarray]) -> None:
        self.check_writable()
        keys, stacked = key_array(list(rows)), np.stack(list(rows.values()))
        path = shards.write_shard(self.folder, keys, stacked, self.description)
        if stacked.nbytes < _TINY_SHARD_BYTES:
            self._written[path.name] = (keys, stacked)
        self._index({path.name: _prefixes(keys)})

    def _locate(self, keys: np.ndarray, numbers: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each shard that has any of `keys[numbers]`, with those numbers and their increasing positions in it."""
        if not len(self._prefixes):
            return
        prefixes = _prefixes(keys[numbers])
        slots = np.searchsorted(self._prefixes, prefixes).clip(max=len(self._prefixes) - 1)
        is_indexed = self._prefixes[slots] == prefixes
        shard_of, position_of = self._places[slots].T
        for shard in np.unique(shard_of[is_indexed]).tolist():
            hits = np.flatnonzero(is_indexed & (shard_of == shard))
            hits = hits[np.argsort(position_of[hits])]
            yield shard, numbers[hits], position_of[hits]

    def refresh(self) -> None:
        """Index the shards that have appeared, until a listing shows none that vanished meanwhile."""
        while True:
            listed = self._list()
            self._forget([shard for shard, name in self._names.items() if name not in listed])
            self._names = {shard: name for shard, name in self._names.items() if name in listed}
            self._written = {name: held for name, held in self._written.items() if name in listed}
            new = dict.fromkeys(sorted(listed.keys() - set(self._names.values())), np.empty(0, np.uint64))
            for name in new:
                with self._skipping_bad(path := self.folder / name):
                    new[name] = _prefixes(shards.read_keys(path))
            self._index(new)
            if all(map(len, new.values())):
                return

    def _index(self, new: dict[str, np.ndarray]) -> None:
        if not new:
            return
        prefixes = np.concatenate(list(new.values()))
        counts = [len(part) for part in new.values()]
        places = np.empty((len(prefixes), 2), np.int32)
        numbered = dict(enumerate(new, max(self._names, default=-1) + 1))
        places[:, 0] = np.repeat(list(numbered), counts)
        places[:, 1] = np.concatenate([np.arange(count) for count in counts])
        order = np.argsort(prefixes)
        slots = np.searchsorted(self._prefixes, prefixes[order])
        self._prefixes = np.insert(self._prefixes, slots, prefixes[order])
        self._places = np.insert(self._places, slots, places[order], axis=0)
        self._names |= numbered

    def _forget(self, gone: Sequence[int]) -> None:
        if len(gone):
            keep = ~np.isin(self._places[:, 0], gone)
            self._prefixes, self._places = self._prefixes[keep], self._places[keep]

    def _list(self) -> dict[str, int]:
        """The shards and their sizes. Temporary files that killed writers left are swept on the way."""
        sizes = {}
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.folder) as entries:
            for entry in entries:
                with suppress(OSError):
                    if shards.is_shard(entry.name):
                        sizes[entry.name] = entry.stat().st_size
                    elif _is_abandoned(entry):
                        os.unlink(entry.path)
        return sizes

    def _small_shards(self) -> list[tuple[int, str]]:
        return sorted((size, name) for name, size in self._list().items() if size < SHARD_BYTES // 4)

    @contextmanager
    def _skipping_bad(self, path: Path) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            pass
        except (shards.DamagedShardError, OSError) as error:
            self.met_faults = True
            message = f"the cache file {path} is unusable ({error}), so its images will be extracted again."
            warnings.warn(message, LibfsWarning, stacklevel=1)
            if isinstance(error, shards.DamagedShardError):
                with suppress(OSError):
                    path.unlink()


@contextmanager
def open_store(root: Path, fingerprint: str, description: str = "{}") -> Iterator[RowStore]:
    """A store that is flushed on leaving. Its index is kept, so that the next call reads new shards only."""
    place = (root.absolute(), fingerprint)
    if store := _idle.pop(place, None):  # popping gives each thread a store of its own
        store.refresh()
    else:
        store = RowStore(*place, description)
    try:
        yield store
    finally:
        store.flush()
    if not store.met_faults:  # a shard that could not be read deserves another try
        _idle[place] = store
    for oldest in list(_idle)[:-_MOST_IDLE]:
        _idle.pop(oldest, None)


def _is_abandoned(entry: os.DirEntry[str]) -> bool:
    return entry.name.endswith(TEMPORARY_SUFFIX) and time.time() - entry.stat().st_mtime > _ABANDONED_SECONDS


def _prefixes(keys: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(keys[:, :8]).view(np.uint64)[:, 0]
