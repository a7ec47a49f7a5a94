import hashlib
import os
import shutil
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from libfs._support.outputs import TEMPORARY_SUFFIX
from libfs.cache import shards
from libfs.cache.store import RowStore, open_store
from libfs.errors import LibfsError, LibfsWarning


def key(number):
    return hashlib.sha256(bytes([number])).digest()[:-1] + b"\0"  # trailing zeros must survive


def row(number):
    return np.random.default_rng(number).normal(size=300).astype(np.float16)


def filled(root, numbers):
    store = RowStore(root, "abc")
    for number in numbers:
        store.put(key(number), row(number))
    store.flush()
    return store


def held(store, numbers=range(40)):
    """The numbers that the store answers for, each checked to be the right row."""
    keys = [key(number) for number in numbers]
    found = {keys[place]: values for places, rows in store.read(keys) for place, values in zip(places, rows)}
    present = {number for number in numbers if key(number) in found}
    for number in present:
        assert found[key(number)].tobytes() == row(number).tobytes()
    return present


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.lists(st.one_of(st.integers(0, 39), st.sampled_from(["flush", "compact", "reopen"])), max_size=25))
def test_any_order_of_operations_matches_a_dictionary(operations):
    with tempfile.TemporaryDirectory() as folder:
        store, expected = RowStore(Path(folder), "abc"), set()
        for operation in operations:
            if operation == "reopen":
                store.flush()
                store = RowStore(Path(folder), "abc")
            elif isinstance(operation, str):
                getattr(store, operation)()
            else:
                store.put(key(operation), row(operation))
                expected.add(operation)
            assert held(store) == expected


def test_plain_h5py_reads_a_shard(tmp_path):
    (shard,) = filled(tmp_path, [3, 4]).folder.iterdir()
    with h5py.File(shard) as file:
        assert file.attrs["format_version"] == 1
        assert bytes(file["keys"][1]) == key(4)
        assert np.array_equal(file["features"][1], row(4))


@pytest.mark.filterwarnings("ignore::libfs.errors.LibfsWarning")
@pytest.mark.parametrize("damage", ["flip", "zero", "truncate"])
def test_damage_anywhere_never_gives_a_wrong_row(tmp_path, damage):
    (shard,) = filled(tmp_path, range(10)).folder.iterdir()
    filled(tmp_path, range(10, 15))
    good, noticed = shard.read_bytes(), 0
    for at in range(0, len(good), len(good) // 40):
        rest = {"flip": bytes([good[at] ^ 4]) + good[at + 1 :], "zero": bytes(len(good) - at), "truncate": b""}[damage]
        shard.write_bytes(good[:at] + rest)
        present = held(RowStore(tmp_path, "abc"))
        assert present >= set(range(10, 15))
        noticed += len(present) == 5
    assert noticed > 20


def test_a_damaged_shard_is_announced_once_and_replaced(tmp_path):
    (shard,) = filled(tmp_path, [1]).folder.iterdir()
    shard.write_bytes(b"junk")
    with pytest.warns(LibfsWarning, match=shard.name):
        filled(tmp_path, [1])
    assert not shard.exists()
    assert held(RowStore(tmp_path, "abc")) == {1}


def test_a_shard_of_another_fingerprint_is_not_believed(tmp_path):
    folder = filled(tmp_path, [1]).folder
    folder.rename(folder.with_name("other"))
    with pytest.warns(LibfsWarning, match="checksums"):
        assert held(RowStore(tmp_path, "other")) == set()


def test_a_reader_follows_rows_that_another_process_merges(tmp_path):
    for number in range(3):
        filled(tmp_path, [number])
    reader = RowStore(tmp_path, "abc")
    RowStore(tmp_path, "abc").compact()
    assert len(list(reader.folder.iterdir())) == 1
    assert held(reader) == {0, 1, 2}


def test_many_small_runs_leave_few_shards(tmp_path):
    for number in range(40):
        store = filled(tmp_path, [number])
    assert len(list(store.folder.iterdir())) < 16
    assert held(RowStore(tmp_path, "abc")) == set(range(40))


def test_one_store_merges_its_own_small_shards(tmp_path):
    for number in range(40):
        with open_store(tmp_path, "abc") as store:
            store.put(key(number), row(number))
    assert len(list(store.folder.iterdir())) < 16
    assert held(store) == held(RowStore(tmp_path, "abc")) == set(range(40))


def test_small_runs_leave_a_larger_shard_alone(tmp_path):
    (large,) = filled(tmp_path, range(40, 256)).folder.iterdir()
    for number in range(20):
        filled(tmp_path, [number])
    assert large.exists()
    assert held(RowStore(tmp_path, "abc"), range(256)) == {*range(20), *range(40, 256)}


def test_a_reopened_store_reads_only_new_shards_and_follows_deletions(tmp_path, monkeypatch):
    with open_store(tmp_path, "abc") as store:
        store.put(key(1), row(1))
    filled(tmp_path, [2])
    read, read_keys = [], shards.read_keys
    monkeypatch.setattr(shards, "read_keys", lambda path: read.append(path) or read_keys(path))
    with open_store(tmp_path, "abc") as store, open_store(tmp_path / "other", "abc") as other:
        assert (held(store), held(other), len(read)) == ({1, 2}, set(), 1)
    shutil.rmtree(store.folder)
    with open_store(tmp_path, "abc") as store:
        assert held(store) == set()
        store.put(key(3), row(3))
    with open_store(tmp_path, "abc") as store:
        assert held(store) == {3}


def test_a_shard_that_was_out_of_reach_is_tried_again(tmp_path, monkeypatch):
    def refuse(_):
        raise PermissionError(13, "Permission denied")

    filled(tmp_path, [1])
    with monkeypatch.context() as patch, pytest.warns(LibfsWarning, match="Permission denied"):
        patch.setattr(shards, "read_keys", refuse)
        with open_store(tmp_path, "abc") as store:
            assert held(store) == set()
    with open_store(tmp_path, "abc") as store:
        assert held(store) == {1}


def test_only_old_temporary_files_are_swept(tmp_path):
    folder = filled(tmp_path, [1]).folder
    old, new, foreign = (folder / name for name in (f".a{TEMPORARY_SUFFIX}", f".b{TEMPORARY_SUFFIX}", "notes.h5"))
    for path in (old, new, foreign):
        path.write_text("x")
    os.utime(old, (0, 0))
    os.utime(foreign, (0, 0))
    RowStore(tmp_path, "abc").compact()
    assert [path.exists() for path in (old, new, foreign)] == [False, True, True]


def test_a_cache_that_cannot_be_written_says_so(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(LibfsError, match="cannot write to the cache"):
        filled(tmp_path / "file", [1])
