import os

import numpy as np
import pytest

from libfs.cache.maintenance import usage
from libfs.cache.store import RowStore


@pytest.fixture
def stocked(private_cache):
    """Two backbones of three one-row shards each, among files that are not the cache's."""
    for name in "ab":
        for number in range(3):
            store = RowStore(private_cache, name * 32, f'{{"name": "net-{name}"}}')
            store.put(bytes([number]) * 32, np.full(500, number, np.float32))
            store.flush()
    foreign = [
        private_cache / "notes.txt",
        store.folder / "shard-mine.h5",
        private_cache / f"v1/mine/shard-{'0' * 32}.h5",
    ]
    for path in foreign:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    yield private_cache
    assert [path.read_text() for path in foreign] == ["mine"] * 3


def counts(root):
    return [(part.description["name"], part.rows, part.files) for part in usage(root)]


def test_compacting_keeps_every_row(cli, stocked):
    assert "net-b" in cli("cache", "--compact").out
    assert counts(stocked) == [("net-a", 3, 1), ("net-b", 3, 1)]


def test_verifying_deletes_only_what_is_damaged(cli, stocked):
    victim = next(
        path for path in (stocked / "v1" / ("a" * 32)).iterdir() if np.float32(2).tobytes() * 9 in path.read_bytes()
    )
    victim.write_bytes(victim.read_bytes().replace(np.float32(2).tobytes() * 9, bytes(36), 1))
    assert "5 rows intact, 1 files damaged" in cli("cache", "--verify").err
    assert counts(stocked) == [("net-a", 2, 2), ("net-b", 3, 3)]


def test_pruning_by_name_and_age(cli, stocked):
    assert "Did you mean 'net-a'" in cli("cache", "--prune", "neta", status=1).err
    os.utime(next((stocked / "v1" / ("a" * 32)).iterdir()), (0, 0))
    cli("cache", "--prune", "all", "--older-than", "30")
    assert counts(stocked) == [("net-a", 2, 2), ("net-b", 3, 3)]
    cli("cache", "--prune", "net-b")
    assert counts(stocked) == [("net-a", 2, 2)]
    cli("cache", "--prune", "all")
    assert counts(stocked) == []
